"""PyTorch state dicts and safetensors files, and through a server, ONNX files too."""

import json
import pickle
import shlex
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from probserve_server import publish
from probserve_server.bundle.reading import Bundle
from probserve_server.errors import FileError
from probserve_server.importers.detect import import_any, kind_of
from probserve_server.importers.policy.importing import import_policy
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.models.kinds import read_spec
from tests.support import cases
from tests.support.agent_records import assert_replayable_and_isolated
from tests.support.cases import assert_near
from tests.support.plain_policy import PlainPolicy
from tests.support.server import cli

DATA = cases.DATA / "torch"
FILES, CLEANRL = DATA / "files", DATA / "cleanrl"
EXPECTED = cases.expected(DATA)
CLEANRL_FLAGS = (
    "--value-layers critic.0,critic.2,critic.4 --log-std actor_logstd --activation tanh "
    "--action-low -1,-2 --action-high 1,0.5"
)
MLP = {"0.weight": (4, 3), "0.bias": (4,), "2.weight": (2, 4), "2.bias": (2,)}
FLAT = {"fc1.weight": (4, 3), "fc2.weight": (2, 4)}


def run(source, tmp_path, flags="", ok=True):
    return cli("import", "policy", source, "--to", tmp_path / "p", *flags.split(), ok=ok).output


def write(path, shapes):
    draw = np.random.default_rng(0)
    save_file({name: np.asarray(draw.normal(size=shape)) for name, shape in shapes.items()}, path)
    return path


def bundle(source, flags, folder):
    run(source, folder, flags)
    return read_spec(Bundle(folder / "p/1")), load_file(folder / "p/1/weights.safetensors")


def assert_served(client, name, case):
    observations = EXPECTED["observations"]
    greedy = client.sample(name, given=observations, greedy=True)
    assert_near(greedy.actions, case["greedy"], 1e-5)
    for key, served in (("value", greedy.state_value), ("q_values", greedy.q_values)):
        if key in case:
            assert_near(served, case[key], 1e-5)
        else:
            assert served is None
    if "log_prob" in case:
        scored = client.score(name, case["scored"], given=observations)
        assert_near(scored.log_prob, case["log_prob"], 1e-4)


def test_cleanrls_agent_is_served_from_either_file(staging):
    case, flags = cases.expected(CLEANRL), CLEANRL_FLAGS.split()
    imports = {f"cleanrl-{name[6:]}": [CLEANRL / name, *flags] for name in case["artefacts"]}
    staging.import_models("policy", imports)
    for name in imports:
        scored = staging.client.score(name, case["actions"], given=case["observations"])
        greedy = staging.client.sample(name, given=case["observations"], greedy=True)
        assert_near(scored.log_prob, case["log_prob"], 1e-4)
        assert_near(scored.entropy, case["entropy"], 1e-4)
        assert_near(scored.state_value, case["value"], 1e-4)
        assert_near(greedy.values, case["mean"], 1e-4)
        rescored = staging.client.score(name, greedy.values, given=case["observations"])
        assert_near(greedy.log_prob, rescored.log_prob, 1e-4)
        assert_replayable_and_isolated(staging.client, name, case)
        assert_near(greedy.actions, case["deterministic_action"], 1e-4)


@pytest.mark.slow
def test_every_file_is_served_as_pytorch_computes(staging):
    files = {f"torch-{name.replace('.', '-')}": name for name in EXPECTED["files"]}
    imports = {
        model: [FILES / name, *EXPECTED["files"][name]["flags"].split()]
        for model, name in files.items()
    }
    staging.import_models("policy", imports)
    for model, name in files.items():
        assert_served(staging.client, model, EXPECTED["files"][name])


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_a_bundle_computes_what_pytorch_does(tmp_path, name):
    case = EXPECTED["files"][name]
    found = PlainPolicy(*bundle(FILES / name, case["flags"], tmp_path), EXPECTED["observations"])
    assert_near(found.greedy(), case["greedy"], 1e-5)
    if "log_prob" in case:
        assert_near(found.log_prob(np.array(case["scored"])), case["log_prob"], 1e-4)
    if "value" in case:
        assert_near(found.outputs("critic")[:, 0], case["value"], 1e-5)
    if "q_values" in case:
        assert found.head.summary() == "Q-network, epsilon 0.1"
        assert_near(found.outputs("actor"), case["q_values"], 1e-5)


