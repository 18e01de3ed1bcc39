"""Policies: an MLP with a categorical or Gaussian head, and perhaps a critic."""
