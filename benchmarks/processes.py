"""Child processes, pinned to cores and measured from outside."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build/bench"

_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE, BOTH_CORES = _CORES[:1], _CORES[1:2], _CORES[:2]


def pinned(command: Sequence[object], cores: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]


def environment(cores: Sequence[int], more: Mapping[str, object] | None = None) -> dict[str, str]:
    """BLAS picks its own best kernels, with one thread a core, and no telemetry is on."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "TF_"))}
    settings = {"OMP_NUM_THREADS": len(cores), "OTEL_SDK_DISABLED": "true"}
    settings |= {"TF_CPP_MIN_LOG_LEVEL": 3, **(more or {})}
    return inherited | {name: str(value) for name, value in settings.items()}


def module(name: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", name, *arguments]


def run_for_json(command: Sequence[object], cores: Sequence[int]) -> Any:
    """What the command prints last."""
    ended = subprocess.run(
        pinned(command, cores),
        env=environment(cores),
        stdout=subprocess.PIPE,
        check=True,
        timeout=1200,
    )
    return json.loads(ended.stdout.splitlines()[-1])


class Running:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process = process
        self.log = log
        self._workers: list[psutil.Process] = []

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 600
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"a server did not start; see {self.log}")
            time.sleep(0.2)
        self._workers = psutil.Process(self.process.pid).children(recursive=True)

    def stop(self) -> None:
        """Ends the process, and the workers that it had when it became ready."""
        for worker in self._workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        self.process.kill()
        self.process.wait()

    def reset_peak(self) -> int:
        """Forgets the peak so far, and returns the bytes that it holds now."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        return self.peak_bytes()

    def peak_bytes(self) -> int:
        return peak_bytes(self.process.pid)


def peak_bytes(pid: int) -> int:
    """Unlike `ru_maxrss`, this does not start from the peak of the process's parent."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def cpu_seconds(pid: int) -> float:
    """Of a process and all its children, in user and kernel mode."""
    parent = psutil.Process(pid)
    return float(sum(sum(p.cpu_times()[:2]) for p in (parent, *parent.children(recursive=True))))


@contextmanager
def started(
    name: str,
    command: Sequence[object],
    cores: Sequence[int],
    env: Mapping[str, object] | None = None,
) -> Iterator[Running]:
    log = WORK / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            pinned(command, cores),
            env=environment(cores, env),
            stdout=output,
            stderr=output,
            cwd=WORK,
        )
    running = Running(process, log)
    try:
        yield running
    finally:
        running.stop()
