"""A Transformer's cache, windows and limits, in process, against a float64 NumPy model."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from probserve import Error
from probserve_server import load
from probserve_server.bundle.reading import Bundle
from probserve_server.compute.devices import Device
from probserve_server.compute.xla import compilations
from probserve_server.models.calls import SCORE, Call, TokenIds
from probserve_server.models.kinds import load_model
from probserve_server.models.lm.transformer import decoder
from probserve_server.models.lm.transformer.network import Network
from tests.support import cases
from tests.support.mistral import END, START, TINY, Mistral, write_wider

KEY = Mistral()
CONTEXT = 256
SLOT_BYTES = 4 * (2 * 2 * 2 * 16 + 32) + 1024
SMALL_SLOTS = 90


@pytest.fixture(scope="module")
def roomy():
    with load(TINY) as model:
        yield model


@pytest.fixture(scope="module")
def cramped():
    with load(TINY, kv_cache_bytes=SMALL_SLOTS * SLOT_BYTES) as model:
        yield model


@pytest.fixture(params=["roomy", "cramped"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def passes(monkeypatch):
    """How many tokens each pass of the network has read."""
    counts, run = [], Network.run
    monkeypatch.setattr(
        Network, "run", lambda n, t, *rest: counts.append(len(t)) or run(n, t, *rest)
    )
    return counts


def ids(seed, *shape):
    return np.random.default_rng(seed).integers(3, 390, shape).tolist()


def branching_rows(seed, rows, length):
    """Contexts and values that share stems of every length."""
    rng, stems = np.random.default_rng(seed), ids(seed, 3, length)
    whole = [
        stems[rng.integers(3)][: rng.integers(length)] + rng.integers(3, 6, row % 4).tolist()
        for row in range(rows)
    ]
    cuts = [rng.integers(len(row) + 1) for row in whole]
    return tuple(
        zip(*((w[cut:], w[:cut]) for w, cut in zip(whole, cuts, strict=True)), strict=True)
    )


def assert_scores(result, values, given, key=KEY, end=(END,)):
    for got, row, context in zip(result.token_log_probs, values, given, strict=True):
        assert_allclose(got, key.log_probs([*row, *end], context), rtol=0, atol=1e-4)


def test_the_numpy_model_agrees_with_transformers():
    for entry in cases.expected(TINY)["texts"]:
        assert_allclose(KEY.log_probs(entry["ids"]), entry["logprobs"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_scores_with_the_cache_cold_warm_and_evicting(model, seed):
    values, given = map(list, branching_rows(seed, 30, 80))
    for _ in range(2):
        assert_scores(model.score(values, given), values, given)
    assert_scores(model.score(given, values), given, values)


def test_draws_are_the_same_whatever_the_cache_holds(roomy, cramped):
    call = {"given": ids(10, 4, 30), "n": 5, "max_tokens": 12, "seed": 1}
    cold, *others = (model.sample(**call) for model in (roomy, roomy, cramped, cramped))
    assert_scores(cold, cold.token_ids, np.repeat(call["given"], 5, axis=0), end=())
    for other in others:
        assert other.values == cold.values
        assert_allclose(other.log_prob, cold.log_prob, rtol=0, atol=1e-4)


def test_a_stream_that_waits_while_its_cache_is_evicted_goes_on_right(roomy, cramped):
    call = {"given": ids(11, 1, 40), "max_tokens": 20, "seed": 2}
    tokens = []
    for token in cramped.stream_sample(**call):
        tokens.append(token)
        cramped.score(ids(len(tokens), 2, 85))
    whole = roomy.sample(**call)
    assert [token.token_id for token in tokens] == whole.token_ids[0].tolist()
    assert_allclose([token.log_prob for token in tokens], whole.token_log_probs[0], atol=1e-4)


def test_threads_that_together_overfill_the_cache_get_their_own_results(cramped):
    def check(seed):
        given = ids(seed, 1, 60)
        drawn = cramped.sample(given, n=2, max_tokens=8, seed=seed)
        assert_scores(drawn, drawn.token_ids, given * 2, end=())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(8)))


def test_a_prefix_is_read_once_within_a_call_and_across_calls(roomy, passes):
    prompt, choices = [[0, *ids(12, 119)]], [[3 + row, *ids(row, 7)] for row in range(6)]
    roomy.score([[5]], end=False)
    passes.clear()
    roomy.score(choices[:4], prompt, end=False)
    assert passes == [120 + 4 * 7]
    assert_scores(roomy.score(choices[4:], prompt, end=False), choices[4:], prompt * 2, end=())
    roomy.sample(prompt, n=300, max_tokens=1)
    assert passes[1:] == [2 * 7]


def test_the_least_recently_used_prefix_is_evicted_first(cramped, passes):
    first, second, third = ([[3 + row, *ids(13, 39)]] for row in range(3))
    for values in (first, second, first, third):
        cramped.score(values)
    passes.clear()
    cramped.score(first)
    assert passes == []
    cramped.score(second)
    assert passes == [31]  # The start token and its first 9 still had room.


def test_a_pass_that_is_interrupted_leaves_nothing_wrong_in_the_cache(roomy, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    values, given = ids(14, 2, 9), ids(15, 1, 20)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Network, "run", interrupt)
        roomy.score(values, given)
    assert_scores(roomy.score(values, given), values, given * 2)


@pytest.mark.parametrize("tops", [(0, 1, 1, 0, 7), (7, 1, 0)])
def test_the_likeliest_tokens_whether_or_not_a_score_is_remembered(roomy, tops):
    row = ids(len(tops), 12)
    for top in tops:
        wanted = KEY.distributions([START, *row])
        row[-1] = int(wanted[-2].argmax())
        result = roomy.score([row, row[:-1]], end=[False, True], top_logprobs=top)
        assert_allclose(result.token_log_probs[0], KEY.log_probs(row), atol=1e-4)
        assert_allclose(result.token_log_probs[1][-1], wanted[-2, END], atol=1e-4)
        if top:
            assert result.top_token_ids[0].tolist() == np.argsort(-wanted[:-1])[:, :top].tolist()
            assert_allclose(result.top_log_probs[0], -np.sort(-wanted[:-1])[:, :top], atol=1e-4)
            assert result.top_log_probs[0][-1, 0] == result.token_log_probs[0][-1]
        assert not result.is_greedy[0]
        assert roomy.score([row[-1:]], [row[:-1]], end=False, top_logprobs=top).is_greedy[0]


@pytest.mark.parametrize(("given", "stride"), [(0, 100), (0, 256), (300, 200), (256, 7)])
def test_a_window_slides_over_long_text(roomy, given, stride):
    context, row = ids(16, given), ids(17, 20 if stride < 10 else 500)
    sequence, wanted = [START, *context, *row, END], {}
    for begin in reversed(range(0, len(sequence) - 1, stride)):  # The first window has the say.
        if begin < 40 or stride > 10:
            for place, found in enumerate(KEY.distributions(sequence[:-1][begin:][:CONTEXT])):
                wanted[begin + place] = found[sequence[begin + place + 1]]
    result = roomy.score([row, [5]], [context], stride=stride)
    assert result.token_ids[0].tolist() == [*row, END]
    places = range(given, len(sequence) - 1)
    assert_allclose(result.token_log_probs[0], [wanted[p] for p in places], rtol=0, atol=1e-4)


def test_a_job_copies_no_shared_context_and_no_neighbour_s_alternatives():
    model = load_model(Bundle(cases.ROOT / "tests/released/format-2/qwen3/1"), Device("cpu", 0, 1))
    rows, given = TokenIds([[6]] * 10_000 + [[7] * 20]), TokenIds([[5] * 250])
    many = Call("", SCORE, rows, given, {"end": [False], "stride": 128})
    wide = Call("", SCORE, TokenIds([[8]]), options={"top_logprobs": 256})
    tracemalloc.start()
    jobs = [model.prepare(many), model.prepare(wide)]
    jobs[0].runner.step(jobs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    model.graph.close()
    assert all(job.outputs for job in jobs)
    assert peak < sum(model.estimate(call, 100_000).state_bytes for call in (many, wide))


@pytest.mark.parametrize(
    ("method", "call", "size"),
    [
        ("score", {"values": [[5], [5] * 256]}, 257),
        ("score", {"values": [[5], [5] * 57], "given": [[5] * 200], "end": False}, 257),
        ("score", {"values": ["a", "a" + " a" * 999]}, 1001),
        ("sample", {"given": [[5], [5] * 200], "max_tokens": 57}, 257),
        ("sample", {"given": [[5], [5] * 256]}, 257),
    ],
)
def test_text_beyond_the_context_is_refused_with_both_lengths(model, method, call, size):
    with pytest.raises(Error, match=r"row 1 has .* context is 256 tokens") as refusal:
        getattr(model, method)(**call)
    assert refusal.value.reason == "CONTEXT_EXCEEDED"
    assert [int(refusal.value.details[name]) for name in ("size", "limit")] == [size, CONTEXT]


def test_the_whole_context_can_be_used(roomy):
    row = ids(18, 255)
    assert_scores(roomy.score([row]), [row], [[]])
    # The default max_tokens gives way, for each prompt by itself.
    drawn = roomy.sample([row[:250], row[:9], row], n=2, greedy=True)
    assert [len(own) for own in drawn.token_ids] == [6, 6, 64, 64, 1, 1]


def test_a_sequence_that_the_cache_cannot_hold_is_refused(cramped):
    row = ids(19, SMALL_SLOTS)
    assert_scores(cramped.score([row], end=False), [row], [[]], end=())
    for call in (lambda: cramped.score([row]), lambda: cramped.sample([row[:80]], max_tokens=11)):
        with pytest.raises(Error, match="--max-kv-cache-bytes") as refusal:
            call()
        assert refusal.value.reason == "CALL_TOO_LARGE"


def test_a_cache_without_room_for_a_token_is_refused():
    with pytest.raises(Error, match=f"a token takes {SLOT_BYTES:,} bytes"):
        load(TINY, kv_cache_bytes=1000)


@pytest.mark.slow
def test_a_model_that_runs_under_xla_at_every_size_with_nothing_compiled_later(tmp_path, passes):
    key = Mistral(folder := write_wider(tmp_path / "wider"))
    rng = np.random.default_rng(0)
    with load(folder) as model:
        before, _ = compilations(), passes.clear()
        for length in (1, 2, 4, 5, 8, 9, 16, 17, 70, 1100):
            row = rng.integers(2500, size=length).tolist()
            result = model.score([row], end=False, top_logprobs=3 * (length % 2))
            assert_scores(result, [row], [[]], key, end=())
            if length % 2:
                best = np.argsort(-key.distributions([START, *row[:-1]]))[:, :3]
                assert result.top_token_ids[0].tolist() == best.tolist()
        for n in (1, 3, 14, 40):
            drawn = model.sample([row[:50]], n=n, max_tokens=3, top_p=0.9, top_logprobs=2, seed=n)
            assert_scores(drawn, drawn.token_ids, [row[:50]] * n, key, end=())
            best = np.argsort(-key.distributions([START, *row[:50]])[-1])[:2]
            assert drawn.top_token_ids[-1][0].tolist() == best.tolist()
        assert compilations() == before
    assert {1, 3, 4, 7, 8, 15, 16, 69} <= set(passes)


def test_a_pass_is_split_to_bound_the_memory_of_attention(monkeypatch, passes):
    monkeypatch.setattr(decoder, "_PASS_SCORES", 4 * 2000)
    row = ids(20, 200)
    with load(TINY) as model:
        passes.clear()
        assert_scores(model.score([row]), [row], [[]])
    assert sum(passes) == 200
    assert max(passes) <= 25
