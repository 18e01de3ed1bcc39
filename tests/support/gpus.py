"""Stand-ins for a GPU, and for machines on which TensorFlow finds none."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

from probserve_server.compute import cuda, devices
from probserve_server.compute.tensorflow import tf

_DRIVER_ERRORS = {100: b"CUDA_ERROR_NO_DEVICE", 803: b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"}


class AsIfGpu(devices.Device):
    """A logical CPU device that gets a GPU's tile sizes and its turns."""

    is_gpu = True


def fake_machine(
    monkeypatch,
    folder,
    driver=True,
    extra=False,
    missing=(),
    status=0,
    version=12090,
    visible=None,
    built=True,
):
    """`missing` libraries do not load. `status` and `version` are what the driver answers."""

    def load(path):
        name = Path(path).name
        if name in missing or (name == cuda.DRIVER and not driver):
            raise OSError(f"{name}: cannot open shared object file")
        return SimpleNamespace(
            cuInit=lambda _: status,
            cuGetErrorName=lambda code, name: setattr(name._obj, "value", _DRIVER_ERRORS[code]),
            cuDriverGetVersion=lambda number: setattr(number._obj, "value", version),
        )

    monkeypatch.setattr(cuda, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))
    monkeypatch.setattr(cuda, "_CONTROL_DEVICE", folder / "nvidiactl")
    monkeypatch.setattr(devices, "_gpus", list)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: built)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if driver:
        (folder / "nvidia-smi").touch(0o755)
    # This package hides any real one.
    (folder / "nvidia/cuda_nvcc/bin").mkdir(parents=True)
    (folder / "nvidia/__init__.py").touch()
    monkeypatch.syspath_prepend(folder)
    if extra:
        (folder / "nvidia/cuda_nvcc/bin/ptxas").touch()
