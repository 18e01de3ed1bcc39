"""GPT-2 and SmolLM2-135M, served, beside CTranslate2, transformers and llama.cpp."""

import math
import shutil
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer

import probserve
from benchmarks import lm_sides, servers
from benchmarks.install import HUB_FILES, HUB_MODELS
from benchmarks.lm_sides import Side, Task
from benchmarks.processes import BOTH_CORES, ROOT, module
from benchmarks.report import Row
from probserve_server.engine.limits import Limits

_GB = 1e9
_TASKS_A_ROUND = 2
_STREAMS = 16
_PEERS = ("CTranslate2", "transformers", "llama.cpp")
_rng = np.random.default_rng(4)


class Work(NamedTuple):
    name: str
    task: Callable[["Corpus"], Task]
    ways: tuple[str, ...]
    """How its rows are sent to probserve."""
    targets: tuple[float | None, ...]
    """Against each of `_PEERS` that can do it."""


class Corpus:
    """Passages of this project's manual. Each starts with a random token, so none is cached."""

    def __init__(self, folder: Path) -> None:
        text = " ".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))
        self._ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
        self._firsts = iter(_rng.permutation(np.arange(1000, 40_000)).tolist())

    def rows(self, count: int, tokens: int) -> list[list[int]]:
        starts = _rng.integers(len(self._ids) - tokens, size=count)
        return [[next(self._firsts), *self._ids[start : start + tokens - 1]] for start in starts]

    def scoring(self, given: int, rows: int, tokens: int) -> Task:
        return {"given": self.rows(1, given)[0], "values": self.rows(rows, tokens)}

    def drawing(self, streams: int) -> Task:
        return {"given": self.rows(streams, 8), "max_tokens": 24}


WORKS = (
    Work(
        "Score 16 texts of 32 tokens", lambda c: c.scoring(1, 16, 32), ("one call",), (0.95, 1.15)
    ),
    Work(
        "Score 4 choices of 8 after 120",
        lambda c: c.scoring(120, 4, 8),
        ("one call", "at once", "in turn"),
        (3, 3),
    ),
    Work("Score 1,000 tokens", lambda c: c.scoring(1, 1, 1000), ("one call",), (None, None)),
    Work("Sample, one stream", lambda c: c.drawing(1), ("one call",), (0.9, 1.3, None)),
    Work("Sample, 16 streams", lambda c: c.drawing(_STREAMS), ("at once",), (0.9, 1.3, None)),
)


def run(rounds: int) -> list[Row]:
    return [row for name in HUB_MODELS for row in _measure(name, rounds * _TASKS_A_ROUND)]


def _measure(name: str, tasks: int) -> Iterator[Row]:
    folder = Path(
        snapshot_download(HUB_MODELS[name], allow_patterns=HUB_FILES, local_files_only=True)
    )
    corpus, bundle = Corpus(folder), _imported(name, folder)
    with ExitStack() as stack:
        start = perf_counter()
        server = stack.enter_context(servers.probserve(flags=["--model", f"lm={folder}"]))
        ready = perf_counter() - start
        sides = {
            way: stack.enter_context(lm_sides.served(server.address, "lm", way))
            for way in ("one call", "at once", "in turn")
        }
        second = stack.enter_context(servers.probserve(name, cores=BOTH_CORES, port=50061))
        sides["two cores"] = stack.enter_context(lm_sides.served(second.address, name))
        sides |= {peer: stack.enter_context(lm_sides.library(peer, folder)) for peer in _PEERS[:2]}
        if lm_sides.LLAMA_SERVER.exists():
            sides["llama.cpp"] = stack.enter_context(lm_sides.llama_cpp(bundle, _STREAMS))
        for work in WORKS:
            yield from _rows(name, work, _time(work, corpus, sides, tasks))
        peak = _peak_with_full_cache(server, corpus)
    yield Row(f"{name}, import, load and warm up", "s", [ready], "allowed", [45], at_most=1)
    allowed = (_weight_bytes(bundle) + Limits.max_kv_cache_bytes) / _GB + 1.2
    yield Row(
        f"{name}, peak memory", "GB", [peak], "weights + cache + 1.2 GB", [allowed], at_most=1
    )


def _imported(name: str, folder: Path) -> Path:
    shutil.rmtree(servers.MODELS / name, ignore_errors=True)
    command = module("probserve_server", "import", "lm", folder, "--to", servers.MODELS / name)
    subprocess.run(list(map(str, command)), check=True)
    return servers.MODELS / name / "1"


def _weight_bytes(bundle: Path) -> int:
    with safe_open(bundle / "weights.safetensors", "numpy") as file:
        return sum(4 * math.prod(file.get_slice(name).get_shape()) for name in file.offset_keys())


def _time(work: Work, corpus: Corpus, sides: dict[str, Side], tasks: int) -> dict[str, list[float]]:
    """Each side's tokens a second, for each task. The first task only warms them."""
    others = ["two cores", *(peer for peer in _PEERS[: len(work.targets)] if peer in sides)]
    speeds: dict[str, list[float]] = {side: [] for side in (*work.ways, *others)}
    for _ in range(1 + tasks):
        task = work.task(corpus)
        results = {side: sides[side](task) for side in (work.ways[0], *others)}
        for side, (seconds, answer) in results.items():
            _check(side, answer, results["transformers"][1])
            speeds[side].append(sum(map(len, results[work.ways[0]][1])) / seconds)
        for way in work.ways[1:]:  # The server has the task's prompt by now, so they need another.
            seconds, answer = sides[way](another := work.task(corpus))
            _check(way, answer, sides["two cores"](another)[1])
            speeds[way].append(sum(map(len, answer)) / seconds)
    print(work.name, {s: round(statistics.median(v[1:]), 1) for s, v in speeds.items()}, flush=True)
    return {side: values[1:] for side, values in speeds.items()}


def _check(side: str, answer: list[Any], wanted: list[Any]) -> None:
    if isinstance(wanted[0][0], float):
        np.testing.assert_allclose(answer, wanted, rtol=0, atol=1e-3, err_msg=side)
        return
    # Rounding decides a near tie, and llama.cpp's GELU is a table of 16-bit numbers.
    length = 2 if side == "llama.cpp" else len(wanted[0])
    differ = sum(a[:length] != b[: len(a)][:length] for a, b in zip(answer, wanted, strict=True))
    if differ > len(wanted) // 8:
        raise AssertionError(f"{side} drew {answer}; transformers drew {wanted}")


def _rows(name: str, work: Work, speeds: dict[str, list[float]]) -> Iterator[Row]:
    for way in work.ways:
        title = f"{name}, {work.name}" + (f", {way}" if len(work.ways) > 1 else "")
        for peer, target in zip(_PEERS, work.targets, strict=False):
            if peer in speeds:
                yield Row(title, "tokens/s", speeds[way], peer, speeds[peer], at_least=target)
    title, one_core = f"{name}, {work.name}, two cores", speeds[work.ways[0]]
    yield Row(title, "tokens/s", speeds["two cores"], "one core", one_core)


def _peak_with_full_cache(server: servers.Server, corpus: Corpus) -> float:
    """In GB, after more long texts than the cache holds, and then the widest draws."""
    with probserve.Client(server.address, timeout=600) as client:
        client.score("lm", corpus.rows(24, 1000), top_logprobs=5)
        client.sample("lm", corpus.rows(1, 900), n=64, max_tokens=8, top_p=0.9, top_logprobs=5)
    return server.running.peak_bytes() / _GB
