"""One version's queue and batching. There is no timer: when free, a lane takes what is waiting."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, time

from probserve_server.errors import Cancelled, Expired, Failure, InvalidInput, as_failure
from probserve_server.models.base import Model, Runner
from probserve_server.runtime.admission import Admission
from probserve_server.runtime.ticket import Outcome, Ticket
from probserve_server.telemetry.instruments import Finished, Instruments
from probserve_server.telemetry.metrics import CallSeries

# A step with fewer operations than this takes a few tenths of a millisecond, so it runs on the
# event loop: the trip to a thread and back would cost about as much.
_INLINE_WORK = 8e6

# gRPC hands over unary calls one at a time, a few turns of the event loop apart, even when many
# have arrived. A lane that did not let those turns pass would never see two at once.
_QUIET_TURNS = 8
_GATHER_TURNS = 256


class Lane:
    """Steps run one at a time. Runners take turns, and so do the calls that need many steps."""

    def __init__(
        self,
        name: str,
        version: int,
        model: Model,
        admission: Admission,
        instruments: Instruments,
    ) -> None:
        self.name = name
        self.version = version
        self.model = model
        self.opened = time()
        """In seconds since 1970."""
        self._admission = admission
        self._counter = counter = instruments.counter
        self._metrics = metrics = instruments.metrics
        self._recorders = instruments.recorders
        self._slots = {method: counter.register(name, method) for method in model.options}
        self._series = {m: CallSeries(metrics, name, m, model.unit) for m in model.options}
        self._queues: dict[Runner, deque[Ticket]] = {}
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, f"lane-{name}")
        self._idle = asyncio.Event()
        self._idle.set()
        self._quiet_turns = 0
        # On a GPU even a small step can wait behind another model's large one.
        self._inline_work = 0 if model.graph.device.is_gpu else _INLINE_WORK

    def submit(self, ticket: Ticket) -> None:
        """Raises OverLimit if there is no room."""
        self._admission.admit(ticket.call.count, ticket.job.size, ticket.bytes)
        self._enqueue(ticket)
        self._quiet_turns = 0
        if self._idle.is_set():
            self._idle.clear()
            # Not at once: calls that arrived together should all be in the first batch.
            self._loop.call_soon(self._gather, _GATHER_TURNS if ticket.call.trickles else 0)

    async def drain(self) -> None:
        """Waits for the last call to end, and stops the thread. No call may be submitted after."""
        await self._idle.wait()
        self._thread.shutdown(wait=False)

    def _enqueue(self, ticket: Ticket) -> None:
        queue = self._queues.get(ticket.job.runner)
        if queue is None:
            queue = self._queues[ticket.job.runner] = deque()
        queue.append(ticket)

    def _gather(self, turns_left: int) -> None:
        """Lets the event loop turn for as long as it goes on delivering calls. It never sleeps."""
        self._quiet_turns += 1
        if turns_left and self._quiet_turns < _QUIET_TURNS:
            self._loop.call_soon(self._gather, turns_left - 1)
        else:
            self._advance()

    def _advance(self) -> None:
        batch, width = self._take_batch()
        if not batch:
            self._continue()
            return
        failure = _attempt(self._begin, batch, width)
        if failure is not None:
            self._settle(batch, failure)
        elif width * batch[0].job.runner.flops <= self._inline_work:
            self._settle(batch, _attempt(_step, batch))
        else:
            self._thread.submit(self._step_off_loop, batch)

    def _continue(self) -> None:
        if self._queues:
            self._loop.call_soon(self._advance)
        else:
            self._idle.set()

    def _take_batch(self) -> tuple[list[Ticket], int]:
        """Takes from the runner whose turn it is, up to its budget. Drops unwanted calls."""
        runner = next(iter(self._queues))
        queue = self._queues.pop(runner)
        batch: list[Ticket] = []
        width, now = 0, monotonic()
        while queue:
            ticket = queue[0]
            if ticket.deadline <= now:
                self._finish(ticket, Expired("the call's deadline passed"), now)
            elif ticket.cancelled:
                self._finish(ticket, Cancelled("the call was cancelled"), now)
            elif batch and width + ticket.job.width > runner.max_batch_size:
                self._queues[runner] = queue
                break
            else:
                batch.append(ticket)
                width += ticket.job.width
            queue.popleft()
        return batch, width

    def _begin(self, batch: list[Ticket], width: int) -> None:
        """Counts the calls whose first step this is. A runner serves a single method."""
        method, now = batch[0].call.method, monotonic()
        series = self._series[method]
        calls = fresh = 0
        for ticket in batch:
            calls += ticket.call.count
            if not ticket.started:
                ticket.started = True
                fresh += ticket.call.count
                series.queue_time.observe(now - ticket.arrived, ticket.call.count)
        series.batch_calls.observe(calls)
        series.batch_rows.observe(width)
        if fresh:
            self._counter.add(self._slots[method], fresh)

    def _step_off_loop(self, batch: list[Ticket]) -> None:
        """Runs on the lane's thread."""
        with self.model.graph.device.turn():
            failure = _attempt(_step, batch)
        self._loop.call_soon_threadsafe(self._settle, batch, failure)

    def _settle(self, batch: list[Ticket], failure: Failure | None) -> None:
        now = monotonic()
        for ticket in batch:
            job = ticket.job
            if ticket.on_progress is not None and (progress := job.take_progress()):
                ticket.on_progress(progress | {"version": self.version})
            outcome = failure or job.failure or job.outputs
            if outcome is None:
                self._enqueue(ticket)
            else:
                self._finish(ticket, outcome, now)
        self._continue()

    def _finish(self, ticket: Ticket, outcome: Outcome, now: float) -> None:
        call, job = ticket.call, ticket.job
        self._admission.release(call.count, job.size, ticket.bytes)
        # A stack with a bad row is run again call by call, and is accounted for then.
        if call.count == 1 or not isinstance(outcome, InvalidInput):
            self._account(ticket, outcome, now - ticket.arrived)
        ticket.on_outcome(outcome, job.answer_bytes)

    def _account(self, ticket: Ticket, outcome: Outcome, seconds: float) -> None:
        call, rows = ticket.call, ticket.job.size - ticket.job.unused
        if isinstance(outcome, Failure):
            self._metrics.count_error(self.name, call.method, outcome.code, call.count)
        else:
            outcome["version"] = self.version
            series = self._series[call.method]
            series.size.inc(rows)
            series.latency.observe(seconds, call.count)
        for record in self._recorders:
            _attempt(
                record, Finished(self.name, self.version, self.model, call, outcome, rows, seconds)
            )


def _step(batch: list[Ticket]) -> None:
    batch[0].job.runner.step([ticket.job for ticket in batch])


def _attempt(action: Callable[..., None], *arguments: object) -> Failure | None:
    """A bug must fail its batch, and not stop the lane."""
    try:
        action(*arguments)
    except Exception as error:
        return as_failure(error)
    return None
