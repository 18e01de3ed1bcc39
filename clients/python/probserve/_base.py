"""What `Client` and `AsyncClient` have in common: their settings."""

import math

from probserve import _channel, _errors
from probserve._channel import DEFAULT_ADDRESS, MAX_MESSAGE_BYTES, Tls
from probserve._retry import RETRY_SECONDS, Attempts

_YEAR_SECONDS = 365 * 24 * 3600.0


class BaseClient:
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
        """
        self._address = address
        self._metadata = _channel.metadata(token)
        self._tls = tls
        self._timeout = timeout
        self._multiplex = multiplex
        self._retry_for = retry_for
        self._max_message_bytes = max_message_bytes
        self._closed = False

    def _attempts(self, timeout: float | None) -> Attempts:
        if timeout is None:
            timeout = self._timeout
        if timeout is not None:
            if math.isnan(timeout):
                raise _errors.invalid("timeout: got nan; expected seconds")
            # Longer waits overflow the clocks of gRPC and of locks.
            timeout = min(timeout, _YEAR_SECONDS)
        return Attempts(timeout, self._retry_for)
