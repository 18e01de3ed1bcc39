"""The Python clients."""

import asyncio
import dataclasses
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from probserve import AsyncClient, Client, Error, ScoreResult, TableRows
from probserve.v1 import errors_pb2
from probserve.v1 import inference_pb2 as pb
from tests.support.cases import assert_near
from tests.support.server import Server, wait_for
from tests.support.stand_in import stand_in
from tests.support.synthetic import MIXTURES

LONG = {"n": 100_000, "max_tokens": 1}


def test_importing_needs_no_tensorflow_and_neither_does_the_command_line():
    code = "import sys, probserve, probserve_server.cli.main; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_both_clients_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(Client) == public(AsyncClient)


def test_results_are_frozen_dataclasses(client):
    result = client.sample("policy", [0, 0, 0, 0], seed=0)
    assert dataclasses.asdict(result)["seed"] == 0
    assert "token_ids" not in repr(result)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.version = 2


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda a, t=t: a.astype(t) for t in ("f2", "f4", ">f8", "u1", "i2", "u8", object)),
        np.asfortranarray,
        np.ndarray.tolist,
        list,
        iter,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        np.ma.masked_array,
    ],
)
def test_any_type_or_layout_of_rows(client, convert):
    rows = np.array([[1.0, 2, 3, 4, 5, 6, 2, 1], [0, 1, 0, 2, 0, 3, 0, 0]])
    assert_near(
        client.score("mix-full", convert(rows)).log_prob, MIXTURES["full"].log_prob(rows), 1e-9
    )


PETS = {"species": ["dog", None, "cat"], "weight": [1.5, 2.0, None]}


@pytest.mark.parametrize(
    "table",
    [
        PETS,
        pd.DataFrame(PETS, index=[7, 3, 5]),
        pd.DataFrame(PETS).convert_dtypes(),
        pd.DataFrame(PETS).astype({"species": "category"}),
        pd.DataFrame(PETS | {"column_names": 0}),
        pd.DataFrame(PETS).to_records(index=False),
        pa.table(PETS),
        [{"species": "dog", "weight": 1.5}, {"weight": 2}, {"species": "cat"}],
    ],
)
def test_any_form_of_table(client, table):
    wanted = client.score("pets", [[1.5, 1], [2, np.nan], [np.nan, 0]]).log_prob
    assert_near(client.score("pets", table).log_prob, wanted, 1e-12)


@pytest.mark.parametrize(
    ("model", "one", "several"),
    [
        ("lm", "And God", ["And God"]),
        ("lm", np.str_("And God"), np.array(["And God"])),
        ("lm", pd.Series(["And God"]), ("And God",)),
        ("pets", (1.5, 1), [[1.5, 1]]),
        ("pets", {"species": "dog", "weight": 1.5}, [[1.5, 1]]),
        ("pets", pd.DataFrame(PETS).iloc[0], [[1.5, 1]]),
        ("pets", pd.DataFrame(PETS).to_records(index=False)[0], [[1.5, 1]]),
    ],
)
def test_a_single_row(client, model, one, several):
    found = client.score(model, one).log_prob
    assert found.shape == (1,)
    assert_near(found, client.score(model, several).log_prob, 1e-6)


def test_results_feed_a_data_frame(client):
    drawn = client.sample("pets", n=3, seed=2**64 - 1)
    frame = pd.DataFrame(drawn.to_dict(["weight", "species"]))
    assert frame[["weight", "species"]].to_numpy().tolist() == drawn.values.tolist()
    assert (frame.seed.tolist(), frame.version.tolist()) == ([2**64 - 1] * 3, [1] * 3)
    for names in (["weight"], ["weight", "weight"], ["weight", "log_prob"]):
        with pytest.raises(ValueError, match="expected 2 names"):
            drawn.to_dict(names)

    shares = client.responsibilities("pets", PETS)
    assert shares.to_dict()["responsibilities_1"].tolist() == shares.responsibilities[:, 1].tolist()
    for table in (pd.DataFrame, pa.table):
        scored = table(client.score("lm", ["And God", "said it"]).to_dict())
        assert (len(scored), len(scored["token_ids"].to_numpy()[1])) == (2, 3)


