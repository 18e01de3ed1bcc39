"""The server's peak memory while far more arrives than `--max-total-bytes` can hold."""

from collections import Counter
from contextlib import ExitStack

import grpc
import numpy as np

from benchmarks import servers
from benchmarks.callers import native_request
from benchmarks.processes import WORK
from benchmarks.report import Row
from benchmarks.workloads import COLUMNS

_MAX_TOTAL_BYTES = 1 << 30  # The default.
_CALLS, _CONNECTIONS, _ROWS = 240, 24, 100_000
_TOKEN = "a-token-for-the-benchmark"
_GB = 1e9


def run(rounds: int) -> list[Row]:
    """Memory is measured once."""
    tokens = WORK / "tokens.txt"
    tokens.write_text(f"benchmark {_TOKEN}\n")
    return [_burst("with a token", _TOKEN, tokens), _burst("without a token", "wrong", tokens)]


def _burst(label: str, token: str, tokens: object) -> Row:
    path, request = native_request("mixture", np.zeros((_ROWS, COLUMNS)))
    metadata = [("authorization", f"Bearer {token}")]
    with servers.probserve("mixture", flags=["--tokens", tokens]) as server, ExitStack() as stack:
        idle = server.running.reset_peak()
        own_socket = [("grpc.use_local_subchannel_pool", 1)]
        channels = [grpc.insecure_channel(server.address, own_socket) for _ in range(_CONNECTIONS)]
        methods = [stack.enter_context(channel).unary_unary(path) for channel in channels]
        calls = [
            methods[index % _CONNECTIONS].future(request, timeout=300, metadata=metadata)
            for index in range(_CALLS)
        ]
        codes = Counter(call.code().name for call in calls)
        peak = server.running.peak_bytes()
    print(f"A burst {label}: {dict(codes)}", flush=True)
    expected = {"OK", "RESOURCE_EXHAUSTED"} if token == _TOKEN else {"UNAUTHENTICATED"}
    if not codes.keys() <= expected or not codes.keys() - {"RESOURCE_EXHAUSTED"}:
        raise RuntimeError(f"the burst ended with {dict(codes)}")
    return Row(
        f"Peak memory, {_CALLS * len(request) / _GB:.0f} GB of calls at once, {label}",
        "GB",
        [peak / _GB],
        "idle + `--max-total-bytes`",
        [(idle + _MAX_TOTAL_BYTES) / _GB],
        at_most=1,
    )
