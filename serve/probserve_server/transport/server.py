"""What a transport's server has in common with the others: its port, its timer and its end."""

import asyncio
import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Generic, Protocol, TypeVar

from probserve_server.engine.engine import Engine
from probserve_server.transport.ingress import Ingress
from probserve_server.transport.sockets import listen

CHECK_SECONDS = 0.1
_CLOSING_SECONDS = 1.0
_DELIVERY_SECONDS = 0.2


class Connection(Protocol):
    def check_clocks(self, now: float) -> None:
        """Enforces deadlines and time limits. It is called every `CHECK_SECONDS`."""


C = TypeVar("C", bound=Connection)


class TransportServer(ABC, Generic[C]):
    """It belongs to the event loop."""

    port_flag: str

    def __init__(self, ingress: Ingress, tls: ssl.SSLContext | None) -> None:
        self.ingress = ingress
        self.engine = ingress.engine
        self.connections: set[C] = set()
        self._tls = tls
        self.loop = asyncio.get_running_loop()
        self._listeners: dict[socket.socket, asyncio.Server] = {}

    async def start(self, host: str, port: int) -> int:
        """Listens, as not ready, and returns the port."""
        sockets = listen(host, port, self.port_flag)
        for bound in sockets:
            self._listeners[bound] = await self.loop.create_server(
                self.new_connection, sock=bound, ssl=self._tls, backlog=4096
            )
        self._check_clocks()
        return int(sockets[0].getsockname()[1])

    @abstractmethod
    def new_connection(self) -> asyncio.Protocol: ...

    @abstractmethod
    def set_ready(self, ready: bool) -> None: ...

    @abstractmethod
    async def send_clients_away(self, deadline: float) -> None:
        """Asks them to go elsewhere, and waits until they have. Their calls are still taken."""

    @abstractmethod
    def stop_taking_calls(self) -> None:
        """The engine refuses new calls from now on."""

    @property
    @abstractmethod
    def is_sending(self) -> bool:
        """Whether some caller is still owed a part of its answer."""

    def abandon_calls(self) -> None:
        """The process is about to end, which closes every connection."""

    def _check_clocks(self) -> None:
        self.loop.call_later(CHECK_SECONDS, self._check_clocks)
        now = monotonic()
        for connection in list(self.connections):
            connection.check_clocks(now)


async def drain(engine: Engine, servers: Sequence[TransportServer[C]], timeout: float) -> bool:
    """Moves clients away, and gives accepted calls `timeout` seconds. True if all ended."""

    def is_drained() -> bool:
        return engine.is_idle and not any(server.is_sending for server in servers)

    deadline = monotonic() + timeout
    closing = min(deadline, monotonic() + _CLOSING_SECONDS)
    await asyncio.gather(*(server.send_clients_away(closing) for server in servers))
    engine.accepting = False
    for server in servers:
        server.stop_taking_calls()
    await until(is_drained, deadline)
    drained = is_drained()
    for server in servers:
        server.abandon_calls()
    await asyncio.sleep(_DELIVERY_SECONDS)
    return drained


async def until(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
