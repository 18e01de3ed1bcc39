"""The mixture's formulas, built from its factors. Shapes are as in `Factor`.

Log offsets and a column scaling show in the `log_prob` of a row with nothing given, as they do in
the scores of the program that trained it. All else is the normalised mixture in the caller's units.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise, starmap

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.calls import Array
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.categorical import Categorical
from probserve_server.models.mixture.diagonal import DiagonalGaussian
from probserve_server.models.mixture.factor import Factor, Noise, Stored
from probserve_server.models.mixture.full import FullGaussian
from probserve_server.models.mixture.low_rank import LowRankGaussian
from probserve_server.models.mixture.scaling import Scaled, Unscaled
from probserve_server.models.mixture.spec import CategoricalSpec, FactorSpec, MixtureSpec
from probserve_server.models.rows import VALID

_NEVER = np.float64(-np.inf)


class Distribution:
    def __init__(self, spec: MixtureSpec, bundle: Bundle, graph: Graph) -> None:
        self.components = spec.components
        self.weights = weights = bundle.weight("weights", np.float64, spec.components)
        with np.errstate(divide="ignore"):
            log_weights = np.log(parameters.probabilities("the mixture weights", weights))
        self._log_mass = 0.0
        if spec.log_offsets:
            log_weights += bundle.weight("log_offsets", np.float64, spec.components)
            self._log_mass = float(np.logaddexp.reduce(log_weights))
        self._unused: Array = weights == 0
        self._log_weights = graph.weight(log_weights)
        self.factors = [
            _make_factor(factor, Stored(bundle, index, spec.components), graph)
            for index, factor in enumerate(spec.factors)
        ]
        edges = [0, *accumulate(factor.width for factor in self.factors)]
        self.columns = list(zip(self.factors, starmap(slice, pairwise(edges)), strict=True))
        """Each factor, with its columns of a row."""
        self.width = edges[-1]
        self.noise_width = self.components + sum(factor.noise_width for factor in self.factors)
        self._units = Scaled(self.width, bundle, graph) if spec.scaled else Unscaled()
        self.excess = self._log_mass + self._units.log_volume
        """By how much a complete row's `log_prob`, with nothing given, exceeds its log-density."""

    def impossible(self, rows: Array) -> Array:
        """On the host: the rows whose categories no component can make, where a gap is NaN."""
        ruled_out = self._unused[None]
        for factor, columns in self.columns:
            ruled_out = ruled_out | factor.rules_out(rows[:, columns])
        return np.flatnonzero(ruled_out.all(axis=1))

    def score(self, cells: Tensor) -> dict[str, Tensor]:
        """`log_prob`, `responsibilities` and `component` of complete rows."""
        parts = self._by_factor(self._units.inward(cells))
        densities = [factor.density(part) for factor, part in parts]
        return _posterior(tf.add_n(densities) + self._log_weights)

    def score_given(self, cells: Tensor, given: Tensor, scored: Tensor) -> dict[str, Tensor]:
        """The same for p(scored cells | given cells). A row is valid if `given` is possible."""
        prior, likelihood = self._split(cells, given, scored)
        outputs = _posterior(prior + likelihood)
        # This is 0 but for rounding; with it, a row with nothing to score gets exactly 0.
        total = _posterior(prior)["log_prob"]
        log_prob = self._reported(outputs["log_prob"] - total, given, scored)
        return outputs | {"log_prob": log_prob, VALID: total > _NEVER}

    def fill(self, cells: Tensor, known: Tensor, responsibilities: Tensor) -> Tensor:
        """The rows with their gaps filled. An impossible row's gaps stay NaN."""
        guesses = [
            factor.fill(part, mask, responsibilities)
            for factor, part, mask in self._by_factor(self._units.inward(cells, known), known)
        ]
        filled = self._units.outward(tf.concat(guesses, 1))
        return tf.where(known, cells, filled + 0.0 * responsibilities[:, :1])

    def draw(self, uniform: Tensor, greedy: Tensor) -> dict[str, Tensor]:
        """`values` and `component`, from `uniform` [rows, noise_width]."""
        noises = self._noises(self._log_weights, uniform, greedy)
        parts = [factor.draw(noise) for factor, noise in zip(self.factors, noises, strict=True)]
        values = self._units.outward(tf.concat(parts, 1))
        return {"values": values, "component": noises[0].component}

    def draw_given(
        self, cells: Tensor, given: Tensor, uniform: Tensor, greedy: Tensor
    ) -> dict[str, Tensor]:
        """The same with the given cells kept, and also the draws' `log_prob`."""
        prior, _ = self._split(cells, given, tf.zeros_like(given))
        noises = self._noises(tf.where(tf.math.is_nan(prior), _NEVER, prior), uniform, greedy)
        parts = [
            factor.draw_given(part, mask, noise)
            for (factor, part, mask), noise in zip(
                self._by_factor(self._units.inward(cells, given), given), noises, strict=True
            )
        ]
        values = tf.where(given, cells, self._units.outward(tf.concat(parts, 1)))
        scores = self.score_given(values, given, ~given)
        return {
            "values": values,
            "component": noises[0].component,
            "log_prob": scores["log_prob"],
            VALID: scores[VALID],
        }

    def _reported(self, log_prob: Tensor, given: Tensor, scored: Tensor) -> Tensor:
        """From the normalised `log_prob` in the factors' units."""
        density = self._units.outward_density(log_prob, scored)
        if density is log_prob and not self._log_mass:
            return log_prob
        is_marginal = tf.reduce_any(scored, 1) & ~tf.reduce_any(given, 1)
        return tf.where(is_marginal, log_prob + self._log_mass, density)

    def _split(self, cells: Tensor, given: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
        """log p(component | given), and log p(scored | given, component)."""
        cells = self._units.inward(cells, given | scored)
        pairs = [
            factor.split_density(*parts) for factor, *parts in self._by_factor(cells, given, scored)
        ]
        of_given, of_scored = (tf.add_n(list(side)) for side in zip(*pairs, strict=True))
        joint = tf.where(tf.math.is_nan(of_given), _NEVER, of_given) + self._log_weights
        return tf.nn.log_softmax(joint), of_scored

    def _noises(self, log_weights: Tensor, uniform: Tensor, greedy: Tensor) -> list[Noise]:
        sizes = [self.components, *(factor.noise_width for factor in self.factors)]
        first, *rest = tf.split(tf.where(greedy, np.float64(0.5), uniform), sizes, 1)
        gumbel = tf.where(greedy, np.float64(0), -tf.math.log(-tf.math.log(first)))
        component = tf.argmax(log_weights + gumbel, 1)
        return [Noise(component, part, greedy) for part in rest]

    def _by_factor(self, *tables: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Each factor, followed by its columns of each table."""
        # Slices, because `tf.split` has no GPU kernel for masks.
        return ((f, *(table[:, columns] for table in tables)) for f, columns in self.columns)


def _make_factor(spec: FactorSpec, stored: Stored, graph: Graph) -> Factor:
    if isinstance(spec, CategoricalSpec):
        return Categorical(spec, stored, graph)
    if spec.covariance == "full":
        return FullGaussian(spec, stored, graph)
    if spec.covariance == "low-rank":
        return LowRankGaussian(spec, stored, graph)
    return DiagonalGaussian(spec, stored, graph)


def _posterior(joint: Tensor) -> dict[str, Tensor]:
    """From log p(row, component), [rows, components]."""
    # NaN can come only from a row so far out that its distance overflows.
    joint = tf.where(tf.math.is_nan(joint), _NEVER, joint)
    best = tf.reduce_max(joint, 1)
    shares = tf.exp(joint - best[:, None])
    total = tf.reduce_sum(shares, 1)
    possible = best > _NEVER
    return {
        "log_prob": tf.where(possible, best + tf.math.log(total), _NEVER),
        "responsibilities": shares / total[:, None],
        "component": tf.where(possible, tf.argmax(joint, 1), np.int64(-1)),
    }
