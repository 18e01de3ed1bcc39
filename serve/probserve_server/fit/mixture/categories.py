"""EM for independent categorical columns."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.fit.mixture.factor import Collect, FactorFit, Parameters, Sums, Update
from probserve_server.models.calls import Array
from probserve_server.models.mixture.spec import CategoricalSpec


class CategoricalFit(FactorFit):
    """All columns' categories are numbered end to end. One more number stands for any gap."""

    def __init__(self, spec: CategoricalSpec, smoothing: float, pooled: Array) -> None:
        """`pooled` marks the columns that are to be the same in every component."""
        self.width = spec.width
        self._pooled = pooled.repeat(spec.categories)
        self._sizes = spec.categories
        self._gap = sum(spec.categories)
        self._firsts = np.cumsum([0, *spec.categories[:-1]])
        self._smoothing = smoothing

    def shapes(self, components: int) -> dict[str, tuple[int, ...]]:
        return {"probabilities": (components, self._gap)}

    def codes(self, cells: Array) -> Array:
        return np.nan_to_num(cells + self._firsts, nan=self._gap).astype(np.intp)  # type: ignore[no-any-return]

    def start(self, cells: Array, shares: Array) -> Parameters:
        counts = np.zeros((self._gap + 1, shares.shape[1]))
        codes = self.codes(cells)
        for component, flags in enumerate(shares.T):
            counts[:, component] = np.bincount(codes[flags > 0].ravel(), minlength=len(counts))
        own = self._normalised(counts[:-1].T + 1e-9)
        # EM can never raise a probability from 0, so each start leans towards the whole table's.
        return {"probabilities": 0.75 * own + 0.25 * self._normalised(counts[:-1].sum(1)[None] + 1)}

    def prepare(self, parameters: Parameters) -> Parameters:
        with np.errstate(divide="ignore"):
            return {"logs": np.pad(np.log(parameters["probabilities"].T), [(0, 1), (0, 0)])}

    def expect(self, terms: Sums, cells: Tensor, gaps: int) -> tuple[Tensor, Collect]:
        codes = tf.where(tf.math.is_nan(cells), np.float64(self._gap), cells + self._firsts)
        codes = tf.cast(codes, tf.int64)

        def collect(shares: Tensor) -> Sums:
            by_cell = tf.tile(shares[:, None], [1, self.width, 1])
            return {"counts": tf.math.unsorted_segment_sum(by_cell, codes, self._gap + 1)}

        return tf.reduce_sum(tf.gather(terms["logs"], codes), 1), collect

    def update(self, parameters: Parameters, sums: Parameters, counts: Array) -> Update:
        own = sums["counts"][:-1].T
        with np.errstate(invalid="ignore"):
            found = self._normalised(np.where(self._pooled, own.sum(axis=0), own) + self._smoothing)
        # A component may have seen only gaps in a column.
        kept = np.where(np.isnan(found), parameters["probabilities"], found)
        return Update({"probabilities": kept})

    def freedom(self) -> int:
        return self._gap - self.width

    def _normalised(self, counts: Array) -> Array:
        totals = np.add.reduceat(counts, self._firsts, axis=1)
        return counts / totals.repeat(self._sizes, axis=1)
