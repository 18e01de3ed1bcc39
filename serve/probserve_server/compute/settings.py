"""What TensorFlow and XLA are told through the environment, which they read as they start."""

import os

from probserve_server.compute.xla_flags import with_vector_width

_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # oneDNN builds a kernel for each new shape, which would be compilation on live traffic.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}

VARIABLES = (*_DEFAULTS, "XLA_FLAGS")


def apply() -> None:
    """What the user has set stays."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if flags := with_vector_width(os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = flags
