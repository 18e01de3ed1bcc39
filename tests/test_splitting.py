"""Calls over a server's limits. The reference is the session's server, which takes them whole."""

import asyncio
import re
import shutil

import grpc
import numpy as np
import pandas as pd
import pytest

from probserve import AsyncClient, CallLimits, Client, Error, TableRows, tensors
from probserve.v1 import inference_pb2 as pb
from probserve.v1.models_pb2 import GetModelResponse
from tests.support.cases import assert_near
from tests.support.markers import OBSERVATION, publish_marker
from tests.support.server import Server, cli, wait_for
from tests.support.stand_in import stand_in
from tests.support.synthetic_policies import AGENTS, take

pytestmark = pytest.mark.slow

MODELS = ("small-lm", "pets", "mix-full", "policy", "arm", "squashed", "mapping", "recurrent")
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
GRIDS, MAPPINGS, STEPS = (AGENTS[name].observations(450) for name in MODELS[-3:])
MOVES, SWITCHES = AGENTS["squashed"].actions(450), AGENTS["mapping"].actions(450)
STATES, STARTS = rng.normal(size=(450, 32)).astype(np.float32), rng.random(450) < 0.02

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
    "alternatives": ("score", "small-lm", TEXTS, {"top_logprobs": 2, "end": False}),
    "stops": ("sample", "small-lm", TEXTS[:30], {"max_tokens": 5, "stop": "1", "top_logprobs": 2}),
    "shaped rows": ("sample", "squashed", GRIDS, {}),
    "one shaped row": ("sample", "squashed", GRIDS[0], {"n": 450}),
    "mappings": ("sample", "mapping", MAPPINGS | {"mission": "go"}, {"mask": MASK[:, [0, 2] * 3]}),
    "one mapping": ("score", "mapping", SWITCHES, {"given": take(MAPPINGS, 0)}),
    "states": ("sample", "recurrent", STEPS, {"state": STATES}),
    "a trajectory": (
        *("score", "recurrent", MOVES),
        {"given": STEPS, "state": STATES[0], "episode_start": STARTS},
    ),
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
            if type(expected) is list:
                assert got == expected
            elif np.asarray(expected).dtype.kind == "f":
                assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
                assert_near(got, expected, 1e-4)
            else:
                np.testing.assert_array_equal(got, expected, strict=True)


def refusal(call):
    with pytest.raises(Error) as caught:
        call()
    return caught.value.code, caught.value.message, caught.value.reason, caught.value.details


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
        ("score", "policy", ACTIONS, {"given": np.full((1, 4), np.nan)}),
        ("score", "small-lm", changed(IDS, 140, [3, 10**6]), {}),
        ("score", "small-lm", TEXTS, {"end": [True] * 151}),
        ("sample", "policy", changed(OBS, 449, np.nan), {"n": 2}),
        ("sample", "arm", changed(OBS[:3, :3], 2, np.nan), {"n": 300}),
        ("sample", "policy", OBS, {"n": 0}),
        ("sample", "squashed", GRIDS[:, 0], {}),
        ("sample", "mapping", MAPPINGS | {"goal": MAPPINGS["goal"][:400]}, {}),
        ("sample", "mapping", MAPPINGS | {"map": MAPPINGS["map"][:, 0]}, {}),
        ("sample", "mapping", MAPPINGS | {"goal": changed(MAPPINGS["goal"], 431, 9)}, {}),
        ("sample", "mapping", {"position": OBS[:, :3]}, {}),
        ("score", "recurrent", MOVES, {"given": STEPS, "episode_start": [True]}),
        ("score", "recurrent", MOVES, {"given": STEPS, "state": STATES, "episode_start": STARTS}),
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
    assert found[2:] == wanted[2:]


def test_a_row_that_is_too_large_by_itself_is_named(splitting):
    texts = changed(TEXTS, 99, "w3 " * 300)
    code, message, reason, details = refusal(lambda: splitting.score("small-lm", texts))
    assert (code, reason) == (grpc.StatusCode.RESOURCE_EXHAUSTED, "CALL_TOO_LARGE")
    assert (details["row"], details["limit"]) == (99, 200)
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


