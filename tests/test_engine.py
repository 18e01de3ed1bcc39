"""The life of a call, step by step, with no socket and a model kind that exists only in tests."""

import random
from collections import Counter

import pytest

from probserve_server.errors import QueueFull, TooLarge
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE
from probserve_server.telemetry.instruments import Origin
from tests.support.fake_engine import Bench, LetterJob

MIB = 1 << 20
EXPIRED, CANCELLED, INVALID = "DEADLINE_EXCEEDED", "CANCELLED", "INVALID_INPUT"


@pytest.fixture
def make_bench():
    """Whatever a test leaves is run to its end, after which nothing may be held."""
    benches = []

    def make(**settings):
        benches.append(Bench(**settings))
        return benches[-1]

    yield make
    for bench in benches:
        bench.run()
        bench.assert_nothing_is_held()


@pytest.fixture
def bench(make_bench):
    return make_bench()


def outcomes(*requests):
    return [request.outcome for request in requests]


def flag_of(limit):
    return "--" + limit.replace("_", "-")


# Batching


def test_a_call_joins_at_the_next_step_and_a_cancelled_one_leaves_at_it(bench):
    first = bench.submit("a", steps=99)
    bench.start()
    second, late = bench.submit("b", steps=2), bench.submit("c", steps=1, deadline=0)
    assert bench.step() == "a"
    bench.cancel(first)
    assert bench.run() == ["a b", "b"]
    assert outcomes(first, second, late) == [CANCELLED, "B", EXPIRED]
    assert bench.counter.counts() == {("m", SCORE): 2}


@pytest.mark.parametrize("inline", [False, True], ids=["on a thread", "on the loop"])
def test_long_calls_take_turns_within_the_batch_size(make_bench, inline):
    bench = make_bench(inline=inline)
    requests = [bench.submit(letter, steps=2) for letter in "abcd"]
    assert bench.run() == ["a b c", "a b d", "c d"]
    assert outcomes(*requests) == list("ABCD")


def test_a_short_call_does_not_wait_for_long_ones_that_fill_the_batch(bench):
    long = [bench.submit(letters, steps=50) for letters in ("aaa", "bbb")]
    bench.start()
    short = bench.submit("c", steps=1)
    assert [bench.step() for _ in range(3)] == ["aaa", "bbb", "c"]
    assert outcomes(*long, short) == [None, None, "C"]


def test_methods_take_turns_and_never_share_a_batch(bench):
    bench.submit("a", steps=3)
    bench.submit("b", method=SAMPLE, steps=2)
    assert bench.run() == ["a", "b", "a", "b", "a"]
    assert bench.counter.counts() == {("m", SCORE): 1, ("m", SAMPLE): 1}


def test_a_model_has_one_step_at_a_time_and_holds_up_no_other(bench):
    bench.serve("other", 1)
    for letters in ("aaa", "bbb", "ccc"):
        bench.submit(letters)
    other = bench.submit("d", "other")
    bench.start()
    assert len(bench.loop.steps) == 2
    bench.loop.steps.pop()()
    bench.start()
    assert (other.outcome, bench.batches) == ("D", ["d"])


def test_a_short_step_needs_no_thread_and_leaves_the_loop_between_steps(make_bench):
    bench = make_bench(inline=True)
    request = bench.submit("a", steps=3)
    bench.loop.callbacks.popleft()()
    assert bench.batches == ["a"]
    bench.start()
    assert request.outcome == "A"


def test_a_stream_hears_of_each_step_before_its_answer(bench):
    request = bench.submit("a", method=SAMPLE, steps=3, stream=True)
    bench.step()
    assert (request.progress, request.outcome) == ([{"left": 2, "version": 1}], None)
    bench.run()
    assert [progress["left"] for progress in request.progress] == [2, 1, 0]


# Refusals and bugs


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ({"model": "nobody"}, "MODEL_NOT_FOUND"),
        ({"model": "m:2"}, "VERSION_NOT_FOUND"),
        ({"method": RESPONSIBILITIES}, "UNSUPPORTED_METHOD"),
        ({"top_k": 3}, INVALID),
    ],
)
def test_calls_that_no_model_takes_are_refused_and_not_counted(bench, call, reason):
    requests = [bench.submit(letters, **call) for letters in ("a", "b", "cd")]
    assert bench.run() == []
    assert (outcomes(*requests), bench.counted) == ([reason] * 3, 0)


