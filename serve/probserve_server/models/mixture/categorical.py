"""Independent categorical columns."""

import numpy as np

from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.calls import Array
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.factor import Factor, Noise, Stored, split_cells
from probserve_server.models.mixture.spec import CategoricalSpec


class Categorical(Factor):
    def __init__(self, spec: CategoricalSpec, stored: Stored, graph: Graph) -> None:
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
        self._table = graph.weight(table)
        # Ending on exactly 1 keeps a draw from ever reaching a category of probability 0.
        self._cumulative = graph.weight(cumulative / cumulative[:, :, -1:])
        self._modes = graph.weight(table.argmax(axis=2).astype(np.float64))
        with np.errstate(divide="ignore"):
            self._log_by_code = graph.weight(np.log(table.reshape(stored.components, -1).T))

    def rules_out(self, cells: Array) -> Array | bool:
        ruled_out: Array | bool = False
        for column, never in self._never.items():
            codes = np.nan_to_num(cells[:, column], nan=-1).astype(np.intp)
            ruled_out = ruled_out | (never[codes] & (codes >= 0)[:, None])
        return ruled_out

    def density(self, cells: Tensor) -> Tensor:
        return tf.reduce_sum(self._cell_densities(cells), 1)

    def split_density(self, cells: Tensor, given: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
        return split_cells(tf.transpose(self._cell_densities(cells), [0, 2, 1]), given, scored)

    def fill(self, cells: Tensor, known: Tensor, responsibilities: Tensor) -> Tensor:
        posterior = tf.einsum("bk,kwc->bwc", responsibilities, self._table)
        return tf.cast(tf.argmax(posterior, 2), tf.float64)

    def draw(self, noise: Noise) -> Tensor:
        passed = tf.gather(self._cumulative, noise.component) <= noise.uniform[:, :, None]
        drawn = tf.reduce_sum(tf.cast(passed, tf.float64), 2)
        return tf.where(noise.greedy, tf.gather(self._modes, noise.component), drawn)

    def _cell_densities(self, cells: Tensor) -> Tensor:
        """[rows, width, components]."""
        return tf.gather(self._log_by_code, tf.cast(cells, tf.int64) + self._first_code)
