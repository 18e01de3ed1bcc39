"""A Gaussian through tanh, stretched to the action bounds, as SAC and TQC have."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.policy.heads.base import Distribution
from probserve_server.models.policy.heads.bounds import Bounds
from probserve_server.models.policy.heads.continuous import ContinuousHead
from probserve_server.models.policy.heads.gaussian import Gaussian, read_log_std
from probserve_server.models.policy.heads.specs import SquashedSpec
from probserve_server.models.policy.layers import Layers

# These two are Stable-Baselines3's, and keep the density finite on the bounds.
_INSIDE = 1 - 2.0**-23
_LEAST_SLOPE = 1e-6


class SquashedHead(ContinuousHead):
    bounds: Bounds
    saturates = True

    def __init__(self, head: SquashedSpec, layers: Layers) -> None:
        width = layers.spec.actions
        super().__init__(width, Bounds(layers.bundle, width, finite=True))
        self._head = head
        self._log_std = read_log_std(head.log_std, layers)

    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        mean, log_std = output, self._log_std(hidden)
        # Clipping would hide an overflow, so that is looked for first.
        probe = tf.reduce_sum(mean + log_std, 1)
        if limit := self._head.clip_mean:
            mean = tf.clip_by_value(mean, -limit, limit)
        if limits := self._head.clip_log_std:
            log_std = tf.clip_by_value(log_std, *limits)
        policy = Squashed(mean, log_std, self.bounds, self._head.log_std == "state-dependent")
        policy.probe = probe
        return policy


class Squashed(Gaussian):
    """The density is in the bounds' units. Its entropy has no closed form."""

    def __init__(self, mean: Tensor, log_std: Tensor, bounds: Bounds, is_gsde: bool) -> None:
        self._mean = mean
        self._log_std = log_std
        self._bounds = bounds
        self._is_gsde = is_gsde
        self.facts = {}

    def _as_action(self, drawn: Tensor) -> Tensor:
        return self._bounds.from_unit(tf.tanh(drawn))

    def _log_density(self, actions: Tensor, log_std: Tensor) -> Tensor:
        bounds = self._bounds
        unit = bounds.to_unit(actions)
        inside = tf.clip_by_value(unit, -_INSIDE, _INSIDE)
        # On a bound, Stable-Baselines3 takes the slope there, or with gSDE, just inside.
        sloped = inside if self._is_gsde else tf.clip_by_value(unit, -1, 1)
        stretch = tf.math.log(((1 + _LEAST_SLOPE) - tf.square(sloped)) * bounds.radius)
        # A caller who stretches an action in float32 can overshoot a bound by a rounding or two.
        slack = 2 * np.spacing(np.maximum(abs(bounds.low), abs(bounds.high))) / bounds.radius
        stretch = tf.where(tf.abs(unit) > 1 + slack, np.float64(np.inf), stretch)
        return super()._log_density(tf.atanh(inside), log_std) - tf.reduce_sum(stretch, 1)
