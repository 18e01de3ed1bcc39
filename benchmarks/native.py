"""Plain unary RPCs from h2load."""

import re
import subprocess

import grpc

from benchmarks.processes import LOAD_CORE, WORK, cpu_seconds, pinned

_CALLS = 5000


def measure_native(address: str, pid: int, path: str, request: bytes) -> dict[str, float]:
    """64 calls at a time. h2load cannot see a gRPC status, but a failed call has no body, so the
    bytes received show whether every call was answered."""
    with grpc.insecure_channel(address) as channel:
        answer_bytes = 5 + len(channel.unary_unary(path)(request))
    body = WORK / "request.bin"
    body.write_bytes(b"\0" + len(request).to_bytes(4) + request)
    command = ["h2load", "-d", body, "-H", "content-type:application/grpc", "-H", "te:trailers"]
    command += ["-n", _CALLS, "-c", 1, "-m", 64, f"http://{address}{path}"]
    before = cpu_seconds(pid)
    report = subprocess.run(
        pinned(command, LOAD_CORE), capture_output=True, text=True, check=True, timeout=120
    ).stdout
    cpu = cpu_seconds(pid) - before
    if int(re.findall(r"\((\d+)\) data", report)[0]) != _CALLS * answer_bytes:
        raise RuntimeError(f"not every call to {address} was answered:\n{report}")
    return {
        "calls/s": float(re.findall(r"([\d.]+) req/s", report)[0]),
        "cpu µs": cpu / _CALLS * 1e6,
    }
