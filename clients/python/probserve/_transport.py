"""The ways in which one attempt at a call can travel."""

from abc import ABC, abstractmethod
from typing import Any

from probserve import _channel
from probserve._channel import Metadata, Tls
from probserve._decoding import Fields
from probserve._requests import Request
from probserve.v1.inference_pb2_grpc import InferenceServiceStub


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
        self._channel: Any = None
        self._stub: Any = None

    @abstractmethod
    async def send(self, request: Request, timeout: float | None) -> Fields:
        """Sends a small request in the cheapest way, which may be in a message with others."""

    @abstractmethod
    async def unary(self, rpc: str, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        """The response to a unary RPC."""

    @abstractmethod
    def stream_sample(self, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        """Starts an RPC, to `read` from and at last to `cancel()`."""

    @abstractmethod
    async def read(self, rpc: Any) -> Any:
        """The RPC's next response, or None at its end."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    def _open_channel(self, api: Any) -> None:
        self._channel = _channel.open_channel(api, self._address, self._tls, self.max_message_bytes)
        self._stub = InferenceServiceStub(self._channel)  # type: ignore[no-untyped-call]
