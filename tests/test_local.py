"""`load`: a model in this process, beside SciPy's answers and a server's."""

import asyncio
import gc
import itertools
import os
import pickle
import shutil
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from probserve import Error, TableRows
from probserve_server import load, publish
from probserve_server.models.policy.model import Policy
from probserve_server.server.config import DEMO
from tests.support import cases, synthetic
from tests.support.cases import assert_near
from tests.support.synthetic import PETS

pytestmark = pytest.mark.slow

KENNEL = pd.DataFrame({"species": ["cat", None, "dodo"], "weight": [3.5, 20.0, np.nan]})
STATE = np.array([0.1, 0.0, -0.2, 0.3], np.float32)


@pytest.fixture(scope="module")
def local(repository):
    """Some of the server's models, by name."""
    names = ("pets", "small-lm", "cartpole")
    models = {name: load(repository / name) for name in names}
    yield models
    for model in models.values():
        model.close()


@pytest.fixture
def small_pieces(local, monkeypatch):
    for model in local.values():
        monkeypatch.setattr(model, "_piece_cost", 7)


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    assert vars(found).keys() == vars(wanted).keys()
    for name, value in vars(wanted).items():
        own = getattr(found, name)
        assert type(own) is type(value), name
        for a, b in zip(own, value, strict=True) if type(value) is list else [(own, value)]:
            if isinstance(b, np.ndarray):
                assert a.dtype == b.dtype, name
                assert_near(a, b, 1e-5)
            else:
                assert a == b, name


def refusal(call, *arguments, **options):
    with pytest.raises(Error) as caught:
        call(*arguments, **options)
    return caught.value


CALLS = [
    ("pets", "score", KENNEL, {}),
    ("pets", "score", KENNEL.iloc[0], {}),
    ("pets", "score", [{"weight": 3.5, "species": "dog"}] * 9, {"given": {"species": "dog"}}),
    ("pets", "score", np.array([[4, 1]] * 9, np.uint8), {}),
    ("pets", "responsibilities", pd.concat([KENNEL] * 5), {"impute": True}),
    ("pets", "sample", None, {"n": 20, "seed": 2**64 - 1}),
    ("pets", "sample", KENNEL[:2], {"n": np.int64(9), "seed": 5, "row_offset": 3, "greedy": False}),
    ("cartpole", "sample", STATE, {"seed": 0}),
    ("cartpole", "sample", np.tile(STATE, (10, 1)), {"seed": 1, "mask": [[0, 1], [1, 1]] * 5}),
    ("cartpole", "score", 1, {"given": STATE.tolist()}),
    ("cartpole", "score", pd.Series([0, 1] * 6), {"given": STATE}),
    ("small-lm", "score", ["w3 w9", "", "nothing known"] * 3, {"end": [1, 0, 1] * 3}),
    ("small-lm", "score", [[5, 6], [8], []] * 3, {"given": "w4"}),
    ("small-lm", "sample", ["w3", "w4 w5"], {"n": 3, "max_tokens": 3, "seed": 7, "top_p": 0.9}),
    ("small-lm", "score", ["w3 w9", ""] * 3, {"end": False, "top_logprobs": 2}),
    ("small-lm", "sample", None, {"n": 5, "seed": 7, "stop": ["1", "2"], "top_logprobs": 2}),
]


@pytest.mark.parametrize("in_pieces", [False, True], ids=["whole", "in pieces"])
@pytest.mark.parametrize(("name", "method", "rows", "options"), CALLS)
def test_results_are_a_servers(local, client, request, in_pieces, name, method, rows, options):
    if in_pieces:
        request.getfixturevalue("small_pieces")
    wanted = getattr(client, method)(name, rows, **options)
    assert_same(getattr(local[name], method)(rows, **options), wanted)


MISTAKES = [
    ("pets", "score", pd.concat([KENNEL] * 4).assign(species=["cat"] * 11 + ["emu"]), {}),
    ("pets", "score", np.zeros((20, 3)), {}),
    ("pets", "score", np.zeros((20, 2)), {"given": np.zeros((9, 2))}),
    ("pets", "score", [], {}),
    ("pets", "score", None, {}),
    ("pets", "score", b"12", {}),
    ("pets", "sample", None, {"temperature": 2}),
    ("pets", "sample", None, {"n": 0}),
    ("pets", "sample", None, {"n": 1.5}),
    ("pets", "sample", None, {"seed": -1}),
    ("cartpole", "responsibilities", STATE, {}),
    ("cartpole", "sample", [STATE] * 15 + [STATE * np.nan], {}),
    ("cartpole", "sample", STATE, {"timeout": 0}),
    ("cartpole", "sample", STATE, {"timeout": np.nan}),
    ("small-lm", "score", [[1, 2]] * 9 + [[10**6]], {}),
    ("small-lm", "score", "\ud800", {}),
]


