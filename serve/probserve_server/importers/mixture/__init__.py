"""Mixtures, from scikit-learn, JSON and `.npz`. `importing` is the way in."""
