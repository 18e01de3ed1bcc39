"""Gaussians with independent columns: diagonal and isotropic covariances."""

import numpy as np

from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.factor import Factor, Noise, Stored, split_cells
from probserve_server.models.mixture.spec import GaussianSpec
from probserve_server.models.normal import HALF_LOG_TAU


class DiagonalGaussian(Factor):
    """An isotropic one keeps a single scale per component, which broadcasts."""

    def __init__(self, spec: GaussianSpec, stored: Stored, graph: Graph) -> None:
        self.width = self.noise_width = spec.width
        self.scratch = stored.components * self.width
        self.flops = 4 * self.scratch
        shape = (self.width,) if spec.covariance == "diagonal" else ()
        variances = parameters.variances(stored.read("variances", *shape))
        std = np.sqrt(variances.reshape(stored.components, -1))
        log_scales = np.log(std) + HALF_LOG_TAU
        self._means = graph.weight(stored.read("means", self.width))
        self._std = graph.weight(std)
        self._inverse_std = graph.weight(1 / std)
        self._log_scales = graph.weight(log_scales)
        self._log_scale = graph.weight(log_scales.mean(axis=1) * self.width)

    def density(self, cells: Tensor) -> Tensor:
        return -0.5 * tf.reduce_sum(self._squares(cells), 2) - self._log_scale

    def split_density(self, cells: Tensor, given: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
        return split_cells(-0.5 * self._squares(cells) - self._log_scales, given, scored)

    def fill(self, cells: Tensor, known: Tensor, responsibilities: Tensor) -> Tensor:
        return responsibilities @ self._means

    def draw(self, noise: Noise) -> Tensor:
        spread = tf.gather(self._std, noise.component) * tf.math.ndtri(noise.uniform)
        return tf.gather(self._means, noise.component) + spread

    def _squares(self, cells: Tensor) -> Tensor:
        # Expanding the square would be one matrix product, but large offsets would cancel.
        return tf.square((cells[:, None] - self._means) * self._inverse_std)
