"""A stack: many calls sent as one. It runs as one if it can, and otherwise call by call."""

from dataclasses import replace
from typing import Any

import numpy as np

from probserve_server.errors import InvalidInput
from probserve_server.models.calls import SAMPLE, Call

MOST_CALLS = 1024

# With any other option, a call's row of input is not simply its row of output.
_ROW_FOR_ROW = frozenset({"seed", "temperature", "greedy", "impute"})


class Stack:
    def __init__(self, call: Call, count: int, seeds: list[int]) -> None:
        """`call` holds the tensors of all `count` calls, along a first axis."""
        self._call = call
        self._seeds = seeds
        self.count = count
        self._tensors: dict[str, Any] = {
            field: rows
            for field in ("values", "given")
            if (rows := getattr(call, field)) is not None
        }
        for field, rows in (self._tensors | (call.table_rows or {})).items():
            if type(rows) is not np.ndarray or rows.ndim < 2 or len(rows) != count:
                raise InvalidInput(
                    f"{field}: expected a tensor of shape [{count}, ...], for a stack"
                )
        if len(seeds) != (wanted := count if call.method == SAMPLE else 0):
            raise InvalidInput(f"seeds: got {len(seeds)}; expected {wanted}")

    def as_one(self) -> Call | None:
        """One call with a row for each, if each has just one row."""
        rows = {
            field: array
            for field, array in self._tensors.items()
            if array.shape[1:-1] in ((), (1,))
        }
        if (
            not rows
            or len(rows) < len(self._tensors)
            or not _ROW_FOR_ROW.issuperset(self._call.options)
        ):
            return None
        rows = {field: array.reshape(self.count, array.shape[-1]) for field, array in rows.items()}
        seed = {"seed": np.array(self._seeds, np.uint64)} if self._seeds else {}
        return replace(self._call, options=self._call.options | seed, count=self.count, **rows)

    def member(self, index: int) -> Call:
        rows = {field: array[index] for field, array in self._tensors.items()}
        seed = {"seed": self._seeds[index]} if self._seeds else {}
        size = self._call.size // self.count
        return replace(self._call, options=self._call.options | seed, size=size, **rows)
