"""Fitting mixtures by EM, in float64. `fitting.fit_mixture` is the way in."""