def test_published_limits_spare_the_refusal(strict, splitting):
    def refusals():
        return strict.metric("probserve_errors_total", code="ResourceExhausted")

    before = refusals()
    with Client(strict.address) as fresh:
        assert len(fresh.sample("policy", OBS[0], n=10_001).actions) == 10_001
    assert splitting.model("policy").limits == CallLimits(180, 12_000, 11_000)
    splitting.sample("policy", OBS[:300])
    assert refusals() == before


def test_only_the_first_large_call_asks_for_the_limits(server):
    def lookups():
        return server.metric("grpc_server_started_total", grpc_method="GetModel")

    with Client(server.address) as fresh:
        before = lookups()
        fresh.sample("policy", np.zeros((1000, 4)))
        fresh.sample("small-lm", TEXTS, max_tokens=2)
        assert lookups() == before
        requests = fresh.stats().requests
        for _ in range(3):
            fresh.sample("policy", np.zeros((60_000, 4)))
        assert (lookups(), fresh.stats().requests) == (before + 1, requests + 3)


class Reticent:
    """A server that publishes no limits, and gives no reason when `admits(rows)` is false."""

    def __init__(self, admits):
        self.admits, self.calls, self.lookups = admits, [], 0

    def serve(self):
        return stand_in(Score=self._score, GetModel=self._get_model)

    def _score(self, request, rpc):
        rows = np.atleast_2d(tensors.read(request.values.tensor))
        self.calls.append(len(rows))
        if not self.admits(len(rows)):
            rpc.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "1 rows; the limit is 1")
        if np.isnan(rows).any():
            rpc.abort(grpc.StatusCode.INVALID_ARGUMENT, f"row {np.isnan(rows[:, 0]).argmax()}")
        response = pb.ScoreResponse(version=1)
        tensors.write(response.log_prob, rows[:, 0])
        return response

    def _get_model(self, *_):
        self.lookups += 1
        version = {"version": 1, "state": "VERSION_STATE_SERVING", "values": {"width": 4}}
        return GetModelResponse(model={"name": "m", "default_version": 1, "versions": [version]})


def test_a_refusal_without_a_reason_is_met_by_halving():
    reticent = Reticent(lambda rows: rows <= 60)
    with reticent.serve() as address, Client(address) as caller:
        assert caller.score("m", OBS).log_prob.tolist() == OBS[:, 0].tolist()
        assert len(reticent.calls) <= 14
        message = refusal(lambda: caller.score("m", changed(OBS, 400, np.nan)))[1]
        assert sum(map(int, re.findall(r"row (\d+)", message))) == 400

        reticent.admits, reticent.calls = bool, []
        caller.score("m", OBS)
        assert reticent.calls == [450]


@pytest.mark.parametrize(
    ("room", "most_calls"),
    [([0] * 99, 2), ([1] * 99, 10), ([250, 250, 250] + [0] * 99, 5)],
    ids=["full", "all but full", "filling"],
)
def test_a_full_queue_without_a_reason_gets_few_calls(room, most_calls):
    reticent = Reticent(lambda rows: rows <= room[len(reticent.calls) - 1])
    with reticent.serve() as address, Client(address) as caller:
        code = refusal(lambda: caller.score("m", np.tile(OBS, (1 if room[0] > 1 else 9, 1))))[0]
    assert code is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert len(reticent.calls) <= most_calls


def test_a_full_queue_without_a_reason_gets_each_row_once():
    reticent = Reticent(lambda _: False)
    with reticent.serve() as address, Client(address) as caller:
        for row in OBS[:20]:
            refusal(lambda row=row: caller.score("m", row))
    assert (len(reticent.calls), reticent.lookups) == (20, 1)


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
    code, message, *cause = refusal(lambda: splitting.sample("policy", strangers))
    assert cause == ["KEY_NOT_FOUND", {"field": "given", "row": 333}]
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