def test_results_print_a_line_for_each_field_and_stay_short(client):
    scored = ScoreResult(3, np.array([-1.23456789, -20]), token_ids=[np.arange(2), np.arange(50)])
    assert repr(scored).splitlines() == [
        "ScoreResult(",
        "    log_prob=[ -1.2346, -20.    ],",
        "    token_ids=[[0, 1],",
        "               [ 0,  1,  2, ..., 47, 48, 49]],",
        "    version=3,",
        ")",
    ]
    for model in ("lm", "iris"):
        assert len(repr(client.sample(model, n=100)).splitlines()) < 50


def test_a_call_carries_its_trace_context():
    """The stand-in has no `Multiplex`, so a call that succeeds went as a unary RPC."""
    context, seen = f"00-{'ab' * 16}-{'cd' * 8}-01", []

    def sample(_, rpc):
        seen.append(dict(rpc.invocation_metadata())["traceparent"])
        return pb.SampleResponse()

    async def asynchronous():
        async with AsyncClient(address, traceparent=lambda: context) as shared:
            await shared.sample("iris")

    with (
        stand_in(Sample=sample) as address,
        Client(address, traceparent=lambda: current) as traced,
    ):
        asyncio.run(asynchronous())
        current = context
        traced.sample("policy", np.zeros(4))
        current = "00-\n"
        with pytest.raises(Error, match="traceparent: got"):
            traced.sample("iris")
    assert seen == [context] * 2


def test_a_misspelt_option_is_a_type_error(client):
    with pytest.raises(TypeError, match="temprature"):
        client.sample("lm", temprature=2)


def test_threads_share_one_client(client):
    rows = MIXTURES["full"].rows(400)
    with ThreadPoolExecutor(16) as pool:
        scores = list(pool.map(lambda row: client.score("mix-full", row).log_prob[0], rows))
    assert_near(scores, MIXTURES["full"].log_prob(rows), 1e-9)


def test_concurrent_calls_share_messages(server):
    async def calls():
        async with AsyncClient(server.address) as shared:
            await asyncio.gather(*(shared.sample("iris") for _ in range(200)))

    def messages():
        return server.metric("grpc_server_msg_received_total", grpc_method="Multiplex")

    before = messages()
    asyncio.run(calls())
    assert 1 <= messages() - before <= 20


def test_messages_above_grpcs_default_limit(client):
    result = client.responsibilities("mix-full", np.zeros((100_000, 8)), impute=True)
    assert result.imputed.nbytes > 4 << 20


def test_a_timeout_ends_the_call_on_both_sides(server, multiplex):
    def dropped():
        codes = ("DeadlineExceeded", "Canceled")
        return sum(server.metric("probserve_errors_total", model="wide-lm", code=c) for c in codes)

    async def asynchronous():
        async with AsyncClient(server.address, multiplex=multiplex) as shared:
            await shared.stats()
            await shared.sample("wide-lm", timeout=0.3, **LONG)

    before = dropped()
    with Client(server.address, multiplex=multiplex) as blocking:
        blocking.stats()
        for call in (
            lambda: blocking.sample("wide-lm", timeout=0.3, **LONG),
            lambda: asyncio.run(asynchronous()),
        ):
            with pytest.raises(Error) as caught:
                call()
            assert caught.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
            assert caught.value.reason == "DEADLINE_EXCEEDED"
        assert blocking.sample("iris").version == 1
    wait_for(lambda: dropped() == before + 2)


def test_closing_fails_waiting_and_later_calls(server, multiplex):
    """The first call is alone, and the second is not."""
    blocking = Client(server.address, multiplex=multiplex, retry_for=0)
    before = blocking.stats().requests
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(blocking.sample, "wide-lm", **LONG) for _ in range(2)]
        wait_for(lambda: blocking.stats().requests > before)
        blocking.close()
        for error in (call.exception(30) for call in waiting):
            assert (error.code, error.reason) == (grpc.StatusCode.CANCELLED, "CANCELLED")
    with pytest.raises(Error, match="closed"):
        blocking.sample("iris")


