"""EM for Gaussian columns.

Sums are taken about each component's current mean, so a large offset costs no digits. A gap
counts as its conditional mean, and adds its conditional covariance to the scatter.
"""

from abc import abstractmethod

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.fit.mixture.factor import Collect, FactorFit, Parameters, Sums, Update
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.fit.mixture.parts import Parts
from probserve_server.models.calls import Array
from probserve_server.models.mixture.factor import ZERO
from probserve_server.models.mixture.full import invert_lower
from probserve_server.models.mixture.gaps import Gaps, Precision
from probserve_server.models.mixture.spec import GaussianSpec
from probserve_server.models.normal import HALF_LOG_TAU

_CONSTANT_STEP, _CONSTANT_ROWS = 0.002, 10
_WORST_CONDITION = 1e11  # Beyond this, a covariance is not surely positive definite in float64.


class GaussianFit(FactorFit):
    def __init__(self, spec: GaussianSpec, cells: Array, options: FitOptions, data: Parts) -> None:
        self.width = spec.width
        self._rank = spec.rank or 0
        self._options = options
        self.centre = np.array([_known(column).mean() for column in cells.T])
        self._variances = np.array([_spread(column) for column in cells.T])
        self.floors = options.floor * self._variances
        self._pools_shapes = data.is_irregular
        of_ties = np.array([(_resolution(c) / 2) ** 2 if data.types else 0 for c in cells.T])
        self.has_ties = bool((of_ties > self.floors).any())
        """Then the floor is the data's own resolution, and to rest on it is no collapse."""
        self.floors = np.maximum(self.floors, of_ties)
        # A constant starts at its floor, since EM is slow to get there if most cells are gaps.
        is_constant = np.array([not np.ptp(_known(column)) for column in cells.T])
        self._variances[is_constant & (of_ties > 0)] = 0

    def start(self, cells: Array, shares: Array) -> Parameters:
        """Each cluster's own mean, and the variances within all clusters together."""
        known = ~np.isnan(cells)
        offsets = np.where(known, cells - self.centre, 0)
        means = shares.T @ offsets / np.maximum(shares.T @ known, 1)
        squares = np.where(known, offsets - shares @ means, 0) ** 2
        within = squares.sum(0) / np.maximum(known.sum(0), 1) + 0.01 * self._variances
        return {"means": means + self.centre} | self._starting(np.tile(within, (len(means), 1)))

    def _starting(self, variances: Array) -> Parameters:
        return self._constrained(variances[:, :, None] * np.eye(self.width)).parameters

    @abstractmethod
    def _constrained(self, covariances: Array) -> Update:
        """The likeliest covariances of this form that respect the floor."""

    def _with_prior(self, scatter: Array, counts: Array, identity: Array | float) -> Array:
        counts = counts.reshape(-1, *[1] * (scatter.ndim - 1))
        if self._options.prior is None:
            return self._with_pooled_shape(scatter, counts) if self._pools_shapes else scatter
        alpha, beta = self._options.prior
        return (counts * scatter + 2 * beta * identity) / (counts + 2 * alpha + 2)  # type: ignore[no-any-return]

    def _with_pooled_shape(self, scatter: Array, counts: Array) -> Array:
        """Each component gains a few rows with the shape of all of them, at its own size.

        So a small component borrows its correlations, and a narrow one stays narrow.
        """
        pooled = (counts * scatter).sum(axis=0) / counts.sum()
        if scatter.ndim == 2:
            ratios = scatter / (pooled := pooled + self.floors)
        else:
            pooled += np.diag(np.maximum(self.floors, pooled.diagonal() / _WORST_CONDITION))
            ratios = np.linalg.solve(pooled, scatter).diagonal(0, 1, 2)
        sizes = (counts * ratios.mean(axis=1).reshape(counts.shape) + 1) / (counts + 1)
        rows = 2 * (self.width + 1)
        return (counts * scatter + rows * sizes * pooled) / (counts + rows)  # type: ignore[no-any-return]


