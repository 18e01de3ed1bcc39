"""TensorFlow, imported quietly. Every other module takes `tf` from here.

The import takes seconds, so only commands that need it may reach this module.
"""

import logging
import sys
from typing import Any, TypeAlias

from probserve_server.compute import settings

settings.apply()

# TensorFlow imports this if it can, and with it all of Keras, pandas and matplotlib. They are not
# needed here, and take a third of the time. A None in `sys.modules` makes that one import fail.
_OPTIONAL = "keras.src.optimizers"
_loaded = sys.modules.setdefault(_OPTIONAL, None)  # type: ignore[arg-type]
try:
    import tensorflow as tf
finally:
    if _loaded is None:
        del sys.modules[_OPTIONAL]

__all__ = ["Tensor", "tf"]

Tensor: TypeAlias = Any
"""A symbolic tensor, in a graph that is being built."""

tf.get_logger().setLevel(logging.ERROR)
# TF32 keeps ten bits of a float32's mantissa, which is too few for exact results.
tf.config.experimental.enable_tensor_float_32_execution(False)
