"""The stored format: `NAME/VERSION/` with a manifest, weights and assets. No TensorFlow."""