def test_no_server_is_unavailable(multiplex):
    async def asynchronous(address):
        async with AsyncClient(address, multiplex=multiplex, retry_for=0.1) as shared:
            await shared.sample("iris")

    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        with Client(address, multiplex=multiplex, retry_for=0.1) as blocking:
            for call in (
                lambda: blocking.sample("iris"),
                lambda: list(blocking.stream_sample("lm")),
                lambda: asyncio.run(asynchronous(address)),
            ):
                with pytest.raises(Error) as caught:
                    call()
                assert caught.value.code is grpc.StatusCode.UNAVAILABLE


def test_the_async_client_streams_and_describes(server, client):
    async def calls():
        async with AsyncClient(server.address) as shared:
            tokens = [token async for token in shared.stream_sample("lm", seed=2)]
            return tokens, await shared.models(), await shared.model("pets:1")

    tokens, models, pets = asyncio.run(calls())
    assert [token.token_id for token in tokens] == client.sample("lm", seed=2).token_ids[0].tolist()
    assert models == client.models()
    assert (pets.kind, pets.version, pets.versions[0].state) == ("mixture", 1, "serving")
    assert pets.versions[0].values.columns[1].labels == ("cat", "dog", "dodo")


def test_a_timeout_during_a_cancelled_tasks_clean_up(server):
    async def clean_up():
        async with AsyncClient(server.address) as shared:
            asyncio.current_task().cancel()
            try:
                await asyncio.sleep(30)
            except asyncio.CancelledError:
                await shared.sample("wide-lm", timeout=0.05, **LONG)

    with pytest.raises(Error, match="DEADLINE_EXCEEDED"):
        asyncio.run(clean_up())


def test_stacked_calls_get_what_each_would_alone(server, client):
    """Among them are calls that look like one row and are several."""
    rng = np.random.default_rng(0)
    calls = []
    for seed in range(150):
        row = rng.normal(size=4)
        calls += [
            (
                "sample",
                "policy",
                row.astype("f4")[None],
                {"seed": seed, "temperature": 1.0 + seed % 2},
            ),
            ("score", "policy", seed % 3, {"given": row.tolist()}),
            ("score", "policy", np.array([0, seed % 3]), {"given": row}),
            ("responsibilities", "iris", np.where(row > 1, np.nan, row), {"impute": True}),
            ("sample", "iris", np.where(row > 0, np.nan, row), {"seed": seed}),
            ("score", "lm", np.array([seed, 5]), {}),
        ]

    async def together():
        async with AsyncClient(server.address, timeout=60) as shared:
            return await asyncio.gather(
                *(getattr(shared, m)(n, rows, **o) for m, n, rows, o in calls)
            )

    for (method, model, rows, options), result in zip(calls, asyncio.run(together()), strict=True):
        alone = vars(getattr(client, method)(model, rows, **options))
        assert vars(result).keys() == alone.keys()
        for name, value in alone.items():
            assert_near(getattr(result, name), value, 1e-4)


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


def test_replies_to_parts_of_a_stack_reach_their_own_callers():
    def multiplex(messages, _):
        for message in messages:
            (call,) = message.calls
            rows = np.frombuffer(call.score.values.tensor.data)
            for start, stop in ((6, 10), (0, 1), (3, 6)):
                answer = {"log_prob": {"dtype": "DATA_TYPE_FLOAT64"}, "version": start + 1}
                answer["log_prob"]["data"] = rows[start:stop].tobytes()
                reply = {"id": call.id + start, "count": stop - start, "score": answer}
                yield pb.MultiplexResponse(replies=[reply])
            error = {"code": 3, "info": {"reason": "INVALID_INPUT"}}
            yield pb.MultiplexResponse(replies=[{"id": call.id + 1, "count": 2, "error": error}])

    async def together(address):
        async with AsyncClient(address, timeout=30) as shared:
            calls = (shared.score("m", [float(index)]) for index in range(10))
            return await asyncio.gather(*calls, return_exceptions=True)

    with stand_in(Multiplex=multiplex) as address:
        outcomes = asyncio.run(together(address))
    first, failed, rest = outcomes[0], outcomes[1:3], outcomes[3:]
    assert [error.reason for error in failed] == ["INVALID_INPUT"] * 2
    assert [result.log_prob.item() for result in (first, *rest)] == [0, *range(3, 10)]
    assert [result.version for result in rest] == [4] * 3 + [7] * 4
    assert all(result.log_prob.flags.writeable for result in (first, *rest))


