"""What differs between the two kinds of policy: their actions, options and parameters."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import FileError, InvalidField
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.distributions import Categorical, Gaussian
from probserve_server.models.policy.network import Activations, Dense, Function
from probserve_server.models.policy.spec import GaussianSpec, PolicySpec

_LEAST_VARIANCE = 1e-6  # Stable-Baselines3 adds this to a state-dependent variance.


class Head(ABC):
    options: frozenset[str] = frozenset()

    @abstractmethod
    def read_actions(self, values: Payload | None) -> Array: ...

    def read_extras(self, options: dict[str, Any], of: str, rows: int) -> tuple[Array, ...]:
        """The options that vary by row, for `distribution`. Field `of` has `rows` rows."""
        return ()

    @abstractmethod
    def distribution(self, network: Activations, *extras: Tensor) -> Categorical | Gaussian: ...

    def bounded(self, values: Tensor) -> Tensor:
        return values


class CategoricalHead(Head):
    options = frozenset({"mask"})

    def __init__(self, actions: int, alpha: float) -> None:
        self._count = actions
        self._alpha = alpha
        self._no_mask = (np.ones((1, actions), bool),)

    def read_actions(self, values: Payload | None) -> Array:
        cells = inputs.matrix("values", values, 1)
        expected = f"an action from 0 to {self._count - 1}"
        inputs.require("values", cells, inputs.is_code(cells, self._count), expected)
        return cells[:, 0].astype(np.int64)

    def read_extras(self, options: dict[str, Any], of: str, rows: int) -> tuple[Array, ...]:
        if "mask" not in options:
            return self._no_mask
        cells = inputs.matrix("mask", options["mask"], self._count)
        inputs.require_rows("mask", len(cells), of, rows)
        mask = cells == 1
        inputs.require("mask", cells, mask | (cells == 0), "true or false (1 or 0)")
        if not (possible := mask.any(axis=1)).all():
            raise InvalidField(
                "mask",
                f"row {possible.argmin()} is all false; expected at least one allowed action",
                possible.argmin(),
            )
        return (mask,)

    def distribution(self, network: Activations, *extras: Tensor) -> Categorical:
        logits = network.output if self._alpha == 1 else network.output / self._alpha
        return Categorical(logits, *extras)


class GaussianHead(Head):
    def __init__(self, spec: PolicySpec, head: GaussianSpec, bundle: Bundle, graph: Graph) -> None:
        self._width = spec.actions
        self._log_std = _read_log_std(spec, head, bundle, graph)
        self._bounds = _read_bounds(bundle, spec.actions) if head.bounded else None

    def read_actions(self, values: Payload | None) -> Array:
        return inputs.finite_matrix("values", values, self._width)

    def distribution(self, network: Activations, *extras: Tensor) -> Gaussian:
        return Gaussian(network.output, tf.cast(self._log_std(network.features), tf.float64))

    def bounded(self, values: Tensor) -> Tensor:
        return values if self._bounds is None else tf.clip_by_value(values, *self._bounds)


def _read_log_std(spec: PolicySpec, head: GaussianSpec, bundle: Bundle, graph: Graph) -> Function:
    """The log standard deviation, as a function of the last hidden layer."""
    features, actions = spec.actor_sizes[-2:]
    if head.log_std == "layer":
        return Dense("log_std", (features, actions), spec, bundle, graph)
    if head.log_std == "variable":
        log_std = graph.weight(bundle.weight("log_std", np.float32, actions))
        return lambda _: log_std
    stored = bundle.weight("log_std", np.float32, features, actions)
    variances = graph.weight(np.exp(2 * stored.astype(np.float64)))
    return lambda hidden: (
        0.5 * tf.math.log(tf.square(tf.cast(hidden, tf.float64)) @ variances + _LEAST_VARIANCE)
    )


def _read_bounds(bundle: Bundle, width: int) -> tuple[Array, Array]:
    low, high = (bundle.tensor(f"action.{side}", np.float32, width) for side in ("low", "high"))
    if not (low <= high).all():
        raise FileError("each action's low bound must be at most its high bound")
    return low, high