def test_a_callers_model_name_never_becomes_a_label(bench):
    bench.submit("ab", "nobody")
    labels = {"method": SCORE, "code": "NotFound"}
    assert bench.metric("errors_total", model="(unknown)", **labels) == 1
    assert bench.metric("errors_total", model="nobody", **labels) is None


@pytest.mark.parametrize("inline", [False, True], ids=["on a thread", "on the loop"])
def test_a_bug_fails_its_batch_with_an_id_and_the_model_goes_on(make_bench, caplog, inline):
    bench = make_bench(inline=inline)
    bench.model.bugs.append(KeyError("a secret path"))
    requests = [bench.submit(letters, steps=2) for letters in ("a", "bb", "c")]
    assert bench.run() == ["a bb", "c", "c"]
    assert outcomes(*requests) == ["INTERNAL", "INTERNAL", "C"]
    told = str(requests[0].ending)
    assert "secret" not in told
    assert told.partition(";")[0] in caplog.text
    assert "a secret path" in caplog.text


def fail(*_):
    raise KeyError("a bug")


@pytest.mark.parametrize("hook", ["estimate", "prepare"])
def test_a_bug_before_the_first_step_fails_only_its_call(bench, monkeypatch, hook):
    before = bench.submit("aa")
    with monkeypatch.context() as patch:
        patch.setattr(bench.model, hook, fail)
        broken = bench.submit("bb")
    bench.run()
    assert outcomes(before, broken) == ["AA", "INTERNAL"]


def test_a_bug_in_reporting_progress_fails_only_its_call(monkeypatch):
    bench = Bench()
    monkeypatch.setattr(LetterJob, "take_progress", fail)
    broken = bench.submit("a", method=SAMPLE, steps=2, stream=True)
    beside = bench.submit("b", method=SAMPLE, steps=2)
    bench.run()
    assert outcomes(broken, beside) == ["INTERNAL", "B"]
    bench.assert_nothing_is_held()


def test_a_bug_in_releasing_a_job_or_in_a_recorder_costs_no_answer(monkeypatch):
    bench = Bench()
    monkeypatch.setattr(LetterJob, "release", fail)
    bench.instruments.recorders.append(fail)
    request = bench.submit("ab")
    bench.run()
    assert (request.outcome, bench.metric("held_bytes")) == ("AB", 0)


# Cancellation and deadlines


def test_a_call_cancelled_before_it_is_grouped_ends_at_once_and_never_runs(bench):
    requests = [bench.submit(letter) for letter in "abc"]
    bench.cancel(requests[1])
    assert outcomes(*requests) == [None, CANCELLED, None]
    assert bench.run() == ["ac"]
    assert (outcomes(*requests), bench.counted) == (["A", CANCELLED, "C"], 2)


def test_a_queued_call_that_is_cancelled_gives_its_room_back_at_once(bench):
    bench.submit("aaa")
    bench.start()
    held = bench.metric("held_bytes")
    queued = bench.submit("bb")
    assert bench.metric("held_bytes") > held
    bench.cancel(queued)
    assert (queued.outcome, bench.model.jobs[1].releases) == (CANCELLED, 1)
    assert bench.metric("held_bytes") == held
    assert (bench.run(), bench.counted) == (["aaa"], 1)


def test_a_running_job_is_released_only_after_its_step(bench):
    request = bench.submit("a", steps=9)
    bench.start()
    bench.cancel(request)
    assert (request.outcome, bench.model.jobs[0].releases) == (None, 0)
    assert bench.run() == ["a"]
    assert request.outcome == CANCELLED


def test_cancelling_an_answered_call_changes_nothing(bench):
    request = bench.submit("a")
    bench.run()
    bench.cancel(request)
    assert request.outcome == "A"
    assert bench.metric("errors_total", model="m", method=SCORE, code="Canceled") == 0


def group_in(bench, state, deadlines=(9, 9, 9)):
    """The calls a, b and c as one group, which is still forming, queued or running."""
    if state == "queued":
        bench.submit("zzz")
        bench.start()
    group = [bench.submit(x, deadline=at) for x, at in zip("abc", deadlines, strict=True)]
    if state != "forming":
        bench.start()
    return group


each_state = pytest.mark.parametrize("state", ["forming", "queued", "running"])


@each_state
@pytest.mark.parametrize("place", range(3))
def test_cancelling_one_of_a_group_again_and_again_leaves_its_neighbours_alone(bench, state, place):
    group, wanted = group_in(bench, state), list("ABC")
    for _ in range(4):
        bench.cancel(group[place])
    bench.run()
    wanted[place] = CANCELLED
    assert outcomes(*group) == wanted
    assert bench.metric("errors_total", model="m", method=SCORE, code="Canceled") == 1


