"""What `Client` and `AsyncClient` have in common: their settings, and how a call travels."""

import math
import re
from collections.abc import Callable
from typing import Any

import grpc

from probserve import _channel, _errors
from probserve._channel import DEFAULT_ADDRESS, MAX_MESSAGE_BYTES, Metadata, Tls
from probserve._errors import TooLarge
from probserve._multiplex import can_share
from probserve._requests import Question
from probserve._retry import RETRY_SECONDS, Attempts
from probserve._split import Ceilings, Split, looks_too_large

_YEAR_SECONDS = 365 * 24 * 3600.0
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?")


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
        self._address = address
        self._metadata = _channel.metadata(token)
        self._tls = tls
        self._timeout = timeout
        self._multiplex = multiplex
        self._retry_for = retry_for
        # A message of packed calls must pass, however low the limit on a single one.
        self._max_message_bytes = min(max(max_message_bytes, 2 << 20), 2**31 - 1)
        self._splits = split
        self._ceilings: Ceilings = {}
        self._traceparent = traceparent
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

    def _shares_stream(self, question: Question, attempts: Attempts) -> bool:
        if not self._multiplex or attempts.alone or not can_share(question):
            return False
        return self._traceparent is None or not self._traceparent()

    def _rpc_metadata(self) -> Metadata:
        """For an RPC that carries one call."""
        context = self._traceparent() if self._traceparent else None
        if not context:
            return self._metadata
        if not _TRACEPARENT.fullmatch(context):
            raise _errors.invalid(f"traceparent: got {context!r:.80}; expected a W3C trace context")
        return (*self._metadata, ("traceparent", context))

    def _sendable(self, question: Question) -> Any:
        """The request, unless it is too large to send."""
        if (size := question.size()) > self._max_message_bytes:
            raise _errors.from_status(
                grpc.StatusCode.RESOURCE_EXHAUSTED,
                f"the request holds {size:,} bytes; "
                f"the limit is {self._max_message_bytes:,} (the client's max_message_bytes)",
            )
        return question.request

    def _split_ahead(self, question: Question) -> Split | None:
        """A split, if a call like this one has been refused before."""
        if self._ceilings and looks_too_large(question, self._ceilings):
            return Split(question, self._ceilings, None)
        return None

    def _split_after(self, question: Question, refusal: TooLarge) -> Split:
        if not self._splits:
            raise refusal from None
        return Split(question, self._ceilings, refusal)
