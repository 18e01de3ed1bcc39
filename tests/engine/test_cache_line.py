"""Room in a version's KV cache, and calls that a preliminary job hands on."""

from tests.support.fake_engine import CANCELLED, EXPIRED, outcomes


def test_calls_wait_for_room_in_the_order_of_their_coming(make_bench):
    bench = make_bench(max_batch_size=99, max_kv_cache_bytes=100)
    sizes = {"aa": 60, "bb": 30, "cc": 50, "dd": 10}
    requests = [bench.submit(letters, cache_bytes=size, steps=2) for letters, size in sizes.items()]
    assert bench.metric("kv_cache_reserved_bytes", model="m") == 90
    assert bench.metric("kv_cache_waiting_calls", model="m") == 2
    assert bench.run() == ["aa bb", "aa bb", "cc dd", "cc dd"]
    assert outcomes(*requests) == ["AA", "BB", "CC", "DD"]


def test_a_call_gives_its_room_back_however_it_ends(make_bench):
    bench = make_bench(max_kv_cache_bytes=100)
    endless, dropped = (
        bench.submit(letters, cache_bytes=100, steps=1e9) for letters in ("aa", "bb")
    )
    late = bench.submit("cc", cache_bytes=100, deadline=1)
    failing, last = (bench.submit(letters, cache_bytes=100) for letters in ("d?", "ee"))
    assert bench.step() == "aa"
    bench.cancel(dropped)
    assert bench.step() == "aa"
    bench.cancel(endless)
    bench.loop.now = 2
    assert bench.run() == ["aa", "d?", "ee"]
    wanted = [CANCELLED, CANCELLED, EXPIRED, "INVALID_INPUT", "EE"]
    assert outcomes(endless, dropped, late, failing, last) == wanted


def test_a_call_that_could_never_have_room_is_refused(make_bench):
    request = make_bench(max_kv_cache_bytes=100).submit("aa", cache_bytes=101)
    assert request.outcome == "CALL_TOO_LARGE"
    assert request.ending.details["flag"] == "--max-kv-cache-bytes"


def test_each_version_has_its_own_room_and_is_retired_after_its_line(make_bench):
    bench = make_bench(max_kv_cache_bytes=100)
    old = [bench.submit(letters, cache_bytes=100) for letters in ("aa", "bb")]
    bench.serve("m", 2)
    retired, new = bench.retire("m", 1), bench.submit("cc", cache_bytes=100)
    assert [bench.step(), bench.step(), retired] == ["aa", "cc", []]
    assert [bench.step(), retired] == ["bb", [1]]
    assert outcomes(*old, new) == ["AA", "BB", "CC"]


def test_a_sequel_is_admitted_at_its_own_cost_and_only_it_is_counted(make_bench):
    bench = make_bench(max_batch_size=99, max_call_rows=4)
    fits, too_long = bench.submit("ab", becomes="wxyz"), bench.submit("cd", becomes="vwxyz")
    cancelled = bench.submit("ef", becomes="uv")
    bench.start()
    bench.cancel(cancelled)
    assert bench.run() == ["ab cd ef", "wxyz"]
    assert outcomes(fits, too_long, cancelled) == ["WXYZ", "CALL_TOO_LARGE", CANCELLED]
    assert bench.counted == 1
    assert bench.metric("batch_rows_sum", model="m", method="score") == 4
