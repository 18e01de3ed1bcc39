"""The gRPC server: its methods, its port, its timers and its orderly end."""

import asyncio
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from probserve_server.engine.engine import Engine
from probserve_server.engine.limits import too_large
from probserve_server.engine.memory import MemoryBudget
from probserve_server.errors import Failure, Stalled
from probserve_server.transport.grpc.connection import GrpcConnection
from probserve_server.transport.grpc.health import ACCEPTING, HealthService
from probserve_server.transport.grpc.methods import INFERENCE_SERVICES, all_methods
from probserve_server.transport.grpc.multiplex import MultiplexHandler
from probserve_server.transport.grpc.rpc import Method, Rpc
from probserve_server.transport.sockets import listen
from probserve_server.transport.tokens import Tokens

_PUBLIC_BUFFER_BYTES = 8 << 20
_CHECK_SECONDS = 0.1
_RETRY_SECONDS = 0.005
_CLOSING_SECONDS = 1.0
_DELIVERY_SECONDS = 0.2


@dataclass(frozen=True)
class GrpcConfig:
    """How connections are treated. Times are in seconds."""

    max_connection_age: float
    stall_timeout: float
    tls: ssl.SSLContext | None = None
    tokens: Tokens | None = None
    traced: bool = False


class GrpcServer:
    def __init__(self, engine: Engine, config: GrpcConfig) -> None:
        self.engine = engine
        self.config = config
        self.tokens = config.tokens
        self.reads_origin = config.traced or config.tokens is not None
        self.buffers = MemoryBudget(max(engine.limits.max_total_bytes // 16, 16 << 20))
        """For open RPCs, and what their clients send before it is asked for."""
        self.public_buffers = MemoryBudget(_PUBLIC_BUFFER_BYTES)
        """The same for methods that need no token, so that they cannot crowd out the others."""
        self.connections: set[GrpcConnection] = set()
        self.multiplexed: set[MultiplexHandler] = set()
        self.is_closing = False
        self.health = HealthService()
        self.methods = all_methods(self)
        self._loop = asyncio.get_running_loop()
        self._listeners: list[asyncio.Server] = []
        self._waiting: list[Rpc] = []
        self._retry_seconds = _RETRY_SECONDS

    async def start(self, host: str, port: int) -> int:
        """Listens, as not ready, and returns the port."""
        self.health.set(ACCEPTING, True)
        self.set_ready(False)
        sockets = listen(host, port)
        for socket in sockets:
            listener = await self._loop.create_server(
                lambda: GrpcConnection(self), sock=socket, ssl=self.config.tls, backlog=4096
            )
            self._listeners.append(listener)
        self._check_clocks()
        return int(sockets[0].getsockname()[1])

    def set_ready(self, ready: bool) -> None:
        for name in ("", *INFERENCE_SERVICES):
            self.health.set(name, ready)

    async def drain(self, timeout: float) -> bool:
        """Moves clients away, and gives accepted calls `timeout` seconds. True if all ended.

        The port stays open meanwhile, so that a client which comes back is told UNAVAILABLE.
        """
        deadline = monotonic() + timeout
        self.is_closing = True
        self.health.set(ACCEPTING, False)
        for stream in list(self.multiplexed):
            stream.announce_closing()
        for connection in (leaving := list(self.connections)):
            connection.go_away()

        def have_left() -> bool:
            staying = (c.takes_streams and c in self.connections for c in leaving)
            return not (self.multiplexed or any(staying))

        await _until(have_left, min(deadline, monotonic() + _CLOSING_SECONDS))
        self.engine.accepting = False
        for stream in list(self.multiplexed):
            stream.close()
        await _until(self._is_drained, deadline)
        drained = self._is_drained()
        await asyncio.sleep(_DELIVERY_SECONDS)
        return drained

    def retry_later(self, rpc: Rpc) -> None:
        """For an RPC that can read no more until some memory is free. The oldest goes first."""
        rpc.is_waiting = True
        if not self._waiting:
            self._loop.call_later(self._retry_seconds, self._retry)
        self._waiting.append(rpc)

    def too_large(self, size: int, method: Method) -> Failure:
        limits = self.engine.limits
        limit, flag = min(
            (limits.max_message_bytes, "--max-message-bytes"),
            (limits.max_total_bytes, "--max-total-bytes"),
        )
        if size <= limit:
            limit, flag = method.max_bytes, "fixed for this method"
        return too_large(f"the request holds {size:,} bytes", size, "bytes", limit, flag)

    def stalled(self, reading: bool) -> Failure:
        self.engine.instruments.metrics.stalled_rpcs.value += 1
        what = "reading its answers, so they were dropped" if reading else "sending its request"
        limit, flag = self.config.stall_timeout, "--stall-timeout"
        message = f"the caller stopped {what}; the limit is {limit:g} seconds ({flag})"
        return Stalled(message, unit="seconds", limit=limit, flag=flag)

    def _is_drained(self) -> bool:
        sending = any(c.backlog or c.transport.get_write_buffer_size() for c in self.connections)
        return self.engine.is_idle and not sending

    def _retry(self) -> None:
        started, waiting, self._waiting = monotonic(), self._waiting, []
        for rpc in waiting:
            rpc.resume()
        # However many wait, trying them takes a small part of the time.
        self._retry_seconds = min(max(_RETRY_SECONDS, 10 * (monotonic() - started)), _CHECK_SECONDS)

    def _check_clocks(self) -> None:
        self._loop.call_later(_CHECK_SECONDS, self._check_clocks)
        now = monotonic()
        for connection in list(self.connections):
            connection.check_clocks(now)


async def _until(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
