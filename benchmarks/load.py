"""The Python load generator: closed-loop callers in one process. Every answer is checked."""

import asyncio
import gc
import itertools
import json
import os
import sys
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import uvloop

from benchmarks import callers
from benchmarks.processes import cpu_seconds
from benchmarks.workloads import Inputs

_WARM_UP_SECONDS = 0.4


@dataclass(frozen=True)
class Load:
    address: str
    pid: int
    transport: str
    model: str
    rows: int
    callers: int
    blocking: bool
    seconds: float


class _Run:
    """One timed spell of calls."""

    def __init__(self, load: Load, inputs: Inputs, seconds: float) -> None:
        self._load = load
        self._inputs = inputs
        self._calls = itertools.cycle(enumerate(inputs.rows))
        self._records: list[tuple[int, callers.Answer, float]] = []
        self._cpu = cpu_seconds(load.pid)
        self._start = perf_counter()
        self._stop = self._start + seconds

    def blocking_caller(self, call) -> None:
        while (start := perf_counter()) < self._stop:
            index, rows = next(self._calls)
            self._records.append((index, call(rows), perf_counter() - start))

    async def async_caller(self, call) -> None:
        while (start := perf_counter()) < self._stop:
            index, rows = next(self._calls)
            self._records.append((index, await call(rows), perf_counter() - start))

    def figures(self) -> dict[str, float]:
        seconds, cpu = perf_counter() - self._start, cpu_seconds(self._load.pid) - self._cpu
        indices, answers, latencies = zip(*self._records, strict=True)
        self._inputs.check(list(indices), list(answers))
        p50, p99 = np.percentile(latencies, [50, 99]) * 1e6
        return {
            "calls/s": len(answers) / seconds,
            "cpu µs": cpu / len(answers) * 1e6,
            "p50 µs": p50,
            "p99 µs": p99,
        }


async def measure(load: Load) -> None:
    inputs = Inputs.make(load.model.partition("-")[0], load.rows)
    connect = callers.blocking_call if load.blocking else callers.async_call
    call = connect(load.transport, load.address, load.model)
    gc.disable()  # Collections over the stored answers would be charged to the server.
    for seconds in (_WARM_UP_SECONDS, load.seconds):
        run = _Run(load, inputs, seconds)
        if load.blocking:
            run.blocking_caller(call)
        else:
            await asyncio.wait_for(
                asyncio.gather(*(run.async_caller(call) for _ in range(load.callers))), 60 + seconds
            )
    print(json.dumps(run.figures()), flush=True)
    os._exit(0)  # Open streams would make an orderly exit slow.


if __name__ == "__main__":
    uvloop.run(measure(Load(**json.loads(sys.argv[1]))))
