"""Foreign formats into bundles, one file each. No code in a model file is ever run."""