@each_state
def test_each_of_a_group_has_its_own_deadline(bench, state):
    group = group_in(bench, state, deadlines=(1, 3, 2))
    bench.loop.now = 2.5
    bench.run()
    assert outcomes(*group) == [EXPIRED, "B", EXPIRED]
    assert bench.counted == {"forming": 1, "queued": 2, "running": 3}[state]


@pytest.mark.parametrize("state", ["forming", "queued"])
@pytest.mark.parametrize("ending", [CANCELLED, EXPIRED])
def test_a_group_that_nobody_waits_for_is_never_run(bench, state, ending):
    group = group_in(bench, state)
    if ending == EXPIRED:
        bench.loop.now = 10
    else:
        for request in group:
            bench.cancel(request)
    assert set(bench.run()) <= {"zzz"}
    assert outcomes(*group) == [ending] * 3


def test_a_long_call_stops_at_the_step_in_which_its_deadline_passes(bench):
    bench.model.seconds_per_row = 1
    request = bench.submit("a", steps=99, deadline=2.5)
    assert (bench.run(), request.outcome) == (["a"] * 3, EXPIRED)


def test_an_answer_that_cancels_the_rest_of_its_stream_ends_each_call_once(bench):
    requests = [bench.submit(letter) for letter in "abc"] + [bench.submit("dd", steps=5)]
    for request in requests:
        request.then = lambda: [bench.cancel(other) for other in requests]
    bench.submit("e", method=SAMPLE)
    bench.run()
    assert outcomes(*requests) == ["A", "B", "C", CANCELLED]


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


# Grouping


def test_like_calls_of_different_callers_are_one_job_and_each_is_counted(bench):
    requests = [bench.submit(letter, account=bench.new_account()) for letter in "abc"]
    assert bench.run() == ["abc"]
    assert outcomes(*requests) == list("ABC")
    assert bench.counted == 3
    for name in ("rows_total", "request_seconds_count", "queue_seconds_count"):
        assert bench.metric(name, model="m", method=SCORE) == 3


@pytest.mark.parametrize(
    ("lingering", "batches"),
    [((0, 0, 0), ["a", "b", "c"]), ((2, 2, 2), ["abc"]), ((1, 9, 0), ["ab", "c"])],
)
def test_a_group_waits_for_later_turns_no_longer_than_any_of_its_calls_allows(
    make_bench, lingering, batches
):
    bench = make_bench(inline=True)
    for letter, turns in zip("abc", lingering, strict=True):
        bench.submit(letter, linger_turns=turns)
        bench.loop.callbacks.popleft()()
    assert bench.batches == batches


def test_a_lingering_call_holds_up_no_other_and_runs_if_none_joins_it(make_bench):
    bench = make_bench(inline=True)
    bench.submit("a", steps=2)
    late = bench.submit("b", linger_turns=4)
    bench.start()
    assert (bench.batches, late.outcome) == (["a", "a", "b"], "B")


def test_grouped_samples_have_the_seeds_and_draws_of_the_same_calls_alone(bench):
    seeds = {"a": 7, "b": 0, "c": 2**64 - 1}
    grouped = [bench.submit(letter, method=SAMPLE, seed=seed) for letter, seed in seeds.items()]
    assert bench.run() == ["abc"]
    for request, (letter, seed) in zip(grouped, seeds.items(), strict=True):
        alone = bench.submit(letter, method=SAMPLE, seed=seed)
        assert bench.run() == [letter]
        for answer in (request.ending, alone.ending):
            assert answer.keys() == {"letters", "draws", "seed", "version"}
            assert (answer["draws"].tolist(), answer["seed"]) == ([f"{letter}{seed}"], seed)
            assert type(answer["seed"]) is int


def test_grouped_samples_without_a_seed_each_get_one_that_replays_them(bench):
    options = {"a": {}, "b": {"seed": 5}, "c": {}}
    group = [bench.submit(x, method=SAMPLE, temperature=2, **own) for x, own in options.items()]
    assert bench.run() == ["abc"]
    seeds = [request.ending["seed"] for request in group]
    assert (seeds[1], len(set(seeds))) == (5, 3)
    assert max(seeds) < 2**53
    assert [r.ending["draws"][0] for r in group] == [f"a{seeds[0]}", "b5", f"c{seeds[2]}"]


