"""A mixture as a distribution over rows, given any of their cells."""

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.errors import InvalidField
from probserve_server.models import inputs, results
from probserve_server.models.base import Cost, Job, Model
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Array, Call
from probserve_server.models.draws import DRAW_OPTIONS, Draws, draws_per_row
from probserve_server.models.mixture.cells import CellReader
from probserve_server.models.mixture.distribution import Distribution
from probserve_server.models.mixture.runners import IMPOSSIBLE, MixtureRunners
from probserve_server.models.mixture.spec import MixtureSpec
from probserve_server.models.rows import RowJob, RowRunner


class Mixture(Model):
    rowwise = True

    def __init__(self, spec: MixtureSpec, bundle: Bundle, graph: Graph) -> None:
        self.spec = spec
        self.graph = graph
        self.options = {
            SCORE: frozenset(),
            SAMPLE: DRAW_OPTIONS,
            RESPONSIBILITIES: frozenset({"impute"}),
        }
        self.results = _results(spec)
        self._distribution = Distribution(spec, bundle, graph)
        self._runners = MixtureRunners(self._distribution, graph)
        self._cells = CellReader(spec)
        self._nothing_given = np.full((1, self._cells.width), np.nan)

    def estimate(self, call: Call, enough: int) -> Cost:
        runners = self._runners
        given, state = (1, 0) if call.given is None else self._cells.measure("given", call.given)
        if call.method == SAMPLE:
            draws = given * draws_per_row(call.options)
            return runners.sample.cost(draws, state + 16 * draws)
        rows, values = self._cells.measure("values", call.values)
        rows = max(rows, given)
        runner = runners.score if call.method == SCORE else runners.assign
        cost = runner.cost(rows, state + values + 8 * rows)
        if call.options.get("impute"):
            return cost._replace(answer_bytes=rows * runners.impute.row_bytes)
        return cost

    def prepare(self, call: Call) -> Job:
        if call.method == SAMPLE:
            return self._prepare_sample(call)
        runners = self._runners
        values, complete = self._cells.read("values", call.values)
        if call.given is not None:
            return self._gapped(runners.score_gapped, values, self._read_condition(call, values))
        if call.options.get("impute"):
            return self._gapped(runners.impute, values, self._nothing_given)
        if complete:
            return RowJob(
                runners.score if call.method == SCORE else runners.assign, len(values), (values,)
            )
        runner = runners.score_gapped if call.method == SCORE else runners.assign_gapped
        return self._gapped(runner, values, self._nothing_given)

    def warm_up(self) -> None:
        self._runners.warm_up()
        self.drift = self._runners.drift
        gaps = self._nothing_given
        self.run(Call("", SAMPLE))
        self.run(Call("", SAMPLE, given=gaps))
        self.run(Call("", SCORE, gaps))
        self.run(Call("", RESPONSIBILITIES, gaps))
        self.run(Call("", RESPONSIBILITIES, gaps, options={"impute": True}))

    def _read_given(self, call: Call) -> Array:
        given, _ = self._cells.read("given", call.given)
        if len(impossible := self._distribution.impossible(given)):
            raise InvalidField("given", IMPOSSIBLE.format(row=impossible[0]), impossible[0])
        return given

    def _read_condition(self, call: Call, values: Array) -> Array:
        given = self._read_given(call)
        inputs.require_rows("given", len(given), "values", len(values))
        agrees = (values == given) | np.isnan(values) | np.isnan(given)
        expected = "the same as in `given`, or NaN: the cell contradicts `given`"
        inputs.require("values", values, agrees, expected)
        return given

    def _gapped(self, runner: RowRunner, values: Array, given: Array) -> Job:
        order = None
        if len(values) > runner.max_batch_size:
            fixed = ~np.isnan(given)
            order = self._runners.patterns.order(fixed, fixed | ~np.isnan(values))
        return RowJob(runner, len(values), (values, given), order=order)

    def _prepare_sample(self, call: Call) -> Job:
        given = None if call.given is None else self._read_given(call)
        draws = Draws(call.options, 1 if given is None else len(given))
        rows = (draws.keys(), np.array([[draws.greedy]]))
        if given is None:
            return RowJob(self._runners.sample, draws.count, rows, seed=draws.seed)
        fixed = ~np.isnan(given)
        order = self._runners.patterns.order(fixed, fixed)
        if order is not None:
            order = (order[:, None] * draws.n + np.arange(draws.n)).ravel()
        return RowJob(
            self._runners.sample_given,
            draws.count,
            (*rows, given),
            seed=draws.seed,
            draws_per_row=draws.n,
            order=order,
        )


def _results(spec: MixtureSpec) -> dict[str, dict[str, results.Result]]:
    row, shares = results.reals(len(spec.categories)), results.reals(spec.components)
    assigned = results.SCORES | {"component": results.INTEGER}
    return {
        SCORE: assigned | {"tail_prob": results.REAL},
        SAMPLE: assigned | results.of_draws(row),
        RESPONSIBILITIES: assigned | {"responsibilities": shares, "imputed": row},
    }
