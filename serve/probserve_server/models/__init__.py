"""The `Model` interface and its kinds. A kind's `spec` module needs no TensorFlow."""