@pytest.mark.parametrize(("name", "method", "rows", "options"), MISTAKES)
def test_errors_are_a_servers(local, client, small_pieces, name, method, rows, options):
    wanted = refusal(getattr(client, method), name, rows, **options)
    found = refusal(getattr(local[name], method), rows, **options)
    assert (found.code, found.reason, found.details) == (wanted.code, wanted.reason, wanted.details)
    if "timeout" not in options:  # gRPC has its own words for that.
        assert found.message == wanted.message


def test_a_long_column_is_refused_however_its_name_is_spelled(local, small_pieces):
    error = refusal(local["pets"].score, {"species": ["cat"] * 14, "Weight": np.ones(21)})
    assert "has shape [14]; expected [21]" in error.message


@pytest.mark.parametrize("options", [{"device": None}, {"threads": 0}, {"threads": "2"}])
def test_a_bad_setting_is_an_error_of_ours(options):
    assert next(iter(options)) in refusal(load, DEMO / "iris", **options).message


def test_a_bad_path_is_an_error_of_ours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "too long" in refusal(load, "x" * 300).message
    assert "is empty" in refusal(publish, "model.json", "").message


def test_an_unknown_option_is_a_type_error(local):
    with pytest.raises(TypeError, match="sed"):
        local["pets"].sample(sed=1)


def test_the_description_is_a_servers(local, client):
    assert local["pets"].info == client.model("pets").serving("pets")
    assert (local["pets"].name, local["pets"].version) == ("pets", 1)


def test_streamed_tokens_are_a_servers(local, client, small_pieces):
    call = {"given": ["w3", "w4 w5"], "n": 2, "max_tokens": 3, "seed": 7, "top_logprobs": 2}
    found, wanted = (
        sorted(tokens, key=lambda token: token.row)
        for tokens in (
            local["small-lm"].stream_sample(**call),
            client.stream_sample("small-lm", **call),
        )
    )
    assert [(t.row, t.text, t.top_tokens, t.seed, t.version) for t in found] == [
        (t.row, t.text, t.top_tokens, t.seed, t.version) for t in wanted
    ]
    assert_near([t.log_prob for t in found], [t.log_prob for t in wanted], 1e-5)
    assert refusal(next, local["pets"].stream_sample()).reason == "UNSUPPORTED_METHOD"


def test_a_stream_that_is_not_being_read_holds_up_nothing(local):
    lm = local["small-lm"]
    tokens = lm.stream_sample(n=4, max_tokens=5, seed=3)
    found = [next(tokens)]
    with ThreadPoolExecutor(1) as pool:
        whole = pool.submit(lm.sample, n=4, max_tokens=5, seed=3).result(60)
    found = sorted([*found, *tokens], key=lambda token: token.row)
    assert [token.token_id for token in found] == np.concatenate(whole.token_ids).tolist()
    assert len(found) > 4  # There was more than one step.


def test_pieces_share_a_seed_that_replays_the_call(local, small_pieces):
    first = local["pets"].sample(n=30)
    assert_array_equal(local["pets"].sample(n=30, seed=first.seed).values, first.values)


