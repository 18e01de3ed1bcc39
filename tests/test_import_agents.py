"""Stable-Baselines agents, against that library's own outputs."""

import base64
import functools
import io
import json
import os
import pickle
import shutil
import sys
import types
import zipfile

import cloudpickle
import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

from tests.support import cases
from tests.support.server import cli

NORMALISED, PLAIN = cases.AGENTS["a2c-leaky"], cases.AGENTS["sde"]


def run(source, tmp_path, *flags, ok=True):
    return cli("import", "policy", source, "--to", tmp_path / "p", *flags, ok=ok).output


@pytest.fixture(scope="module")
def served(staging):
    imports = {}
    for name, folder in cases.AGENTS.items():
        case = cases.expected(folder)
        imports[name] = [folder / case["artefact"], *case.get("flags", ())]
    staging.import_models("policy", imports)
    return staging.client


@pytest.mark.parametrize("name", cases.AGENTS)
def test_reference_case(served, name):
    cases.assert_policy_matches(served, name, cases.expected(cases.AGENTS[name]))


def test_draws_have_the_state_dependent_variance_and_stay_in_bounds(served):
    case = cases.expected(PLAIN)
    drawn = served.sample("sde", given=case["observations"][:4], n=5000, seed=1)
    log_std = np.log(drawn.values.reshape(4, 5000, 2).std(axis=1))
    cases.assert_near(log_std.sum(axis=1) + np.log(2 * np.pi * np.e), case["entropy"][:4], 0.05)
    assert_array_equal(drawn.actions, np.clip(drawn.values, [-2, 0], [3, 1]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("projected-lstm", "an LSTM with `proj_size`"),
        ("crossq-sde", "CrossQ with both gSDE"),
        ("sde-network", "sde_net_arch"),
        ("offset-actions", "starts at -1"),
        ("prelu", "activation PReLU"),
        ("own-extractor", "features_extractor_class Doubling"),
        ("own-forward", "its own `forward`"),
        ("inherited", "its own `_get_action_dist_from_latent`, from Sharper"),
    ],
)
def test_an_unsupported_agent_is_refused_by_name(tmp_path, name, cause):
    assert cause in run(cases.DATA / f"agents/refused/{name}.zip", tmp_path, ok=False)
    assert not (tmp_path / "p").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--activation relu",
        "--alpha 1",
        "--layers a",
        "--value-layers a",
        "--log-std a",
        "--categorical",
        "--assume-mlp",
        "--weights raw",
        "--action-low 0",
        "--action-high 0",
        "--epsilon 0",
        "--q-values",
        "--deterministic",
        "--squash",
        "--noise-std 1",
    ],
)
def test_a_flag_that_the_file_settles_is_refused(tmp_path, flags):
    assert f"{flags.split()[0]} does not apply" in run(PLAIN, tmp_path, *flags.split(), ok=False)


def test_the_activation_of_an_own_class_is_not_guessed(tmp_path):
    assert "add --activation" in run(cases.AGENTS["own-class"], tmp_path, ok=False)


def lay_out(folder, agents, statistics):
    for names, source in ((agents, "model.zip"), (statistics, "vecnormalize.pkl")):
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(NORMALISED / source, folder / name)
    return folder / agents[0]


@pytest.mark.parametrize(
    ("agents", "statistics"),
    [
        (["ppo.zip"], ["anything.pkl"]),
        (["Env-v1.zip", "b.zip"], ["Env-v1/vecnormalize.pkl", "b/vecnormalize.pkl"]),
        (["a.zip", "b.zip"], ["a_vec_normalize.pkl", "b_vec_normalize.pkl"]),
        (
            ["rl_model_8_steps.zip", "rl_model_80_steps.zip"],
            ["rl_model_vecnormalize_8_steps.pkl", "rl_model_vecnormalize_80_steps.pkl"],
        ),
    ],
)
def test_the_agents_own_statistics_are_found(tmp_path, caplog, agents, statistics):
    assert "normalised" in run(lay_out(tmp_path, agents, statistics).with_suffix(""), tmp_path)
    assert f"normalised with {tmp_path / statistics[0]}" in caplog.text


@pytest.mark.parametrize(
    ("agents", "statistics", "cause"),
    [
        (["a.zip"], [], "trained behind a VecNormalize"),
        (["a.zip", "b.zip"], ["b_vecnormalize.pkl"], "trained behind a VecNormalize"),
        (["best_model.zip"], ["Env-v1/vecnormalize.pkl"], "nearby: "),
        (["a.zip"], ["one.pkl", "two.pkl"], "several files of statistics"),
    ],
)
def test_missing_or_doubtful_statistics_stop_the_import(tmp_path, agents, statistics, cause):
    agent = lay_out(tmp_path, agents, statistics)
    assert cause in run(agent, tmp_path, ok=False)
    assert "normalised" in run(agent, tmp_path, "--normalize", NORMALISED / "vecnormalize.pkl")
    assert "normalised" not in run(agent, tmp_path, "--no-normalize")


