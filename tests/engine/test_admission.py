"""Limits on calls, queues and memory."""

import pytest

from probserve_server.errors import QueueFull, TooLarge
from probserve_server.models.calls import SAMPLE
from tests.support.fake_engine import outcomes
from tests.support.memory import MIB


def flag_of(limit):
    return "--" + limit.replace("_", "-")


# Limits


@pytest.mark.parametrize(
    ("limit", "value", "unit", "call"),
    [
        ("max_queue_calls", 2, "calls", {}),
        ("max_queue_rows", 5, "rows", {}),
        ("max_total_rows", 5, "rows", {}),
        ("max_queue_bytes", 250_000, "bytes", {"size": 100_000}),
        ("max_queue_bytes", 250_000, "bytes", {"answer_bytes": 100_000}),
    ],
)
def test_each_limit_on_a_queue_holds_over_repeated_bursts(make_bench, limit, value, unit, call):
    bench = make_bench(max_batch_size=99, **{limit: value})
    for _ in range(3):
        requests = [bench.submit(letters, **call) for letters in ["aa", "bb"] + ["cc"] * 50]
        assert bench.metric("queue_fullness_ratio", model="m") >= 0.8
        assert bench.run() == ["aa bb"]
        assert outcomes(*requests) == ["AA", "BB"] + ["QUEUE_FULL"] * 50
    assert requests[-1].ending.details == {"unit": unit, "limit": value, "flag": flag_of(limit)}
    assert flag_of(limit) in str(requests[-1].ending)
    assert (bench.counted, len(bench.model.jobs)) == (6, 6)


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
@pytest.mark.parametrize(
    ("limit", "value", "unit", "call"),
    [
        ("max_call_rows", 3, "rows", {}),
        ("max_queue_rows", 3, "rows", {}),
        ("max_total_rows", 3, "rows", {}),
        ("max_message_bytes", MIB, "bytes", {"size": MIB + 1}),
        ("max_message_bytes", MIB, "bytes", {"answer_bytes": MIB + 1}),
        ("max_queue_bytes", MIB, "bytes", {"size": MIB // 2, "answer_bytes": MIB // 2 + 1}),
        ("max_total_bytes", MIB, "bytes", {"state_bytes": MIB + 1}),
    ],
)
def test_a_call_that_could_never_fit_is_too_large_however_full_the_queue(
    make_bench, limit, value, unit, call, is_busy
):
    bench = make_bench(max_queue_calls=1, **{limit: value})
    if is_busy:
        bench.submit("zz")
    refusal = bench.submit("abcd", **call).ending
    assert type(refusal) is TooLarge
    assert value < refusal.details.pop("size") < 1.4 * value
    assert refusal.details == {"unit": unit, "limit": value, "flag": flag_of(limit)}
    assert len(bench.model.jobs) == is_busy, "it was validated before it was refused"


@pytest.mark.parametrize("limit", ["max_call_rows", "max_queue_rows", "max_total_rows"])
def test_a_call_exactly_at_a_limit_is_answered(make_bench, limit):
    bench = make_bench(max_message_bytes=MIB, **{limit: 3})
    request = bench.submit("abc", size=MIB)
    bench.run()
    assert request.outcome == "ABC"


def test_a_queue_is_shared_by_versions_and_the_total_by_models(make_bench):
    bench = make_bench(max_queue_rows=4, max_total_rows=6)
    bench.serve("m", 2)
    bench.serve("other", 1)
    bench.submit("aaa", "m:1")
    assert bench.submit("bb", "m:2").ending.details["flag"] == "--max-queue-rows"
    assert bench.submit("cc", "other").outcome is None
    assert bench.submit("dd", "other").ending.details["flag"] == "--max-total-rows"


def room_in_calls(bench, **call):
    """How many calls of three rows are accepted at once. They are then cancelled."""
    requests = [bench.submit("abc", **call) for _ in range(200)]
    accepted = [request for request in requests if request.outcome is None]
    for request in accepted:
        bench.cancel(request)
    return len(accepted)


def work_at(bench, seconds_per_row, letters="abc"):
    bench.model.seconds_per_row = seconds_per_row
    for _ in range(40):
        bench.submit(letters, steps=1)
        bench.run()


def test_the_queue_holds_as_many_calls_as_the_model_was_seen_to_answer_in_its_time(make_bench):
    bench = make_bench(max_queue_seconds=10.0)
    assert room_in_calls(bench) == 200
    work_at(bench, seconds_per_row=0.1)
    assert room_in_calls(bench) == int(10 / 0.3)
    refusal = bench.requests[-1].ending
    assert type(refusal) is QueueFull
    assert refusal.details == {"unit": "seconds", "limit": 10, "flag": "--max-queue-seconds"}
    assert room_in_calls(bench, method=SAMPLE) == 200
    work_at(bench, seconds_per_row=0.02)
    assert room_in_calls(bench) == int(10 / 0.06)


def test_slow_steps_of_a_nearly_empty_batch_do_not_shorten_the_queue(make_bench):
    bench = make_bench(max_batch_size=100, max_queue_seconds=10.0)
    work_at(bench, seconds_per_row=1, letters="a")
    assert room_in_calls(bench) == 200


def test_a_call_longer_than_the_queue_is_accepted_and_leaves_room_for_short_ones(make_bench):
    bench = make_bench(max_queue_seconds=1.0)
    long, short = bench.submit("aa", flops=1e18), bench.submit("bb")
    assert 0 < room_in_calls(bench, flops=1e18) < 10
    bench.run()
    assert outcomes(long, short) == ["AA", "BB"]


# Memory


def fill_share(bench, account, size=MIB):
    """Sends calls that hold `size` bytes until one is refused, and returns that refusal."""
    for _ in range(1000):
        if (request := bench.submit("ab", account=account, state_bytes=size)).outcome:
            return request.ending
    raise AssertionError("no call was refused")


def test_one_caller_gets_only_a_share_of_the_memory(make_bench):
    bench = make_bench(max_total_bytes=100 * MIB)
    refusal = fill_share(bench, bench.account)
    assert type(refusal) is QueueFull
    assert refusal.details == {"unit": "bytes", "limit": 100 * MIB, "flag": "--max-total-bytes"}
    assert "share" in str(refusal)
    assert 20 * MIB < bench.metric("held_bytes") <= 50 * MIB
    other = bench.submit("cd", account=bench.new_account(), state_bytes=10 * MIB)
    bench.run()
    assert other.outcome == "CD"


def test_many_callers_together_stay_within_the_memory(make_bench):
    bench = make_bench(max_total_bytes=100 * MIB)
    for _ in range(50):
        fill_share(bench, bench.new_account())
    assert 50 * MIB < bench.metric("held_bytes") <= 100 * MIB


@pytest.mark.parametrize("callers", [1, 4, 20])
def test_a_small_call_finds_room_beside_callers_that_keep_all_they_can_get(make_bench, callers):
    bench = make_bench(max_total_bytes=100 * MIB)
    for account in [bench.new_account() for _ in range(callers)]:
        for size in (MIB, MIB // 32, 0):
            fill_share(bench, account, size)
    assert bench.submit("cd").outcome is None


def test_a_call_of_nearly_all_the_memory_runs_only_on_an_idle_server(make_bench):
    bench = make_bench(max_total_bytes=100 * MIB)
    bench.submit("ab", account=bench.new_account(), state_bytes=5 * MIB)
    early = bench.submit("cd", state_bytes=90 * MIB)
    bench.run()
    later = bench.submit("cd", state_bytes=90 * MIB)
    bench.run()
    assert outcomes(early, later) == ["QUEUE_FULL", "CD"]


def test_a_caller_over_its_share_does_not_sink_the_group_that_it_joins(make_bench):
    bench = make_bench(max_total_bytes=MIB, max_batch_size=999)
    greedy, other = bench.new_account(), bench.new_account()
    fill_share(bench, greedy, size=0)
    group = [bench.submit(x, account=a, size=8000) for x, a in (("x", other), ("y", greedy))]
    bench.run()
    assert outcomes(*group) == ["X", "QUEUE_FULL"]


def test_each_caller_in_a_group_is_charged_for_its_own_calls(bench):
    other = bench.new_account()
    for letter, account in zip("abc", (bench.account, other, other), strict=True):
        bench.submit(letter, account=account)
    bench.start()
    assert other.held == 2 * bench.account.held >= 200
