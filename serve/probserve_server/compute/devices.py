"""Choosing where a model runs."""

import re
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from probserve_server.compute.tensorflow import tf
from probserve_server.errors import SetupError

_gpu_turns: dict[int, threading.Lock] = {}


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

    def turn(self) -> AbstractContextManager[object]:
        """Held during a heavy step: two at once on a GPU only add up their memory."""
        if self.is_gpu:
            return _gpu_turns.setdefault(self.index, threading.Lock())
        return nullcontext()

    def memory(self) -> dict[str, int]:
        """The `current` and `peak` bytes of a GPU's tensors. A CPU's are the process's own."""
        return tf.config.experimental.get_memory_info(str(self).upper()) if self.is_gpu else {}


def choose_device(name: str, threads: int) -> Device:
    """Resolves `auto`, `cpu`, `gpu`, `cpu:N` or `gpu:N`. `auto` is the first GPU, else the CPU."""
    name = name.lower()
    if name == "auto":
        name = "gpu" if _gpu_count() else "cpu"
    match = re.fullmatch(r"(cpu|gpu)(?::([0-9]{1,2}))?", name)
    if match is None:
        raise SetupError(f"unknown device {name!r}; expected auto, cpu, gpu or gpu:N")
    device = Device(match[1], int(match[2] or 0), threads)
    if device.is_gpu and device.index >= (count := _gpu_count()):
        hint = "" if count else "; use --device cpu, or install the `gpu` extra on a GPU machine"
        raise SetupError(f"there is no device {device}: TensorFlow sees {count} GPUs{hint}")
    return device


def _gpu_count() -> int:
    return len(tf.config.list_physical_devices("GPU"))
