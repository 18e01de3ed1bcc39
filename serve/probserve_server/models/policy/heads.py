"""What differs between the two kinds of policy: their actions, options and parameters."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import FileError, InvalidInput
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.distributions import Categorical, Gaussian
from probserve_server.models.policy.network import Activations, Dense
from probserve_server.models.policy.spec import GaussianSpec, PolicySpec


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
            raise InvalidInput(
                f"mask: row {possible.argmin()} is all false; expected at least one allowed action"
            )
        return (mask,)

    def distribution(self, network: Activations, *extras: Tensor) -> Categorical:
        return Categorical(network.output / self._alpha, *extras)


class GaussianHead(Head):
    def __init__(self, spec: PolicySpec, head: GaussianSpec, bundle: Bundle, graph: Graph) -> None:
        self._width = spec.actions
        self._log_std: Dense | Tensor
        if head.log_std == "layer":
            self._log_std = Dense("log_std", spec.actor_sizes[-2], spec.actions, bundle, graph)
        else:
            self._log_std = graph.weight(bundle.weight("log_std", np.float32, spec.actions))
        self._bounds = _read_bounds(bundle, spec.actions) if head.bounded else None

    def read_actions(self, values: Payload | None) -> Array:
        return inputs.finite_matrix("values", values, self._width)

    def distribution(self, network: Activations, *extras: Tensor) -> Gaussian:
        log_std = (
            self._log_std(network.features) if isinstance(self._log_std, Dense) else self._log_std
        )
        return Gaussian(network.output, tf.cast(log_std, tf.float64))

    def bounded(self, values: Tensor) -> Tensor:
        return values if self._bounds is None else tf.clip_by_value(values, *self._bounds)


def _read_bounds(bundle: Bundle, width: int) -> tuple[Array, Array]:
    low, high = (bundle.tensor(f"action.{side}", np.float32, width) for side in ("low", "high"))
    if not (low <= high).all():
        raise FileError("each action's low bound must be at most its high bound")
    return low, high
