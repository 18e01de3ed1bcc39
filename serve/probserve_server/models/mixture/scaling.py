"""Between the caller's units and those of the factors. Without a scaling, they are the same."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import FileError
from probserve_server.models.mixture.factor import Moments, Stored


class Unscaled:
    """Adds nothing to the graph. `cells` and masks are [rows, width]."""

    log_volume = 0.0
    """The sum of the columns' log scales."""

    def inward(self, cells: Tensor, known: Tensor | None = None) -> Tensor:
        """In the factors' units, still with 0 in any gap."""
        return cells

    def outward(self, cells: Tensor) -> Tensor:
        return cells

    def outward_density(self, log_prob: Tensor, scored: Tensor) -> Tensor:
        return log_prob

    def outward_moments(self, moments: Moments) -> Moments:
        return moments


class Scaled(Unscaled):
    """The factors see (x - shift) / scale. Folded into the means, a large shift would round."""

    def __init__(self, width: int, stored: Stored) -> None:
        shift, scale = (stored.weight(f"column.{n}", np.float64, width) for n in ("shift", "scale"))
        if not (scale > 0).all():
            raise FileError(f"each column's scale must be above 0; got {scale.min():g}")
        self._shift, self._scale = stored.keep(shift), stored.keep(scale)
        self._log_scale = stored.keep(np.log(scale))
        self.log_volume = float(np.log(scale).sum())

    def inward(self, cells: Tensor, known: Tensor | None = None) -> Tensor:
        scaled = (cells - self._shift) / self._scale
        return scaled if known is None else tf.where(known, scaled, np.float64(0))

    def outward(self, cells: Tensor) -> Tensor:
        return cells * self._scale + self._shift

    def outward_density(self, log_prob: Tensor, scored: Tensor) -> Tensor:
        return log_prob - tf.reduce_sum(tf.where(scored, self._log_scale, np.float64(0)), 1)

    def outward_moments(self, moments: Moments) -> Moments:
        return Moments(self.outward(moments.means), moments.variances * tf.square(self._scale))
