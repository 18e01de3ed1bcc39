"""One run of EM, from a start until it stops gaining."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from probserve_server.errors import InvalidInput
from probserve_server.fit.mixture import clusters, statistics
from probserve_server.fit.mixture.categories import CategoricalFit
from probserve_server.fit.mixture.expectation import Expectation, Terms
from probserve_server.fit.mixture.factor import FactorFit, Parameters
from probserve_server.fit.mixture.gaussians import FORMS, GaussianFit
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.fit.mixture.parts import Parts
from probserve_server.fit.replicas import Replicas
from probserve_server.models.calls import Array
from probserve_server.models.mixture.spec import CategoricalSpec, FactorSpec

SMALL_ROWS = 20_000
_START_ROWS = 10_000
_TYPED_START_ROWS = 2_000
_EMPTY = 1e-100  # A component with fewer rows than this keeps its parameters.


@dataclass(frozen=True)
class Step:
    """What the per-step callback is told. Counts are from 1."""

    components: int
    restart: int
    step: int
    log_likelihood: float
    """Per known cell, before this step's update."""
    parameters: Parameters
    """After the update."""


@dataclass(frozen=True)
class Run:
    parameters: Parameters
    """Named as a bundle's tensors are."""
    trace: tuple[float, ...]
    """Each step's `log_likelihood`."""
    log_likelihood: float
    """Per known cell, after the last update."""
    bic: float
    converged: bool
    collapsed: tuple[int, ...]
    """The components that have no rows, or that the floor holds up more than it does others."""
    floored: bool
    """Whether the floor holds up any component at all."""

    @property
    def components(self) -> int:
        return len(self.parameters["weights"])


