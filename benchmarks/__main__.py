"""Runs the benchmarks and prints their table. `make bench` starts it in a network namespace."""

import argparse
import os
import shutil
from pathlib import Path

from benchmarks import (
    agents,
    bursts,
    fitting,
    gaps,
    harness,
    in_process,
    json_calls,
    large,
    mixtures,
    reading,
    serving,
    transformer,
)
from benchmarks.processes import LOAD_CORE
from benchmarks.report import table
from benchmarks.servers import MODELS
from benchmarks.workloads import write_small_models

PARTS = {
    "serving": serving.run,
    "json": json_calls.run,
    "mixtures": mixtures.run,
    "gaps": gaps.run,
    "in-process": in_process.run,
    "agents": agents.run,
    "large": large.run,
    "transformers": transformer.run,
    "harness": harness.run,
    "fitting": fitting.run,
    "reading": reading.run,
    # Last, since it makes this process large, and an import's peak counts from its parent's.
    "bursts": bursts.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not LOAD_CORE:
        parser.error("the benchmark needs two cores")
    if not shutil.which("h2load"):
        parser.error("the benchmark needs h2load; on Debian, install nghttp2-client")
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        parser.error("KServe listens on every address, so run this through `make bench`")
    os.sched_setaffinity(0, LOAD_CORE)
    for name in ("policy", "sac", "mixture"):
        shutil.rmtree(MODELS / name, ignore_errors=True)
    write_small_models(MODELS)
    chosen = [arguments.only] if arguments.only else PARTS
    print(table([row for name in chosen for row in PARTS[name](arguments.rounds)]))


main()
