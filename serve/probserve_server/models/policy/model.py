"""A policy as a distribution p(action | observation)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph, Program
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models import inputs, noise
from probserve_server.models.base import Cost, Job, Model
from probserve_server.models.calls import SAMPLE, SCORE, Array, Call, Outputs
from probserve_server.models.draws import DRAW_OPTIONS, Draws, draws_per_row
from probserve_server.models.policy.decisions import describe_decisions
from probserve_server.models.policy.drift import PolicyDriftMonitor
from probserve_server.models.policy.heads import CategoricalHead, GaussianHead, Head
from probserve_server.models.policy.network import Activations, ActorCritic
from probserve_server.models.policy.spec import CategoricalSpec, PolicySpec
from probserve_server.models.rows import VALID, RowJob, RowRunner

_STEP_FLOPS = 200e6
_STEP_ROWS = 4096
_OVERFLOW = "row {row} is so large, or the temperature so high, that the network overflows"

# A call's temperature travels with its rows, and 0 stands for greedy.
_GREEDY = np.zeros((1, 1))
_UNTEMPERED = np.ones((1, 1))


class Policy(Model):
    spec: PolicySpec
    rowwise = True

    def __init__(self, spec: PolicySpec, bundle: Bundle, graph: Graph) -> None:
        self.spec = spec
        self.graph = graph
        self._network = ActorCritic(spec, bundle, graph)
        self._head: Head = (
            CategoricalHead(spec.actions, spec.head.alpha)
            if isinstance(spec.head, CategoricalSpec)
            else GaussianHead(spec, spec.head, bundle, graph)
        )
        self.options = {
            SCORE: self._head.options,
            SAMPLE: self._head.options | DRAW_OPTIONS | {"temperature"},
        }
        self._action_width = spec.row_shapes()[0].width
        self.decisions = partial(describe_decisions, spec)
        self._build_runners()
        self.drift = drift = PolicyDriftMonitor(spec)
        self._score.watch, self._sample.watch = drift.watch_scores, drift.watch_draws

    def estimate(self, call: Call, enough: int) -> Cost:
        rows, state = inputs.measure("given", call.given, self.spec.observations)
        if "mask" in call.options:
            state += inputs.measure("mask", call.options["mask"], self.spec.actions)[1]
        if call.method == SCORE:
            rows, actions = inputs.measure("values", call.values, self._action_width)
            return self._score.cost(rows, state + actions + 8 * rows)
        draws = rows * draws_per_row(call.options)
        return self._sample.cost(draws, state + 8 * draws)

    def prepare(self, call: Call) -> Job:
        observations = inputs.finite_matrix("given", call.given, self.spec.observations)
        if call.method == SCORE:
            actions = self._head.read_actions(call.values)
            inputs.require_rows("given", len(observations), "values", len(actions))
            extras = self._head.read_extras(call.options, "values", len(actions))
            return RowJob(self._score, len(actions), (actions, observations, *extras))
        draws = Draws(call.options, len(observations))
        extras = self._head.read_extras(call.options, "given", len(observations))
        rows = (draws.keys(), _temperature(draws), observations, *extras)
        return RowJob(self._sample, draws.count, rows, seed=draws.seed, draws_per_row=draws.n)

    def warm_up(self) -> None:
        given = np.zeros(self.spec.observations)
        self.run(Call("", SAMPLE, given=given))
        self.run(Call("", SCORE, np.zeros(self._action_width), given))

    def _build_runners(self) -> None:
        count, width = self.spec.actions, self.spec.row_shapes()[0].width
        state = (np.zeros((1, self.spec.observations)), *self._head.read_extras({}, "", 1))
        score = self._program(self._score_rows, self._head.read_actions(np.zeros(width)), *state)
        sample = self._program(self._sample_rows, np.zeros((1, count)), _GREEDY, *state)

        def draw(keys: Array, *rows: Array) -> Outputs:
            return sample(noise.uniform(keys, count), *rows)

        flops = self._network.flops
        max_batch_size = max(1, min(_STEP_ROWS, int(_STEP_FLOPS / flops)))
        self._score = RowRunner(score, max_batch_size, flops, 24, _OVERFLOW)
        self._sample = RowRunner(draw, max_batch_size, flops, 32 + 16 * width, _OVERFLOW)

    def _program(self, build: Callable[..., Outputs], *examples: Array) -> Program:
        """For any number of rows like the `examples`."""
        feeds = [self.graph.input(array.dtype, None, *array.shape[1:]) for array in examples]
        return self.graph.program(feeds, build(*feeds))

    def _score_rows(self, actions: Tensor, observations: Tensor, *extras: Tensor) -> Outputs:
        network = self._network(observations)
        policy = self._head.distribution(network, *extras)
        return _with_state({"log_prob": policy.log_prob(actions)}, network, policy.entropy, 0.0)

    def _sample_rows(
        self, uniform: Tensor, temperature: Tensor, observations: Tensor, *extras: Tensor
    ) -> Outputs:
        network = self._network(observations)
        policy = self._head.distribution(network, *extras)
        greedy = tf.equal(temperature, 0)
        values, tempered = policy.sample(uniform, temperature, greedy)
        outputs = {
            "values": values,
            "actions": self._head.bounded(values),
            "log_prob": policy.log_prob(values),
            "sampling_log_prob": tf.where(tf.squeeze(greedy, 1), np.float64(0), tempered),
        }
        return _with_state(outputs, network, policy.entropy, outputs["log_prob"])


def _with_state(outputs: Outputs, network: Activations, entropy: Tensor, finite: Tensor) -> Outputs:
    """Adds what depends on the observation alone. A row is invalid if any of these overflow."""
    outputs = outputs | {"entropy": entropy}
    if network.state_value is not None:
        outputs["state_value"] = network.state_value
        finite += network.state_value
    return outputs | {VALID: tf.math.is_finite(finite + entropy)}


def _temperature(draws: Draws) -> Array:
    if draws.greedy:
        return _GREEDY
    return _UNTEMPERED if draws.temperature == 1 else np.array([[draws.temperature]])
