"""Being a guest in someone's program: its settings stay as they were, and it may fork."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from probserve import _errors
from probserve_server.compute import settings

# TensorFlow's own import sets these.
_ITS_OWN = (
    *("TF2_BEHAVIOR", "HDF5_PLUGIN_PATH", "ENABLE_RUNTIME_UPTIME_TELEMETRY"),
    *("TPU_ML_PLATFORM", "TPU_ML_PLATFORM_VERSION"),
)

_borrowing = threading.RLock()
_loaded_in: int | None = None
"""The process that first loaded a model."""


@contextmanager
def borrowed_settings() -> Iterator[None]:
    """Around whatever may start TensorFlow or XLA. One thread is inside at a time."""
    with _borrowing:
        before = {name: os.environ.get(name) for name in (*settings.VARIABLES, *_ITS_OWN)}
        logger = logging.getLogger("tensorflow")
        level = logger.level
        try:
            settings.apply()
            logger.setLevel(logging.ERROR)
            yield
        finally:
            logger.setLevel(level)
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def claim_process() -> None:
    """Before a model is loaded."""
    global _loaded_in
    _loaded_in = _loaded_in or os.getpid()


def is_forked() -> bool:
    return _loaded_in not in (None, os.getpid())


def refuse_if_forked() -> None:
    """TensorFlow's threads are not in a child, which would wait for them for ever."""
    if is_forked():
        raise _errors.forked(
            "this process was forked after its parent had loaded a model, and TensorFlow does not "
            "survive that; start processes with multiprocessing's 'spawn' or 'forkserver', "
            "and load the model in each"
        )


def _forget_borrower() -> None:
    global _borrowing
    _borrowing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_borrower)
