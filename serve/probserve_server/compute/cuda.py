"""Why TensorFlow finds no GPU, found by taking its steps again.

Its own log is off, and even when it is on it does not name a library that failed to load.
"""

import ctypes
import importlib.util
import os
import shutil
from pathlib import Path

from probserve_server.compute.tensorflow import tf

DRIVER = "libcuda.so.1"
MANAGEMENT = "libnvidia-ml.so.1"  # Without the driver's NVML, TensorFlow passes over every card.
# TensorFlow uses no GPU unless all of these load.
LIBRARIES = (
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcufft.so.11",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libcudnn.so.9",
)
_CONTROL_DEVICE = Path("/dev/nvidiactl")
_INSTALL = "install the `gpu` extra (pip install 'PATH_TO_CHECKOUT[gpu]'), or use the `gpu` image"


def expects_gpu() -> bool:
    """Whether this machine or this installation was set up for one, and it was not hidden."""
    return (has_driver() or has_gpu_extra()) and not _is_hidden()


def has_driver() -> bool:
    """The Makefile asks the same. A container has neither sign unless it was given a GPU."""
    return _CONTROL_DEVICE.exists() or shutil.which("nvidia-smi") is not None


def has_gpu_extra() -> bool:
    """Known by XLA's assembler. PyTorch installs the other CUDA packages too, but not that one."""
    return _from_pip("cuda_nvcc/bin/ptxas") is not None


def why_no_gpu() -> str:
    """The first thing that stands in the way, and what to do about it."""
    if _is_hidden():
        return f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r} hides every GPU"
    if not tf.test.is_built_with_cuda():
        return "this TensorFlow was built without CUDA, which only its Linux x86-64 wheel has"
    return (
        driver_problem()
        or library_problem()
        or "the driver and CUDA's libraries load, but TensorFlow passes over the card, perhaps as "
        "too old; TF_CPP_MIN_LOG_LEVEL=0 shows its own log"
    )


def driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError as error:
        if has_driver():
            return f"the NVIDIA driver's library does not load ({error}); check LD_LIBRARY_PATH"
        return "there is no NVIDIA driver here; a container needs `--gpus all` or `nvidia.com/gpu`"
    if status := driver.cuInit(0):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "see what nvidia-smi says" if chosen is None else f"CUDA_VISIBLE_DEVICES={chosen!r}"
        return f"the NVIDIA driver answers {(name.value or b'error %d' % status).decode()}; {hint}"
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    if (major := version.value // 1000) < 12:
        return f"the NVIDIA driver is for CUDA {major}; CUDA 12 needs release 525 or later"
    try:
        ctypes.CDLL(MANAGEMENT)
    except OSError as error:
        needed = "a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        return f"the NVIDIA driver's management library does not load ({error}); {needed}"
    return None


def library_problem() -> str | None:
    errors = {}
    for name in LIBRARIES:
        try:
            ctypes.CDLL(_from_pip(f"*/lib/{name}") or name)
        except OSError as error:
            errors[name] = error
    if not errors:
        return None
    return (
        f"CUDA's {', '.join(errors)} cannot be loaded ({next(iter(errors.values()))}); {_INSTALL}"
    )


def _is_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")


def _from_pip(pattern: str) -> str | None:
    """A file of NVIDIA's Python packages."""
    spec = importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or []
    return next((str(path) for folder in folders for path in Path(folder).glob(pattern)), None)
