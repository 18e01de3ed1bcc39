"""Gaussians with a full covariance.

With the covariance L L', a row's standardised form is z = inverse(L) (x - mean). L is
triangular, so z[i] depends on the first i cells alone. Factoring with the known columns first
therefore gives marginals, conditionals and draws from the same L.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.calls import Array
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.factor import Factor, Noise, Stored, split_cells
from probserve_server.models.mixture.spec import GaussianSpec
from probserve_server.models.normal import HALF_LOG_TAU

PATTERN_CACHE_BYTES = 64 << 20

# Rounding in the stacked product grows with a component's distance from the common centre. Up to
# this many standard deviations, it stays below 1e-11.
_STACKING_REACH = 1e4
_MOST_BANDS = 4
_LEAST_BAND = 8
_UNROLLED_WIDTH = 64  # A longer sum takes too long to compile.


class FullGaussian(Factor):
    def __init__(self, spec: GaussianSpec, stored: Stored, graph: Graph) -> None:
        components = stored.components
        self.width = self.noise_width = width = spec.width
        self.flops = 2 * components * width * width
        self.scratch = width * max(components, width)
        means = stored.read("means", width)
        covariances = parameters.covariances(stored.read("covariances", width, width))
        kept = max(2, PATTERN_CACHE_BYTES // (2 * covariances.nbytes))
        self._factorise = functools.lru_cache(kept)(functools.partial(_factorise, covariances))

        whiten, colour, log_scales = self.pattern(np.arange(width))
        self._means = graph.weight(means)
        self._colour = graph.weight(colour)
        self._log_scale = graph.weight(log_scales.sum(axis=1))
        centre = np.median(means, axis=0)
        reach = np.einsum("kij,kj->ki", np.abs(whiten), np.abs(means - centre)).max()
        self._bands: list[Tensor] = []
        if reach <= _STACKING_REACH:
            self._centre = graph.weight(centre)
            self._bands = [graph.weight(band) for band in _stack(whiten, means - centre)]
        else:
            self._whiten = graph.weight(whiten)
        self.pattern_inputs = tuple(
            graph.input(np.float64, *array.shape) for array in (whiten, colour, log_scales)
        )

    def pattern(self, order: Array) -> tuple[Array, ...]:
        return self._factorise(tuple(order.tolist()))

    def density(self, cells: Tensor) -> Tensor:
        if not self._bands:
            standard = tf.einsum("kij,bkj->bki", self._whiten, cells[:, None] - self._means)
            return -0.5 * tf.reduce_sum(tf.square(standard), 2) - self._log_scale
        affine = tf.pad(cells - self._centre, [[0, 0], [1, 0]], constant_values=1)
        bands = [affine[:, : band.shape[0]] @ band for band in self._bands]
        return -0.5 * _squared_norms(bands, self._means.shape[0]) - self._log_scale

    def split_density(self, cells: Tensor, given: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
        log_scales = self.pattern_inputs[2]
        return split_cells(
            -0.5 * tf.square(self._standard(cells, given | scored)) - log_scales, given, scored
        )

    def fill(self, cells: Tensor, known: Tensor, responsibilities: Tensor) -> Tensor:
        spread = tf.einsum("kij,bkj->bki", self.pattern_inputs[1], self._standard(cells, known))
        return tf.einsum("bk,bki->bi", responsibilities, self._means + spread)

    def draw(self, noise: Noise) -> Tensor:
        return self._coloured(self._colour, noise.component, tf.math.ndtri(noise.uniform))

    def draw_given(self, cells: Tensor, known: Tensor, noise: Noise) -> Tensor:
        fixed = tf.gather(self._standard(cells, known), noise.component, batch_dims=1)
        standard = tf.where(known, fixed, tf.math.ndtri(noise.uniform))
        return self._coloured(self.pattern_inputs[1], noise.component, standard)

    def _standard(self, cells: Tensor, known: Tensor) -> Tensor:
        """z for every component, [rows, components, width]; 0 where a cell is not known."""
        known = known[:, None]
        offsets = tf.where(known, cells[:, None] - self._means, np.float64(0))
        standard = tf.einsum("kij,bkj->bki", self.pattern_inputs[0], offsets)
        return tf.where(known, standard, np.float64(0))

    def _coloured(self, colour: Tensor, component: Tensor, standard: Tensor) -> Tensor:
        spread = tf.linalg.matvec(tf.gather(colour, component), standard)
        return tf.gather(self._means, component) + spread


def _stack(whiten: Array, means: Array) -> Iterator[Array]:
    """For each band of z, a matrix that gives it for all components from a 1 and the first cells.

    A band needs no later cell, so four bands save three eighths of the work. The component varies
    fastest, which makes the sum over z a sum of whole vectors.
    """
    width = whiten.shape[1]
    shift = np.einsum("kij,kj->ki", whiten, means)
    affine = np.concatenate([-shift[:, :, None], whiten], axis=2)
    count = min(_MOST_BANDS, max(1, width // _LEAST_BAND))
    for start, stop in itertools.pairwise(width * band // count for band in range(count + 1)):
        yield affine[:, start:stop, : stop + 1].transpose(2, 1, 0).reshape(stop + 1, -1)


def _squared_norms(bands: list[Tensor], components: int) -> Tensor:
    """|z|^2 [rows, components], from bands [rows, their share of the width x components]."""
    sizes = [band.shape[1] // components for band in bands]
    if sum(sizes) <= _UNROLLED_WIDTH:
        # XLA makes one pass of this. Of a reduction it makes two, with the squares stored between.
        parts = [tf.split(band, size, 1) for band, size in zip(bands, sizes, strict=True)]
        return tf.add_n([tf.square(z) for z in itertools.chain(*parts)])
    stacks = [tf.reshape(b, [-1, size, components]) for b, size in zip(bands, sizes, strict=True)]
    return tf.add_n([tf.reduce_sum(tf.square(stack), 1) for stack in stacks])


def _factorise(covariances: Array, order: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """inverse(L), L, and each cell's log normaliser, for this order, laid out in column order."""
    columns, back = np.array(order), np.argsort(order)
    colour = np.linalg.cholesky(covariances[:, columns[:, None], columns])
    log_scales = np.log(np.diagonal(colour, axis1=1, axis2=2)) + HALF_LOG_TAU
    whiten = invert_lower(colour)
    whiten, colour = (np.ascontiguousarray(m[:, back[:, None], back]) for m in (whiten, colour))
    return whiten, colour, np.ascontiguousarray(log_scales[:, back])


def invert_lower(lower: Array) -> Array:
    """By halves. A general inverse would pivot, which loses digits when column scales differ."""
    size = lower.shape[1]
    if size == 1:
        return 1 / lower
    half = size // 2
    inverse = np.zeros_like(lower)
    inverse[:, :half, :half] = top = invert_lower(lower[:, :half, :half])
    inverse[:, half:, half:] = bottom = invert_lower(lower[:, half:, half:])
    inverse[:, half:, :half] = -bottom @ lower[:, half:, :half] @ top
    return inverse