def test_a_retry_sends_the_row_and_the_seed_of_the_first_try():
    row, seen = np.zeros(4), []

    def sample(request, rpc):
        seen.append(request)
        row[:] = 1
        return pb.SampleResponse() if seen[1:] else rpc.abort(grpc.StatusCode.UNAVAILABLE, "")

    with stand_in(Sample=sample) as address, Client(address) as blocking:
        assert blocking.sample("m", row).seed == seen[0].seed
    assert seen == [seen[0]] * 2


def test_a_lone_blocking_call_is_a_unary_rpc_and_those_beside_it_share_a_stream():
    running, answered = threading.Event(), threading.Event()

    def sample(*_):
        running.set()
        answered.wait(30)
        return pb.SampleResponse(version=1)

    def multiplex(messages, _):
        for message in messages:
            replies = [{"id": call.id, "sample": {"version": 2}} for call in message.calls]
            yield pb.MultiplexResponse(replies=replies)

    with (
        stand_in(Sample=sample, Multiplex=multiplex) as address,
        Client(address) as blocking,
        ThreadPoolExecutor(1) as pool,
    ):
        lone = pool.submit(blocking.sample, "m", np.zeros(4))
        assert running.wait(30)
        assert blocking.sample("m", np.zeros(4)).version == 2
        answered.set()
        assert lone.result().version == blocking.sample("m", np.zeros(4)).version == 1


def test_lone_calls_spread_over_replicas():
    with (
        stand_in(Sample=lambda *_: pb.SampleResponse(version=1)) as one,
        stand_in(Sample=lambda *_: pb.SampleResponse(version=2)) as two,
        Client(f"ipv4:{one},{two}") as blocking,
    ):
        wait_for(lambda: {blocking.sample("m", np.zeros(4)).version for _ in range(2)} == {1, 2})


def test_ctrl_c_ends_a_lone_call_on_both_sides():
    running, ended = threading.Event(), threading.Event()

    def sample(_, rpc):
        rpc.add_callback(ended.set)
        running.set()
        ended.wait(60)
        return pb.SampleResponse()

    code = """if True:
        import signal, sys, probserve
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = probserve.Client(sys.argv[1])
        try:
            client.sample("m", [0.5])
        except KeyboardInterrupt:
            sys.stdin.read()
    """
    with stand_in(Sample=sample) as address:
        caller = subprocess.Popen([sys.executable, "-c", code, address], stdin=subprocess.PIPE)
        with caller:
            assert running.wait(30)
            caller.send_signal(signal.SIGINT)
            assert ended.wait(30)
            assert caller.poll() is None
    assert caller.returncode == 0


def test_a_blocking_stream_outlives_an_event_loop_on_its_thread(client):
    tokens = client.stream_sample("lm", n=5, seed=2)

    async def begin():
        return next(tokens)

    found = [asyncio.run(begin()), *tokens]
    assert len(found) == sum(map(len, client.sample("lm", n=5, seed=2).token_ids))


@pytest.mark.slow
def test_no_call_fails_as_connections_age_out(repository):
    def call_blocking(multiplex):
        with Client(server.address, multiplex=multiplex, retry_for=0) as blocking:
            while time.monotonic() < stop:
                blocking.sample("m", np.zeros(4))

    async def call_asynchronously(multiplex):
        async def caller():
            while time.monotonic() < stop:
                await shared.sample("m", np.zeros(4))

        async with AsyncClient(server.address, multiplex=multiplex, retry_for=0) as shared:
            await asyncio.gather(*(caller() for _ in range(8)))

    with Server("--model", f"m={repository / 'policy'}", "--max-connection-age", 0.1) as server:
        stop = time.monotonic() + 6
        with ThreadPoolExecutor(10) as pool:
            callers = [pool.submit(call_blocking, multiplex) for multiplex in (True, False) * 4]
            for multiplex in (True, False):
                callers.append(pool.submit(asyncio.run, call_asynchronously(multiplex)))
        assert [caller.exception() for caller in callers] == [None] * 10
