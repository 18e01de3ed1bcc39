"""Gaussians with independent columns: diagonal and isotropic covariances."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.factor import (
    ZERO,
    Density,
    Gaussian,
    Known,
    Moments,
    Noise,
    Stored,
)
from probserve_server.models.mixture.spec import GaussianSpec
from probserve_server.models.normal import HALF_LOG_TAU


class DiagonalGaussian(Gaussian):
    """An isotropic one keeps a single scale per component, which broadcasts."""

    def __init__(self, spec: GaussianSpec, stored: Stored) -> None:
        self.width = self.noise_width = spec.width
        self.scratch = stored.components * self.width
        self.flops = 4 * self.scratch
        shape = (self.width,) if spec.covariance == "diagonal" else ()
        variances = parameters.variances(stored.read("variances", *shape))
        std = np.sqrt(variances.reshape(stored.components, -1))
        log_scales = np.log(std) + HALF_LOG_TAU
        self._means = stored.keep(stored.read("means", self.width))
        self._std = stored.keep(std)
        self._inverse_std = stored.keep(1 / std)
        self._log_scales = stored.keep(log_scales.T * np.ones((self.width, 1)))
        self._log_scale = stored.keep(log_scales.mean(axis=1) * self.width)

    def density(self, cells: Tensor) -> Tensor:
        return -0.5 * tf.reduce_sum(self._squares(cells), 2) - self._log_scale

    def marginal(self, cells: Tensor, known: Known) -> Density:
        peak = -(tf.cast(known.mask, tf.float64) @ self._log_scales)
        squares = tf.where(known.mask[:, None], self._squares(cells), ZERO)
        return Density(peak - 0.5 * tf.reduce_sum(squares, 2), peak)

    def of_gaps(self, cells: Tensor, known: Known) -> tuple[Density, Moments]:
        zeros = tf.zeros_like(cells)[:, None]
        moments = Moments(zeros + self._means, zeros + tf.square(self._std))
        return self.marginal(cells, known), moments

    def draw(self, noise: Noise) -> Tensor:
        spread = tf.gather(self._std, noise.component) * tf.math.ndtri(noise.uniform)
        return tf.gather(self._means, noise.component) + spread

    def _squares(self, cells: Tensor) -> Tensor:
        # Expanding the square would be one matrix product, but large offsets would cancel.
        return tf.square((cells[:, None] - self._means) * self._inverse_std)