@pytest.mark.parametrize(
    "difference",
    [{"temperature": 0.5}, {"steps": 1}, {"stream": True}, {"size": MIB}, {"model": "m:1"}],
    ids=lambda difference: next(iter(difference)),
)
def test_a_call_that_differs_in_more_than_its_row_and_seed_is_a_job_of_its_own(bench, difference):
    bench.serve("m", 2)
    for letter in "abc":
        bench.submit(letter, method=SAMPLE, seed=1, **(difference if letter == "b" else {}))
    assert sorted(" ".join(bench.run()).split()) == ["ac", "b"]


def test_calls_to_a_model_that_is_not_rowwise_are_never_merged(bench):
    bench.model.rowwise = False
    for letter in "abc":
        bench.submit(letter)
    assert bench.run() == ["a b c"]


@pytest.mark.parametrize(("bad", "counted"), [("!", 2), ("?", 3)], ids=["validation", "step"])
def test_a_bad_row_fails_alone_as_row_0_and_no_call_is_counted_twice(bench, bad, counted):
    requests = [bench.submit(letter) for letter in f"a{bad}c"]
    bench.run()
    assert outcomes(*requests) == ["A", INVALID, "C"]
    assert requests[1].ending.details == {"field": "values", "row": 0}
    assert bench.counted == counted
    assert bench.metric("errors_total", model="m", method=SCORE, code="InvalidArgument") == 1


def test_a_bad_row_does_not_cost_its_neighbours_their_place_in_a_full_queue(make_bench):
    bench = make_bench(max_queue_bytes=4000, max_batch_size=99)
    good = [bench.submit(letter) for letter in "abcdefgh"]
    bench.run()
    assert outcomes(*good) == list("ABCDEFGH")
    beside_a_bad_row = [bench.submit(letter) for letter in "?bcdefgh"]
    bench.run()
    assert outcomes(*beside_a_bad_row) == [INVALID, *"BCDEFGH"]


def test_a_bad_row_does_not_cost_its_neighbours_a_version_that_is_retiring(bench):
    group = [bench.submit(letter, "m:1") for letter in "a?c"]
    bench.start()
    bench.serve("m", 2)
    retired = bench.retire("m", 1)
    bench.run()
    assert (outcomes(*group), retired) == (["A", INVALID, "C"], [1])


def test_a_group_is_never_refused_for_a_limit_that_each_of_its_calls_meets(make_bench):
    bench = make_bench(max_call_rows=2, max_message_bytes=1000)
    requests = [bench.submit(letter, size=900) for letter in "abcde"]
    bench.run()
    assert outcomes(*requests) == list("ABCDE")


def test_a_group_larger_than_the_queue_fills_it_with_its_first_calls(make_bench):
    bench = make_bench(max_queue_calls=2)
    requests = [bench.submit(letter) for letter in "abcd"]
    bench.run()
    assert outcomes(*requests) == ["A", "B", "QUEUE_FULL", "QUEUE_FULL"]


def test_a_flood_of_one_row_calls_meets_the_limits_before_the_loop_turns(make_bench):
    bench = make_bench(max_queue_calls=100)
    requests = [bench.submit("a") for _ in range(5000)]
    assert Counter(outcomes(*requests))[None] < 2000


def test_recorders_hear_of_each_call_of_a_group_once_under_its_own_caller(bench):
    bench.instruments.recorders.append(bench.instruments.record_usage)
    for cancels in (False, True):
        group = [bench.submit(letter) for letter in "abc"]
        for request, caller in zip(group, ("ada", "bob", "bob"), strict=True):
            request.origin = Origin(caller)
        bench.start()
        if cancels:
            bench.cancel(group[1])
        bench.run()
    for name in ("caller_calls_total", "caller_rows_total"):
        assert [bench.metric(name, caller=caller) for caller in ("ada", "bob")] == [2, 3]


# Retiring and draining


def test_an_idle_version_retires_at_once_and_its_thread_ends(bench):
    bench.serve("m", 2)
    assert (bench.retire("m", 1), bench.loop.threads) == ([1], 1)


def test_a_version_retires_after_its_last_call_while_new_ones_go_to_the_next(bench):
    running, queued = bench.submit("aaa", steps=2), bench.submit("bbb")
    bench.start()
    bench.serve("m", 2)
    retired, new = bench.retire("m", 1), bench.submit("cc")
    while running.outcome is None:
        assert retired == []
        bench.step()
    assert retired == [1]
    assert [request.ending["version"] for request in (running, queued, new)] == [1, 1, 2]