@pytest.mark.parametrize(
    ("source", "summary"),
    [
        ("cleanrl/model.pt", "tanh, gaussian, critic"),
        ("files/ppo.cleanrl_model", "5-8-9-3 tanh, categorical, critic"),
        ("files/dqn.cleanrl_model", "5-8-9-3 relu, Q-network, epsilon 0.05"),
        ("files/td3.cleanrl_model", "5-8-8-2 relu, deterministic"),
        ("files/sac.pt", "5-8-8-2 relu, deterministic"),
        ("files/policy.pth", "5-8-9-2 tanh, gaussian, critic"),
        ("files/sac-policy.safetensors", "5-8-9-2 relu, squashed-gaussian"),
        ("files/checkpoint.pth", "5-5-5-5-5-5-5-3 tanh, categorical"),
        ("files/ppo-box-dynamo.onnx", "5-8-9-2 silu, gaussian, critic"),
        ("files/cleanrl-mean.onnx", "5-8-9-2 tanh, gaussian, critic"),
        ("files/sac.onnx", "5-8-9-2 relu, squashed-gaussian"),
        ("files/sac-dynamo.onnx", "5-8-9-2 relu, deterministic"),
        ("files/q-choice.onnx", "5-8-9-3 relu, Q-network, epsilon 0.05"),
    ],
)
def test_the_command_that_inspect_suggests_imports_the_file(tmp_path, monkeypatch, source, summary):
    monkeypatch.chdir(tmp_path)
    shown = cli("inspect", DATA / source).stdout
    (command,) = (line for line in shown.splitlines() if line.startswith("to import:"))
    assert summary in shown
    assert summary in cli(*shlex.split(command)[3:]).output


def test_inspect_tells_what_is_only_usual_and_what_cannot_be_imported():
    assert (
        "check:      --activation: the file does not" in cli("inspect", CLEANRL / "model.pt").stdout
    )
    shown = cli("inspect", DATA / "refused/c51.cleanrl_model").stdout
    assert "network.0 (5-8), network.2 (8-9), network.4 (9-12)" in shown
    assert "C51" in shown
    assert "to import" not in shown


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        ("refused/c51.cleanrl_model", "--activation relu --epsilon 0", "atoms belongs to C51"),
        ("refused/module.pt", "", "whole pickled module (torch.nn.modules.container.Sequential)"),
        ("refused/old-module.pt", "", "whole pickled module (__main__.Net)"),
        ("cleanrl", "", "holds several models"),
        ("cleanrl/model.pt", "", "suggest --layers actor_mean.0,actor_mean.2,actor_mean.4 --value"),
        ("cleanrl/model.pt", "--value-layers critic.0,critic.2,critic.4", "--log-std actor_logstd"),
        ("files/old.pt", "", "add --activation"),
        ("files/old.pt", "--activation elu --weights ema", "--weights does not apply"),
        ("files/dqn.cleanrl_model", "--activation relu", "suggests that the outputs are Q-values"),
        ("files/td3.cleanrl_model", "--layers 0.fc1,0.fc2,fc_mu --deterministic", "add --squash"),
        (
            "files/td3.cleanrl_model",
            "--layers 0.fc1,0.fc2,fc_mu --squash --action-low -1",
            "--action-low: the file records -1,-2",
        ),
        ("files/sac.pt", "--squash --log-std fc_logstd --log-std-range -5,2", "rescales its log"),
        (
            "files/sac-policy.safetensors",
            "--layers latent_pi.0,latent_pi.2,mu --squash --log-std log_std",
            "add --log-std-range -20,2",
        ),
        ("files/ppo-policy.pt", "--activation relu", "which records silu"),
    ],
)
def test_what_a_file_leaves_open_or_rules_out(tmp_path, source, flags, cause):
    assert cause in run(DATA / source, tmp_path, flags, ok=False)


@pytest.mark.parametrize(
    ("shapes", "flags", "cause"),
    [
        (MLP | {"1.weight": (4,), "1.bias": (4,)}, "--layers 0,2 --assume-mlp", "a LayerNorm"),
        (MLP | {"1.running_var": (4,), "1.num_batches_tracked": ()}, "--layers 0,2", "BatchNorm"),
        (FLAT | {"ln.weight": (4,)}, "--layers fc1,fc2", "ln.weight [4] belongs to a LayerNorm"),
        (FLAT | {"scale": (3,)}, "--layers fc1,fc2", "scale [3] belongs to something other"),
        (FLAT | {"fc1.lora_A": (1, 3)}, "--assume-mlp", "fc1.lora_A is neither"),
        (FLAT | {"embed.weight": (3, 3)}, "", "embed.weight [3, 3] belongs to something other"),
        (FLAT | {"obs_rms.mean": (3,)}, "", "obs_rms.mean may be observation statistics"),
        (MLP | {"4.weight": (2, 2)}, "--layers 0,2", "4 is in one sequence"),
        (MLP | {"3.weight": (2, 2)}, "", "leave no room for an activation"),
        (FLAT | {"cnn.0.weight": (2, 2, 3, 3)}, "--layers fc1,fc2", "a convolutional layer"),
        (FLAT | {"lstm.weight_ih_l0": (8, 3)}, "--layers fc1,fc2", "a recurrent layer"),
        (FLAT | {"log_std": (4, 2)}, "--deterministic", "gSDE"),
        ({"fc.weight": (4, 3), "mu.weight": (2, 4)}, "", "the outputs are continuous actions"),
        ({"quantile_net.quantile_net.0.weight": (4, 3)}, "--epsilon 0", "QR-DQN"),
        (FLAT | {"fc_adv.weight": (2, 4)}, "--epsilon 0", "a dueling Q-network"),
        ({"fc/kernel": (3, 4)}, "", "no dense layers"),
    ],
)
def test_no_part_of_a_network_is_dropped_in_silence(tmp_path, shapes, flags, cause):
    source = write(tmp_path / "m.safetensors", shapes)
    assert cause in run(source, tmp_path, f"--activation relu {flags}", ok=False)


