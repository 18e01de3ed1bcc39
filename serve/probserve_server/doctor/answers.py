"""The demo models' answers on a device, against those in `answers.json`.

`recipes/answers.py` computes that file with NumPy and SciPy, and none of the server's code.
"""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.devices import Device
from probserve_server.models.base import Model
from probserve_server.models.calls import Call, Payload, Texts
from probserve_server.models.kinds import load_model
from probserve_server.server.config import DEMO

ANSWERS = Path(__file__).with_name("answers.json")


class Difference(NamedTuple):
    size: float
    """Relative to the larger of 1 and the stored value. Infinite for a NaN or a wrong shape."""
    where: str


def stored_answers() -> dict[str, Any]:
    """By model: its `bound`, and its `calls` by name."""
    return json.loads(ANSWERS.read_text(encoding="utf-8"))  # type: ignore[no-any-return]


def largest_difference(name: str, calls: dict[str, Any], device: Device) -> Difference:
    """Loads a demo model as the server does, and makes the stored calls."""
    model = load_model(Bundle(DEMO / name / "1"), device)
    try:
        return max(found for title, call in calls.items() for found in _compare(model, title, call))
    finally:
        model.graph.close()


def _compare(model: Model, title: str, call: dict[str, Any]) -> list[Difference]:
    values, given = _payload(call.get("values")), _payload(call.get("given"))
    outputs = model.run(Call("", call["method"], values, given, call.get("options", {})))
    return [
        Difference(_distance(outputs.get(result, []), wanted), f"{result} of {title}")
        for result, wanted in call["results"].items()
    ]


def _payload(rows: list[Any] | None) -> Payload | None:
    if rows is None:
        return None
    return Texts(rows) if isinstance(rows[0], str) else np.array(rows, np.float64)


def _distance(found: Any, wanted: list[Any]) -> float:
    """Both have an entry for each row, which may be a list."""
    if [np.shape(row) for row in found] != [np.shape(row) for row in wanted]:
        return math.inf
    actual, stored = np.hstack(list(found)), np.hstack(wanted)
    errors = np.abs(actual - stored) / np.maximum(1, np.abs(stored))
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max())
