"""Foreign formats into bundles. No code in a model file is ever run."""
