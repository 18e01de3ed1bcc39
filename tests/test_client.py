"""The Python clients."""

import asyncio
import dataclasses
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from probserve import AsyncClient, Client, Error, ScoreResult
from probserve._errors import may_be_too_large
from probserve._rows import Texts
from probserve._slicing import Slicer
from probserve.v1 import inference_pb2 as pb
from tests.support.cases import assert_near
from tests.support.server import wait_for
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
        assert len(repr(client.sample(model, n=100)).splitlines()) < 70


def test_a_printed_perplexity_has_the_unknown_words_beside_it_and_a_warning(client):
    lines = repr(client.score("lm", ["And God said", "qzx vvk wpt God"])).splitlines()
    at = next(index for index, line in enumerate(lines) if line.startswith("    perplexity="))
    assert lines[at + 1] == "    unknown_share=[0.  , 0.75],"
    assert "are unknown in 1 of 2 rows" in lines[at + 2]
    assert lines[at + 3].startswith("    known_perplexity=")
    assert "    tokens=[['And', 'God', 'said', '<S>']," in lines
    assert "Warning" not in repr(client.score("lm", "And God said"))


def test_a_stop_is_a_string_or_any_sequence_of_them(client):
    whole = client.sample("lm", n=4, seed=1).values
    for stop in ("the", ("the",), np.array(["the"])):
        found = client.sample("lm", n=4, seed=1, stop=stop).values
        assert found == [text.partition("the")[0].rstrip() for text in whole] != whole
    for stop in (5, b"the", ["the", None], "\ud800"):
        with pytest.raises(Error) as caught:
            client.sample("lm", stop=stop)
        assert caught.value.details == {"field": "stop"}


def test_subwords_are_measured_by_bytes_and_a_sequence_over_the_cache_is_not_split(client):
    rows = {"values": Texts(["日本語" * 100] * 4)}
    costs = [
        Slicer("score", rows, client.model(name).serving(name)).cost for name in ("lm", "gpt2")
    ]
    assert costs == [8, 1204]
    refusals = (
        Error(grpc.StatusCode.RESOURCE_EXHAUSTED, "", "CALL_TOO_LARGE", {"flag": flag})
        for flag in ("--max-call-rows", "--max-kv-cache-bytes")
    )
    assert list(map(may_be_too_large, refusals)) == [True, False]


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
        assert vars(result).get("tokens") == alone.pop("tokens", None)
        for name, value in alone.items():
            assert_near(getattr(result, name), value, 1e-4)