def test_what_belongs_to_another_network_is_only_noted(tmp_path, caplog):
    shapes = {f"actor.{name}": shape for name, shape in MLP.items()}
    shapes |= {"critic.0.weight": (1, 3), "critic.1.weight": (1,)}
    source = write(tmp_path / "m.safetensors", shapes)
    run(source, tmp_path, "--activation relu --layers actor.0,actor.2")
    assert "NOT used: critic.0, critic.1.weight" in caplog.text


def test_statistics_are_applied_and_their_absence_is_noted(tmp_path, caplog):
    run(CLEANRL / "model.pt", tmp_path, CLEANRL_FLAGS)
    (tmp_path / "s.json").write_text(json.dumps({"mean": [1] * 6, "var": [2] * 6}))
    output = run(CLEANRL / "model.pt", tmp_path, f"{CLEANRL_FLAGS} --normalize {tmp_path}/s.json")
    assert "critic, normalised" in output
    assert caplog.text.count("statistics that it does not save") == 1


def test_a_policy_and_a_language_model_are_told_apart(tmp_path):
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/config.json").write_text('{"hidden": 4}')
    policy = write(tmp_path / "hub/model.safetensors", MLP)
    assert kind_of(policy) == kind_of(policy.parent) == "policy"
    assert publish(policy.parent, tmp_path / "p", activation="relu") == 1
    weights = cases.TRANSFORMERS["gpt2"] / "model.safetensors"
    assert kind_of(weights) == "lm"
    with pytest.raises(FileError, match="a Transformer's weights"):
        import_any(shutil.copyfile(weights, tmp_path / "bare.safetensors"))


def test_weights_beside_an_agent_do_not_hide_it(tmp_path):
    shutil.copy(cases.DATA / "agents/sde/model.zip", tmp_path)
    shutil.copy(FILES / "sac.onnx", tmp_path)
    assert import_any(tmp_path).provenance.format == "sb3-zip"


def test_a_safetensors_header_may_start_like_a_pickle(tmp_path):
    content = write(tmp_path / "m", MLP).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    padded = b"\x80\x02" + bytes(6) + content[8:end].ljust(0x280) + content[end:]
    (tmp_path / "m").write_bytes(padded)
    assert "3-4-2 relu" in run(tmp_path / "m", tmp_path, "--activation relu")


def test_a_storage_that_was_on_a_gpu_is_read(tmp_path):
    content = (FILES / "old.pt").read_bytes()
    (tmp_path / "gpu.pt").write_bytes(content.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0"))
    assert (tmp_path / "gpu.pt").stat().st_size > len(content)
    options = PolicyOptions(activation="elu")
    moved, own = (import_policy(path, options) for path in (tmp_path / "gpu.pt", FILES / "old.pt"))
    np.testing.assert_equal(moved.tensors, own.tensors)


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)
    return path


def test_code_is_refused_and_not_run(tmp_path):
    script = zipped(tmp_path / "script.pt", {"data.pkl": b"", "constants.pkl": b""})
    assert "TorchScript is code" in run(script, tmp_path, ok=False)
    call = f"cos\nmkdir\n(S'{tmp_path / 'ran'}'\ntR.".encode()
    assert "os.mkdir" in run(zipped(tmp_path / "m.pt", {"data.pkl": call}), tmp_path, ok=False)
    assert not (tmp_path / "ran").exists()


def test_a_state_dict_that_holds_itself_is_read_once(tmp_path):
    saved = {"0.weight": np.ones((2, 3))}
    saved["itself"] = saved
    source = zipped(tmp_path / "m.pt", {"data.pkl": pickle.dumps(saved)})
    assert "3-2 linear, categorical" in run(source, tmp_path)
