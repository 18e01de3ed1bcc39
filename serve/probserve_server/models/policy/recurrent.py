"""A recurrent policy's LSTMs. Callers carry the state, so any replica can take the next step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models import inputs
from probserve_server.models.calls import Array
from probserve_server.models.policy.layers import Layers
from probserve_server.models.policy.spec import RecurrentSpec

_LARGEST = np.finfo(np.float32).max


class Memory:
    """The state is float32 [rows, width]: each layer's output and cell, the actor's layers first.

    Zeros are the start of an episode.
    """

    def __init__(self, lstm: RecurrentSpec, layers: Layers) -> None:
        self.width = layers.spec.state_width
        self._start = np.zeros((1, self.width), np.float32)
        widths = [layers.spec.observations, *[lstm.units] * (lstm.layers - 1)]
        self._stacks = {
            role: [_Layer(f"{role}.lstm.{i}", n, lstm.units, layers) for i, n in enumerate(widths)]
            for role in lstm.roles
        }
        self.flops = len(lstm.roles) * sum(8 * (n + lstm.units) * lstm.units for n in widths)
        """Floating-point operations per row."""

    def read(self, options: dict[str, Any], of: str, rows: int) -> Array:
        """A call's `state`. Field `of` has `rows` rows."""
        if "state" not in options:
            return self._start
        cells = inputs.matrix("state", options["state"], self.width)
        inputs.require_rows("state", len(cells), of, rows)
        inputs.require("state", cells, abs(cells) <= _LARGEST, "a number that this model returned")
        return cells.astype(np.float32)

    def __call__(
        self, features: Mapping[str, Tensor], state: Tensor, fresh: Tensor | None
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Each LSTM's output by its role, and the next state.

        With `fresh`, bool [rows], a row that is not fresh goes on from the row before it instead.
        """
        before = iter(tf.split(state, sum(map(len, self._stacks.values())), 1))
        outputs, after = {}, []
        for role, stack in self._stacks.items():
            rows = tf.cast(features[role], tf.float32)
            for layer in stack:
                after.append(layer(rows, next(before), fresh))
                rows = outputs[role] = after[-1][:, : layer.units]
        return outputs, tf.concat(after, 1)


class _Layer:
    """Its gates are in PyTorch's order: input, forget, candidate, output."""

    def __init__(self, name: str, width: int, units: int, layers: Layers) -> None:
        self.units = units
        self._from_input = layers.dense(name, width, 4 * units)
        self._recurrent = layers.weight(f"{name}.recurrent", units, 4 * units)

    def __call__(self, rows: Tensor, state: Tensor, fresh: Tensor | None) -> Tensor:
        gates = self._from_input(rows)
        if fresh is None:
            return self._step(gates, state)

        def step(carried: Tensor, row: tuple[Tensor, Tensor, Tensor]) -> Tensor:
            return self._step(row[0], tf.where(row[2], row[1], carried))

        steps = (gates[:, None], state[:, None], fresh)
        return tf.scan(step, steps, tf.zeros((1, 2 * self.units)), parallel_iterations=1)[:, 0]

    def _step(self, gates: Tensor, state: Tensor) -> Tensor:
        output, cell = tf.split(state, 2, 1)
        write, keep, candidate, show = tf.split(gates + output @ self._recurrent, 4, 1)
        cell = tf.sigmoid(keep) * cell + tf.sigmoid(write) * tf.tanh(candidate)
        return tf.concat([tf.sigmoid(show) * tf.tanh(cell), cell], 1)
