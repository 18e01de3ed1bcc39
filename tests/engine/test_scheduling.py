"""The life of a call: its steps, and each way in which it can end."""

import pytest

from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE
from tests.support.fake_engine import CANCELLED, EXPIRED, INVALID, Bench, LetterJob, outcomes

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