def test_a_million_rows_take_little_more_memory_than_their_results(local):
    few = PETS.rows(1000).astype(np.float32)
    frame = pd.DataFrame(np.tile(few, (1000, 1)), columns=["weight", "species"])
    tracemalloc.start()
    try:
        scored = local["pets"].score(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_near(scored.log_prob[-1000:], PETS.log_prob(few.astype(float)), 1e-9)
    assert peak < 3 * scored.log_prob.nbytes + (6 << 20)


def test_results_share_memory_with_nothing(local):
    rows = PETS.rows(4)
    filled = local["pets"].responsibilities(rows, impute=True)
    assert not np.shares_memory(filled.imputed, rows)
    # The model keeps its results for a while, to count them later.
    for _ in range(200):
        drawn = local["cartpole"].sample(STATE, seed=1)
        arrays = [value for value in vars(drawn).values() if isinstance(value, np.ndarray)]
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
        assert drawn.actions[0] in (0, 1)
        drawn.actions[:] = drawn.values[:] = -99


def test_threads_share_a_model_and_take_turns_at_it(local, monkeypatch):
    policy, inside, most = local["cartpole"], [], []
    wanted = [policy.sample(STATE, n=40, seed=seed).actions for seed in range(64)]
    prepare = Policy.prepare

    def watched(self, call):
        inside.append(call)
        most.append(len(inside))
        threading.Event().wait(0.001)
        return prepare(self, inside.pop())

    monkeypatch.setattr(Policy, "prepare", watched)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda s: policy.sample(STATE, n=40, seed=s).actions, range(64)))
    assert_array_equal(found, wanted)
    assert max(most) == 1


def test_it_works_inside_a_running_event_loop():
    async def cell():
        with load(DEMO / "cartpole") as policy:
            return policy.score([0, 1], STATE).log_prob

    assert_near(np.exp(asyncio.run(cell())).sum(), 1, 1e-6)


def test_ctrl_c_at_any_moment_of_a_call_spoils_no_later_one(local):
    policy = local["cartpole"]
    wanted = policy.sample(STATE, seed=1)

    def interrupted(moment):
        """Python takes a signal as a function starts, and as a built-in one returns."""
        moments = itertools.count()

        def watch(frame, event, _):
            is_ours = "probserve" in frame.f_globals.get("__name__", "")
            if is_ours and event in ("call", "c_return") and next(moments) == moment:
                raise KeyboardInterrupt

        sys.setprofile(watch)
        try:
            policy.sample(STATE, seed=1)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    with ThreadPoolExecutor(1) as pool:
        for moment in itertools.takewhile(interrupted, range(2000)):
            assert_same(pool.submit(policy.sample, STATE, seed=1).result(60), wanted)
            last = moment
    assert 100 < last < 1999


def test_close_frees_the_model_and_ends_its_calls(monkeypatch):
    started, prepare = threading.Event(), Policy.prepare

    def watched(self, call):
        started.set()
        return prepare(self, call)

    with ThreadPoolExecutor(1) as pool, load(DEMO / "cartpole") as policy:
        model = weakref.ref(policy._stepper._parts[1].model)
        monkeypatch.setattr(Policy, "prepare", watched)
        monkeypatch.setattr(policy, "_piece_cost", 1)
        under_way = pool.submit(lambda: str(refusal(policy.sample, STATE, n=100_000)))
        assert started.wait(60)
    assert under_way.result() == "CANCELLED: the model is closed"
    assert refusal(policy.sample, STATE).code is grpc.StatusCode.CANCELLED
    policy.close()
    assert model() is None


def test_a_model_that_is_dropped_is_freed():
    policy = load(DEMO / "cartpole")
    model = weakref.ref(policy._stepper._parts[1].model)
    policy.sample(STATE)
    del policy
    gc.collect()
    assert model() is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_what_to_do(local):
    policy = local["cartpole"]
    with pytest.raises(TypeError, match="call `load` in each process"):
        pickle.dumps(policy)
    if (child := os.fork()) == 0:
        reasons = []
        try:
            reasons += [refusal(policy.sample, STATE).reason, refusal(load, DEMO / "iris").reason]
            policy.close()
        finally:
            os._exit(reasons != ["FORKED"] * 2)
    assert os.waitpid(child, 0)[1] == 0
    assert policy.sample(STATE).version == 1


def test_a_folder_is_read_as_a_server_reads_it(tmp_path, monkeypatch, caplog):
    for number in (1, 2, 3):
        shutil.copytree(DEMO / "cartpole/1", tmp_path / f"pole/{number}")
    (tmp_path / "pole/3/weights.safetensors").write_bytes(b"cut")
    monkeypatch.chdir(tmp_path)

    def version(source):
        with load(source) as model:
            assert model.name == "pole"
            return model.sample(STATE).version

    assert version("pole") == 2
    assert "pole:3 failed to load, so version 2 is used" in caplog.text
    config = tmp_path / "pole/config.toml"
    config.write_text("version = 1\n[labels]\ncanary = 2\nbroken = 3\n")
    assert [version(source) for source in ("pole", "pole:canary", "pole/2")] == [1, 2, 2]
    for source, reason, words in [
        ("pole:broken", "VERSION_FAILED", "weights.safetensors"),
        ("pole/3", "VERSION_FAILED", "weights.safetensors"),
        ("pole:9", "VERSION_NOT_FOUND", "it has: 1, 2, 3, canary, broken"),
        ("pile", "MODEL_NOT_FOUND", "pile does not exist"),
        (".", "INVALID_INPUT", "load one of its models: pole"),
    ]:
        error = refusal(load, source)
        assert (error.reason, words in error.message) == (reason, True), error
    for text, words in [("version = 7", "names version 7"), ("version =", "not valid")]:
        config.write_text(text)
        assert words in refusal(load, "pole").message
    assert "unknown device" in refusal(load, "pole/1", device="tpu").message
    assert refusal(load, "pole/1", threads=0).details == {"field": "threads"}


