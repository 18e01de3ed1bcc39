"""The four laws, for every kind: exact, consistent, replayable and isolated."""

import asyncio
from dataclasses import dataclass, field

import grpc
import numpy as np
import pytest

from probserve import AsyncClient, Client, Error
from tests.support import cases, synthetic
from tests.support.cases import assert_near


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


def _lm(model, key, **options):
    given, values = [[3, 9], [], [3, 7, 40]], [[5, 6], [8], []]
    scores = [
        key.log_probs([*v, key.boundary], g).sum() for v, g in zip(values, given, strict=True)
    ]
    return Subject(model, 1e-4, given, values, scores, [[-1]], {"max_tokens": 6, **options})


def _mixture(form):
    key = synthetic.MIXTURES[form]
    values = key.rows(3)
    given = np.where(np.isnan(key.rows(3, gaps=0.5, seed=2)), np.nan, values)
    return Subject(
        f"mix-{form}", 1e-9, given, values, key.log_prob(values) - key.log_prob(given), [np.inf] * 8
    )


def _policy(name, **options):
    case = cases.expected(cases.POLICY[name])
    given, scores = case["observations"][1:4], -np.array(case["neg_logp"][1:4])
    return Subject(
        name, 1e-4, given, case["actions"][1:4], scores, [np.nan] * len(given[0]), options
    )


SUBJECTS = [
    _lm("small-lm", synthetic.SMALL_LM),
    _lm("wide-lm", synthetic.WIDE_LM, temperature=0.8, top_k=500, top_p=0.9),
    *map(_mixture, ("full", "diagonal", "isotropic", "low-rank")),
    _policy("tf1-categorical-alpha05", temperature=1.5),
    _policy("tf1-gaussian", temperature=0.5),
    _policy("tf1-gaussian-std-head"),
]


@pytest.fixture(params=SUBJECTS, ids=lambda subject: subject.model)
def subject(request):
    return request.param


def rescore(client, subject, drawn, given):
    end = {} if drawn.finished is None else {"end": drawn.finished}
    return client.score(subject.model, drawn.values, given, **end).log_prob


def assert_same_draws(subject, result, whole, rows=slice(None)):
    if isinstance(whole.values, list):
        assert result.values == whole.values[rows]
    else:
        assert_near(result.values, whole.values[rows], subject.bound)
    assert_near(result.log_prob, whole.log_prob[rows], subject.bound)
    assert_near(result.sampling_log_prob, whole.sampling_log_prob[rows], subject.bound)


def test_exact(client, subject):
    result = client.score(subject.model, subject.values, subject.given)
    assert_near(result.log_prob, subject.log_prob, subject.bound)
    assert result.version == 1


@pytest.mark.parametrize("greedy", [False, True])
def test_consistent(client, subject, greedy):
    drawn = client.sample(
        subject.model, subject.given, n=20, seed=3, greedy=greedy, **subject.options
    )
    given = [row for row in subject.given for _ in range(20)]
    assert_near(drawn.log_prob, rescore(client, subject, drawn, given), subject.bound)
    if greedy:
        assert not drawn.sampling_log_prob.any()
    elif "temperature" not in subject.options:
        assert_near(drawn.sampling_log_prob, drawn.log_prob, subject.bound)


@pytest.mark.parametrize("subject", SUBJECTS[:6], ids=lambda subject: subject.model)
def test_consistent_with_nothing_given(client, subject):
    drawn = client.sample(subject.model, n=150, seed=4, **subject.options)
    assert_near(drawn.log_prob, rescore(client, subject, drawn, None), subject.bound)


def test_replayable_from_the_returned_seed_on_either_transport(server, client, subject):
    first = client.sample(subject.model, subject.given, n=20, **subject.options)
    assert 0 <= first.seed < 2**53
    with Client(server.address, multiplex=False) as unary:
        again = unary.sample(subject.model, subject.given, n=20, seed=first.seed, **subject.options)
        other = unary.sample(
            subject.model, subject.given, n=20, seed=first.seed + 1, **subject.options
        )
    assert_same_draws(subject, again, first)
    assert not np.array_equal(other.log_prob, first.log_prob)


def test_replayable_in_pieces(client, subject):
    options = {"seed": 2**64 - 1, **subject.options}
    whole = client.sample(subject.model, subject.given, n=5, **options)
    later_rows = client.sample(subject.model, subject.given[1:], n=5, row_offset=1, **options)
    one_draw = client.sample(
        subject.model, subject.given[2:], row_offset=2, draw_offset=3, **options
    )
    assert_same_draws(subject, later_rows, whole, slice(5, None))
    assert_same_draws(subject, one_draw, whole, slice(13, 14))


def test_isolated_from_other_bad_and_cancelled_calls(server, client, subject, multiplex):
    calls = [
        {
            "given": subject.given[i % 3 :],
            "n": 1 + i % 4,
            "seed": i,
            "greedy": i % 5 == 0,
            **subject.options,
        }
        for i in range(12)
    ]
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
