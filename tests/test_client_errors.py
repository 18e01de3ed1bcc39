"""The cause of a failed call, as the Python clients give it."""

import asyncio
import pickle

import grpc
import numpy as np
import pytest

from probserve import AsyncClient, Client, Error, TableRows
from probserve.v1 import errors_pb2
from tests.support.stand_in import stand_in


def failure_of(call):
    with pytest.raises(Error) as caught:
        call()
    return caught.value


@pytest.mark.parametrize(
    ("method", "arguments", "reason", "details"),
    [
        ("sample", ("nope",), "MODEL_NOT_FOUND", {}),
        ("sample", ("iris:9",), "VERSION_NOT_FOUND", {}),
        ("responsibilities", ("policy", np.zeros(4)), "UNSUPPORTED_METHOD", {}),
        (
            "score",
            ("iris", [[0] * 4, [0, np.inf, 0, 0]]),
            "INVALID_INPUT",
            {"field": "values", "row": 1},
        ),
        ("score", ("iris", [[0.5] * 4, [0.5]]), "INVALID_INPUT", {"field": "values", "row": 1}),
        ("sample", ("iris", b"bytes"), "INVALID_INPUT", {"field": "given"}),
        ("sample", ("iris", TableRows("t", indices=[0.5])), "INVALID_INPUT", {"field": "given"}),
        ("sample", (3,), "INVALID_INPUT", {"field": "model"}),
    ],
)
def test_an_error_gives_its_cause_as_data(server, multiplex, method, arguments, reason, details):
    async def asynchronous():
        async with AsyncClient(server.address, multiplex=multiplex) as shared:
            await getattr(shared, method)(*arguments)

    with Client(server.address, multiplex=multiplex) as blocking:
        for call in (
            lambda: getattr(blocking, method)(*arguments),
            lambda: asyncio.run(asynchronous()),
        ):
            error = failure_of(call)
            assert (type(error), error.reason, error.details) == (Error, reason, details)


def test_a_refused_stream_names_the_limit(server):
    with Client(server.address, split=False) as whole:
        error = failure_of(lambda: list(whole.stream_sample("lm", n=2000, max_tokens=60)))
    assert error.reason == "CALL_TOO_LARGE"
    assert error.details.pop("size") >= 120_000
    assert error.details == {"unit": "tokens", "limit": 100_000, "flag": "--max-call-rows"}


def test_an_error_can_be_made_and_pickled():
    plain = Error(grpc.StatusCode.NOT_FOUND, "gone")
    assert (str(plain), plain.reason, plain.details) == ("NOT_FOUND: gone", "", {})
    for error in (plain, Error(plain.code, "gone", "KEY_NOT_FOUND", {"row": 3})):
        assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def status_with(domain, **metadata):
    info = errors_pb2.ErrorInfo(reason="ODD", domain=domain, metadata=metadata)
    detail = {"type_url": "type.googleapis.com/google.rpc.ErrorInfo"}
    status = errors_pb2.Status(details=[{}, {**detail, "value": info.SerializeToString()}])
    return status.SerializeToString()


@pytest.mark.parametrize(
    ("trailer", "reason", "details"),
    [
        (b"\xff\xff", "", {}),
        (status_with("a proxy", row="3"), "", {}),
        (status_with("probserve", row="x", size="7", new="7"), "ODD", {"size": 7, "new": "7"}),
    ],
    ids=["malformed", "foreign", "unknown"],
)
def test_odd_details_do_not_hide_the_error(trailer, reason, details):
    def sample(_, rpc):
        rpc.set_trailing_metadata([("grpc-status-details-bin", trailer)])
        rpc.abort(grpc.StatusCode.ABORTED, "no")

    with stand_in(Sample=sample) as address, Client(address) as blocking:
        error = failure_of(lambda: blocking.sample("iris"))
    assert (str(error), error.reason, error.details) == ("ABORTED: no", reason, details)


def test_an_option_is_checked_whatever_equal_value_came_before(client):
    client.sample("policy", np.zeros(4), greedy=True)
    error = failure_of(lambda: client.sample("policy", np.zeros(4), greedy=1.0))
    assert (error.reason, error.details) == ("INVALID_INPUT", {"field": "greedy"})
