"""Calls over a server's limits. The reference is the session's server, which takes them whole."""

import asyncio
import shutil

import grpc
import numpy as np
import pandas as pd
import pytest

from probserve import AsyncClient, Client, Error, TableRows
from tests.support.cases import assert_near
from tests.support.markers import OBSERVATION, publish_marker
from tests.support.server import Server, cli, wait_for

MODELS = ("small-lm", "pets", "mix-full", "policy", "arm")
LIMITS = ("--max-call-rows", 200, "--max-message-bytes", 12_000)
QUEUE = ("--max-queue-rows", 180, "--max-queue-bytes", 11_000)

rng = np.random.default_rng(0)
IDS = [rng.integers(2, 20, rng.integers(9)).tolist() for _ in range(150)]
TEXTS = [" ".join(f"w{index}" for index in row) for row in IDS]
OBS = rng.normal(size=(450, 4))
ACTIONS = rng.integers(0, 2, 450)
MASK = np.c_[np.ones((450, 2), bool), rng.random(450) < 0.5]
GAPS = np.where(rng.random((450, 8)) < 0.2, np.nan, rng.integers(0, 2, (450, 8)))
PETS = pd.DataFrame({"species": rng.choice(["cat", "dog", None], 450), "weight": OBS[:, 0]})

CALLS = {
    "rows": ("score", "mix-full", GAPS, {}),
    "rows and their given": ("score", "mix-full", GAPS, {"given": np.where(GAPS, np.nan, GAPS)}),
    "gaps in some pieces": ("score", "mix-full", np.r_[np.nan_to_num(GAPS), GAPS[:9]], {}),
    "a large answer": ("responsibilities", "mix-full", GAPS[:150], {"impute": True}),
    "a frame": ("responsibilities", "pets", PETS, {"impute": True}),
    "a spare column": ("score", "pets", {**PETS, "source": "shelter"}, {}),
    "an unnamed frame": ("score", "mix-full", pd.DataFrame(GAPS), {}),
    "actions, masks": ("score", "policy", ACTIONS, {"given": OBS, "mask": MASK}),
    "one given, one mask": ("score", "policy", ACTIONS, {"given": OBS[0], "mask": MASK[0]}),
    "what looks like one row": ("score", "policy", ACTIONS, {"given": OBS[0]}),
    "texts, ends": ("score", "small-lm", TEXTS, {"given": TEXTS[::-1], "end": ACTIONS[:150]}),
    "one context": ("score", "small-lm", TEXTS[:40], {"given": "w3 " * 150, "end": False}),
    "token ids": ("score", "small-lm", IDS, {"given": np.array([3, 4, 5])}),
    "a matrix of ids": ("score", "small-lm", np.tile([4, 5, 6], (100, 1)), {}),
    "draws": ("sample", "mix-full", None, {"n": 450}),
    "rows of draws": ("sample", "policy", OBS, {"n": 3, "mask": MASK, "temperature": 2.0}),
    "long rows of draws": ("sample", "arm", OBS[:3, :3], {"n": 333}),
    "offsets": ("sample", "arm", OBS[:2, :3], {"n": 333, "row_offset": 5, "draw_offset": 9}),
    "given columns": ("sample", "pets", PETS[["weight"]], {}),
    "prompts": ("sample", "small-lm", TEXTS[:30], {"n": 2, "max_tokens": 5, "top_k": 9}),
    "long text": ("sample", "small-lm", TEXTS[:2], {"n": 4}),
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory, repository):
    root = tmp_path_factory.mktemp("strict")
    for name in MODELS:
        shutil.copytree(repository / name, root / name)
    with Server("--models", root, "--poll", 0.02, *LIMITS, *QUEUE) as server:
        server.root = root
        yield server


@pytest.fixture
def splitting(strict):
    with Client(strict.address, timeout=60) as connected:
        yield connected


def assert_same(found, wanted):
    assert vars(found).keys() == vars(wanted).keys()
    for name, value in vars(wanted).items():
        rows = zip(getattr(found, name), value, strict=True) if type(value) is list else None
        for got, expected in rows or [(getattr(found, name), value)]:
            if np.asarray(expected).dtype.kind == "f":
                assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
                assert_near(got, expected, 1e-4)
            else:
                np.testing.assert_array_equal(got, expected, strict=True)


def refusal(call):
    with pytest.raises(Error) as caught:
        call()
    return caught.value.code, caught.value.message


