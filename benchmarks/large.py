"""Heavy work: the full-size language model, large calls, and a second core."""

import asyncio
import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import perf_counter

import grpc
import numpy as np

import probserve
from benchmarks import servers, serving
from benchmarks.full_lm import SENTENCES, TOKENS, WORDS
from benchmarks.processes import BOTH_CORES, SERVER_CORE, WORK, module, run_for_json
from benchmarks.report import Row
from benchmarks.servers import MODELS, Server

_GB = 1e9
_LARGEST_CALL_SECONDS = 20
_rng = np.random.default_rng(3)

Series = dict[str, list[float]]


def run(rounds: int) -> list[Row]:
    found: Series = defaultdict(list)
    found["import"].append(_import_model() / _GB)
    with (
        servers.probserve("lm", "policy", "mixture") as server,
        probserve.Client(server.address) as client,
    ):
        found["load"].append(server.running.peak_bytes() / _GB)
        for _ in range(rounds):
            _record(found, _one_core(server, client))
        _largest_calls(client)
        found["largest"].append(server.running.peak_bytes() / _GB)
    with (
        servers.probserve("lm", "policy", cores=BOTH_CORES) as server,
        probserve.Client(server.address) as client,
    ):
        for _ in range(rounds):
            _record(found, _two_cores(server, client))
    return [*_speed_rows(found), *_memory_rows(found), *_scaling_rows(found)]


def _record(found: Series, figures: dict[str, float]) -> None:
    print("  ".join(f"{name}: {value:.4g}" for name, value in figures.items()), flush=True)
    for name, value in figures.items():
        found[name].append(value)


