"""Starting TensorFlow for a `fit` command."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from probserve_server.cli.output import note
from probserve_server.errors import SetupError
from probserve_server.progress import working

if TYPE_CHECKING:
    from probserve_server.fit.replicas import Replicas


@contextmanager
def training(devices: list[str] | None) -> Iterator["Replicas"]:
    with working("Starting"):
        _import_tensorflow()
    from probserve_server.compute import cuda
    from probserve_server.compute.tensorflow import tf
    from probserve_server.fit.replicas import Replicas, cluster_size

    if workers := cluster_size():
        note(f"Waiting for all {workers} workers")
        # That wait is inside TensorFlow, where Python's own handler would never run.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        replicas = Replicas(devices or ())
        if not (devices or replicas.has_gpu) and cuda.expects_gpu():
            note(f"Using the CPU, and no GPU: {cuda.why_no_gpu()}")
        yield replicas
    except tf.errors.ResourceExhaustedError:
        raise SetupError("the device is out of memory; try a smaller model or batch") from None
    except tf.errors.OpError as error:
        if not workers:
            raise
        raise SetupError(
            f"a worker has stopped or cannot be reached ({type(error).__name__}); "
            "start all of them again"
        ) from None


def _import_tensorflow() -> None:
    """With oneDNN, which speeds up training. A server does without, as it compiles per shape."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # It announces itself before TensorFlow's log level applies.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 2)
        import probserve_server.compute.tensorflow  # noqa: F401
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
