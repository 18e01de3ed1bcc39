"""A policy's draws as records for off-policy evaluation."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from probserve_server.models import inputs
from probserve_server.models.calls import Call, Outputs
from probserve_server.models.policy.observations import Observations
from probserve_server.models.results import Result


def describe_decisions(
    observations: Observations, row_options: Mapping[str, Result], call: Call, outputs: Outputs
) -> Iterator[dict[str, Any]]:
    """One record a draw. `seed`, `row` and `draw` replay it, and let a caller find it."""
    options, n = call.options, call.options.get("n", 1)
    observation = observations.replayable(call.given)
    by_row = {
        name: inputs.matrix(name, options[name], option.shape[0]).astype(option.type)
        for name, option in row_options.items()
        if name in options
    }
    seeds = np.broadcast_to(np.array(outputs["seed"], np.uint64), len(outputs["values"]) // n)
    for index, log_propensity in enumerate(outputs["sampling_log_prob"].tolist()):
        row, draw = divmod(index, n)
        yield {
            "observation": observation(row),
            "action": outputs["actions"][index].tolist(),
            "value": outputs["values"][index].tolist(),
            "propensity": math.exp(min(log_propensity, 700)),
            "log_propensity": log_propensity,
            "log_prob": outputs["log_prob"][index].item(),
            "seed": seeds[row].item(),
            "row": options.get("row_offset", 0) + (0 if call.merged else row),
            "draw": options.get("draw_offset", 0) + draw,
            **{name: options[name] for name in ("temperature", "greedy") if name in options},
            **{name: rows[row % len(rows)].tolist() for name, rows in by_row.items()},
        }
