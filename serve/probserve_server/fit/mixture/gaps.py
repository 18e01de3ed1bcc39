"""Missing cells under Gaussians with dependent columns."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.normal import HALF_LOG_TAU


class Gaps:
    """The distribution of each row's gaps, given its other cells, under each component.

    Its precision is the gaps' own block of the whole precision, so the systems are only as large
    as the number of gaps, and rows need not share a pattern.
    """

    def __init__(self, missing: Tensor, most: int, precisions: Tensor) -> None:
        self._missing = missing
        self._precisions = precisions
        is_gap, places = tf.math.top_k(tf.cast(missing, tf.float64), most)
        # [rows, most, width]. A row with fewer gaps has zeros here, and ones on its diagonal.
        self._picks = tf.one_hot(places, missing.shape[1], dtype=tf.float64) * is_gap[:, :, None]
        pairs = places[:, :, None] * missing.shape[1] + places[:, None]
        block = tf.gather(tf.reshape(precisions, [precisions.shape[0], -1]), pairs, axis=1)
        block = block * is_gap[:, :, None] * is_gap[:, None] + tf.linalg.diag(1 - is_gap)
        root = tf.linalg.cholesky(block)
        identity = tf.broadcast_to(np.eye(most), tf.shape(root))
        self._covariances = tf.linalg.cholesky_solve(root, identity)
        self._pairs, self._is_gap = pairs, is_gap
        scales = HALF_LOG_TAU * is_gap - tf.math.log(tf.linalg.diag_part(root))
        self.log_volume = tf.reduce_sum(scales, 2)
        """[components, rows]: the known cells' log-density, less that of the filled row."""

    def filled(self, offsets: Tensor) -> Tensor:
        """Offsets from the means, [components, rows, width], with each gap's conditional mean."""
        known = tf.where(self._missing, np.float64(0), offsets)
        pull = tf.einsum("bmw,kbw->kbm", self._picks, known @ self._precisions)
        guesses = tf.reduce_sum(self._covariances * pull[:, :, None], 3)
        return known - tf.einsum("bmw,kbm->kbw", self._picks, guesses)

    def scatter(self, shares: Tensor) -> Tensor:
        """The conditional covariances, summed over the rows: [components, width, width]."""
        width = self._missing.shape[1]
        weights = self._is_gap[:, :, None, None] * shares[:, None, None]
        weighted = tf.transpose(self._covariances, [1, 2, 3, 0]) * weights
        total = tf.math.unsorted_segment_sum(weighted, self._pairs, width * width)
        return tf.reshape(tf.transpose(total), [-1, width, width])
