"""Mixtures whose components are products of Gaussian and categorical factors, in float64."""