def test_statistics_that_are_not_used_are_pointed_out(tmp_path, caplog):
    shutil.copy(PLAIN / "model.zip", lay_out(tmp_path, ["a.zip"], ["vecnormalize.pkl"]))
    unused = [(NORMALISED, "--no-normalize"), (cases.AGENTS["sde-expln"],), (tmp_path / "a.zip",)]
    for source, *flags in unused:
        caplog.clear()
        assert "normalised" not in run(source, tmp_path, *flags)
        assert "vecnormalize.pkl" in caplog.text and "NOT used" in caplog.text


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("place", ["lr_schedule", "action_space", "policy.pth", "statistics"])
def test_no_pickle_in_an_agent_runs(tmp_path, place):
    agent = lay_out(tmp_path, ["a.zip"], ["vecnormalize.pkl"])
    hostile = pickle.dumps(MakesFolder(tmp_path / "ran"))
    with zipfile.ZipFile(agent) as archive:
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
    data[place] = {":serialized:": base64.b64encode(hostile).decode()}
    with zipfile.ZipFile(agent, "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", hostile if place == "policy.pth" else weights)
    if place == "statistics":
        (tmp_path / "vecnormalize.pkl").write_bytes(hostile)
    is_unread = place == "lr_schedule"
    assert ("mkdir" in run(agent, tmp_path, ok=is_unread)) != is_unread
    assert not (tmp_path / "ran").exists()


def test_an_unpacked_zip_is_read(tmp_path):
    shutil.unpack_archive(PLAIN / "model.zip", tmp_path / "agent")
    assert "3-6-5-2 leaky_relu (slope 0.3)" in run(tmp_path / "agent", tmp_path)


@pytest.fixture
def old_class(monkeypatch):
    """Makes a class that pickles under a name from a library that is not installed."""

    def make(qualified):
        module, _, name = qualified.rpartition(".")
        for package in {module.partition(".")[0], module} - sys.modules.keys():
            monkeypatch.setitem(sys.modules, package, types.ModuleType(package))
        setattr(sys.modules[module], name, type(name, (), {"__module__": module}))
        return getattr(sys.modules[module], name)

    return make


SB2_SHAPES = {
    "shared_fc0": (3, 4), "pi_fc0": (4, 4), "vf_fc0": (4, 4), "vf_fc1": (4, 5), "vf": (5, 1),
    "pi": (4, 2), "q": (5, 2),
}  # fmt: skip
SB2_ARRAYS = {
    f"model/{name}/{part}:0": np.full(shape[part == "b" :], index, "f4")
    for index, (name, shape) in enumerate(SB2_SHAPES.items())
    for part in "wb"
}


def write_sb2(path, policy, form="list", **keywords):
    spaces = gymnasium.spaces
    settings = {"observation_space": spaces.Box(0, 1, (3,)), "action_space": spaces.Discrete(2)}
    settings |= {"policy": policy, "policy_kwargs": keywords}
    if form != "zip":
        arrays = list(SB2_ARRAYS.values()) if form == "list" else SB2_ARRAYS
        path.write_bytes(cloudpickle.dumps((settings, arrays)))
        return path
    encoded = {
        name: base64.b64encode(cloudpickle.dumps(v)).decode() for name, v in settings.items()
    }
    np.savez(parameters := io.BytesIO(), **SB2_ARRAYS)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps({k: {":serialized:": v} for k, v in encoded.items()}))
        archive.writestr("parameters", parameters.getvalue())
    return path


@pytest.mark.parametrize("form", ["list", "named", "zip"])
def test_each_form_of_stable_baselines_2(tmp_path, old_class, form):
    policy = old_class("stable_baselines.common.policies.MlpPolicy")
    layout = [4, {"pi": [4], "vf": [4, 5]}]
    relu = old_class("tensorflow_core.ops.relu")
    agent = write_sb2(tmp_path / "agent", policy, form, net_arch=layout, act_fun=relu)
    assert "3-4-4-2 relu" in run(agent, tmp_path)
    stored = load_file(tmp_path / "p/1/weights.safetensors")
    assert [stored[f"actor.{i}.kernel"].max() for i in range(3)] == [0, 1, 5]
    assert [stored[f"critic.{i}.bias"].max() for i in range(4)] == [0, 2, 3, 4]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("stable_baselines.common.policies.MlpLstmPolicy", "recurrent"),
        ("stable_baselines.sac.policies.MlpPolicy", "SAC"),
        ("stable_baselines.common.policies.MlpPolicy", "fit 0 layouts"),
        ("zoo.CustomPolicy", "unnamed arrays fit 5 layouts"),
    ],
)
def test_an_old_agent_that_cannot_be_read_exactly(tmp_path, old_class, policy, cause):
    assert cause in run(write_sb2(tmp_path / "a.pkl", old_class(policy)), tmp_path, ok=False)


SB3_POLICY = "stable_baselines3.common.policies.ActorCriticPolicy"


def in_script(*bases, **members):
    """A class of the training script, which cloudpickle embeds."""
    return type("Mine", bases, {"__module__": "__main__"} | members)


