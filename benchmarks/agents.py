"""A SAC actor beside Triton, and a Nature CNN beside PyTorch."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks import servers
from benchmarks.in_process import timed
from benchmarks.processes import ROOT, SERVER_CORE, WORK, module, run_for_json
from benchmarks.report import Row
from benchmarks.servers import MODELS
from benchmarks.serving import OURS, OURS_OPEN, Setting, Work, measure
from probserve_server import load

_SAC = Work("SAC 256-256, 64 unary RPCs from h2load", "sac", 64, native=True)
_SETTINGS = (
    Setting(OURS, transport=OURS),
    Setting(OURS),
    Setting("Triton"),
    Setting("Triton", batched=True),
)
_PYTORCH = [WORK / "sb3/bin/python", ROOT / "benchmarks/peers/nature_cnn.py", MODELS]
_BATCHES = 100, 32


def run(rounds: int) -> list[Row]:
    return [*_sac(3 * rounds), *_cnn(2 * rounds - 1)]


def _sac(rounds: int) -> Iterator[Row]:
    found = defaultdict(list)
    with servers.probserve("sac") as ours, servers.triton(8001, models=["sac"]) as triton:
        for setting in _SETTINGS * rounds:
            server = ours if setting.server == OURS else triton
            found[setting.name].append(measure(_SAC, setting, server)["calls/s"])
    best = _fastest({name: speeds for name, speeds in found.items() if "Triton" in name})
    yield Row(_SAC.name, "calls/s", found[OURS], best, found[best], at_least=1.25)
    yield Row(f"{_SAC.name}, Open Inference", "calls/s", found[OURS_OPEN], best, found[best])


def _cnn(rounds: int) -> Iterator[Row]:
    images = np.random.default_rng(0).integers(0, 256, (*_BATCHES, 84, 84, 4), np.uint8)
    np.save(MODELS / "images.npy", images)
    ours, theirs = [], defaultdict(list)
    for _ in range(rounds):
        for name, speed in run_for_json(_PYTORCH, SERVER_CORE).items():
            theirs[name].append(speed)
        ours.append(run_for_json(module(__name__), SERVER_CORE))
    title, best = "In process, Nature CNN, 32 images of 84 x 84 x 4", _fastest(theirs)
    yield Row(title, "calls/s", ours, best, theirs[best], at_least=1)
    if best != (predict := "Stable-Baselines3's `predict`"):
        yield Row(title, "calls/s", ours, predict, theirs[predict])


def _fastest(speeds: dict[str, list[float]]) -> str:
    return max(speeds, key=lambda name: statistics.median(speeds[name]))


def _our_cnn() -> float:
    """On the agent that the peer has just saved. The speed is that of the median call."""
    with load(MODELS / "atari.zip", device="cpu", progress=False) as model:
        speed, draws = timed(model.sample, np.load(MODELS / "images.npy"))
    for drawn, log_probs in zip(draws, np.load(MODELS / "image_log_probs.npy"), strict=True):
        picked = log_probs[np.arange(len(log_probs)), drawn.actions]
        np.testing.assert_allclose(drawn.log_prob, picked, atol=1e-4)
    return speed


if __name__ == "__main__":
    print(json.dumps(_our_cnn()))
