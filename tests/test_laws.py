"""The four laws, for every kind and every way in: exact, consistent, replayable and isolated."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache

import grpc
import numpy as np
import pytest

from probserve import AsyncClient, Client, Error
from probserve_server import load
from tests.support import cases, mistral, synthetic
from tests.support.cases import assert_near
from tests.support.http import HttpClient
from tests.support.synthetic_policies import AGENTS, take
from tests.support.synthetic_tables import RIDES


@dataclass
class Subject:
    """A model, three rows of `given`, and values whose log-probabilities are known."""

    model: str
    bound: float
    given: object
    values: object
    log_prob: object
    bad_given: object
    options: dict = field(default_factory=dict)
    score_options: dict = field(default_factory=dict)


def _lm(model, key, end, **options):
    given, values = [[3, 9], [], [3, 7, 40]], [[5, 6], [8], []]
    scores = [key.log_probs([*v, end], g).sum() for v, g in zip(values, given, strict=True)]
    return Subject(model, 1e-4, given, values, scores, [[-1]], {"max_tokens": 6, **options})


def _mixture(model, key):
    values = key.rows(3)
    given = np.where(np.isnan(key.rows(3, gaps=0.5, seed=2)), np.nan, values)
    scores = key.log_prob(values) - key.log_prob(given)
    return Subject(model, 1e-9, given, values, scores, [0.5] * values.shape[1])


def _policy(name, **options):
    case = cases.expected(cases.POLICY[name])
    given, scores = case["observations"][1:4], -np.array(case["neg_logp"][1:4])
    return Subject(
        name, 1e-4, given, case["actions"][1:4], scores, [np.nan] * len(given[0]), options
    )


def _agent(name, **options):
    """Its rows are as an environment gives them, one step at a time."""
    key = AGENTS[name]
    given, values = key.observations(3), key.actions(3)
    shared = {"mask": options["mask"]} if "mask" in options else {}
    steps, scores = [take(given, row) for row in range(3)], key.log_prob(values, given, **shared)
    return Subject(name, 1e-4, steps, values, scores, [np.nan] * 5, options, shared)


SUBJECTS = [
    _lm("small-lm", synthetic.SMALL_LM, synthetic.SMALL_LM.boundary),
    _lm(
        "wide-lm",
        synthetic.WIDE_LM,
        synthetic.WIDE_LM.boundary,
        temperature=0.8,
        top_k=500,
        top_p=0.9,
    ),
    _lm("mistral", mistral.Mistral(), mistral.END),
    *(
        _mixture(f"mix-{form}", synthetic.MIXTURES[form])
        for form in ("full", "diagonal", "isotropic", "low-rank")
    ),
    _mixture("typed", RIDES),
    _policy("tf1-categorical-alpha05", temperature=1.5),
    _policy("tf1-gaussian", temperature=0.5),
    _policy("tf1-gaussian-std-head"),
    _agent("squashed", temperature=0.7),
    _agent("q-epsilon", mask=[True, False, True, True]),
    _agent("mapping"),
    _agent("pixels"),
    _agent("recurrent"),
]


# These take long to load in process, and go the same ways as the others of their kinds.
SLOW = ("wide-lm", "mix-diagonal", "mix-isotropic", "mix-low-rank")
CASES = [
    pytest.param(s, id=s.model, marks=[pytest.mark.slow] * (s.model in SLOW)) for s in SUBJECTS
]


@pytest.fixture(params=CASES)
def subject(request):
    return request.param


class InProcess:
    """Models from `load`, behind the methods of a client."""

    def __init__(self, repository, stack):
        self._model = cache(lambda name: stack.enter_context(load(repository / name)))

    def __getattr__(self, method):
        return lambda model, *rows, **options: getattr(self._model(model), method)(*rows, **options)


@pytest.fixture(scope="module")
def ways(server, client, repository):
    with ExitStack() as stack:
        yield {
            "multiplex": client,
            "unary": stack.enter_context(Client(server.address, multiplex=False)),
            "http": HttpClient(server),
            "in process": InProcess(repository, stack),
        }


@pytest.fixture(params=["multiplex", "unary", "http", "in process"])
def way(request, ways):
    return ways[request.param]


def rescore(way, subject, drawn, given):
    if subject.model == "mistral":  # Its text may encode otherwise than it was drawn.
        return way.score(
            "mistral", [i.tolist() for i in drawn.token_ids], given, end=False
        ).log_prob
    end = {} if drawn.finished is None else {"end": drawn.finished}
    return way.score(subject.model, drawn.values, given, **end, **subject.score_options).log_prob


def assert_same_draws(subject, result, whole, rows=slice(None)):
    if isinstance(whole.values, list):
        assert result.values == whole.values[rows]
    else:
        assert_near(result.values, whole.values[rows], subject.bound)
    assert_near(result.log_prob, whole.log_prob[rows], subject.bound)
    assert_near(result.sampling_log_prob, whole.sampling_log_prob[rows], subject.bound)


def test_exact(way, subject):
    result = way.score(subject.model, subject.values, subject.given, **subject.score_options)
    assert_near(result.log_prob, subject.log_prob, subject.bound)
    assert result.version == 1


@pytest.mark.parametrize("greedy", [False, True])
def test_consistent(way, subject, greedy):
    drawn = way.sample(subject.model, subject.given, n=20, seed=3, greedy=greedy, **subject.options)
    given = [row for row in subject.given for _ in range(20)]
    assert_near(drawn.log_prob, rescore(way, subject, drawn, given), subject.bound)
    if greedy:
        assert not drawn.sampling_log_prob.any()
    # A typed mixture never draws a new label, so its draws are a little likelier than it says.
    elif "temperature" not in subject.options and subject.model != "typed":
        assert_near(drawn.sampling_log_prob, drawn.log_prob, subject.bound)


@pytest.mark.parametrize("subject", CASES[:8])
def test_consistent_with_nothing_given(way, subject):
    drawn = way.sample(subject.model, n=150, seed=4, **subject.options)
    assert_near(drawn.log_prob, rescore(way, subject, drawn, None), subject.bound)


def test_replayable_from_the_returned_seed_by_any_way_in(ways, way, subject):
    call = {"model": subject.model, "given": subject.given, "n": 20, **subject.options}
    first = way.sample(**call)
    assert 0 <= first.seed < 2**53
    for another in ways.values():
        assert_same_draws(subject, another.sample(**call, seed=first.seed), first)
    assert not np.array_equal(way.sample(**call, seed=first.seed + 1).log_prob, first.log_prob)


@pytest.mark.parametrize("subject", CASES[:3])
def test_replayable_token_by_token(client, way, subject):
    call = {"model": subject.model, "given": subject.given, "seed": 2**63 + 1, **subject.options}
    tokens, whole = list(way.stream_sample(**call)), client.sample(**call)
    for row, ids in enumerate(whole.token_ids):
        own = [token for token in tokens if token.row == row]
        assert [token.token_id for token in own] == ids.tolist()
        assert_near([token.log_prob for token in own], whole.token_log_probs[row], subject.bound)


def test_replayable_in_pieces(way, subject):
    options = {"seed": 2**64 - 1, **subject.options}
    whole = way.sample(subject.model, subject.given, n=5, **options)
    later_rows = way.sample(subject.model, subject.given[1:], n=5, row_offset=1, **options)
    one_draw = way.sample(subject.model, subject.given[2:], row_offset=2, draw_offset=3, **options)
    assert_same_draws(subject, later_rows, whole, slice(5, None))
    assert_same_draws(subject, one_draw, whole, slice(13, 14))


def mixed_calls(subject):
    return [
        {"given": subject.given[i % 3 :], "n": 1 + i % 4, "seed": i, "greedy": i % 5 == 0}
        | subject.options
        for i in range(12)
    ]


def test_isolated_from_other_bad_and_expiring_calls(way, subject):
    calls = mixed_calls(subject)
    alone = [way.sample(subject.model, **call) for call in calls]
    large = {"given": subject.given, "n": 2000, "timeout": 1e-4, **subject.options}
    with ThreadPoolExecutor(8) as pool:
        good, bad = [], []
        doomed = pool.submit(way.sample, subject.model, **large)
        for call in calls:
            good.append(pool.submit(way.sample, subject.model, **call))
            bad.append(pool.submit(way.sample, subject.model, subject.bad_given))
    for result, wanted in zip(good, alone, strict=True):
        assert_same_draws(subject, result.result(), wanted)
    assert {call.exception().details["field"] for call in bad} == {"given"}
    assert doomed.exception().code is grpc.StatusCode.DEADLINE_EXCEEDED


def test_isolated_from_bad_and_cancelled_calls_on_one_connection(
    server, client, subject, multiplex
):
    calls = mixed_calls(subject)
    alone = [client.sample(subject.model, **call) for call in calls]

    async def together():
        async with AsyncClient(server.address, multiplex=multiplex) as shared:
            good, bad = [], []
            doomed = asyncio.create_task(
                shared.sample(subject.model, subject.given, n=500, **subject.options)
            )
            for call in calls:
                good.append(asyncio.create_task(shared.sample(subject.model, **call)))
                bad.append(asyncio.create_task(shared.sample(subject.model, subject.bad_given)))
            await asyncio.wait(bad, return_when=asyncio.FIRST_COMPLETED)
            doomed.cancel()
            return await asyncio.gather(*good), await asyncio.gather(*bad, return_exceptions=True)

    results, errors = asyncio.run(together())
    for result, wanted in zip(results, alone, strict=True):
        assert_same_draws(subject, result, wanted)
    assert {(type(e), e.code) for e in errors} == {(Error, grpc.StatusCode.INVALID_ARGUMENT)}
