"""Plain unary RPCs from h2load."""

import re

from benchmarks.processes import LOAD_CORE, WORK, cpu_seconds, pinned
from benchmarks.statuses import run_and_count

_WARM_UP_CALLS = 1000


def measure_native(
    address: str, pid: int, path: str, request: bytes, seconds: float
) -> dict[str, float]:
    """64 calls at a time, for about `seconds`."""
    (WORK / "request.bin").write_bytes(b"\0" + len(request).to_bytes(4) + request)
    calls = max(_WARM_UP_CALLS, round(seconds * _calls_per_second(address, path, _WARM_UP_CALLS)))
    before = cpu_seconds(pid)
    rate = _calls_per_second(address, path, calls)
    return {"calls/s": rate, "cpu µs": (cpu_seconds(pid) - before) / calls * 1e6}


def _calls_per_second(address: str, path: str, calls: int) -> float:
    """Raises unless every call ended with the status OK."""
    command = ["timeout", 120, "h2load", "-n", calls, "-c", 1, "-m", 64, "-d", WORK / "request.bin"]
    command += ["-H", "content-type:application/grpc", "-H", "te:trailers"]
    command += [f"http://{address}{path}"]
    report, statuses = run_and_count(pinned(command, LOAD_CORE), int(address.partition(":")[2]))
    if statuses != {"0": calls}:
        raise RuntimeError(f"{calls} calls to {address}{path} ended with {dict(statuses)}")
    return float(re.findall(r"([\d.]+) req/s", report)[0])