@pytest.mark.parametrize(("method", "model", "rows", "options"), CALLS.values(), ids=list(CALLS))
def test_splitting_changes_no_result(strict, client, method, model, rows, options):
    options = options | ({"seed": 7} if method == "sample" else {})

    def ask(caller):
        return getattr(caller, method)(model, rows, **options)

    async def ask_by_unary_rpcs():
        async with AsyncClient(strict.address, multiplex=False) as asynchronous:
            return await ask(asynchronous)

    wanted = ask(client)
    with Client(strict.address, split=False) as whole, Client(strict.address) as splitting:
        assert refusal(lambda: ask(whole))[0] is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert_same(ask(splitting), wanted)
    assert_same(asyncio.run(ask_by_unary_rpcs()), wanted)


@pytest.mark.parametrize(
    ("model", "rows", "given", "flag"),
    [
        ("policy", ACTIONS[:190], OBS[0], "queue-rows"),
        ("mix-full", GAPS[:140], None, "queue-bytes"),
    ],
)
def test_a_call_that_no_queue_could_hold(strict, splitting, client, model, rows, given, flag):
    with Client(strict.address, split=False) as whole:
        assert flag in refusal(lambda: whole.score(model, rows, given))[1]
    assert_same(splitting.score(model, rows, given), client.score(model, rows, given))


def test_a_generated_seed_replays_the_whole(splitting, client):
    found = splitting.sample("mix-full", n=450)
    assert_same(found, client.sample("mix-full", n=450, seed=found.seed))


def test_a_stream_is_split_too(strict, splitting, client):
    options = {"n": 30, "max_tokens": 8, "seed": 3}

    async def asynchronous():
        async with AsyncClient(strict.address) as shared:
            return [token async for token in shared.stream_sample("small-lm", TEXTS[:2], **options)]

    wanted = [ids.tolist() for ids in client.sample("small-lm", TEXTS[:2], **options).token_ids]
    blocking = list(splitting.stream_sample("small-lm", TEXTS[:2], **options))
    for tokens in (blocking, asyncio.run(asynchronous())):
        assert [[t.token_id for t in tokens if t.row == row] for row in range(60)] == wanted


def changed(rows, index, value):
    rows = rows.copy()
    rows[index] = value
    return rows


@pytest.mark.parametrize(
    ("method", "model", "rows", "options"),
    [
        ("score", "mix-full", changed(GAPS, (431, 2), np.inf), {}),
        ("score", "mix-full", GAPS[:, :5], {}),
        ("score", "pets", {**PETS, "species": changed(PETS.species, 377, "emu")}, {}),
        ("score", "pets", {"weight": OBS[:, 0], "species": ["cat"] * 400}, {}),
        ("score", "policy", ACTIONS, {"given": OBS[:400]}),
        ("score", "policy", ACTIONS[:400], {"given": OBS}),
        ("score", "policy", ACTIONS, {"given": OBS, "mask": changed(MASK, 300, False)}),
        ("score", "small-lm", changed(IDS, 140, [3, 10**6]), {}),
        ("score", "small-lm", TEXTS, {"end": [True] * 151}),
        ("sample", "policy", changed(OBS, 449, np.nan), {"n": 2}),
        ("sample", "arm", changed(OBS[:3, :3], 2, np.nan), {"n": 300}),
        ("sample", "policy", OBS, {"n": 0}),
        ("responsibilities", "policy", OBS, {}),
        ("score", "nope", OBS, {}),
    ],
)
def test_a_refusal_reads_as_if_the_call_were_whole(splitting, client, method, model, rows, options):
    found, wanted = (
        refusal(lambda c=c: getattr(c, method)(model, rows, **options)) for c in (splitting, client)
    )
    assert (found[0], found[1].partition("; the models")[0]) == (
        wanted[0],
        wanted[1].partition("; the models")[0],
    )


def test_a_row_that_is_too_large_by_itself_is_named(splitting):
    code, message = refusal(lambda: splitting.score("small-lm", changed(TEXTS, 99, "w3 " * 300)))
    assert code is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert message.startswith("row 99 alone:")
    assert "--max-call-rows" in message


def test_a_client_is_refused_only_once(strict, splitting):
    def refusals():
        return strict.metric("probserve_errors_total", model="policy", code="ResourceExhausted")

    splitting.sample("policy", OBS)
    before, requests = refusals(), splitting.stats().requests
    splitting.sample("policy", OBS[:50])
    assert splitting.stats().requests == requests + 1
    splitting.sample("policy:1", OBS[:300], n=2)
    assert refusals() == before


