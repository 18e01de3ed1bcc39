"""The pass over the rows: responsibilities, and the sums that they weight, a chunk at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.compute.xla import compiled
from probserve_server.fit.mixture.factor import FactorFit
from probserve_server.fit.replicas import Replicas
from probserve_server.models.calls import Array

Terms = dict[str, Any]
"""`log_weights`, and in `factors` what each factor has prepared."""

_CHUNK_CELLS = 1 << 17  # A chunk's [rows, components, width] temporaries stay in the CPU's cache.
_GPU_CHUNK_CELLS = 1 << 24
_LEAST_CHUNK_ROWS = 64
_MOST_CELLS = 1 << 20
_CELLS_WORTH_COMPILING = 1 << 20


class Expectation:
    """Holds the rows on their devices. They are grouped by how many gaps they have."""

    def __init__(
        self, cells: Array, factors: Sequence[tuple[FactorFit, slice]], replicas: Replicas
    ) -> None:
        self._factors = factors
        self._replicas = replicas
        self._width = cells.shape[1]
        gaps = np.isnan(cells).sum(axis=1)
        # Each group is a program of its own, so counts are rounded up to 4, 8, 16 and so on.
        sizes = np.where(gaps > 1, 2 ** np.ceil(np.log2(np.maximum(gaps, 4))), gaps).astype(int)
        groups = {int(size): np.flatnonzero(sizes == size) for size in np.unique(sizes)}
        self._rows = {size: len(rows) // replicas.count + 1 for size, rows in groups.items()}
        self._shards = replicas.each(
            lambda index: {n: cells[rows[index :: replicas.count]] for n, rows in groups.items()}
        )
        self._total = tf.function(partial(replicas.total, self._of_shard), autograph=False)

    def __call__(self, terms: Terms) -> dict[str, Any]:
        """Over all rows: `log_likelihood`, `counts` [components], and each factor's sums."""
        sums = self._total(tf.nest.map_structure(tf.constant, terms), self._shards)
        return tf.nest.map_structure(np.asarray, sums)  # type: ignore[no-any-return]

    def components_of(self, terms: Terms, cells: Array) -> Array:
        """The likeliest component of each of a few rows."""
        terms = tf.nest.map_structure(tf.constant, terms)
        gaps = int(np.isnan(cells).sum(axis=1).max())
        chunks = np.array_split(cells, len(cells) // _LEAST_CHUNK_ROWS + 1)
        joints = (self._joint(terms, tf.constant(chunk), gaps)[0] for chunk in chunks)
        return np.concatenate([np.argmax(joint, axis=1) for joint in joints])

    def _of_shard(self, terms: Terms, groups: dict[int, Tensor]) -> Any:
        parts = [self._of_group(terms, cells, gaps) for gaps, cells in groups.items()]
        return tf.nest.map_structure(lambda *sums: tf.add_n(sums), *parts)

    def _of_group(self, terms: Terms, cells: Tensor, gaps: int) -> Any:
        per_row = terms["log_weights"].shape[0] * max(self._width, min(gaps, self._width) ** 2)
        budget = _GPU_CHUNK_CELLS if self._replicas.has_gpu else _CHUNK_CELLS
        least = min(_LEAST_CHUNK_ROWS, 1 + _MOST_CELLS // per_row)
        size = min(self._rows[gaps], max(least, budget // per_row))
        # XLA's batched factorisations are slower than the ordinary kernels.
        is_hot = not gaps and self._rows[gaps] * per_row >= _CELLS_WORTH_COMPILING
        of_chunk = partial(self._of_chunk, gaps=gaps)
        run: Any = compiled(of_chunk) if is_hot else tf.function(of_chunk, autograph=False)
        rows = tf.shape(cells, tf.int64)[0]

        def chunk(start: Tensor) -> tuple[Tensor, Tensor]:
            """Every chunk has one size. Past the end, the last row comes again with no weight."""
            places = start + np.arange(size)
            return tf.gather(cells, tf.minimum(places, rows - 1)), tf.cast(
                places < rows, tf.float64
            )

        def add_chunk(start: Tensor, sums: Any) -> tuple[Tensor, Any]:
            return start + size, tf.nest.map_structure(tf.add, sums, run(terms, *chunk(start)))

        first = tf.constant(0, tf.int64)
        shapes = run.get_concrete_function(terms, *chunk(first)).structured_outputs
        zeros = tf.nest.map_structure(lambda sums: tf.zeros(sums.shape, tf.float64), shapes)
        return tf.while_loop(
            lambda start, _: start < rows,
            add_chunk,
            (first, zeros),
            parallel_iterations=2 * self._replicas.threads,
        )[1]

    def _of_chunk(self, terms: Terms, cells: Tensor, weights: Tensor, gaps: int) -> Any:
        joint, collectors = self._joint(terms, cells, gaps)
        best = tf.reduce_max(joint, 1, keepdims=True)
        shares = tf.exp(joint - best)
        totals = tf.reduce_sum(shares, 1, keepdims=True)
        shares *= weights[:, None] / totals
        return {
            "log_likelihood": tf.reduce_sum(weights[:, None] * (best + tf.math.log(totals))),
            "counts": tf.reduce_sum(shares, 0),
            "factors": [collect(shares) for collect in collectors],
        }

    def _joint(self, terms: Terms, cells: Tensor, gaps: int) -> tuple[Tensor, Any]:
        """log p(row, component), and each factor's collector."""
        densities, collectors = zip(
            *(
                factor.expect(own, cells[:, columns], gaps)
                for (factor, columns), own in zip(self._factors, terms["factors"], strict=True)
            ),
            strict=True,
        )
        return tf.add_n(densities) + terms["log_weights"], collectors
