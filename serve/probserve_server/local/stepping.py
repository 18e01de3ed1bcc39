"""The engine, stepped by the thread that calls: there is no event loop, and no other thread.

Ctrl-C can stop the engine between any two of its lines. So each call that is under way has an
engine to itself, which serves a later call only if this one ran to its end. They share the model,
at which they take turns, a step at a time.
"""

import dataclasses
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

from probserve_server.compute.counter import RequestCounter
from probserve_server.engine.engine import Engine
from probserve_server.engine.limits import Limits
from probserve_server.engine.loop import EventLoop
from probserve_server.engine.memory import Account
from probserve_server.engine.request import Request
from probserve_server.errors import Failure
from probserve_server.models.calls import Call, Outputs
from probserve_server.repository.catalog import Catalog, Servable
from probserve_server.telemetry.instruments import Instruments
from probserve_server.telemetry.metrics import Metrics

# Limits protect callers from each other, and here there is one.
NO_LIMITS = Limits(**{field.name: sys.maxsize for field in dataclasses.fields(Limits)})


class Closed(Failure):
    code, reason = "Canceled", "CANCELLED"

    def __init__(self) -> None:
        super().__init__("the model is closed")


class _Request(Request):
    outcome: Outputs | Failure

    def __init__(self, call: Call, deadline: float) -> None:
        self.call, self.deadline = call, deadline
        self.progress: list[Outputs] = []

    def resolve(self, outputs: Outputs, row: int | None) -> None:
        self.outcome = outputs

    def reject(self, failure: Failure) -> None:
        self.outcome = failure

    def report(self, progress: Outputs) -> None:
        self.progress.append(progress)


class _InPlace(Executor):
    def submit(self, action: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future = Future[Any]()
        future.set_result(action(*arguments, **named))
        return future


class _InlineEngine:
    """An engine, and the callbacks that an event loop would run for it."""

    def __init__(self, catalog: Catalog, servable: Servable, counter: RequestCounter) -> None:
        self.due: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        loop = EventLoop(time.monotonic, self._soon, self._soon, lambda _: _InPlace())
        # The cache has a size even here, and a longer sequence must be refused.
        cache_bytes = servable.model.graph.cache_bytes if servable.model else 0
        limits = dataclasses.replace(NO_LIMITS, max_kv_cache_bytes=cache_bytes)
        self._engine = Engine(catalog, limits, Instruments(counter, Metrics(counter)), loop)
        self._engine.open(servable)
        self._account = Account(self._engine.admission.memory)

    def submit(self, request: Request) -> None:
        request.account = self._account
        self._engine.submit((request,))

    def step(self) -> None:
        callback, arguments = self.due.popleft()
        callback(*arguments)

    def _soon(self, callback: Callable[..., Any], *arguments: Any) -> None:
        self.due.append((callback, arguments))


class Stepper:
    """Runs calls to one version. Any number of threads may share it."""

    def __init__(self, catalog: Catalog, servable: Servable) -> None:
        counter = RequestCounter(servable.device.threads)
        self._parts: tuple[Catalog, Servable, RequestCounter] | None = catalog, servable, counter
        self._idle = [_InlineEngine(*self._parts)]
        self._abandoned: list[Request] = []
        self._turn = threading.RLock()
        self._next_in_line = threading.Lock()

    def run(self, call: Call, deadline: float) -> Iterator[Outputs]:
        """Yields a streaming call's progress, or else the results. Raises a `Failure`.

        The call advances only while it is asked for more.
        """
        request = _Request(call, deadline)
        try:
            engine = self._in_turn(self._start, request)
            while engine.due:
                self._in_turn(engine.step)
                while request.progress:
                    yield request.progress.pop(0)
        except BaseException:
            # The garbage collector can bring any thread here, even in the middle of its turn.
            self._abandoned.append(request)
            raise
        if self._parts is not None:
            self._idle.append(engine)
        if isinstance(outcome := request.outcome, Failure):
            del request.outcome  # Its traceback leads back here.
            raise outcome
        if not call.stream:
            yield outcome

    def close(self) -> None:
        """Waits for a step that is under way. No other starts afterwards."""
        self._parts = None
        with self._turn:
            self._release_abandoned()
            self._idle.clear()

    def _start(self, request: Request) -> _InlineEngine:
        self._release_abandoned()
        if (parts := self._parts) is None:
            raise Closed
        engine = self._idle.pop() if self._idle else _InlineEngine(*parts)
        engine.submit(request)
        return engine

    def _release_abandoned(self) -> None:
        while self._abandoned:
            if (task := self._abandoned.pop().task) is not None:
                task.job.release()

    def _in_turn(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            # A thread that has just had its turn must not get ahead of one that is waiting.
            with self._next_in_line:
                self._turn.acquire()
            if self._parts is None:
                raise Closed
            return action(*arguments)
        finally:
            try:  # noqa: SIM105 (entering `suppress` would give Ctrl-C a moment to skip this)
                self._turn.release()
            except RuntimeError:  # Ctrl-C came while it waited.
                pass
