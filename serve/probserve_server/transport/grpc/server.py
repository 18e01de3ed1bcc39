"""The gRPC server: its methods, its health, and how it sends its clients away."""

import ssl
from time import monotonic

from probserve_server.engine.memory import MemoryBudget
from probserve_server.transport.grpc.connection import GrpcConnection
from probserve_server.transport.grpc.health import ACCEPTING, HealthService
from probserve_server.transport.grpc.methods import INFERENCE_SERVICES, all_methods
from probserve_server.transport.grpc.multiplex import MultiplexHandler
from probserve_server.transport.grpc.rpc import Rpc
from probserve_server.transport.ingress import Ingress
from probserve_server.transport.server import CHECK_SECONDS, TransportServer, until

_PUBLIC_BUFFER_BYTES = 8 << 20
_RETRY_SECONDS = 0.005


class GrpcServer(TransportServer[GrpcConnection]):
    port_flag = "--port"

    def __init__(self, ingress: Ingress, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(ingress, tls)
        self.public_buffers = MemoryBudget(_PUBLIC_BUFFER_BYTES)
        """Methods that need no token have buffers apart, so that they cannot crowd others out."""
        self.multiplexed: set[MultiplexHandler] = set()
        self.is_closing = False
        self.health = HealthService()
        self.health.set(ACCEPTING, True)
        self.set_ready(False)
        self.methods = all_methods(self)
        self._waiting: list[Rpc] = []
        self._retry_seconds = _RETRY_SECONDS

    def new_connection(self) -> GrpcConnection:
        return GrpcConnection(self)

    def set_ready(self, ready: bool) -> None:
        for name in ("", *INFERENCE_SERVICES):
            self.health.set(name, ready)

    async def send_clients_away(self, deadline: float) -> None:
        """The port stays open, so that a client which comes back is told UNAVAILABLE."""
        self.is_closing = True
        self.health.set(ACCEPTING, False)
        for stream in list(self.multiplexed):
            stream.announce_closing()
        for connection in (leaving := list(self.connections)):
            connection.go_away()

        def have_left() -> bool:
            staying = (c.takes_streams and c in self.connections for c in leaving)
            return not (self.multiplexed or any(staying))

        await until(have_left, deadline)

    def stop_taking_calls(self) -> None:
        for stream in list(self.multiplexed):
            stream.close()

    @property
    def is_sending(self) -> bool:
        return any(c.backlog or c.transport.get_write_buffer_size() for c in self.connections)

    def retry_later(self, rpc: Rpc) -> None:
        """For an RPC that can read no more until some memory is free. The oldest goes first."""
        rpc.is_waiting = True
        if not self._waiting:
            self.loop.call_later(self._retry_seconds, self._retry)
        self._waiting.append(rpc)

    def _retry(self) -> None:
        started, waiting, self._waiting = monotonic(), self._waiting, []
        for rpc in waiting:
            rpc.resume()
        # However many wait, trying them takes a small part of the time.
        self._retry_seconds = min(max(_RETRY_SECONDS, 10 * (monotonic() - started)), CHECK_SECONDS)
