"""Like one-row calls, merged into one call with a row for each, and their results taken apart.

Validating and running a small call costs far more than one more row does, so merged calls cost
little more than one.
"""

import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Array, Call, Outputs

# Calls wait to be merged before they are admitted, so these two bound what they hold meanwhile.
MAX_CALLS = 1024
_MAX_CALL_BYTES = 8 << 10

# With any other option, a call's row of input is not simply its row of output.
_OPTIONS = {
    SCORE: frozenset[str](),
    SAMPLE: frozenset({"seed", "temperature", "greedy"}),
    RESPONSIBILITIES: frozenset({"impute"}),
}


def group_key(call: Call) -> Hashable | None:
    """Equal for calls that differ only in their row and seed; None for one that must go alone."""
    options = call.options
    if call.size > _MAX_CALL_BYTES or call.stream or call.table_rows:
        return None
    values = call.values is not None and _row_form(call.values)
    given = call.given is not None and _row_form(call.given)
    if values is None or given is None or not (values or given):
        return None
    if not options:
        return call.model, call.method, values, given
    if not _OPTIONS[call.method].issuperset(options):
        return None
    shared = (options.get("temperature"), options.get("greedy"), options.get("impute"))
    return call.model, call.method, values, given, shared


def merge(calls: Sequence[Call]) -> Call:
    """Calls of one key as one. If the model reads any of them as several rows, it refuses this."""
    first = calls[0]
    size = sum([call.size for call in calls])
    merged = Call(first.model, first.method, options=first.options, size=size)
    if first.values is not None:
        merged.values = _matrix([call.values for call in calls])
    if first.given is not None:
        merged.given = _matrix([call.given for call in calls])
    if first.method == SAMPLE:
        merged.options = first.options | {"seed": _seeds(calls)}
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


def _matrix(rows: list[Any]) -> Array:
    return np.concatenate(rows).reshape(len(rows), -1)


def _seeds(calls: Sequence[Call]) -> Array:
    seeds = [call.options.get("seed") for call in calls]
    if None in seeds:
        fresh = (np.frombuffer(os.urandom(8 * len(seeds)), np.uint64) >> 11).tolist()  # 53 bits.
        seeds = [new if seed is None else seed for seed, new in zip(seeds, fresh, strict=True)]
    return np.array(seeds, np.uint64)