def test_a_foreign_source_is_loaded_as_it_lies():
    folder = cases.AGENTS["sb3-ppo-pendulum"]
    case = cases.expected(folder)
    with load(str(folder / "model.zip")) as agent:
        scored = agent.score(case["actions"], case["observations"])
    assert_near(-scored.log_prob, case["neg_logp"], 1e-4)
    assert 'publish(..., kind="policy")' in refusal(load, cases.POLICY["tf1-gaussian"]).message


def test_a_feature_table_is_found_beside_the_model(tmp_path):
    shutil.copytree(DEMO / "cartpole", tmp_path / "pole")
    states = np.random.default_rng(0).normal(size=(5, 4))
    np.savez(tmp_path / "states.npz", state=states)
    publish(tmp_path / "states.npz", tmp_path / "states")
    with load(tmp_path / "pole") as policy:
        found = policy.score([0, 1], TableRows("states", "state", indices=[4, 2]))
        assert found.given_table == "states:1"
        assert_near(found.log_prob, policy.score([0, 1], states[[4, 2]]).log_prob, 1e-6)
        absent = refusal(policy.sample, TableRows("stats", "state", indices=[0]))
    assert (absent.reason, absent.details) == ("MODEL_NOT_FOUND", {"field": "given"})
    assert "is a feature table" in refusal(load, tmp_path / "states").message


def test_more_tokens_than_a_server_takes_are_answered(local):
    ids = [[3, 9] * 10]
    found = local["small-lm"].score(ids * 5001, end=False).log_prob
    assert_near(found, [synthetic.SMALL_LM.log_probs(ids[0]).sum()] * 5001, 1e-4)


_GUEST = """
import gc, logging, os, signal, sys
import prometheus_client.metrics, psutil
from probserve_server import load, publish
import probserve_server.cli.main
assert "tensorflow" not in sys.modules
{prelude}
def settings():
    return (
        dict(os.environ), logging.root.handlers[:], logging.root.level,
        logging.getLogger("tensorflow").level, signal.getsignal(signal.SIGINT),
        signal.getsignal(signal.SIGTERM), gc.get_freeze_count(), gc.get_threshold(), gc.isenabled(),
        sys.getswitchinterval(), prometheus_client.metrics._use_created,
    )
before = settings()
with load(sys.argv[1]) as iris:
    print(iris.score([5.1, 3.5, 1.4, 0.2]).log_prob[0])
    assert not psutil.Process().net_connections()
assert settings() == before
import keras, tensorflow as tf
assert tf.executing_eagerly() and keras.layers.Dense(2)(tf.ones((1, 3))).shape == (1, 2)
"""
_TENSORFLOWS = ("TF", "XLA", "HDF5", "TPU", "ENABLE_RUNTIME")
_TRAINS = """
import keras, numpy as np
net = keras.Sequential([keras.layers.Dense(1)])
net.compile("sgd", "mse")
net.fit(np.ones((4, 2)), np.ones(4), verbose=0)
"""


@pytest.mark.parametrize("prelude", ["", _TRAINS], ids=["fresh", "after Keras"])
def test_the_host_program_is_left_as_it_was(client, prelude):
    ended = subprocess.run(
        [sys.executable, "-c", _GUEST.format(prelude=prelude), DEMO / "iris"],
        env={k: v for k, v in os.environ.items() if not k.startswith(_TENSORFLOWS)},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert "changed by setting" not in ended.stderr if prelude else not ended.stderr
    assert_near([float(ended.stdout)], client.score("iris", [5.1, 3.5, 1.4, 0.2]).log_prob, 1e-9)