class DiagonalFit(GaussianFit):
    def shapes(self, components: int) -> dict[str, tuple[int, ...]]:
        return {"means": (components, self.width), "variances": (components, self.width)}

    def freedom(self) -> int:
        return 2 * self.width

    def prepare(self, parameters: Parameters) -> Parameters:
        means = parameters["means"]
        variances = parameters["variances"].reshape(len(means), -1) * np.ones_like(means)
        return {
            "means": means,
            "variances": variances,
            "precisions": 1 / variances,
            "log_scales": 0.5 * np.log(variances) + HALF_LOG_TAU,
        }

    def expect(self, terms: Sums, cells: Tensor, gaps: int) -> tuple[Tensor, Collect]:
        offsets = cells[:, None] - terms["means"]
        missing = tf.cast(tf.math.is_nan(cells), tf.float64)
        if gaps:
            offsets = tf.where(tf.math.is_nan(cells)[:, None], ZERO, offsets)
        squares = tf.square(offsets)

        def collect(shares: Tensor) -> Sums:
            unseen = tf.matmul(shares, missing, transpose_a=True) * terms["variances"]
            return {
                "offsets": tf.reduce_sum(shares[:, :, None] * offsets, 0),
                "scatter": tf.reduce_sum(shares[:, :, None] * squares, 0) + unseen,
            }

        log_scale = tf.matmul(1 - missing, terms["log_scales"], transpose_b=True)
        return -0.5 * tf.reduce_sum(squares * terms["precisions"], 2) - log_scale, collect

    def update(self, parameters: Parameters, sums: Parameters, counts: Array) -> Update:
        shift = sums["offsets"] / counts[:, None]
        scatter = sums["scatter"] / counts[:, None] - shift**2
        found = self._constrained(self._with_prior(scatter, counts, 1.0))
        return Update({"means": parameters["means"] + shift} | found.parameters, found.flat)

    def _starting(self, variances: Array) -> Parameters:
        return self._constrained(variances).parameters

    def _constrained(self, covariances: Array) -> Update:
        flat = (covariances < self.floors).sum(axis=1)
        return Update({"variances": np.maximum(covariances, self.floors)}, flat)


class IsotropicFit(DiagonalFit):
    def shapes(self, components: int) -> dict[str, tuple[int, ...]]:
        return {"means": (components, self.width), "variances": (components,)}

    def freedom(self) -> int:
        return self.width + 1

    def _constrained(self, covariances: Array) -> Update:
        variances, floor = covariances.mean(axis=1), self.floors.min()
        return Update({"variances": np.maximum(variances, floor)}, self.width * (variances < floor))


class FullFit(GaussianFit):
    def shapes(self, components: int) -> dict[str, tuple[int, ...]]:
        means = (components, self.width)
        return {"means": means, "covariances": (*means, self.width)}

    def freedom(self) -> int:
        return self.width * (self.width + 3) // 2

    def prepare(self, parameters: Parameters) -> Parameters:
        root = np.linalg.cholesky(covariances := dense_covariances(parameters))
        whiten = invert_lower(root)
        return {
            "means": parameters["means"],
            "covariances": covariances,
            **Precision.of(whiten)._asdict(),
            "log_scale": (np.log(np.diagonal(root, 0, 1, 2)) + HALF_LOG_TAU).sum(axis=1),
        }

    def expect(self, terms: Sums, cells: Tensor, gaps: int) -> tuple[Tensor, Collect]:
        offsets = cells - terms["means"][:, None]
        log_scale, unseen = terms["log_scale"][:, None], None
        if gaps:
            missing = tf.math.is_nan(cells)
            is_gap, places = tf.math.top_k(tf.cast(missing, tf.float64), min(gaps, self.width))
            precision = Precision(*(terms[name] for name in Precision._fields))
            filling = Gaps(tf.where(is_gap > 0, places, -1), precision, is_delicate=False)
            offsets = filling.fill(tf.where(missing, ZERO, offsets)).offsets
            log_scale, unseen = log_scale - filling.log_volume, filling.scatter
        standard = tf.matmul(offsets, terms["whiten"], transpose_b=True)

        def collect(shares: Tensor) -> Sums:
            if unseen:
                weighted = tf.transpose(shares)[:, :, None] * offsets
                scatter = tf.matmul(weighted, offsets, transpose_a=True) + unseen(shares)
                return {"offsets": tf.reduce_sum(weighted, 1), "scatter": scatter}
            # XLA's quick product takes no transposed left side, so these have the rows last.
            by_column = tf.transpose(cells) - terms["means"][:, :, None]
            weighted = tf.transpose(shares)[:, None] * by_column
            return {"offsets": tf.reduce_sum(weighted, 2), "scatter": weighted @ offsets}

        return tf.transpose(-0.5 * tf.reduce_sum(tf.square(standard), 2) - log_scale), collect

    def update(self, parameters: Parameters, sums: Parameters, counts: Array) -> Update:
        shift = sums["offsets"] / counts[:, None]
        scatter = sums["scatter"] / counts[:, None, None] - shift[:, :, None] * shift[:, None]
        scatter = self._with_prior((scatter + scatter.mT) / 2, counts, np.eye(self.width))
        found = self._constrained(scatter)
        return Update({"means": parameters["means"] + shift} | found.parameters, found.flat)

    def _constrained(self, covariances: Array) -> Update:
        unit = np.sqrt(np.outer(self.floors, self.floors))
        values, vectors = np.linalg.eigh(covariances / unit)
        lack = np.maximum(np.maximum(1, values[:, -1:] / _WORST_CONDITION) - values, 0)
        raised = (vectors * lack[:, None]) @ vectors.mT * unit
        return Update({"covariances": covariances + (raised + raised.mT) / 2}, (lack > 0).sum(1))


