"""What the discrete heads share: codes for actions, and masks."""

from typing import Any

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import InvalidField
from probserve_server.models import inputs, results
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.heads.base import Head


class DiscreteHead(Head):
    """One choice among `counts[0]`, or with `parts`, one among each of `counts`."""

    def __init__(self, counts: tuple[int, ...], parts: bool = False) -> None:
        self.counts = counts
        self.noise_width = sum(counts)
        self.action = results.Result(int, (len(counts),) if parts else ())
        self.facts = {"entropy": results.REAL}
        self._starts = np.cumsum((0, *counts[:-1]))
        self._no_mask = (np.ones((1, sum(counts)), bool),)

    def read_actions(self, values: Payload | None) -> Array:
        codes = inputs.codes("values", values, self.counts, "an action")
        return codes if self.action.shape else codes[:, 0]

    def read_extras(self, options: dict[str, Any], of: str, rows: int) -> tuple[Array, ...]:
        if "mask" not in options:
            return self._no_mask
        mask = inputs.flags("mask", options["mask"], self._no_mask[0].size)
        inputs.require_rows("mask", len(mask), of, rows)
        if not (possible := np.logical_or.reduceat(mask, self._starts, axis=1)).all():
            row, part = np.argwhere(~possible)[0]
            place = f"row {row}, part {part}" if self.action.shape else f"row {row}"
            problem = f"{place} is all false; expected at least one allowed action"
            raise InvalidField("mask", problem, row)
        return (mask,)


def masked(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    return scores if mask is None else tf.where(mask, scores, np.float64(-np.inf))
