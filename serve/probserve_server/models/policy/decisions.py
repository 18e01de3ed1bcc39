"""A policy's draws as records for off-policy evaluation."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from probserve_server.models import inputs
from probserve_server.models.calls import Call, Outputs
from probserve_server.models.policy.spec import PolicySpec


def describe_decisions(spec: PolicySpec, call: Call, outputs: Outputs) -> Iterator[dict[str, Any]]:
    """One record a draw. `seed`, `row` and `draw` replay it, and let a caller find it."""
    options = call.options
    observations = inputs.matrix("given", call.given, spec.observations)
    masks = inputs.matrix("mask", options["mask"], spec.actions) if "mask" in options else None
    merged = isinstance(outputs["seed"], np.ndarray)  # Then each row was a call of its own.
    seeds = np.broadcast_to(np.array(outputs["seed"], np.uint64), len(observations))
    for index, log_propensity in enumerate(outputs["sampling_log_prob"].tolist()):
        row, draw = divmod(index, options.get("n", 1))
        yield {
            "observation": observations[row].tolist(),
            "action": outputs["actions"][index].tolist(),
            "value": outputs["values"][index].tolist(),
            "propensity": math.exp(min(log_propensity, 700)),
            "log_propensity": log_propensity,
            "log_prob": outputs["log_prob"][index].item(),
            "seed": seeds[row].item(),
            "row": options.get("row_offset", 0) + (0 if merged else row),
            "draw": options.get("draw_offset", 0) + draw,
            **{name: options[name] for name in ("temperature", "greedy") if name in options},
            **({} if masks is None else {"mask": masks[row % len(masks)].astype(bool).tolist()}),
        }
