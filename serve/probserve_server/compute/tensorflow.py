"""TensorFlow, imported quietly. Every other module takes `tf` from here.

The import takes seconds, so only commands that need it may reach this module.
"""

import logging
import os
from typing import Any, TypeAlias

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN builds a kernel for each new shape, which would be compilation on live traffic.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import tensorflow as tf

__all__ = ["Tensor", "tf"]

Tensor: TypeAlias = Any
"""A symbolic tensor, in a graph that is being built."""

tf.get_logger().setLevel(logging.ERROR)
# TF32 keeps ten bits of a float32's mantissa, which is too few for exact results.
tf.config.experimental.enable_tensor_float_32_execution(False)
