"""Missing cells under Gaussians with dependent columns."""

from functools import cached_property

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.mixture.factor import log_determinant
from probserve_server.models.normal import HALF_LOG_TAU


class Gaps:
    """The distribution of each row's gaps, given its other cells, under each component.

    Its precision is the gaps' own block of the whole precision, so the systems are only as large
    as the number of gaps, and rows need not share a pattern. Rows are [components, rows, width].
    """

    def __init__(
        self, places: Tensor, precisions: Tensor, whiten: Tensor, is_delicate: bool = False
    ) -> None:
        """`places` is `Known.gaps`. `precisions` is [width, width, components].

        `whiten` [components, width, width] is its root, which has twice the digits. Gaussians
        that are nearly flat in some direction need those, and for them `is_delicate` is set.
        """
        self._components, self._width = components, width = whiten.shape[:2]
        self._whiten, self._is_delicate = whiten, is_delicate
        self._precisions = tf.transpose(precisions, [2, 0, 1])
        self._patterns = tf.shape(places)[0]
        self._picks = tf.one_hot(places, width, dtype=tf.float64)
        is_gap = tf.reduce_sum(self._picks, 2)
        places = tf.clip_by_value(places, 0, width - 1)
        self._pairs = places[:, :, None] * width + places[:, None]
        self._are_gaps = is_gap[:, :, None] * is_gap[:, None]
        padding = tf.linalg.diag(1 - is_gap)
        if is_delicate:
            self._root = _root_by_qr(
                self._picks @ tf.linalg.matrix_transpose(whiten)[:, None], padding
            )
        else:
            block = tf.gather(tf.reshape(precisions, [-1, components]), self._pairs)
            block = tf.transpose(block, [3, 0, 1, 2]) * self._are_gaps + padding
            self._root = tf.linalg.cholesky(block)
        self.log_volume = HALF_LOG_TAU * tf.reduce_sum(is_gap, 1) - log_determinant(self._root)
        """[components, rows or 1]: the known cells' log-density, less that of the filled row."""

    def filled(self, offsets: Tensor) -> Tensor:
        """Offsets from the means, whose gaps are 0, with each gap's conditional mean."""
        filled = offsets - self._solved(offsets @ self._precisions)
        if not self._is_delicate:
            return filled
        # A second solution, for what the first left over, wins back the digits that it lost.
        return filled - self._solved(self.pull(filled))

    def pull(self, offsets: Tensor) -> Tensor:
        """The precision times the offsets."""
        return tf.matmul(offsets, self._whiten, transpose_b=True) @ self._whiten

    def coloured(self, normal: Tensor) -> Tensor:
        """Standard normal numbers [rows, width], as the gaps' offsets from their means.

        Places fall, so this is the Cholesky factor of the gaps' covariance in column order.
        """
        picked = self._picked(normal[None])
        return self._placed(tf.linalg.triangular_solve(self._root, picked, adjoint=True))

    def variances(self) -> Tensor:
        """[components, rows or 1, width]; 0 for a known cell."""
        return self._placed(tf.reduce_sum(tf.square(self._inverse_root), 2)[..., None])

    def lost_precisions(self) -> Tensor:
        """The same shape: by how much the gaps lower each known cell's own precision."""
        coupling = self._inverse_root @ (self._picks @ self._precisions[:, None])
        return tf.reduce_sum(tf.square(coupling), 2)

    def scatter(self, shares: Tensor) -> Tensor:
        """The covariances, summed by `shares` [rows, components]: [components, width, width]."""
        inverse, width = self._inverse_root, self._width
        covariances = tf.matmul(inverse, inverse, transpose_a=True) * self._are_gaps
        weighted = tf.transpose(covariances, [1, 2, 3, 0]) * shares[:, None, None]
        total = tf.math.unsorted_segment_sum(weighted, self._pairs, width * width)
        return tf.reshape(tf.transpose(total), [-1, width, width])

    @cached_property
    def _inverse_root(self) -> Tensor:
        identity = tf.linalg.diag(tf.ones_like(self._picks[0, :, 0]))
        return tf.linalg.triangular_solve(self._root, identity)

    def _solved(self, pull: Tensor) -> Tensor:
        return self._placed(tf.linalg.cholesky_solve(self._root, self._picked(pull)))

    def _picked(self, rows: Tensor) -> Tensor:
        """Their gaps, as [components, patterns, most, rows of that pattern]."""
        grouped = tf.reshape(rows, [tf.shape(rows)[0], self._patterns, -1, self._width])
        return tf.matmul(self._picks, grouped, transpose_b=True)

    def _placed(self, picked: Tensor) -> Tensor:
        rows = tf.matmul(picked, self._picks, transpose_a=True)
        return tf.reshape(rows, [self._components, -1, self._width])


def _root_by_qr(columns: Tensor, padding: Tensor) -> Tensor:
    """The Cholesky factor of `columns` times their transpose, without forming that product."""
    padded = tf.concat([columns, padding + tf.zeros_like(columns[..., :1])], 3)
    upper = tf.linalg.qr(tf.linalg.matrix_transpose(padded))[1]
    signs = tf.where(tf.linalg.diag_part(upper) < 0, np.float64(-1), np.float64(1))
    return tf.linalg.matrix_transpose(upper * signs[..., None])
