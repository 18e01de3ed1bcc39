"""`probserve import policy`."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support import cases
from tests.support.server import cli
from tests.support.synthetic import dense_variables, write_checkpoint

ACTOR = "policy/actor/dense,policy/actor/dense_1,policy/actor/dense_2"
CRITIC = ACTOR.replace("actor", "critic")


def run(source, tmp_path, *flags, ok=True):
    return cli("import", "policy", source, "--to", tmp_path / "p", *flags, ok=ok).output


@pytest.mark.parametrize("name", cases.POLICY)
def test_the_chain_is_found_once_the_other_layers_are_named(repository, tmp_path, name):
    run(cases.POLICY[name], tmp_path, *cases.policy_flags(cases.expected(cases.POLICY[name]))[2:])
    found, named = (
        json.loads((p / "1/model.json").read_text()) for p in (tmp_path / "p", repository / name)
    )
    assert (found["files"], found["architecture"]) == (named["files"], named["architecture"])


@pytest.mark.parametrize(
    ("layers", "flags", "sizes"),
    [
        (
            {"dense": (4, 5)} | {f"dense_{i}": (5 + i // 11, 5 + i // 10) for i in range(1, 12)},
            (),
            f"4-{'5-' * 10}6-6",
        ),
        ({"fc1": (4, 8), "fc2": (8, 8), "action": (8, 2)}, (), "4-8-8-2"),
        ({"h": (4, 8), "pi": (8, 3), "v": (8, 1)}, ("--value-layers", "h,v"), "4-8-3"),
    ],
)
def test_other_chains(tmp_path, layers, flags, sizes):
    source = write_checkpoint(tmp_path / "run/model", dense_variables(layers))
    assert f"policy, {sizes} relu" in run(source, tmp_path, "--activation", "relu", *flags)


@pytest.mark.parametrize(
    ("layers", "offered"),
    [
        (
            {"dense": (4, 8), "dense_1": (8, 4), "dense_2": (4, 8), "dense_3": (8, 1)},
            "dense,dense_1  (4-8-4)",
        ),
        ({"in": (4, 8), "left": (8, 8), "right": (8, 8), "out": (8, 2)}, "in,right,left,out"),
        ({"h": (4, 8), "pi": (8, 3), "v": (8, 1)}, "h,pi  (4-8-3)"),
    ],
)
def test_an_ambiguous_network_is_not_guessed(tmp_path, layers, offered):
    source = write_checkpoint(tmp_path / "run/model", dense_variables(layers))
    assert offered in run(source, tmp_path, "--activation", "relu", ok=False)


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("tf1-categorical", "", "add --activation"),
        ("tf1-categorical", "--activation tanh --alpha 0", "alpha"),
        ("tf1-categorical", "--activation tanh --layers dense,nope", "no layer 'nope'"),
        ("tf1-categorical", "--activation tanh --layers dense_2,dense", "dense_2 gives 3 numbers"),
        ("tf1-categorical", "--activation tanh --log-std nope", "no variable or layer 'nope'"),
        ("tf1-categorical", "--activation tanh --log-std dense/bias", "expected [3]"),
        ("tf1-categorical", "--activation tanh --action-low 0", "for a Gaussian policy"),
        (
            "tf1-categorical-alpha05",
            "--activation relu",
            f"Candidates:\n  {ACTOR}  (8-24-16-5)\n  {CRITIC}  (8-24-16-1)\n",
        ),
        ("tf1-categorical-alpha05", f"--activation relu --layers {CRITIC}", "has one output"),
        (
            "tf1-categorical-alpha05",
            f"--activation relu --layers {ACTOR} --value-layers {ACTOR}",
            "is no critic",
        ),
        (
            "tf1-gaussian",
            f"--activation tanh --layers {ACTOR}",
            "add --log-std policy/actor/logstd",
        ),
        ("tf1-gaussian-std-head", "--activation relu", "dense,dense_2"),
        (
            "tf1-gaussian-std-head",
            "--activation relu --log-std dense_2 --alpha 2",
            "--alpha is for a categorical",
        ),
    ],
)
def test_a_mistake_in_the_flags(tmp_path, name, flags, cause):
    assert cause in run(cases.POLICY[name], tmp_path, *flags.split(), ok=False)
    assert not (tmp_path / "p").exists()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (dense_variables({"qf1/fc": (6, 1), "qf2/fc": (6, 1)}), "tanh-squashed"),
        ({"pi/a/g": np.ones(8, "f4")}, "neither its layer's kernel nor its bias"),
        (
            {"pi/batch_normalization/gamma": np.ones(8, "f4")},
            "normalisation, which is not supported",
        ),
    ],
)
def test_a_network_that_cannot_be_served_exactly(tmp_path, more, cause):
    source = write_checkpoint(
        tmp_path / "run/model", dense_variables({"pi/a": (4, 8), "pi/b": (8, 2)}) | more
    )
    assert cause in run(source, tmp_path, "--activation", "relu", ok=False)


@pytest.mark.parametrize(
    ("statistics", "cause"),
    [
        ({"mean": [0] * 4}, "expected `mean` and `var`"),
        ({"mean": [0], "var": [1]}, "takes 4 inputs"),
        ({"mean": [0] * 4, "var": [-1] * 4}, "0 or more"),
    ],
)
def test_bad_statistics(tmp_path, statistics, cause):
    (tmp_path / "s.json").write_text(json.dumps(statistics))
    flags = ("--activation", "tanh", "--normalize", tmp_path / "s.json")
    assert cause in run(cases.POLICY["tf1-categorical"], tmp_path, *flags, ok=False)


def test_settings_under_other_names_are_used_or_pointed_out(tmp_path, caplog):
    statistics = {"mean": [0] * 4, "var": [1] * 4, "clip_obs": 5, "eps": 0.01, "limit": 2}
    (tmp_path / "s.json").write_text(json.dumps(statistics))
    flags = ("--activation", "tanh", "--normalize", tmp_path / "s.json")
    run(cases.POLICY["tf1-categorical"], tmp_path, *flags)
    stored = json.loads((tmp_path / "p/1/model.json").read_text())["architecture"]
    assert stored["normalization"] == {"epsilon": 0.01, "clip": 5}
    assert "NOT used: 'limit'" in caplog.text


def test_a_layer_without_a_bias_is_kept(tmp_path):
    variables = dense_variables({"dense": (4, 8), "dense_1": (8, 8), "dense_2": (8, 3)})
    del variables["dense_1/bias"]
    assert "4-8-8-3" in run(
        write_checkpoint(tmp_path / "run/model", variables), tmp_path, "--activation", "relu"
    )
    assert load_file(tmp_path / "p/1/weights.safetensors")["actor.1.bias"].tolist() == [0] * 8


@pytest.mark.parametrize("name", ["pi/log_stdev", "pi/policyLogStd", "sigma", "reward_std"])
def test_a_likely_log_std_needs_a_flag_either_way(tmp_path, name):
    variables = dense_variables({"pi/out": (4, 3)}) | {name: np.zeros(3, "f4")}
    source = write_checkpoint(tmp_path / "run/model", variables)
    assert f"add --log-std {name}" in run(source, tmp_path, ok=False)
    assert "categorical" in run(source, tmp_path, "--categorical")


def test_unused_statistics_are_pointed_out(tmp_path, caplog):
    variables = dense_variables({"pi/out": (4, 3)}) | {"pi/obs_rms/std": np.ones(4, "f4")}
    run(write_checkpoint(tmp_path / "run/model", variables), tmp_path)
    assert "pi/obs_rms/std may be observation statistics" in caplog.text


@pytest.mark.parametrize(
    ("flags", "head"),
    [
        ("--epsilon 0.1", "Q-network, epsilon 0.1"),
        ("--deterministic --noise-std 0.5", "deterministic with Gaussian noise"),
        ("--squash --action-low 0 --action-high 1 --log-std pi/logstd", "squashed-gaussian"),
    ],
)
def test_a_checkpoint_takes_the_flags_of_each_head(tmp_path, flags, head):
    variables = dense_variables({"pi/fc": (4, 2), "qf1/fc": (6, 1)})
    if "--squash" in flags:
        variables |= dense_variables({"qf2/fc": (6, 1)})
    source = write_checkpoint(tmp_path / "run/model", variables | {"pi/logstd": np.zeros(2, "f4")})
    assert f"4-2 linear, {head}" in run(source, tmp_path, "--layers", "pi/fc", *flags.split())
