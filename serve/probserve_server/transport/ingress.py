"""What every transport holds its callers to: tokens, sizes, buffers and time limits."""

import random
from dataclasses import dataclass

from probserve_server.engine.engine import Engine
from probserve_server.engine.limits import too_large
from probserve_server.engine.memory import MemoryBudget
from probserve_server.errors import Failure, Stalled
from probserve_server.telemetry.instruments import Origin
from probserve_server.transport.tokens import Tokens

PROGRESS_BYTES = 64 << 10
"""A transfer has stalled if less than this moves in --stall-timeout."""

# --max-message-bytes bounds each call's data. A message may be larger by this much, for its names
# and tags, and so that a message of packed calls passes however low that limit is.
_PACKING_BYTES = 2 << 20


@dataclass
class Ingress:
    """One for all transports, on the event loop. Times are in seconds."""

    engine: Engine
    max_connection_age: float
    stall_timeout: float
    tokens: Tokens | None = None
    traced: bool = False

    def __post_init__(self) -> None:
        limits = self.engine.limits
        self.reads_origin = self.traced or self.tokens is not None
        self.buffers = MemoryBudget(max(limits.max_total_bytes // 16, 16 << 20))
        """For open requests, and what their clients send before it is asked for."""
        self._size_limit = min(
            (limits.max_message_bytes, "--max-message-bytes"),
            (limits.max_total_bytes, "--max-total-bytes"),
        )
        self.max_request_bytes = self._size_limit[0] + _PACKING_BYTES

    def authenticate(self, authorization: str, traceparent: str) -> Origin:
        """Takes the headers of those names. Raises Unauthenticated."""
        return Origin(self.tokens.caller(authorization) if self.tokens else "", traceparent)

    def connection_lifetime(self) -> float:
        """It varies, so that connections made together are not all replaced together."""
        return self.max_connection_age * random.uniform(0.9, 1.1)

    def too_large(self, size: int, max_bytes: int) -> Failure:
        """The refusal of a request that is over its method's `max_bytes`."""
        limit, flag = self._size_limit
        if size <= limit:
            limit, flag = max_bytes, "fixed for this method"
        return too_large(f"the request holds {size:,} bytes", size, "bytes", limit, flag)

    def stalled(self, reading: bool) -> Failure:
        self.engine.instruments.metrics.stalled_rpcs.value += 1
        what = "reading its answers, so they were dropped" if reading else "sending its request"
        limit, flag = self.stall_timeout, "--stall-timeout"
        message = f"the caller stopped {what}; the limit is {limit:g} seconds ({flag})"
        return Stalled(message, unit="seconds", limit=limit, flag=flag)
