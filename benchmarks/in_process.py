"""`load` beside the library that trained the model. Each side has a process, on the same core."""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.peers.peer_models import gaussian_mixture
from benchmarks.processes import ROOT, SERVER_CORE, WORK, module, run_for_json
from benchmarks.report import Row
from benchmarks.servers import MODELS
from benchmarks.workloads import COLUMNS, Inputs, mixture_weights
from probserve_server import load

_MANY_ROWS = 100_000
_CALLS = {1: 2000, _MANY_ROWS: 7}
_SB3 = [WORK / "sb3/bin/python", ROOT / "benchmarks/peers/sb3_agent.py", MODELS]


def run(rounds: int) -> list[Row]:
    np.save(MODELS / "observations.npy", Inputs.make("policy", 1).rows[:, 0])
    found: dict[str, list[Any]] = defaultdict(list)
    for _ in range(rounds):
        found["sb3"].append(run_for_json(_SB3, SERVER_CORE))
        for side in _SIDES:
            found[side].append(run_for_json(module(__name__, side), SERVER_CORE))
    ours, theirs = (list(zip(*found[side], strict=True)) for side in ("mixture", "sklearn"))
    mixture, peer = "In process, mixture, Responsibilities of", "`predict_proba`"
    return [
        Row(f"{mixture} one row", "calls/s", ours[0], peer, theirs[0], at_least=3),
        Row(f"{mixture} {_MANY_ROWS:,} rows", "calls/s", ours[1], peer, theirs[1], at_least=2),
        Row(
            "In process, one policy step",
            "calls/s",
            found["policy"],
            "Stable-Baselines3's `predict`",
            found["sb3"],
            at_least=1,
        ),
    ]


def timed(call: Callable[[Any], Any], inputs: Iterable[Any]) -> tuple[float, list[Any]]:
    """The calls a second, from the median call, and the answers."""
    answers, seconds = [], []
    for rows in inputs:
        start = perf_counter()
        answer = call(rows)
        seconds.append(perf_counter() - start)
        answers.append(answer)
    return 1 / statistics.median(seconds), answers


def _mixture_speeds(responsibilities: Callable[[np.ndarray], np.ndarray]) -> list[float]:
    speeds = []
    for size, calls in _CALLS.items():
        rows = np.random.default_rng(2).normal(size=(calls * size, COLUMNS))
        speed, answers = timed(responsibilities, np.split(rows, calls))
        wanted = gaussian_mixture(mixture_weights()).predict_proba(rows)
        np.testing.assert_allclose(np.concatenate(answers), wanted, atol=1e-9)
        speeds.append(speed)
    return speeds


def _sklearn() -> list[float]:
    return _mixture_speeds(gaussian_mixture(mixture_weights()).predict_proba)


def _mixture() -> list[float]:
    with load(MODELS / "mixture", device="cpu", progress=False) as model:
        return _mixture_speeds(lambda rows: model.responsibilities(rows).responsibilities)


def _policy() -> float:
    """On the agent that the peer has just saved. Ours also gives the log-probability and value."""
    with load(MODELS / "agent.zip", device="cpu", progress=False) as model:
        speed, draws = timed(model.sample, np.load(MODELS / "observations.npy"))
    for draw, wanted in zip(draws, np.load(MODELS / "agent_log_probs.npy"), strict=True):
        np.testing.assert_allclose(draw.log_prob, wanted[draw.actions], atol=1e-4)
    return speed


_SIDES = {"policy": _policy, "mixture": _mixture, "sklearn": _sklearn}

if __name__ == "__main__":
    print(json.dumps(_SIDES[sys.argv[1]]()))