def _import_model() -> int:
    """Imports the checkpoint with the command, and returns its peak memory in bytes."""
    checkpoint = WORK / "checkpoint"
    if not (checkpoint / "vocab.txt").exists():
        run_for_json(module("benchmarks.full_lm", "checkpoint", checkpoint), BOTH_CORES)
    shutil.rmtree(MODELS / "lm", ignore_errors=True)
    process = subprocess.Popen(
        module("probserve_server", "import", "lm", checkpoint, "--to", MODELS / "lm")
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise RuntimeError("the import failed")
    return usage.ru_maxrss * 1024


def _seconds(action: Callable[[], object]) -> float:
    start = perf_counter()
    action()
    return perf_counter() - start


def _sentences(count: int, tokens: int = TOKENS) -> list[list[int]]:
    """With its closing `<S>`, each has `tokens` to score."""
    return _rng.integers(2, WORDS, (count, tokens - 1)).tolist()


def _n_best(count: int) -> list[list[int]]:
    """Each hypothesis is an earlier one with a new ending of one to five words."""
    rows = _sentences(1)
    while len(rows) < count:
        kept = TOKENS - 1 - int(_rng.integers(1, 6))
        rows.append(rows[_rng.integers(len(rows))][:kept] + _sentences(1)[0][kept:])
    return rows


def _ms_per_prefix(client: probserve.Client, rows: list[list[int]]) -> tuple[float, float]:
    """Milliseconds per distinct prefix, and the call's seconds."""
    prefixes = {tuple(row[:length]) for row in rows for length in range(len(row) + 1)}
    seconds = _seconds(lambda: client.score("lm", rows))
    return 1000 * seconds / len(prefixes), seconds


def _tokens_per_second(address: str, streams: int) -> float:
    async def count(client: probserve.AsyncClient, seed: int) -> int:
        return len([token async for token in client.stream_sample("lm", seed=seed, max_tokens=12)])

    async def together() -> float:
        async with probserve.AsyncClient(address) as client:
            await client.stats()
            start = perf_counter()
            counts = await asyncio.gather(*(count(client, seed) for seed in range(streams)))
            return sum(counts) / (perf_counter() - start)

    return asyncio.run(together())


def _one_core(server: Server, client: probserve.Client) -> dict[str, float]:
    blas = run_for_json(module("benchmarks.full_lm", "blas"), SERVER_CORE)
    unshared, score = _ms_per_prefix(client, _sentences(SENTENCES))
    return {
        "blas": blas,
        "score": score,
        "unshared": unshared,
        "n-best": _ms_per_prefix(client, _n_best(100))[0],
        "tensorflow": run_for_json(module("benchmarks.full_lm", "tensorflow"), SERVER_CORE),
        "1 stream": _tokens_per_second(server.address, 1),
        "32 streams": _tokens_per_second(server.address, 32),
        **{
            f"lm {n * TOKENS}": _seconds(lambda n=n: client.score("lm", _sentences(n)))
            for n in (8, 80)
        },
        **{
            f"{model} {rows}": serving.call_ms(server, model, rows)
            for model in ("policy", "mixture")
            for rows in (4096, 40960)
        },
    }


def _largest_calls(client: probserve.Client) -> None:
    """Each would take over twenty minutes, in steps that are all alike, so it is cut short."""
    for call in (
        lambda **more: client.score("lm", _sentences(100_000 // TOKENS), **more),
        lambda **more: client.sample("lm", n=100_000 // 64, top_p=0.9, **more),
    ):
        try:
            call(timeout=_LARGEST_CALL_SECONDS)
        except probserve.Error as error:
            if error.code is not grpc.StatusCode.DEADLINE_EXCEEDED:
                raise


@contextmanager
def _saturated(address: str) -> Iterator[None]:
    with probserve.Client(address) as client, ThreadPoolExecutor(1) as pool:
        endless = pool.submit(client.score, "lm", _sentences(100_000 // TOKENS))
        yield
        if endless.done():
            raise RuntimeError(f"the language model was not kept busy: {endless.exception()}")
        client.close()


def _two_cores(server: Server, client: probserve.Client) -> dict[str, float]:
    def policy_p99() -> float:
        return serving.measure(serving.POLICY_ONE, serving.SETTINGS[0], server, seconds=4)["p99 µs"]

    figures = {
        "score on 2": _ms_per_prefix(client, _sentences(SENTENCES))[1],
        "idle p99": policy_p99(),
    }
    with _saturated(server.address):
        figures["busy p99"] = policy_p99()
    client.score("lm", "")  # Waits for the cancelled call's last step.
    return figures


def _speed_rows(found: Series) -> Iterator[Row]:
    gigaflops = 2 * SENTENCES * TOKENS * WORDS * 512 / 1e9
    ours, blas, plain = (
        [gigaflops / s for s in found[name]] for name in ("score", "blas", "tensorflow")
    )
    yield Row("LM Score, 32 x 16 tokens", "GFLOP/s", ours, "bare BLAS product", blas, at_least=0.85)
    yield Row(
        "LM Score, 32 x 16 tokens", "GFLOP/s", ours, "whole logits in TensorFlow", plain, at_least=2
    )
    yield Row(
        "LM, a 100-best list",
        "ms a distinct prefix",
        found["n-best"],
        "unshared sentences",
        found["unshared"],
        at_most=1.25,
    )
    yield Row(
        "LM Sample, 32 streams",
        "tokens/s",
        found["32 streams"],
        "one stream",
        found["1 stream"],
        at_least=6,
    )


def _memory_rows(found: Series) -> Iterator[Row]:
    weights = (MODELS / "lm/1/weights.safetensors").stat().st_size / _GB
    for name, work in (("load", "loading"), ("largest", "the largest calls")):
        yield Row(
            f"LM peak memory, {work}",
            "GB",
            found[name],
            "weights + 1.5 GB",
            [weights + 1.5],
            at_most=1,
        )
    yield Row(
        "LM peak memory, import",
        "GB",
        found["import"],
        "1.3 x weights + 1 GB",
        [1.3 * weights + 1],
        at_most=1,
    )


def _scaling_rows(found: Series) -> Iterator[Row]:
    yield Row(
        "Policy beside a saturated LM, two cores",
        "p99 µs",
        found["busy p99"],
        "idle",
        found["idle p99"],
        at_most=10,
    )
    yield Row(
        "LM Score, 1,280 tokens", "s", found["lm 1280"], "128 tokens", found["lm 128"], at_most=11
    )
    for model in ("policy", "mixture"):
        yield Row(
            f"{model.title()}, 40,960 rows",
            "ms",
            found[f"{model} 40960"],
            "4,096 rows",
            found[f"{model} 4096"],
            at_most=11,
        )
    yield Row("LM Score on two cores", "s", found["score on 2"], "one core", found["score"])