def test_the_clients_own_limit_splits_requests_and_answers(server, client):
    """An answer that is too large ends a shared stream, but fails none of the calls on it."""
    rows = np.random.default_rng(1).normal(size=(70_000, 4))

    async def together():
        async with AsyncClient(server.address, max_message_bytes=2 << 20) as small:
            return await asyncio.gather(
                small.sample("iris", n=70_000, seed=1),
                small.sample("small-lm", n=50, seed=1),
                small.score("iris", rows),
            )

    drawn, neighbour, scored = asyncio.run(together())
    assert_same(drawn, client.sample("iris", n=70_000, seed=1))
    assert_same(neighbour, client.sample("small-lm", n=50, seed=1))
    assert_same(scored, client.score("iris", rows))


def in_mid_call(strict, action):
    """A client that runs `action` before its eighth RPC, which is well into a split call."""
    rpcs = iter(range(1, 10_000))

    def before_each_rpc():
        if next(rpcs) == 8:
            action()

    return Client(strict.address, multiplex=False, traceparent=before_each_rpc)


@pytest.mark.parametrize(("keep", "version"), [("[1]", 1), ("[]", 2)], ids=["kept", "retired"])
def test_one_version_answers_across_a_swap(strict, splitting, keep, version):
    name = f"swapped-{version}"

    def serve(number):
        publish_marker(strict.root / name, number)
        wait_for(lambda: any((m.name, m.version) == (name, number) for m in splitting.models()))

    serve(1)
    (strict.root / name / "config.toml").write_text(f"keep = {keep}")
    with in_mid_call(strict, lambda: serve(2)) as interrupted:
        result = interrupted.sample(name, OBSERVATION, n=2000, greedy=True)
    assert splitting.model(name).version == 2
    assert (result.version, set(result.values.ravel())) == (version, {version})


def publish_table(strict, caller, name, rows):
    frame = pd.DataFrame(rows).add_prefix("x").assign(id=[f"k{i}" for i in range(len(rows))])
    frame.assign(text=[f"{text} w2" for text in TEXTS * 3]).to_csv(
        strict.root.parent / "rows.csv", index=False
    )
    version = len(list(strict.root.glob(f"{name}/[0-9]*"))) + 1
    flags = ("--key", "id", "--array", "state=x0,x1,x2,x3", "--to", strict.root / name)
    cli("import", "table", strict.root.parent / "rows.csv", *flags)
    wait_for(lambda: any((m.name, m.version) == (name, version) for m in caller.models()))


def test_rows_of_a_table(strict, splitting, client):
    publish_table(strict, splitting, "states", OBS)
    picks = np.arange(450)[::-1]
    keys = [f"k{index}" for index in picks]
    wanted = client.sample("policy", OBS[picks], seed=1)
    for chosen in ({"indices": picks}, {"keys": keys}):
        found = splitting.sample("policy", TableRows("states", "state", **chosen), seed=1)
        assert (found.given_table, found.actions.tolist()) == ("states:1", wanted.actions.tolist())

    texts = splitting.score("small-lm", TableRows("states", "text", indices=range(150)))
    assert_near(texts.log_prob, client.score("small-lm", [f"{t} w2" for t in TEXTS]).log_prob, 1e-4)
    strangers = TableRows("states", "state", keys=changed(keys, 333, "nobody"))
    code, message = refusal(lambda: splitting.sample("policy", strangers))
    assert (code, message[:30]) == (grpc.StatusCode.NOT_FOUND, "given: row 333 names the key '")


@pytest.mark.parametrize(("keep", "version"), [("[1]", 1), ("[]", 2)], ids=["kept", "retired"])
def test_one_table_is_read_across_a_swap(strict, splitting, client, keep, version):
    name, picks = f"table-{version}", np.arange(2000) % 450
    publish_table(strict, splitting, name, OBS)
    (strict.root / name / "config.toml").write_text(f"keep = {keep}")
    with in_mid_call(
        strict, lambda: publish_table(strict, splitting, name, 2 * OBS)
    ) as interrupted:
        result = interrupted.score("policy", picks % 2, TableRows(name, "state", indices=picks))
    assert (splitting.model(name).version, result.given_table) == (2, f"{name}:{version}")
    wanted = client.score("policy", picks % 2, version * OBS[picks])
    assert_near(result.log_prob, wanted.log_prob, 1e-4)
