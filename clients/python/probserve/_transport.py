"""The ways in which one attempt at a call can travel."""

import math
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import ExitStack
from time import monotonic
from typing import Any

import grpc

from probserve import _channel, _errors, _fork
from probserve._channel import Metadata, Tls
from probserve._decoding import Fields
from probserve._requests import Request
from probserve.v1.inference_pb2_grpc import InferenceServiceStub

_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_RENEWAL_SECONDS = 3.0
"""The least time between renewals, and the most that one waits for an answer."""
_CHECK_SECONDS = 0.5


class Link:
    """A channel, and a token for each RPC that is using it."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.stub: Any = InferenceServiceStub(channel)  # type: ignore[no-untyped-call]
        self.rpcs: set[object] = set()


class Transport(ABC):
    """A channel that opens on first use. Failures are `Error`s, and timeouts are in seconds.

    The blocking transport's coroutines block, and never suspend. That lets one `Dispatcher`
    serve both clients.
    """

    def __init__(self, address: str, token: str | None, tls: Tls | bool, max_bytes: int) -> None:
        self.metadata = _channel.metadata(token)
        # A message of packed calls must pass, however low the limit on a single one.
        self.max_message_bytes = min(max(max_bytes, 2 << 20), 2**31 - 1)
        self.closed = False
        self._address = address
        self._tls = tls
        self.reset()
        _fork.watch(self)

    def reset(self) -> None:
        """Sets all that belongs to one process: channels, streams and locks."""
        self._link: Link | None = None
        """The one that new RPCs take."""
        self._links: set[Link] = set()
        self._renewed = -math.inf

    @property
    def is_busy(self) -> bool:
        return not self.closed and any(link.rpcs for link in self._links.copy())

    def pause(self, until: ExitStack) -> bool:
        """For a fork: holds back new RPCs, and lets the streams end. False if it does not."""
        return False

    def disconnect_if_idle(self) -> None:
        """While it is paused, closes the channels that no RPC uses."""
        for link in [link for link in self._links.copy() if not link.rpcs]:
            self._links.discard(link)
            link.channel.close()

    @abstractmethod
    async def send(self, request: Request, timeout: float | None) -> Fields:
        """Sends a small request in the cheapest way, which may be in a message with others."""

    @abstractmethod
    async def unary(self, rpc: str, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        """The response to a unary RPC."""

    @abstractmethod
    def stream_sample(self, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        """Starts an RPC, to `read` from and at last to `end`."""

    @abstractmethod
    async def read(self, rpc: Any) -> Any:
        """The RPC's next response, or None at its end."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    def end(self, rpc: Any) -> None:
        """Cancels a streaming RPC unless it is over, and lets its link go."""
        rpc.cancel()
        for link in self._links.copy():
            link.rpcs.discard(rpc)

    def renew_soon(self) -> None:
        """After a call has timed out, which is the first sign of a frozen replica.

        gRPC goes on sending calls to one until a ping fails, and pings must be rare. But a new
        channel uses only the replicas that answer it. The old one finishes its calls, so none is
        lost if the server was only busy.
        """
        if (
            self._link
            and not self.closed
            and (now := monotonic()) > self._renewed + _RENEWAL_SECONDS
        ):
            self._renewed = now
            self._in_background(self._renew())

    @abstractmethod
    def _in_background(self, work: Coroutine[Any, Any, None]) -> None: ...

    @abstractmethod
    def _open_link(self) -> Link:
        """Adds it to `_links`. Raises `Error` if the transport is closed."""

    @abstractmethod
    def _switch_to(self, link: Link) -> Link | None:
        """Gives it the calls from now on, and returns the link that is now spare."""

    @abstractmethod
    async def _finished(self, result: Any) -> None:
        """Waits for what a channel's method returned, if that is still to come."""

    def _new_link(self, api: Any) -> Link:
        if self.closed:
            raise _errors.closed() from None
        _fork.prepare_grpc()
        link = Link(_channel.open_channel(api, self._address, self._tls, self.max_message_bytes))
        self._links.add(link)
        return link

    async def _renew(self) -> None:
        try:
            link = self._open_link()
        except (_errors.Error, OSError):  # It was closed, or a TLS file is being replaced.
            return
        spare = self._switch_to(link) if await self._answers(link) else link
        if spare is not None:
            while spare.rpcs and not self.closed:
                await self.sleep(_CHECK_SECONDS)
            await self._finished(spare.channel.close())
            self._links.discard(spare)

    async def _answers(self, link: Link) -> bool:
        """Calls move only to a channel that is connected, so that they never wait for it."""
        link.rpcs.add(_HEALTH_CHECK)
        try:
            check = link.channel.unary_unary(_HEALTH_CHECK)
            await self._finished(check(b"", timeout=_RENEWAL_SECONDS, wait_for_ready=True))
        except grpc.RpcError as failure:
            return failure.code() is grpc.StatusCode.UNIMPLEMENTED  # As a proxy may say.
        except ValueError:  # What gRPC raises when another thread has just closed the channel.
            return False
        finally:
            link.rpcs.discard(_HEALTH_CHECK)
        return True