@pytest.mark.parametrize("ending", [CANCELLED, EXPIRED])
def test_a_version_retires_when_its_last_call_is_given_up(bench, ending):
    request = bench.submit("aa", deadline=1)
    bench.serve("m", 2)
    retired = bench.retire("m", 1)
    assert retired == []
    if ending == EXPIRED:
        bench.loop.now = 2
    else:
        bench.cancel(request)
    assert (bench.run(), request.outcome, retired) == ([], ending, [1])


def test_draining_refuses_new_calls_and_finishes_those_in_every_state(bench):
    running, queued = bench.submit("aaa", steps=2), bench.submit("bb")
    bench.start()
    forming = [bench.submit(letter) for letter in "c?"]
    bench.engine.accepting = False
    late = bench.submit("d")
    assert (late.outcome, late.ending.code) == ("SHUTTING_DOWN", "Unavailable")
    assert not bench.engine.is_idle
    bench.run()
    assert outcomes(running, queued, *forming) == ["AAA", "BB", "C", INVALID]


def test_the_engine_is_not_idle_while_a_group_is_forming(bench):
    bench.submit("a")
    assert not bench.engine.is_idle


# Everything at once


class RandomHistory:
    """Submits, cancels, waits, steps, breaks and swaps versions, in an order set by the seed."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.bench = Bench(inline=seed % 4 == 0, max_queue_calls=12, max_total_bytes=MIB)
        self.accounts = [self.bench.new_account() for _ in range(3)]
        self.letters, self.cancelled, self.retirements = {}, set(), []
        self.has_bugs = seed % 2 == 1

    def play(self):
        bench = self.bench
        weights = {self.submit: 10, self.cancel: 3, self.wait: 1, self.callback: 3, self.step: 3}
        weights |= {self.swap: 0.2, self.break_a_step: 0.3 * self.has_bugs}
        for action in self.rng.choices(list(weights), list(weights.values()), k=300):
            action()
            assert 0 <= sum(account.held for account in self.accounts) <= MIB
        bench.run()

    def submit(self):
        rng, bench = self.rng, self.bench
        letters = "".join(rng.choices("abcdefghijklmnop!?", k=rng.choice([1, 1, 1, 2, 4])))
        costs = {"steps": rng.randint(1, 4), "state_bytes": rng.randrange(MIB // 8)}
        request = bench.submit(
            letters,
            method=rng.choice([SCORE, SCORE, SAMPLE]),
            account=rng.choice(self.accounts),
            deadline=bench.loop.now + rng.choice([0.5, 2, 1e9]),
            **(costs if rng.random() < 0.3 else {}),
        )
        self.letters[request] = letters, request.deadline
        if rng.random() < 0.2:
            request.then = rng.choice([self.cancel, self.cancel, self.submit])

    def cancel(self):
        if recent := self.bench.requests[-8:]:
            self.cancelled.add(request := self.rng.choice(recent))
            self.bench.cancel(request)

    def wait(self):
        self.bench.loop.now += self.rng.random()

    def callback(self):
        if self.bench.loop.callbacks:
            self.bench.loop.callbacks.popleft()()

    def step(self):
        if self.bench.loop.steps:
            self.bench.loop.steps.popleft()()

    def swap(self):
        old = len(self.bench.models)
        self.bench.serve("m", old + 1)
        self.retirements.append(self.bench.retire("m", old))

    def break_a_step(self):
        self.bench.models[-1].bugs.append(KeyError("a bug"))

    def possible_outcomes(self, request):
        letters, deadline = self.letters[request]
        causes = {
            letters.upper() if letters.isalpha() else INVALID: True,
            "QUEUE_FULL": True,
            "INTERNAL": self.has_bugs,
            CANCELLED: request in self.cancelled,
            EXPIRED: deadline <= self.bench.loop.now,
        }
        return {outcome for outcome, is_possible in causes.items() if is_possible}


def test_whatever_happens_each_call_ends_once_for_a_cause_of_its_own_and_frees_all():
    seen = Counter()
    for seed in range(60):
        history = RandomHistory(seed)
        history.play()
        bench = history.bench
        bench.assert_nothing_is_held()
        for request in bench.requests:
            assert request.outcome in history.possible_outcomes(request), seed
        ends = Counter(getattr(request.ending, "reason", "OK") for request in bench.requests)
        assert ends["OK"] <= bench.counted <= len(bench.requests), seed
        assert {len(told) for told in history.retirements} <= {1}, seed
        assert bench.loop.threads == 1
        seen += ends
    assert seen.keys() == {"OK", "QUEUE_FULL", "INTERNAL", INVALID, CANCELLED, EXPIRED}
    assert min(seen.values()) > 50
