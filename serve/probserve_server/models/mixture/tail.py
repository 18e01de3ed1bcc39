"""How unusual a row is: its rank among the model's own draws."""

import numpy as np

from probserve_server.models.calls import Array

DRAWS = 10_000
SEED = 0

# Categories make many rows equally likely, and rounding must not put them in an order.
_TIE = 1e-9


class Tail:
    def __init__(self, log_probs: Array) -> None:
        """`log_probs` are those of the `DRAWS` draws."""
        ordered = np.sort(np.nan_to_num(log_probs))
        self._levels: Array = ordered + _TIE * (1 + np.abs(ordered))

    def prob(self, log_probs: Array) -> Array:
        """For each of `log_probs`, the share of the draws that score lower."""
        return self._levels.searchsorted(log_probs) / DRAWS

    def edge(self, share: float) -> float:
        """The highest log-probability whose `prob` is below `share`."""
        return float(self._levels[round(share * DRAWS) - 1])
