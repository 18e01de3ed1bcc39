"""An exchange's calls in the engine, as things to await."""

from typing import Generic, Self, TypeVar

from probserve_server.engine.grouping import results_of
from probserve_server.engine.request import Request
from probserve_server.errors import Failure
from probserve_server.models.calls import Call, Outputs
from probserve_server.transport.http.exchange import Exchange

T = TypeVar("T")

# A request takes several turns of the loop to get in and out of aiohttp. Without this wait, callers
# that are a turn apart stay apart, and each set of them pays for a step of its own.
_LINGER_TURNS = 4


class HttpCall(Request):
    """Use it in a `with`, which submits it, and cancels it if need be."""

    _outputs: Outputs | None = None
    _failure: Failure | None = None

    def __init__(self, exchange: Exchange, call: Call) -> None:
        self._exchange = exchange
        self._engine = exchange.server.engine
        self._news = exchange.server.loop.create_future()
        self.call, self.account = call, exchange.connection.account
        self.origin, self.deadline = exchange.origin, exchange.deadline

    def __enter__(self) -> Self:
        self._exchange.release()  # The engine takes over the charge for what the body held.
        is_alone = len(self._exchange.server.connections) == 1
        self._engine.submit((self,), 0 if is_alone else _LINGER_TURNS)
        return self

    def __exit__(self, *_: object) -> None:
        if not self.done:
            self._engine.cancel(self, self._exchange.why_cancelled)
        # They are not charged any more, and the answer may take long to send.
        self.call = Call(self.call.model, self.call.method)

    async def outputs(self) -> Outputs:
        if not self.done:
            await self._news
        return self.result()

    def result(self) -> Outputs:
        """Once it is done. Raises its failure, if it has one."""
        if self._failure:
            raise self._failure
        assert self._outputs is not None
        return self._outputs

    def resolve(self, outputs: Outputs, row: int | None) -> None:
        self._outputs = outputs if row is None else results_of(outputs, row)
        self._wake()

    def reject(self, failure: Failure) -> None:
        self._failure = failure
        self._wake()

    def _wake(self) -> None:
        if not self._news.done():
            self._news.set_result(None)


class StreamingCall(HttpCall, Generic[T]):
    """Its `report` calls `_keep`. What is kept is charged to the exchange until it is sent."""

    def __init__(self, exchange: Exchange, call: Call) -> None:
        super().__init__(exchange, call)
        self._unsent: list[T] = []
        self._unsent_bytes = self._taken_bytes = 0

    async def next_reports(self) -> list[T]:
        """Those since the last time, which must have been sent by now. Empty once it has ended.

        Raises the call's failure, after the last of its reports.
        """
        self._exchange.release(self._taken_bytes)
        while not self._unsent and not self.done:
            await self._news
            self._news = self._exchange.server.loop.create_future()
        reports, self._unsent = self._unsent, []
        self._taken_bytes, self._unsent_bytes = self._unsent_bytes, 0
        if not reports:
            self.result()
        return reports

    def _keep(self, report: T, size: int) -> None:
        if self._exchange.abort_reason or self.cancellation:
            return
        if self._exchange.try_to_hold(size, admitted=True):
            self._unsent.append(report)
            self._unsent_bytes += size
            self._wake()
        else:
            self._exchange.abort(self._exchange.out_of_memory())
