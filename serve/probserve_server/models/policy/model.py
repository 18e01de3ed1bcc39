"""A policy as a distribution p(action | observation)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph, Program
from probserve_server.errors import InvalidField
from probserve_server.models import inputs, noise, results
from probserve_server.models.base import Cost, Job, Model
from probserve_server.models.calls import SAMPLE, SCORE, Array, Call, Outputs, Payload
from probserve_server.models.draws import DRAW_OPTIONS, Draws, draws_per_row
from probserve_server.models.policy.decisions import describe_decisions
from probserve_server.models.policy.drift import PolicyDriftMonitor
from probserve_server.models.policy.heads.table import HEADS
from probserve_server.models.policy.layers import Layers
from probserve_server.models.policy.network import ActorCritic
from probserve_server.models.policy.programs import Programs
from probserve_server.models.policy.spec import PolicySpec
from probserve_server.models.policy.trajectory import TrajectoryJob
from probserve_server.models.results import Result
from probserve_server.models.rows import RowJob, RowRunner

_STEP_FLOPS = 200e6
# With fewer rows than the least, a step waits for its weights to come from memory.
_LEAST_STEP_ROWS, _MOST_STEP_ROWS = 32, 4096
# The operations of one turn of an LSTM's loop take about as long as this much arithmetic.
_LOOP_FLOPS = 2e6
# For each choice: its noise, logarithms and exponentials. This also bounds a step's temporaries.
_HEAD_FLOPS = 200
_OVERFLOW = "row {row} is so large, or the temperature so high, that the network overflows"


class Policy(Model):
    spec: PolicySpec
    options: dict[str, frozenset[str]]
    results: dict[str, dict[str, Result]]
    row_options: dict[str, Result]
    rowwise = True
    needs_given = True

    def __init__(self, spec: PolicySpec, bundle: Bundle, graph: Graph) -> None:
        self.spec = spec
        self.graph = graph
        layers = Layers(spec, bundle, graph)
        self._network = network = ActorCritic(layers)
        self._observations, self._memory = network.observations, network.memory
        self._head = HEADS[type(spec.head)](spec.head, layers)
        self._action_row, given = spec.row_shapes()
        self.shaped_rows = bool(self._action_row.shape or given.shape or given.parts)
        self._declare_methods()
        self.decisions = partial(describe_decisions, self._observations, self.row_options)
        self.drift = drift = PolicyDriftMonitor(self._head)
        self._build_runners(Programs(spec, graph, network, self._head), drift)

    def estimate(self, call: Call, enough: int) -> Cost:
        rows, held = self._observations.measure(call.given)
        for name, option in self.row_options.items():
            if name in call.options:
                held += 2 * inputs.measure(name, call.options[name], option.shape[0])[1]
        if call.method == SCORE:
            rows, actions = inputs.measure("values", self._actions(call), self._action_row.width)
            runner = self._trajectory if "episode_start" in call.options else self._score
            return runner.cost(rows, held + actions + 8 * rows * self._action_row.width)
        draws = rows * draws_per_row(call.options)
        return self._sample.cost(draws, held + 8 * draws)

    def prepare(self, call: Call) -> Job:
        observed = self._observations.read(call.given)
        if call.merged and len(observed[0]) != call.merged:
            raise InvalidField("given", "the merged calls are not one row each")
        return (self._scoring if call.method == SCORE else self._sampling)(call, observed)

    def warm_up(self) -> None:
        given, values = self._observations.example(), np.zeros(self._action_row.width)
        self.run(Call("", SAMPLE, given=given))
        self.run(Call("", SAMPLE, given=given, options={"greedy": True}))
        if SCORE in self.options:
            self.run(Call("", SCORE, values, given))
        if "episode_start" in self.options.get(SCORE, ()):
            self.run(Call("", SCORE, values, given, {"episode_start": [True]}))

    def _scoring(self, call: Call, observed: list[Array]) -> Job:
        options, actions = call.options, self._head.read_actions(self._actions(call))
        size = len(actions)
        inputs.require_rows("given", len(observed[0]), "values", size)
        rows = [actions, *observed, *self._head.read_extras(options, "values", size)]
        if self._memory is None:
            return RowJob(self._score, size, rows)
        state = self._memory.read(options, "values", size)
        if "episode_start" in options:
            return TrajectoryJob(self._trajectory, size, rows, state, options["episode_start"])
        return RowJob(self._score, size, [*rows, state])

    def _sampling(self, call: Call, observed: list[Array]) -> Job:
        options, count = call.options, len(observed[0])
        draws = Draws(options, count)
        if draws.greedy or draws.temperature != 1 or "mask" in options:
            # A call's temperature travels with its rows, and 0 stands for greedy.
            temperature = np.array([[0.0 if draws.greedy else draws.temperature]])
            extras = self._head.read_extras(options, "given", count)
            runner, rows = self._sample, [draws.keys(), temperature, *observed, *extras]
        else:
            runner, rows = self._sample_plain, [draws.keys(), *observed]
        if self._memory is not None:
            rows.append(self._memory.read(options, "given", count))
        return RowJob(runner, draws.count, rows, seed=draws.seed, draws_per_row=draws.n)

    def _actions(self, call: Call) -> Payload | None:
        shape = self._action_row.shape
        return inputs.flattened("values", call.values, shape) if shape else call.values

    def _declare_methods(self) -> None:
        spec, head = self.spec, self._head
        self.row_options = {}
        facts = dict(head.facts)
        if head.counts:
            self.row_options["mask"] = Result(bool, (sum(head.counts),))
        if spec.critics == ("critic",):
            facts["state_value"] = results.REAL
        if spec.recurrent:
            self.row_options["state"] = facts["state"] = results.reals(spec.state_width)
        self.options, self.results = {}, {}
        if head.no_density:
            self.lacks = {SCORE: head.no_density}
        else:
            q = {"q_values": results.reals(spec.action_critics)} if spec.action_critics else {}
            own = ["episode_start"] if spec.recurrent else []
            self.options[SCORE] = frozenset([*self.row_options, *own])
            self.results[SCORE] = results.SCORES | facts | q
        own = ["temperature"] if head.has_temperature else []
        self.options[SAMPLE] = DRAW_OPTIONS.union(self.row_options, own)
        self.results[SAMPLE] = results.of_draws(head.action) | {"actions": head.action} | facts

    def _build_runners(self, programs: Programs, drift: PolicyDriftMonitor) -> None:
        self._sample, self._sample_plain = (
            self._runner(SAMPLE, partial(self._draw, program), drift.watch_draws)
            for program in (programs.sample(), programs.sample_plain())
        )
        if SCORE in self.options:
            self._score = self._runner(SCORE, programs.score(), drift.watch_scores)
        if SCORE in self.options and (lstm := self.spec.recurrent):
            program, loops = programs.score(consecutive=True), len(lstm.roles) * lstm.layers
            self._trajectory = self._runner(SCORE, program, drift.watch_scores, loops * _LOOP_FLOPS)

    def _draw(self, program: Program, keys: Array, *rows: Array) -> Outputs:
        return program(noise.uniform(keys, self._head.noise_width), *rows)

    def _runner(
        self,
        method: str,
        run: Callable[..., Outputs],
        watch: Callable[[Outputs], None],
        overhead: float = 0,
    ) -> RowRunner:
        flops = self._network.flops(scoring=method == SCORE) + overhead
        flops += _HEAD_FLOPS * self._head.noise_width
        max_batch_size = min(_MOST_STEP_ROWS, max(_LEAST_STEP_ROWS, int(_STEP_FLOPS / flops)))
        numbers = sum(sum(result.shape) or 1 for result in self.results[method].values())
        runner = RowRunner(run, max_batch_size, flops, 8 * numbers, _OVERFLOW)
        runner.watch = watch
        return runner
