"""One-row policy calls as JSON, from h2load over 64 HTTP/1.1 connections."""

import json
import re
import statistics
import subprocess
import urllib.request
from collections import defaultdict
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from benchmarks import servers
from benchmarks.processes import LOAD_CORE, WORK, cpu_seconds, pinned
from benchmarks.report import Row, spread
from benchmarks.servers import Server
from benchmarks.workloads import Inputs

_WORK = "Policy, JSON over 64 connections"
_OURS, _OURS_OPEN = "probserve", "probserve, Open Inference"
_SECONDS = 3.0
_WARM_UP_CALLS = 1280
_TRITON_THREADS = (1, 8)  # 8 is its default.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Target(NamedTuple):
    server: Server
    path: str

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.http_port}{self.path}"


def run(rounds: int) -> list[Row]:
    figures: dict[str, list[dict[str, float]]] = defaultdict(list)
    with ExitStack() as stack:
        for name, target in [*_start(stack).items()] * rounds:
            figures[name].append(measure(target))
    print(_WORK)
    for name, found in figures.items():
        shown = (f"{spread([one[unit] for one in found])} {unit}" for unit in found[0])
        print(f"  {name:36}{'   '.join(shown)}", flush=True)
    rates = {name: [one["calls/s"] for one in found] for name, found in figures.items()}

    def against(ours: str, *peers: str, **target: float) -> Row:
        settings = [name for name in rates if name.startswith(peers)]
        best = max(settings, key=lambda name: statistics.median(rates[name]))
        title = _WORK + ours.removeprefix(_OURS)
        return Row(title, "calls/s", rates[ours], best, rates[best], **target)

    return [
        against(_OURS, "Triton", at_least=1),
        against(_OURS, "KServe", "MLServer", at_least=3),
        against(_OURS_OPEN, "Triton"),
    ]


def _start(stack: ExitStack) -> dict[str, Target]:
    ours = stack.enter_context(servers.probserve("policy"))
    plain, batched = "/v2/models/policy/infer", "/v2/models/policy-batched/infer"
    targets = {_OURS: Target(ours, "/v1/models/policy/sample"), _OURS_OPEN: Target(ours, plain)}
    for threads in _TRITON_THREADS:
        triton = stack.enter_context(servers.triton(8100 + 2 * threads, http_threads=threads))
        targets[f"Triton, {threads} HTTP threads"] = Target(triton, plain)
        targets[f"Triton, batched, {threads} HTTP threads"] = Target(triton, batched)
    targets["KServe"] = Target(stack.enter_context(servers.kserve(8011)), plain)
    mlserver = stack.enter_context(servers.mlserver(8021))
    targets["MLServer"] = Target(mlserver, plain)
    targets["MLServer, batched"] = Target(mlserver, batched)
    return targets


def measure(target: Target) -> dict[str, float]:
    """h2load checks every status and reads no answer, so one is checked here."""
    inputs = Inputs.make("policy", 1)
    body = json.dumps(_request(target.path, inputs.rows[0])).encode()
    request = urllib.request.Request(target.url, body, {"Content-Type": "application/json"})
    with _DIRECT.open(request, timeout=30) as response:
        inputs.check([0], [_arrays(json.load(response))])
    (WORK / "request.json").write_bytes(body)
    calls = max(_WARM_UP_CALLS, round(_SECONDS * _calls_per_second(target.url, _WARM_UP_CALLS)))
    before = cpu_seconds(target.server.pid)
    rate = _calls_per_second(target.url, calls)
    return {"calls/s": rate, "cpu µs": (cpu_seconds(target.server.pid) - before) / calls * 1e6}


def _request(path: str, rows: np.ndarray) -> dict[str, Any]:
    if path.startswith("/v1"):
        return {"given": rows.tolist()}
    tensor = {"name": "given", "datatype": "FP32", "shape": rows.shape, "data": rows[0].tolist()}
    return {"inputs": [tensor]}


def _arrays(answer: dict[str, Any]) -> dict[str, np.ndarray]:
    if "outputs" in answer:
        answer = {output["name"]: output["data"] for output in answer["outputs"]}
    return {name: np.array(value) for name, value in answer.items()}


def _calls_per_second(url: str, calls: int) -> float:
    command = ["timeout", 120, "h2load", "--h1", "-n", calls, "-c", 64, "-d", WORK / "request.json"]
    command += ["-H", "content-type:application/json", url]
    report = subprocess.run(pinned(command, LOAD_CORE), capture_output=True, text=True).stdout
    if f"status codes: {calls} 2xx" not in report:
        raise RuntimeError(f"not all of {calls} calls to {url} succeeded:\n{report}")
    return float(re.findall(r"([\d.]+) req/s", report)[0])