def with_fields(tmp_path, **fields):
    """A real agent with other settings, which are encoded as Stable-Baselines3 does."""
    with zipfile.ZipFile(cases.AGENTS["own-class"] / "model.zip") as archive:
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
    for name, value in fields.items():
        listed = {key: str(item) for key, item in getattr(value, "__dict__", value).items()}
        data[name] = {":serialized:": base64.b64encode(cloudpickle.dumps(value)).decode()} | listed
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", weights)
    return tmp_path / "a.zip"


@pytest.mark.parametrize(
    "make",
    [
        lambda base: in_script(in_script(in_script(base, predict=lambda self: 0))),
        lambda base: in_script(in_script(in_script(predict=lambda self: 0), base)),
        lambda base: in_script(in_script(base, predict=property(lambda self: 0))),
        lambda base: in_script(base, predict=functools.partial(max, 0)),
    ],
    ids=["grandparent", "mixin", "property", "no-function"],
)
def test_an_override_is_refused_wherever_it_is(tmp_path, old_class, make):
    agent = with_fields(tmp_path, policy_class=make(old_class(SB3_POLICY)))
    flags = "--activation=relu", "--assume-mlp"
    assert "its own `predict`" in run(agent, tmp_path, *flags, ok=False)


def starts_with(base, **keywords):
    return in_script(base, __init__=lambda self: base.__init__(self, **keywords))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda base, named: named("agents.Mine"), "does not show its code"),
        (lambda base, named: in_script(named("agents.Mixin"), base), "depends on agents.Mixin"),
        (lambda base, named: in_script(starts_with(base, squash_output=1)), "`squash_output`"),
        (
            lambda base, named: starts_with(base, features_extractor_class=in_script()),
            "`features_extractor_class`",
        ),
    ],
)
def test_a_class_that_may_be_no_mlp_is_asked_about(tmp_path, old_class, make, cause):
    agent = with_fields(tmp_path, policy_class=make(old_class(SB3_POLICY), old_class))
    refusal = run(agent, tmp_path, "--activation=relu", ok=False)
    assert cause in refusal and "add --assume-mlp" in refusal
    assert "3-6-5-2 relu" in run(agent, tmp_path, "--activation=relu", "--assume-mlp")


def test_a_slope_that_own_code_may_set_is_asked_for(tmp_path, old_class):
    base, leaky = old_class(SB3_POLICY), old_class("torch.nn.modules.activation.LeakyReLU")
    for fields in (
        {"policy_class": starts_with(base, activation_fn=functools.partial(leaky, 0.3))},
        {"policy_kwargs": {"activation_fn": lambda: leaky(0.3)}},
        {"policy_kwargs": {"activation_fn": old_class("agents.Leaky")}},
    ):
        agent, flag = with_fields(tmp_path, **fields), "--activation=leaky_relu"
        assert "add --negative-slope" in run(agent, tmp_path, flag, ok=False)
        assert "(slope 0.3)" in run(agent, tmp_path, flag, "--negative-slope=0.3")


def test_a_recorded_activation_that_the_class_may_replace_is_asked_for(tmp_path, old_class):
    tanh, elu = (old_class(f"torch.nn.modules.activation.{name}") for name in ("Tanh", "ELU"))
    own = starts_with(old_class(SB3_POLICY), activation_fn=elu)
    agent = with_fields(tmp_path, policy_class=own, policy_kwargs={"activation_fn": tanh})
    assert "add --activation" in run(agent, tmp_path, ok=False)


@pytest.mark.parametrize("form", ["named", "zip"])
def test_an_own_class_of_stable_baselines_2(tmp_path, old_class, form):
    base = old_class("stable_baselines.common.policies.FeedForwardPolicy")
    relu, path = old_class("tensorflow_core.ops.relu"), tmp_path / "agent"
    write_sb2(path, in_script(in_script(base, step=lambda self: 0)), form, act_fun=relu)
    assert "its own `step`" in run(path, tmp_path, ok=False)
    write_sb2(path, old_class("zoo.CustomPolicy"), form, act_fun=relu)
    assert "add --assume-mlp" in run(path, tmp_path, ok=False)
    write_sb2(path, starts_with(base, feature_extraction="mlp"), form)
    assert "3-4-4-2 leaky_relu, " in run(path, tmp_path, "--activation=leaky_relu")


def test_a_subclass_of_vecnormalize_is_not_taken_for_it(tmp_path, old_class):
    (tmp_path / "s.pkl").write_bytes(pickle.dumps(old_class("wrappers.VecNormalize")()))
    refusal = run(PLAIN, tmp_path, "--normalize", tmp_path / "s.pkl", ok=False)
    assert "'wrappers.VecNormalize' is not supported" in refusal


def test_a_clip_that_gymnasium_does_not_have_is_pointed_out(tmp_path, caplog):
    moments = gymnasium.wrappers.utils.RunningMeanStd(shape=(3,))
    moments.update(np.eye(3))
    (tmp_path / "s.pkl").write_bytes(pickle.dumps(moments))
    run(PLAIN, tmp_path, "--normalize", tmp_path / "s.pkl")
    assert "Gymnasium does not clip" in caplog.text
