"""A policy as a distribution p(action | observation)."""

from collections.abc import Callable

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.limits import Limits
from probserve_server.models import inputs
from probserve_server.models.base import Job, Model
from probserve_server.models.calls import SAMPLE, SCORE, Array, Call, Outputs
from probserve_server.models.draws import DRAW_OPTIONS, Draws
from probserve_server.models.policy.heads import CategoricalHead, GaussianHead, Head
from probserve_server.models.policy.network import Network
from probserve_server.models.policy.spec import CategoricalSpec, PolicySpec
from probserve_server.models.rows import VALID, RowJob, RowKernel

_STEP_WORK = 200e6
_STEP_ROWS = 4096
_OVERFLOW = "given: row {row} is so large, or the temperature so high, that the network overflows"

# A call's temperature travels with its rows, and 0 stands for greedy.
_GREEDY = np.zeros((1, 1))
_UNTEMPERED = np.ones((1, 1))


class Policy(Model):
    spec: PolicySpec

    def __init__(self, spec: PolicySpec, bundle: Bundle, graph: Graph) -> None:
        self.spec = spec
        self.graph = graph
        self._network = Network(spec, bundle, graph)
        self._head: Head = (
            CategoricalHead(spec.head, self._network, graph)
            if isinstance(spec.head, CategoricalSpec)
            else GaussianHead(spec.head, self._network, bundle, graph)
        )
        self.options = {
            SCORE: self._head.options,
            SAMPLE: self._head.options | DRAW_OPTIONS | {"temperature"},
        }
        self._score = self._build_score()
        self._sample = self._build_sample()

    def prepare(self, call: Call, limits: Limits) -> Job:
        observations = inputs.finite_matrix("given", call.given, self.spec.observations)
        if call.method == SCORE:
            actions = self._head.read_actions(call.values)
            limits.check_call(len(actions), self.unit)
            inputs.require_rows("given", len(observations), "values", len(actions))
            extras = self._head.read_extras(call.options, "values", len(actions))
            return RowJob(self._score, len(actions), (actions, observations, *extras))
        draws = Draws(call.options, len(observations))
        limits.check_call(draws.count, self.unit)
        extras = self._head.read_extras(call.options, "given", len(observations))
        rows = (draws.keys(), _temperature(draws), observations, *extras)
        return RowJob(self._sample, draws.count, rows, seed=draws.seed, draws_per_row=draws.n)

    def warm_up(self) -> None:
        given = np.zeros(self.spec.observations)
        self.run(Call("", SAMPLE, given=given))
        self.run(Call("", SCORE, np.zeros(self.spec.row_shapes()[0].width), given))

    def _build_score(self) -> RowKernel:
        head = self._head
        feeds = [head.actions, self._network.observations, *head.extra_inputs]
        outputs = self._with_state({"log_prob": head.log_prob(head.actions)}, head.entropy)
        return self._kernel(self.graph.program(feeds, outputs), row_bytes=24)

    def _build_sample(self) -> RowKernel:
        head = self._head
        randomness = self.graph.input(np.float64, None, self.spec.actions)
        temperature = self.graph.input(np.float64, None, 1)
        greedy = tf.equal(temperature, 0)
        outputs = head.sample(randomness, temperature, greedy)
        outputs["log_prob"] = head.log_prob(outputs["values"])
        outputs["sampling_log_prob"] = tf.where(
            tf.squeeze(greedy, 1), np.float64(0), outputs["sampling_log_prob"]
        )
        program = self.graph.program(
            [randomness, temperature, self._network.observations, *head.extra_inputs],
            self._with_state(outputs, head.entropy + outputs["log_prob"]),
        )

        def run(keys: Array, *rows: Array) -> Outputs:
            return program(head.noise(keys), *rows)

        return self._kernel(run, row_bytes=48 + 16 * self.spec.row_shapes()[0].width)

    def _with_state(self, outputs: dict[str, Tensor], finite: Tensor) -> dict[str, Tensor]:
        """Adds what depends on the observation alone. A row is valid if `finite` is, there."""
        outputs = outputs | {"entropy": self._head.entropy}
        if self._network.state_value is not None:
            outputs["state_value"] = self._network.state_value
            finite += self._network.state_value
        return outputs | {VALID: tf.math.is_finite(finite)}

    def _kernel(self, run: Callable[..., Outputs], row_bytes: int) -> RowKernel:
        work = self._network.work
        budget = max(1, min(_STEP_ROWS, int(_STEP_WORK / work)))
        return RowKernel(run, budget, work, row_bytes, _OVERFLOW)


def _temperature(draws: Draws) -> Array:
    if draws.greedy:
        return _GREEDY
    return _UNTEMPERED if draws.temperature == 1 else np.array([[draws.temperature]])
