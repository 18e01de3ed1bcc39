"""Gaussians whose covariance is a few directions plus isotropic noise.

A row is mean + std (G t + e), with t [rank] and e [width] standard normal. Known cells give t a
Gaussian posterior, so gaps need only rank-sized systems, and nothing is ever width x width.
"""

import numpy as np

from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.factor import Factor, Noise, Stored
from probserve_server.models.mixture.spec import GaussianSpec
from probserve_server.models.normal import HALF_LOG_TAU


class LowRankGaussian(Factor):
    def __init__(self, spec: GaussianSpec, stored: Stored, graph: Graph) -> None:
        assert spec.rank is not None
        self.width, self._rank = width, rank = spec.width, spec.rank
        self.noise_width = width + rank
        self.flops = 4 * stored.components * width * rank
        self.scratch = stored.components * width * rank
        std = np.sqrt(parameters.variances(stored.read("variances")))
        loadings = stored.read("loadings", width, rank) / std[:, None, None]
        axes, lengths, _ = np.linalg.svd(loadings, full_matrices=False)
        log_unit = np.log(std) + HALF_LOG_TAU
        self._means = graph.weight(stored.read("means", width))
        self._std = graph.weight(std[:, None])
        self._loadings = graph.weight(loadings)
        self._axes = graph.weight(axes)
        self._axis_precision = graph.weight(1 / (1 + lengths**2))
        self._log_unit = graph.weight(log_unit)
        self._log_scale = graph.weight(width * log_unit + 0.5 * np.log1p(lengths**2).sum(axis=1))

    def density(self, cells: Tensor) -> Tensor:
        offsets = self._offsets(cells)
        along = tf.einsum("bkw,kwr->bkr", offsets, self._axes)
        # Subtracting squared lengths would be shorter, but cancels for a row near the axes.
        across = offsets - tf.einsum("bkr,kwr->bkw", along, self._axes)
        squares = _length(across) + tf.reduce_sum(tf.square(along) * self._axis_precision, 2)
        return -0.5 * squares - self._log_scale

    def split_density(self, cells: Tensor, given: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
        offsets = self._offsets(cells)
        first, first_root = self._posterior(offsets, given)
        second, second_root = self._posterior(offsets, given | scored)
        moved = tf.linalg.matvec(first_root, second - first, transpose_a=True)
        first_volume, second_volume = _log_determinant(first_root), _log_determinant(second_root)
        return (
            self._misfit(offsets, given, first) - 0.5 * _length(first) - first_volume,
            self._misfit(offsets, scored, second)
            - 0.5 * _length(moved)
            - (second_volume - first_volume),
        )

    def fill(self, cells: Tensor, known: Tensor, responsibilities: Tensor) -> Tensor:
        latent, _ = self._posterior(self._offsets(cells), known)
        means = self._means + self._std * self._spread(latent)
        return tf.einsum("bk,bkw->bw", responsibilities, means)

    def draw(self, noise: Noise) -> Tensor:
        return self._row(noise, tf.math.ndtri(noise.uniform[:, self.width :]))

    def draw_given(self, cells: Tensor, known: Tensor, noise: Noise) -> Tensor:
        latent, root = (
            tf.gather(part, noise.component, batch_dims=1)
            for part in self._posterior(self._offsets(cells), known)
        )
        normal = tf.math.ndtri(noise.uniform[:, self.width :, None])
        return self._row(
            noise, latent + tf.linalg.triangular_solve(root, normal, adjoint=True)[..., 0]
        )

    def _offsets(self, cells: Tensor) -> Tensor:
        """[rows, components, width], in units of the noise."""
        return (cells[:, None] - self._means) / self._std

    def _spread(self, latent: Tensor) -> Tensor:
        return tf.einsum("bkr,kwr->bkw", latent, self._loadings)

    def _posterior(self, offsets: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of t, [rows, components, rank], and the Cholesky factor of its precision."""
        seen = tf.cast(known, tf.float64)[:, None, :, None] * self._loadings
        precision = tf.matmul(seen, seen, transpose_a=True) + np.eye(self._rank)
        root = tf.linalg.cholesky(precision)
        evidence = tf.matmul(seen, offsets[..., None], transpose_a=True)
        return tf.linalg.cholesky_solve(root, evidence)[..., 0], root

    def _misfit(self, offsets: Tensor, mask: Tensor, latent: Tensor) -> Tensor:
        """The density of the masked cells, were t equal to `latent`."""
        residual = tf.where(mask[:, None], offsets - self._spread(latent), np.float64(0))
        count = tf.reduce_sum(tf.cast(mask, tf.float64), 1, keepdims=True)
        return -0.5 * _length(residual) - count * self._log_unit

    def _row(self, noise: Noise, latent: Tensor) -> Tensor:
        means, std, loadings = (
            tf.gather(part, noise.component) for part in (self._means, self._std, self._loadings)
        )
        normal = tf.math.ndtri(noise.uniform[:, : self.width])
        return means + std * (tf.linalg.matvec(loadings, latent) + normal)


def _length(vectors: Tensor) -> Tensor:
    """Squared, along the last axis."""
    return tf.reduce_sum(tf.square(vectors), -1)


def _log_determinant(triangular: Tensor) -> Tensor:
    return tf.reduce_sum(tf.math.log(tf.linalg.diag_part(triangular)), -1)
