"""Each bad call gets the right status and names its cause, while its neighbours succeed."""

import asyncio

import numpy as np
import pytest
from grpc import StatusCode

from probserve import AsyncClient, Error

OBS = [0.1, 0.2, 0.3, 0.4]
ROW = [5.0, 3.0, 1.5, 0.2]
NAN, INF = float("nan"), float("inf")

INVALID = [
    ("sample", "policy", {"given": [1, 2, 3]}, r"given: got shape \[3\]; expected rows of 4"),
    ("sample", "policy", {"given": np.zeros((2, 2, 4))}, r"given: got shape \[2, 2, 4\]"),
    ("sample", "policy", {"given": [OBS, [0, 0, NAN, 0]]}, "given: row 1, column 2 is nan"),
    ("sample", "policy", {"given": [-INF, 0, 0, 0]}, "given: row 0, column 0 is -inf"),
    ("sample", "policy", {"given": [[1, 2, 3, 4], [1, 2]]}, "given: row 1 has 2 numbers"),
    ("sample", "policy", {"given": [OBS, [0.5]]}, "given: row 1 has 1 numbers"),
    ("sample", "policy", {"given": "text"}, "given: got text"),
    ("sample", "policy", {"given": {"a": [1]}}, "given: got named columns"),
    ("sample", "policy", {}, "given: missing"),
    ("sample", "policy", {"given": np.zeros((0, 4))}, "given: the batch is empty"),
    ("sample", "policy", {"given": OBS, "temperature": -1}, "temperature: got -1"),
    ("sample", "policy", {"given": OBS, "temperature": 0}, "temperature: got 0"),
    ("sample", "policy", {"given": OBS, "temperature": NAN}, "temperature: got nan"),
    ("sample", "policy", {"given": OBS, "n": 0}, "n: got 0"),
    ("sample", "policy", {"given": OBS, "n": 1.5}, "n: 1.5 is of the wrong type"),
    ("sample", "policy", {"given": OBS, "seed": -1}, "seed: -1 is out of range"),
    ("sample", "policy", {"given": OBS, "row_offset": -1}, "row_offset: got -1"),
    ("sample", "policy", {"given": OBS, "top_k": 2}, "top_k: .* no such option"),
    (
        "sample",
        "policy",
        {"given": [OBS] * 2, "mask": [[1, 0, 0], [0, 0, 0]]},
        "mask: row 1 is all false",
    ),
    ("sample", "policy", {"given": OBS, "mask": [True, False]}, r"mask: got shape \[2\]"),
    ("sample", "policy", {"given": OBS, "mask": [0, 2, 1]}, "mask: row 0, column 1 is 2"),
    ("sample", "policy", {"given": OBS, "mask": np.ones((2, 3))}, "mask: got 2 rows for 1"),
    ("sample", "tf1-gaussian", {"given": [0] * 6, "mask": [1, 1, 1]}, "mask: .* no such option"),
    (
        "sample",
        "tf1-gaussian-std-head",
        {"given": [[0] * 3, [1e300] * 3], "n": 2},
        "row 1 .* overflows",
    ),
    (
        "score",
        "policy",
        {"values": [0, 3], "given": OBS},
        "values: row 1 is 3; expected an action from 0 to 2",
    ),
    ("score", "policy", {"values": [-1], "given": OBS}, "values: row 0 is -1"),
    ("score", "policy", {"values": [0.5], "given": OBS}, "values: row 0 is 0.5"),
    ("score", "policy", {"values": [0, 1, 2], "given": [OBS] * 2}, "given: got 2 rows for 3"),
    ("score", "policy", {"values": [0], "given": OBS, "end": False}, "end: .* no such option"),
    (
        "score",
        "tf1-gaussian",
        {"values": [0, NAN, 0], "given": [0] * 6},
        "values: row 0, column 1 is nan",
    ),
    ("score", "iris", {"values": [[1, 2, 3]]}, r"values: got shape \[1, 3\]"),
    ("score", "iris", {"values": []}, "values: the batch is empty"),
    ("score", "iris", {"values": [ROW, [1, INF, 1, 1]]}, "values: row 1, column 1 is inf"),
    (
        "score",
        "iris",
        {"values": ROW, "given": [6, NAN, NAN, NAN]},
        "column 0 is 5; .* contradicts",
    ),
    ("score", "iris", {"values": [[1, "a", 2, 3]]}, "values: expected real numbers"),
    ("score", "iris", {"values": np.ones(4, complex)}, "values: expected real numbers"),
    ("sample", "iris", {"temperature": 1.0}, "temperature: .* no such option"),
    (
        "responsibilities",
        "pets",
        {"values": [1, 3]},
        "column 1 is 3; expected a category from 0 to 2",
    ),
    ("score", "pets", {"values": [1, 0.5]}, "column 1 is 0.5"),
    (
        "score",
        "pets",
        {"values": {"weight": [1], "species": ["emu"]}},
        "'emu'; expected one of cat, dog",
    ),
    ("score", "pets", {"values": {"weight": [1]}}, "column 'species' is absent"),
    ("score", "pets", {"values": {"weight": [1, 2], "species": [0]}}, r"'species' has shape \[1\]"),
    ("sample", "pets", {"given": {"wieght": 1}}, "unknown column 'wieght'"),
    ("sample", "pets", {"given": {"species": ["cat", "dodo"]}}, "given: row 1 has probability 0"),
    ("score", "pets", {"values": [1, 2], "given": [NAN, 2]}, "given: row 0 has probability 0"),
    ("score", "lm", {"values": [[1, 2], [5000]]}, "values: row 1, token 0 is 5000; .* 0 to 4999"),
    ("score", "lm", {"values": [1, -2]}, "values: row 0, token 1 is -2"),
    ("score", "lm", {"values": bytearray(b"And")}, "values: got bytearray"),
    ("score", "lm", {"values": [1.5]}, "values: row 0, token 0 is 1.5"),
    ("score", "lm", {"values": []}, "values: the batch is empty"),
    ("score", "lm", {"values": ["a", "b", "c"], "end": [True, False]}, "end: got 2 rows for 3"),
    ("score", "lm", {"values": "\ud800"}, "cannot be encoded"),
    ("sample", "lm", {"top_p": 1.5}, "top_p: got 1.5"),
    ("sample", "lm", {"top_k": 0}, "top_k: got 0"),
    ("sample", "lm", {"max_tokens": 0}, "max_tokens: got 0"),
    ("sample", "", {}, "model: missing"),
]
OTHER = [
    (StatusCode.NOT_FOUND, "sample", "nope", {}, "no model 'nope'"),
    (StatusCode.NOT_FOUND, "sample", "lm:2", {}, "no version or label '2'; it serves: 1"),
    (StatusCode.NOT_FOUND, "sample", "lm:stable", {}, "no version or label 'stable'"),
    (StatusCode.FAILED_PRECONDITION, "responsibilities", "lm", {"values": "a"}, "no method resp"),
    (StatusCode.FAILED_PRECONDITION, "responsibilities", "policy", {"values": OBS}, "no method"),
    (StatusCode.RESOURCE_EXHAUSTED, "sample", "iris", {"n": 2**31 - 1}, "--max-call-rows"),
    (
        StatusCode.RESOURCE_EXHAUSTED,
        "sample",
        "lm",
        {"n": 400, "max_tokens": 400},
        "--max-call-rows",
    ),
    (StatusCode.RESOURCE_EXHAUSTED, "score", "lm", {"values": "a " * 100_001}, "--max-call-rows"),
    (
        StatusCode.RESOURCE_EXHAUSTED,
        "score",
        "iris",
        {"values": np.ones((100_001, 4))},
        "--max-call-rows",
    ),
]
REFUSALS = [(StatusCode.INVALID_ARGUMENT, *case) for case in INVALID] + OTHER