class LowRankFit(FullFit):
    """Keeps the largest eigenvalues, and gives the others their mean."""

    def shapes(self, components: int) -> dict[str, tuple[int, ...]]:
        means = (components, self.width)
        return {"means": means, "loadings": (*means, self._rank), "variances": (components,)}

    def freedom(self) -> int:
        return self.width * (1 + self._rank) - self._rank * (self._rank - 1) // 2 + 1

    def _constrained(self, covariances: Array) -> Update:
        values, vectors = np.linalg.eigh(covariances)
        rank, floor = self._rank, np.maximum(self.floors.min(), values[:, -1] / _WORST_CONDITION)
        rest = values[:, :-rank].mean(axis=1) if rank < self.width else values[:, 0]
        variances = np.maximum(rest, floor)
        lengths = np.sqrt(np.maximum(values[:, -rank:] - variances[:, None], 0))
        loadings = vectors[:, :, -rank:] * lengths[:, None]
        return Update(
            {"loadings": loadings, "variances": variances}, (self.width - rank) * (rest < floor)
        )


def _known(column: Array) -> Array:
    """An amount can have no cells at all, if every row is on a point mass."""
    known = column[~np.isnan(column)]
    return known if len(known) else np.zeros(1)


def _resolution(column: Array) -> float:
    """The usual step between its commonest values, if it has ties.

    At half of that or wider, a Gaussian gains nothing by sitting on a tie.
    """
    values, counts = np.unique(_known(column), return_counts=True)
    if len(values) < 2:
        return _CONSTANT_STEP if counts[0] >= _CONSTANT_ROWS else 1
    if len(values) > 0.9 * counts.sum():
        return 0
    order = np.argsort(-counts, kind="stable")
    size = max(2, int(np.searchsorted(counts[order].cumsum(), counts.sum() / 2)) + 1)
    step = np.quantile(np.diff(np.sort(values[order[:size]])), 0.5, method="lower")
    # People round to ten of a column's finest steps. Anything coarser is a list of favourites.
    return float(min(step, 10 * np.median(np.diff(values))))


def _spread(column: Array) -> float:
    """Its variance, or the square of its interquartile range if outliers make that smaller."""
    known = _known(column)
    low, high = np.quantile(known, [0.25, 0.75])
    variance = known.var() if np.ptp(known) else 1.0
    return float(min(variance, (high - low) ** 2 or variance)) or 1.0


def dense_covariances(parameters: Parameters) -> Array:
    """[components, width, width], from the parameters of any form."""
    if "covariances" in parameters:
        return parameters["covariances"]
    components, width = parameters["means"].shape
    dense = parameters["variances"].reshape(components, -1, 1) * np.eye(width)
    loadings = parameters.get("loadings")
    return dense if loadings is None else dense + loadings @ loadings.mT


FORMS: dict[str, type[GaussianFit]] = {
    "full": FullFit,
    "diagonal": DiagonalFit,
    "isotropic": IsotropicFit,
    "low-rank": LowRankFit,
}