class Em:
    _whole: "tuple[Em, Array] | None" = None
    """The one that this has some rows of, and their numbers there."""

    def __init__(self, data: Parts, options: FitOptions, replicas: Replicas) -> None:
        self.data, self._options, self._replicas = data, options, replicas
        edges = accumulate((factor.width for factor in data.factors), initial=0)
        self._factors = [
            (self._factor(spec, columns), columns)
            for spec, columns in zip(data.factors, starmap(slice, pairwise(edges)), strict=True)
        ]

    def on_rows(self, rows: Array) -> "Em":
        """The same model and floors, for only some of the rows."""
        other = copy.copy(self)
        other.data = self.data.of_rows(rows)
        other._whole = self, rows
        for name in ("_expectation", "_graph"):
            vars(other).pop(name, None)
        return other

    def start(self, components: int, restart: int) -> Parameters:
        """From k-means++ on a sample of the rows."""
        random = np.random.default_rng([self._options.seed, components, restart])
        cells = self.data.cells
        most = _TYPED_START_ROWS if self.data.types else _START_ROWS
        size = min(len(cells), max(most, 20 * components))
        cells = cells[random.choice(len(cells), size, replace=False)]
        points = clusters.coordinates(self.data.factors, cells)
        shares = clusters.cluster(points, components, random)
        starts = [factor.start(cells[:, columns], shares) for factor, columns in self._factors]
        return _joined((shares.sum(axis=0) + 1) / (size + components), starts)

    def check_start(self, start: Mapping[str, Any], components: int) -> Parameters:
        """A caller's own start, as arrays."""
        shapes = _joined((components,), [factor.shapes(components) for factor, _ in self._factors])
        parameters = {name: np.asarray(array, np.float64) for name, array in start.items()}
        if (found := {name: array.shape for name, array in parameters.items()}) != shapes:
            raise InvalidInput(f"start: got the shapes {found}; expected {shapes}")
        return parameters

    def run(
        self,
        parameters: Parameters,
        restart: int = 1,
        on_step: Callable[[Step], object] = lambda step: None,
        steps: int | None = None,
        before: tuple[float, ...] = (),
    ) -> Run:
        """Up to so many `steps` in all, counting those whose trace came `before`."""
        components, trace, converged = len(parameters["weights"]), list(before), False
        most = min(self._options.max_steps, steps or self._options.max_steps)
        known = self.data.known_cells
        cells, terms = int(known.sum()), float(self.data.log_terms.sum())
        while not converged and len(trace) < max(most, len(before) + 1):
            sums = self._expect(parameters)
            parameters, collapsed, floored = self._maximise(parameters, sums)
            trace.append((float(sums["log_likelihood"]) + terms) / cells)
            converged = (
                len(trace) > len(before) + 1 and trace[-1] - trace[-2] <= self._options.tolerance
            )
            on_step(Step(components, restart, len(trace), trace[-1], parameters))
        total = float(self._expect(parameters)["log_likelihood"]) + terms
        freedom = components * (1 + sum(factor.freedom() for factor, _ in self._factors)) - 1
        bic = freedom * math.log(np.count_nonzero(known)) - 2 * total
        return Run(parameters, tuple(trace), total / cells, bic, converged, collapsed, floored)

    def _factor(self, spec: FactorSpec, columns: slice) -> FactorFit:
        data, options = self.data, self._options
        if isinstance(spec, CategoricalSpec):
            pooled = np.isin(np.arange(columns.start, columns.stop), list(data.pooled))
            return CategoricalFit(spec, options.smoothing, pooled)
        return FORMS[spec.covariance](spec, data.cells[:, columns], options, data)

    @cached_property
    def _expectation(self) -> Callable[[Terms], dict[str, Any]]:
        cells = self.data.cells
        if self.data.types and len(cells) <= SMALL_ROWS and statistics.suits(cells, self._factors):
            return statistics.HostExpectation(cells, self._factors)
        if self._whole is None or 2 * len(cells) < len(self._whole[0].data.cells):
            return self._graph
        # Tracing takes longer than a few passes do, so folds share their table's graph.
        whole, rows = self._whole
        kept = {"kept": np.isin(np.arange(len(whole.data.cells)), rows)}
        return lambda terms: whole._graph(terms | kept)

    @cached_property
    def _graph(self) -> Expectation:
        return Expectation(self.data.cells, self._factors, self._replicas)

    def _terms(self, parameters: Parameters) -> Terms:
        return {
            "log_weights": np.log(parameters["weights"]),
            "factors": [
                f.prepare(of_factor(parameters, i)) for i, (f, _) in enumerate(self._factors)
            ],
        }

    def _expect(self, parameters: Parameters) -> dict[str, Any]:
        try:
            with np.errstate(all="ignore"):
                sums = self._expectation(self._terms(parameters))
        except np.linalg.LinAlgError:
            raise InvalidInput("start: a covariance is not positive definite") from None
        if not np.isfinite(sums["log_likelihood"]):
            raise InvalidInput("start: it is no distribution, or gives some row no probability")
        return sums

    def _maximise(
        self, parameters: Parameters, sums: dict[str, Any]
    ) -> tuple[Parameters, tuple[int, ...], bool]:
        """The next parameters, with what `Run` calls `collapsed` and `floored`."""
        counts, parts, floored = sums["counts"], [], False
        empty, collapsed = counts < _EMPTY, counts < 1e-3
        for index, (factor, _) in enumerate(self._factors):
            old = of_factor(parameters, index)
            update = factor.update(old, sums["factors"][index], np.where(empty, 1, counts))
            for name, array in update.parameters.items():
                array[empty] = old[name][empty]
            parts.append(update.parameters)
            if isinstance(factor, GaussianFit) and not factor.has_ties:
                # A direction in which every component is flat is the data's own.
                flat = np.asarray(update.flat)
                floored |= bool(flat.any())
                collapsed |= (flat > flat.min()) | ((flat > 0) & (counts < factor.width + 0.5))
        numbers = tuple(np.flatnonzero(collapsed).tolist())
        return _joined(counts / counts.sum(), parts), numbers, floored


def of_factor(parameters: Parameters, index: int) -> Parameters:
    prefix = f"factor.{index}."
    return {n.removeprefix(prefix): a for n, a in parameters.items() if n.startswith(prefix)}


def _joined(weights: Any, factors: list[dict[str, Any]]) -> dict[str, Any]:
    named = {f"factor.{i}.{name}": a for i, own in enumerate(factors) for name, a in own.items()}
    return {"weights": weights} | named
