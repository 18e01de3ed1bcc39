"""What a Transformer's tasks are timed on. Each side stays loaded, so that they can take turns."""

import asyncio
import json
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import probserve
from benchmarks.processes import ROOT, SERVER_CORE, WORK, environment, pinned, started

LLAMA_SERVER = WORK / "llama.cpp/bin/llama-server"

_PYTHON, _PEERS = WORK / "lm/bin/python", ROOT / "benchmarks/peers"
_OFFLINE = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "HF_HUB_DISABLE_PROGRESS_BARS": 1}
_LLAMA_PORT = 50091

Task = dict[str, Any]
"""As `peers/lm_libraries.py` takes it."""

Side = Callable[[Task], tuple[float, list[Any]]]
"""Gives a task's seconds, and each row's log-probabilities or drawn ids."""


@contextmanager
def served(address: str, model: str, sent: str = "one call") -> Iterator[Side]:
    """The rows go as "one call", or as a call each: "at once" or "in turn"."""
    with asyncio.Runner() as runner:
        client = runner.run(probserve.AsyncClient(address).__aenter__())

        async def call(task: Task) -> list[Any]:
            if "values" not in task:
                return (await client.sample(model, **task, greedy=True)).token_ids
            return (
                await client.score(model, task["values"], [task["given"]], end=False)
            ).token_log_probs

        async def timed(task: Task) -> tuple[float, list[Any]]:
            rows = "values" if "values" in task else "given"
            calls = [task] if sent == "one call" else [task | {rows: [row]} for row in task[rows]]
            start = perf_counter()
            if sent == "in turn":
                answers = [await call(own) for own in calls]
            else:
                answers = await asyncio.gather(*map(call, calls))
            return perf_counter() - start, [row.tolist() for answer in answers for row in answer]

        yield lambda task: runner.run(timed(task))
        runner.run(client.close())


@contextmanager
def library(name: str, folder: Path) -> Iterator[Side]:
    command = [_PYTHON, _PEERS / "lm_libraries.py", name, folder, WORK / "converted"]
    with subprocess.Popen(
        pinned(command, SERVER_CORE),
        env=environment(SERVER_CORE, _OFFLINE),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def ask(task: Task) -> tuple[float, list[Any]]:
            print(json.dumps(task), file=process.stdin, flush=True)
            return tuple(json.loads(process.stdout.readline()))

        yield ask


@contextmanager
def llama_cpp(bundle: Path, streams: int) -> Iterator[Side]:
    """It can only draw: its server gives no log-probabilities for a prompt."""
    model = WORK / "model.gguf"
    subprocess.run([_PYTHON, _PEERS / "write_gguf.py", bundle, model], check=True)
    command = [LLAMA_SERVER, "--model", model, "--port", _LLAMA_PORT, "--offline", "--threads", 1]
    command += ["--parallel", streams, "--ctx-size", 256 * streams, "--cache-ram", 0]
    command += ["--cache-type-k", "f32", "--cache-type-v", "f32"]
    command += ["--kv-unified", "--flash-attn", "off"]  # Twice as quick, with 16 streams.

    def ask(task: Task) -> tuple[float, list[Any]]:
        options = {"n_predict": task["max_tokens"], "temperature": 0, "return_tokens": True}
        body = json.dumps({"prompt": task["given"], "samplers": ["top_k"], "top_k": 1, **options})
        start = perf_counter()
        url = f"http://127.0.0.1:{_LLAMA_PORT}/completion"
        with urllib.request.urlopen(url, body.encode(), timeout=120) as response:
            answers = json.load(response)
        rows = answers if isinstance(answers, list) else [answers]
        return perf_counter() - start, [row["tokens"] for row in rows]

    with started("llama.cpp", command, SERVER_CORE) as running:
        running.wait_until(lambda: "server is listening" in running.log.read_text())
        yield ask