@pytest.mark.parametrize(
    ("code", "method", "model", "arguments", "cause"),
    REFUSALS,
    ids=[f"{r[2]} {r[4]}" for r in REFUSALS],
)
def test_refusal(server, client, multiplex, code, method, model, arguments, cause):
    neighbour = model if model and code is not StatusCode.NOT_FOUND else "iris"
    shape = client.model(neighbour).versions[0].given
    given = "And" if shape.form == "text" else [0.0] * shape.width
    alone = client.sample(neighbour, given, seed=1)

    async def between_neighbours():
        async with AsyncClient(server.address, multiplex=multiplex, split=False) as shared:
            before, after = (shared.sample(neighbour, given, seed=1) for _ in range(2))
            return await asyncio.gather(
                before, getattr(shared, method)(model, **arguments), after, return_exceptions=True
            )

    before, error, after = asyncio.run(between_neighbours())
    with pytest.raises(Error, match=cause):
        raise error
    assert error.code is code
    np.testing.assert_allclose([before.log_prob, after.log_prob], [alone.log_prob] * 2, rtol=1e-5)


def test_only_text_streams(client):
    with pytest.raises(Error, match="cannot stream") as caught:
        list(client.stream_sample("iris"))
    assert caught.value.code is StatusCode.FAILED_PRECONDITION
