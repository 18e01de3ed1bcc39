"""One continuous action for each observation, as TD3, DDPG and ARS have, or a Gaussian about it."""

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models import results
from probserve_server.models.policy.heads.base import Distribution
from probserve_server.models.policy.heads.bounds import Bounds
from probserve_server.models.policy.heads.continuous import ContinuousHead
from probserve_server.models.policy.heads.gaussian import Gaussian, read_log_std
from probserve_server.models.policy.heads.specs import DeterministicSpec
from probserve_server.models.policy.layers import Layers


class DeterministicHead(ContinuousHead):
    def __init__(self, head: DeterministicSpec, layers: Layers) -> None:
        width, self._squashes = layers.spec.actions, head.squashes
        super().__init__(width, head.bounds and Bounds(layers.bundle, width, self._squashes))
        self._log_std = read_log_std("variable", layers) if head.noisy else None
        self.has_temperature = head.noisy
        self.saturates = not head.noisy
        if head.noisy:
            self.facts["entropy"] = results.REAL
        else:
            self.no_density = (
                "a deterministic policy has no density; import it with --noise-std to score "
                "under a Gaussian about its action"
            )

    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        action, probe = self._action(output), tf.reduce_sum(output, 1)
        if self._log_std is None:
            return Point(action, probe)
        policy = Gaussian(tf.cast(action, tf.float64), self._log_std(hidden))
        policy.probe = probe
        return policy

    def _action(self, output: Tensor) -> Tensor:
        if self.bounds is None:
            return tf.cast(output, tf.float32)
        if self._squashes:
            return self.bounds.from_unit(tf.tanh(output))
        return self.bounds.clip(tf.cast(output, tf.float32))


class Point(Distribution):
    """All the mass is on one action, and `log_prob` is only ever asked about that one."""

    def __init__(self, action: Tensor, probe: Tensor) -> None:
        self._action = action
        self.probe = probe
        self.facts = {}

    def log_prob(self, actions: Tensor) -> Tensor:
        return tf.zeros_like(self.probe)

    def sample(self, uniform: Tensor) -> Tensor:
        return self._action

    def sample_tempered(
        self, uniform: Tensor, temperature: Tensor, greedy: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self._action, self.log_prob(self._action)
