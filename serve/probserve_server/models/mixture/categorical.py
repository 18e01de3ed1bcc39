"""Independent categorical columns."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.calls import Array
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.factor import Density, Factor, Known, Noise, Stored
from probserve_server.models.mixture.spec import CategoricalSpec


class Categorical(Factor):
    def __init__(self, spec: CategoricalSpec, stored: Stored) -> None:
        self.width = self.noise_width = spec.width
        most = max(spec.categories)
        self.flops = 2 * stored.components * self.width
        self.scratch = self.width * max(stored.components, most)
        flat = stored.read("probabilities", sum(spec.categories))
        table = parameters.category_table(flat, spec.categories)
        self._never = {
            column: table[:, column].T == 0
            for column, count in enumerate(spec.categories)
            if not table[:, column, :count].all()
        }
        cumulative = table.cumsum(axis=2)
        self._first_code = np.arange(self.width, dtype=np.int64) * most
        self._gap = np.int64(self.width * most)
        self.tables = [table[:, column, :count] for column, count in enumerate(spec.categories)]
        """On the host: each column's probabilities, [components, categories]."""
        # Ending on exactly 1 keeps a draw from ever reaching a category of probability 0.
        self._cumulative = stored.keep(cumulative / cumulative[:, :, -1:])
        self._modes = stored.keep(table.argmax(axis=2).astype(np.float64))
        with np.errstate(divide="ignore"):
            logs = np.log(table.reshape(stored.components, -1).T)
        self._log_by_code = stored.keep(np.pad(logs, [(0, 1), (0, 0)]))

    def rules_out(self, cells: Array) -> Array | bool:
        ruled_out: Array | bool = False
        for column, never in self._never.items():
            codes = np.nan_to_num(cells[:, column], nan=-1).astype(np.intp)
            ruled_out = ruled_out | (never[codes] & (codes >= 0)[:, None])
        return ruled_out

    def density(self, cells: Tensor) -> Tensor:
        return self._total(self._codes(cells))

    def marginal(self, cells: Tensor, known: Known) -> Density:
        total = self._total(tf.where(known.mask, self._codes(cells), self._gap))
        return Density(total, tf.zeros_like(total))

    def draw(self, noise: Noise) -> Tensor:
        passed = tf.gather(self._cumulative, noise.component) <= noise.uniform[:, :, None]
        drawn = tf.reduce_sum(tf.cast(passed, tf.float64), 2)
        return tf.where(noise.greedy, tf.gather(self._modes, noise.component), drawn)

    def _codes(self, cells: Tensor) -> Tensor:
        return tf.cast(cells, tf.int64) + self._first_code

    def _total(self, codes: Tensor) -> Tensor:
        return tf.reduce_sum(tf.gather(self._log_by_code, codes), 1)
