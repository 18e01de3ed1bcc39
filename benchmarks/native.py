"""Plain unary RPCs from h2load."""

import re
import subprocess
import tempfile

from benchmarks.processes import LOAD_CORE, WORK, cpu_seconds, pinned

_WARM_UP_CALLS = 1000


def measure_native(
    address: str, pid: int, path: str, request: bytes, seconds: float
) -> dict[str, float]:
    """64 calls at a time, for about `seconds`."""
    (WORK / "request.bin").write_bytes(b"\0" + len(request).to_bytes(4) + request)
    url = f"http://{address}{path}"
    calls = max(_WARM_UP_CALLS, round(seconds * _calls_per_second(url, _WARM_UP_CALLS)))
    before = cpu_seconds(pid)
    rate = _calls_per_second(url, calls)
    return {"calls/s": rate, "cpu µs": (cpu_seconds(pid) - before) / calls * 1e6}


def _calls_per_second(url: str, calls: int) -> float:
    """h2load judges a call by its HTTP status alone, so gRPC's is read from its printed headers."""
    command = ["h2load", "--verbose", "-n", calls, "-c", 1, "-m", 64, "-d", WORK / "request.bin"]
    command += ["-H", "content-type:application/grpc", "-H", "te:trailers", url]
    with tempfile.TemporaryFile("w+", dir="/dev/shm") as output:
        subprocess.run(pinned(command, LOAD_CORE), stdout=output, check=True, timeout=120)
        output.seek(0)
        report = output.read()
    succeeded = set(re.findall(r"\[stream_id=(\d+)\] grpc-status: 0\n", report))
    if len(succeeded) != calls:
        raise RuntimeError(f"{len(succeeded)} of {calls} calls to {url} ended with OK")
    return float(re.findall(r"([\d.]+) req/s", report)[0])
