"""A policy as a distribution p(action | observation)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph, Program
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models import inputs, noise, results
from probserve_server.models.base import Cost, Job, Model
from probserve_server.models.calls import SAMPLE, SCORE, Array, Call, Outputs
from probserve_server.models.draws import DRAW_OPTIONS, Draws, draws_per_row
from probserve_server.models.policy.decisions import describe_decisions
from probserve_server.models.policy.distributions import Categorical, Gaussian
from probserve_server.models.policy.drift import PolicyDriftMonitor
from probserve_server.models.policy.heads import CategoricalHead, GaussianHead, Head
from probserve_server.models.policy.network import Activations, ActorCritic
from probserve_server.models.policy.spec import CategoricalSpec, PolicySpec
from probserve_server.models.rows import VALID, RowJob, RowRunner

_STEP_FLOPS = 200e6
_STEP_ROWS = 4096
_OVERFLOW = "row {row} is so large, or the temperature so high, that the network overflows"


class Policy(Model):
    spec: PolicySpec
    rowwise = True
    needs_given = True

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
        self.results = _results(spec)
        self._action_width = spec.row_shapes()[0].width
        self.decisions = partial(describe_decisions, spec)
        self._build_runners()
        self.drift = drift = PolicyDriftMonitor(spec)
        self._score.watch = drift.watch_scores
        self._sample.watch = self._sample_plain.watch = drift.watch_draws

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
        runner, rows = self._sample_plain, [draws.keys(), observations]
        if draws.greedy or draws.temperature != 1 or "mask" in call.options:
            extras = self._head.read_extras(call.options, "given", len(observations))
            # A call's temperature travels with its rows, and 0 stands for greedy.
            temperature = np.array([[0.0 if draws.greedy else draws.temperature]])
            runner, rows = self._sample, [*rows, temperature, *extras]
        return RowJob(runner, draws.count, rows, seed=draws.seed, draws_per_row=draws.n)

    def warm_up(self) -> None:
        given = np.zeros(self.spec.observations)
        self.run(Call("", SAMPLE, given=given))
        self.run(Call("", SAMPLE, given=given, options={"greedy": True}))
        self.run(Call("", SCORE, np.zeros(self._action_width), given))

    def _build_runners(self) -> None:
        given, extras = np.zeros((1, self.spec.observations)), self._head.read_extras({}, "", 1)
        actions = self._head.read_actions(np.zeros(self._action_width))
        score = self._program(self._score_rows, actions, given, *extras)
        self._score = self._runner(score, row_bytes=24)
        self._sample = self._sampler(self._sample_rows, given, np.ones((1, 1)), *extras)
        # Most calls set no option, and the operations for those are a third of a small step.
        self._sample_plain = self._sampler(self._sample_plain_rows, given)

    def _sampler(self, build: Callable[..., Outputs], *examples: Array) -> RowRunner:
        count = self.spec.actions
        program = self._program(build, np.zeros((1, count)), *examples)

        def draw(keys: Array, *rows: Array) -> Outputs:
            return program(noise.uniform(keys, count), *rows)

        return self._runner(draw, row_bytes=32 + 16 * self._action_width)

    def _runner(self, run: Callable[..., Outputs], row_bytes: int) -> RowRunner:
        flops = self._network.flops
        max_batch_size = max(1, min(_STEP_ROWS, int(_STEP_FLOPS / flops)))
        return RowRunner(run, max_batch_size, flops, row_bytes, _OVERFLOW)

    def _program(self, build: Callable[..., Outputs], *examples: Array) -> Program:
        """For any number of rows like the `examples`."""
        feeds = [self.graph.input(array.dtype, None, *array.shape[1:]) for array in examples]
        return self.graph.program(feeds, build(*feeds))

    def _score_rows(self, actions: Tensor, observations: Tensor, *extras: Tensor) -> Outputs:
        network = self._network(observations)
        policy = self._head.distribution(network, *extras)
        return _with_state({"log_prob": policy.log_prob(actions)}, network, policy.entropy, 0.0)

    def _sample_plain_rows(self, uniform: Tensor, observations: Tensor) -> Outputs:
        network = self._network(observations)
        policy = self._head.distribution(network)
        return self._describe_draws(policy.sample(uniform), None, policy, network)

    def _sample_rows(
        self, uniform: Tensor, observations: Tensor, temperature: Tensor, *extras: Tensor
    ) -> Outputs:
        network = self._network(observations)
        policy = self._head.distribution(network, *extras)
        greedy = tf.equal(temperature, 0)
        values, tempered = policy.sample_tempered(uniform, temperature, greedy)
        sampling = tf.where(tf.squeeze(greedy, 1), np.float64(0), tempered)
        return self._describe_draws(values, sampling, policy, network)

    def _describe_draws(
        self,
        values: Tensor,
        sampling: Tensor | None,
        policy: Categorical | Gaussian,
        network: Activations,
    ) -> Outputs:
        """`sampling` is their log-probability as they were drawn, if that is not the policy's."""
        log_prob = policy.log_prob(values)
        outputs = {"values": values, "actions": self._head.bounded(values), "log_prob": log_prob}
        outputs["sampling_log_prob"] = log_prob if sampling is None else sampling
        return _with_state(outputs, network, policy.entropy, log_prob)


def _results(spec: PolicySpec) -> dict[str, dict[str, results.Result]]:
    is_choice = isinstance(spec.head, CategoricalSpec)
    action = results.INTEGER if is_choice else results.reals(spec.actions)
    state = {"entropy": results.REAL} | ({"state_value": results.REAL} if spec.critic_sizes else {})
    return {
        SCORE: results.SCORES | state,
        SAMPLE: results.of_draws(action) | {"actions": action} | state,
    }


def _with_state(outputs: Outputs, network: Activations, entropy: Tensor, finite: Tensor) -> Outputs:
    """Adds what depends on the observation alone. A row is invalid if any of these overflow."""
    outputs = outputs | {"entropy": entropy}
    if network.state_value is not None:
        outputs["state_value"] = network.state_value
        finite += network.state_value
    return outputs | {VALID: tf.math.is_finite(finite + entropy)}
