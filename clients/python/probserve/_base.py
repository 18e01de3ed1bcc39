"""The settings that `Client` and `AsyncClient` both take."""

from collections.abc import Callable
from typing import Generic, TypeVar

from probserve._channel import DEFAULT_ADDRESS, MAX_MESSAGE_BYTES, Tls
from probserve._dispatcher import Dispatcher
from probserve._retry import RETRY_SECONDS
from probserve._transport import Transport

T = TypeVar("T", bound=Transport)


class BaseClient(Generic[T]):
    _transport_type: type[T]

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        timeout: float | None = None,
        multiplex: bool = True,
        retry_for: float = RETRY_SECONDS,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
        split: bool = True,
        traceparent: Callable[[], str | None] | None = None,
    ) -> None:
        """Connects on the first call.

        Args:
            address: `host:port`, or any gRPC target. Calls are spread over all its addresses.
            token: A bearer token, sent with every call.
            tls: True to trust the system's authorities, or the files to use.
            timeout: Seconds that a call may take, retries included, unless it names its own.
            multiplex: False sends each call as a unary RPC instead of packing calls together.
            retry_for: Seconds for which a call that meets UNAVAILABLE is tried again.
            max_message_bytes: The largest request or answer; at least 2 MiB is allowed.
            split: False lets a call that is over a limit fail, instead of sending it in pieces.
            traceparent: Gives the W3C trace context of the code that calls, or None. A call that
                has one travels as a unary RPC.
        """
        self._transport = self._transport_type(address, token, tls, max_message_bytes)
        self._dispatcher = Dispatcher(
            self._transport, timeout, multiplex, retry_for, split, traceparent
        )
