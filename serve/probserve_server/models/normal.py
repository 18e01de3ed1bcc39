"""What every Gaussian density shares."""

import math

HALF_LOG_TAU = 0.5 * math.log(math.tau)
"""Minus the log-density of a standard normal at 0."""
