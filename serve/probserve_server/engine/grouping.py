"""Like one-row calls, merged into one call with a row for each, and their results taken apart.

Validating and running a small call costs far more than one more row does, so merged calls cost
little more than one.
"""

import os
from collections.abc import Container, Hashable, Sequence
from typing import Any

import numpy as np

from probserve_server.models.calls import (
    RESPONSIBILITIES,
    SAMPLE,
    SCORE,
    Array,
    Call,
    Columns,
    Outputs,
)

# Calls wait to be merged before they are admitted, so these two bound what they hold meanwhile.
MAX_CALLS = 1024
_MAX_CALL_BYTES = 8 << 10

_ROW_OPTIONS = ("mask", "state")
_SHARED_OPTIONS = ("temperature", "greedy", "impute", "unseen", "explain")
# With any other option, a call's row of input is not simply its row of output.
_OPTIONS = {
    SCORE: frozenset({"unseen", "explain", *_ROW_OPTIONS}),
    SAMPLE: frozenset({"seed", "temperature", "greedy", "unseen", *_ROW_OPTIONS}),
    RESPONSIBILITIES: frozenset({"impute", "unseen"}),
}


def group_key(call: Call, shaped: Container[str]) -> Hashable | None:
    """Equal for calls that differ only in their row and seed; None for one that must go alone.

    `shaped` has the names of the models with `shaped_rows`.
    """
    options = call.options
    if call.size > _MAX_CALL_BYTES or call.stream or call.table_rows:
        return None
    form = _shaped_form if shaped and call.model.partition(":")[0] in shaped else _row_form
    values = call.values is not None and form(call.values)
    given = call.given is not None and form(call.given)
    if values is None or given is None or not (values or given):
        return None
    if not options:
        return call.model, call.method, values, given
    if not _OPTIONS[call.method].issuperset(options):
        return None
    shared = tuple(map(options.get, _SHARED_OPTIONS))
    by_row = [name in options and _row_form(options[name]) for name in _ROW_OPTIONS]
    return None if None in by_row else (call.model, call.method, values, given, shared, *by_row)


def merge(calls: Sequence[Call]) -> Call:
    """Calls of one key as one. If the model reads any of them as several rows, it refuses this."""
    first = calls[0]
    size = sum([call.size for call in calls])
    merged = Call(first.model, first.method, size=size, merged=len(calls))
    if first.values is not None:
        merged.values = _joined([call.values for call in calls])
    if first.given is not None:
        merged.given = _joined([call.given for call in calls])
    merged.options = first.options | {
        name: _joined([call.options[name] for call in calls])
        for name in _ROW_OPTIONS
        if name in first.options
    }
    if first.method == SAMPLE:
        merged.options["seed"] = _seeds(calls)
    return merged


def results_of(outputs: Outputs, row: int) -> Outputs:
    """What the call behind one row of a merged call would have got alone."""
    own = {
        name: value[row : row + 1] if type(value) is np.ndarray else value
        for name, value in outputs.items()
    }
    if "seed" in own:
        own["seed"] = own["seed"].item()
    return own


def _row_form(rows: Any) -> Hashable | None:
    if type(rows) is np.ndarray and (rows.ndim == 1 or (rows.ndim == 2 and len(rows) == 1)):
        return rows.dtype, rows.shape
    return None


def _shaped_form(rows: Any) -> Hashable | None:
    """Any tensor or mapping of tensors may be one row, which only the model can tell."""
    if type(rows) is np.ndarray:
        return rows.dtype, rows.shape
    if type(rows) is Columns and all(type(cells) is np.ndarray for _, cells in rows.cells):
        return rows.ordered, *[(name, _shaped_form(cells)) for name, cells in rows.cells]
    return None


def _joined(rows: list[Any]) -> Array | Columns:
    first = rows[0]
    if type(first) is not Columns:
        return _stacked(
            rows, first.shape[1:] if first.ndim > 1 and len(first) == 1 else first.shape
        )
    columns: list[tuple[str, Any]] = []
    for place, (name, _) in enumerate(first.cells):
        cells = [own.cells[place][1] for own in rows]
        shape = cells[0].shape[1:] if len(cells[0]) == 1 else cells[0].shape
        columns.append((name, _stacked(cells, shape)))
    return Columns(columns, first.ordered)


def _stacked(rows: list[Array], shape: tuple[int, ...]) -> Array:
    return np.concatenate(rows).reshape(len(rows), *shape)


def _seeds(calls: Sequence[Call]) -> Array:
    seeds = [call.options.get("seed") for call in calls]
    if None in seeds:
        fresh = (np.frombuffer(os.urandom(8 * len(seeds)), np.uint64) >> 11).tolist()  # 53 bits.
        seeds = [new if seed is None else seed for seed, new in zip(seeds, fresh, strict=True)]
    return np.array(seeds, np.uint64)
