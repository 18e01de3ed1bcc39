"""Scheduling, step by step, with a model kind that exists only here."""

import asyncio
import math
import queue
from types import SimpleNamespace

import pytest

from probserve_server.errors import Cancelled, Expired, Internal, OverLimit
from probserve_server.limits import Limits
from probserve_server.models.base import Job, Runner
from probserve_server.models.calls import Call


class Countdown(Runner):
    """Each step reports its batch, and waits for leave to end."""

    max_batch_size, flops = 3, math.inf

    def __init__(self):
        self.batches, self.leave = queue.SimpleQueue(), queue.SimpleQueue()

    def step(self, jobs):
        self.batches.put("".join(sorted(job.name for job in jobs)))
        if error := self.leave.get(timeout=30):
            raise error
        for job in jobs:
            job.left -= 1
            job.outputs = None if job.left else {}


class Bench:
    def __init__(self, limits):
        from probserve_server.compute.counter import RequestCounter
        from probserve_server.compute.devices import Device
        from probserve_server.runtime.admission import Admission, Load
        from probserve_server.runtime.lane import Lane
        from probserve_server.telemetry.instruments import Instruments
        from probserve_server.telemetry.metrics import Metrics

        self.runner, self.outcomes, self.counter = Countdown(), {}, RequestCounter(1)
        model = SimpleNamespace(
            options={"sample": ()}, unit="rows", graph=SimpleNamespace(device=Device("cpu", 0, 1))
        )
        self.admission = Admission(limits, Load())
        self.lane = Lane(
            "m", 1, model, self.admission, Instruments(self.counter, Metrics(self.counter))
        )

    def submit(self, name, steps, deadline=math.inf):
        from probserve_server.runtime.ticket import Ticket

        job = Job()
        vars(job).update(
            runner=self.runner, name=name, left=steps, size=10, width=1, answer_bytes=0
        )
        ticket = Ticket(
            Call("m", "sample"),
            job,
            100,
            0,
            deadline,
            lambda outcome, _: self.outcomes.update({name: type(outcome)}),
        )
        self.lane.submit(ticket)
        return ticket

    async def batch(self):
        return await asyncio.to_thread(self.runner.batches.get, timeout=30)

    async def next_batch(self, error=None):
        self.runner.leave.put(error)
        return await self.batch()

    async def end(self):
        self.runner.leave.put(None)
        await self.lane.drain()
        assert (self.admission.load.calls, self.admission.load.rows, self.admission.load.bytes) == (
            0,
            0,
            0,
        )


def run(scenario, **limits):
    async def on_a_loop():
        await scenario(Bench(Limits(**limits)))

    asyncio.run(on_a_loop())


def test_a_call_joins_at_the_next_step_and_a_cancelled_one_leaves_at_it():
    async def scenario(bench):
        first = bench.submit("a", steps=99)
        assert await bench.batch() == "a"
        bench.submit("b", steps=2)
        bench.submit("c", steps=1, deadline=0)
        assert await bench.next_batch() == "ab"
        first.cancel()
        assert await bench.next_batch() == "b"
        await bench.end()
        assert bench.outcomes == {"a": Cancelled, "b": dict, "c": Expired}
        assert bench.counter.counts() == {("m", "sample"): 2}

    run(scenario)


def test_long_calls_take_turns_within_the_budget():
    async def scenario(bench):
        for name in "abcd":
            bench.submit(name, steps=2)
        assert [await bench.batch(), await bench.next_batch(), await bench.next_batch()] == [
            "abc",
            "abd",
            "cd",
        ]
        await bench.end()

    run(scenario)


def test_a_bug_fails_its_batch_with_an_id_and_the_lane_goes_on(caplog):
    async def scenario(bench):
        bench.submit("a", steps=1)
        await bench.batch()
        bench.submit("b", steps=1)
        assert await bench.next_batch(KeyError("a secret path")) == "b"
        await bench.end()
        assert bench.outcomes == {"a": Internal, "b": dict}

    run(scenario)
    assert "internal error" in caplog.text
    assert "a secret path" in caplog.text


@pytest.mark.parametrize(
    "limit",
    [
        {"max_queue_calls": 2},
        {"max_queue_rows": 25},
        {"max_queue_bytes": 250},
        {"max_total_rows": 25},
        {"max_total_bytes": 250},
    ],
    ids=lambda limit: next(iter(limit)),
)
def test_each_limit_holds_over_repeated_bursts(limit):
    async def scenario(bench):
        for _ in range(3):
            bench.submit("a", steps=1)
            bench.submit("b", steps=1)
            for _ in range(50):
                with pytest.raises(OverLimit, match="--" + next(iter(limit)).replace("_", "-")):
                    bench.submit("c", steps=1)
            assert await bench.batch() == "ab"
            bench.runner.leave.put(None)
            while bench.admission.load.calls:  # noqa: ASYNC110
                await asyncio.sleep(0.001)

    run(scenario, **limit)
