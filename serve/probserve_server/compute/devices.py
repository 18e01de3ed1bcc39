"""Choosing where a model runs."""

import logging
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from probserve_server.compute import cuda
from probserve_server.compute.tensorflow import tf
from probserve_server.compute.turns import TicketLock
from probserve_server.errors import SetupError

_log = logging.getLogger(__name__)
_gpu_turns: dict[int, TicketLock] = {}


@dataclass(frozen=True)
class Device:
    """A GPU, or a logical CPU device. All CPU devices share one pool of `threads`."""

    type: str
    index: int
    threads: int

    def __str__(self) -> str:
        return f"{self.type}:{self.index}"

    @property
    def is_gpu(self) -> bool:
        return self.type == "gpu"

    def describe(self) -> str:
        if not self.is_gpu:
            return f"{self.threads} threads"
        details = tf.config.experimental.get_device_details(_gpus()[self.index])
        capability = ".".join(map(str, details.get("compute_capability", ["unknown"])))
        return f"{details.get('device_name', 'a GPU')}, compute capability {capability}"

    def turn(self) -> AbstractContextManager[object]:
        """Held during a heavy step: two at once on a GPU only add up their memory."""
        if self.is_gpu:
            return _gpu_turns.setdefault(self.index, TicketLock())
        return nullcontext()

    def memory(self) -> dict[str, int]:
        """The `current` and `peak` bytes of a GPU's tensors. A CPU's are the process's own."""
        return tf.config.experimental.get_memory_info(str(self).upper()) if self.is_gpu else {}


def choose_device(name: str, threads: int) -> Device:
    """Resolves `auto`, `cpu`, `gpu`, `cpu:N` or `gpu:N`. `auto` is the first GPU, else the CPU."""
    name = name.lower()
    if name == "auto":
        name = "gpu" if _gpus() else "cpu"
        if name == "cpu":
            level = logging.WARNING if cuda.expects_gpu() else logging.DEBUG
            _log.log(level, "using the CPU, and no GPU: %s", cuda.why_no_gpu())
    match = re.fullmatch(r"(cpu|gpu)(?::([0-9]{1,2}))?", name)
    if match is None:
        raise SetupError(f"unknown device {name!r}; expected auto, cpu, gpu or gpu:N")
    device = Device(match[1], int(match[2] or 0), threads)
    if device.is_gpu and device.index >= (count := len(_gpus())):
        reason = f"the last GPU is gpu:{count - 1}" if count else cuda.why_no_gpu()
        raise SetupError(f"there is no device {device}: {reason}")
    return device


def all_devices(threads: int) -> list[Device]:
    """The CPU, and then every GPU."""
    return [Device("cpu", 0, threads), *(Device("gpu", i, threads) for i in range(len(_gpus())))]


def open_gpus() -> None:
    """TensorFlow would do it at some later operation, on any device, and fail obscurely there."""
    if _gpus():
        try:
            tf.config.list_logical_devices()
        except (tf.errors.OpError, RuntimeError) as error:
            raise SetupError(
                f"a GPU cannot be opened, and may be full or in exclusive use: {error}. "
                "CUDA_VISIBLE_DEVICES chooses among them, and `serve --device cpu` uses none"
            ) from None


def _gpus() -> list[object]:
    return list(tf.config.list_physical_devices("GPU"))
