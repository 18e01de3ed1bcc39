"""Every algorithm of Stable-Baselines3 and sb3-contrib, against those libraries' own outputs."""

import base64
import io
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from gymnasium import spaces
from safetensors.numpy import load_file

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.sb3 import reading
from probserve_server.importers.policy.importing import import_policy
from probserve_server.importers.policy.options import PolicyOptions
from tests.support import agent_records, cases
from tests.support.cases import assert_near
from tests.support.server import cli

AGENTS = cases.ALGORITHMS | cases.AGENT_VARIANTS
# Loading a model takes most of a second, so the other variants are served in `stress`.
SERVED = [name for name in cases.ALGORITHMS if name != "td3"]
SERVED += ["lstm-frames", "old-her", "sac-pixels"]
WITH_LOGITS = [name for name, path in cases.ALGORITHMS.items() if cases.expected(path)["logits"]]
UNSETTLED = "does not settle whether it had a VecNormalize"


def run(source, tmp_path, *flags, ok=True):
    return cli("import", "policy", source, "--to", tmp_path / "p", *flags, ok=ok).output


@pytest.fixture(scope="module")
def served(staging):
    imports = {f"sb3-{name}": [AGENTS[name]] for name in SERVED}
    imports["sb3-td3"] = [AGENTS["td3"], "--noise-std", "0.1,0.2,0.3"]
    staging.import_models("policy", imports)
    return staging.client


@pytest.mark.parametrize("name", SERVED)
def test_every_recorded_field(served, name):
    agent_records.assert_agent_matches(served, f"sb3-{name}", cases.expected(AGENTS[name]))


@pytest.mark.parametrize("name", [*SERVED, "td3"])
def test_draws_replay_whatever_shares_their_batch(served, name):
    case = cases.expected(AGENTS[name])
    agent_records.assert_replayable_and_isolated(served, f"sb3-{name}", case)


@pytest.mark.parametrize("name", WITH_LOGITS)
def test_the_recorded_logits(served, name):
    agent_records.assert_logits_match(served, f"sb3-{name}", cases.expected(AGENTS[name]))


@pytest.mark.parametrize("name", ["trpo", "ppo-dict-obs"])
def test_the_recorded_mean_is_the_greedy_value_before_clipping(served, name):
    case = cases.expected(AGENTS[name])
    greedy = served.sample(f"sb3-{name}", agent_records.observations(case), greedy=True)
    assert_near(greedy.values, case["mean"], 1e-4)


def test_noise_gives_td3_a_density_and_its_critics(served):
    case, stds = cases.expected(AGENTS["td3"]), np.array([0.1, 0.2, 0.3])
    offsets = (np.array(case["actions"]) - case["deterministic_action"]) / stds
    density = -(offsets**2 / 2 + np.log(stds * np.sqrt(2 * np.pi))).sum(axis=1)
    agent_records.assert_agent_matches(served, "sb3-td3", case | {"log_prob_env": density})


@pytest.mark.parametrize(
    ("name", "flags", "outcome"),
    [
        ("td3", "", "7-24-12-3 relu, deterministic\n"),
        ("ars-discrete", "", "3-6-5-3 relu, deterministic"),
        ("old-ars", "", "3-2 linear, deterministic, normalised"),
        ("old-atari", "", "Nature CNN, 6-3 linear, Q-network"),
        ("crossq", "", "3-6-5-2 relu, squashed-gaussian, 2 critics"),
        ("maskable-flags", "", "6-6-5-6 tanh, multi-categorical"),
        ("dqn", "--epsilon 0", "Q-network, epsilon 0"),
        ("qrdqn", "--alpha 0.5", "Q-network, alpha 0.5"),
        ("ars-discrete", "--epsilon 0.25", "Q-network, epsilon 0.25"),
        ("ars-linear", "--noise-std 2", "deterministic with Gaussian noise"),
    ],
)
def test_the_head_that_the_file_or_a_flag_chooses(tmp_path, name, flags, outcome):
    assert outcome in run(AGENTS[name], tmp_path, *flags.split())


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("dqn", "--epsilon 0.1 --alpha 1", "--epsilon cannot go with --alpha"),
        ("dqn", "--epsilon 1.5", "expected a number from 0 to 1"),
        ("dqn", "--noise-std 1", "--noise-std does not apply"),
        ("sac", "--noise-std 1", "--noise-std does not apply"),
        ("td3", "--epsilon 0.1", "--epsilon does not apply"),
        ("td3", "--noise-std 1,2", "got 2 numbers; expected 1 or 3"),
        ("td3", "--noise-std 0", "finite numbers above 0"),
        ("ars-discrete", "--alpha 1", "--alpha does not apply"),
    ],
)
def test_exploration_that_does_not_suit_the_agent(tmp_path, name, flags, cause):
    assert cause in run(AGENTS[name], tmp_path, *flags.split(), ok=False)


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("sac", "actor.latent_pi.7.weight"),
        ("dqn", "q_net.advantage.0.weight"),
        ("recurrent-ppo", "lstm_actor.weight_ih_l0_reverse"),
        ("ppo-cnn", "pi_features_extractor.cnn.6.weight"),
        ("trpo", "features_extractor.normalize.running_mean"),
    ],
)
def test_a_tensor_that_is_not_understood_is_refused(monkeypatch, name, extra):
    read = reading.read_state_dict
    monkeypatch.setattr(reading, "read_state_dict", lambda *x: read(*x) | {extra: np.ones((2, 2))})
    with pytest.raises(FileError, match=f"{extra.removeprefix('pi_')} is no part .* not supported"):
        import_policy(AGENTS[name], PolicyOptions())


def copy_with(name, path, **fields):
    """The agent alone, with other fields in its `data`."""
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(AGENTS[name] / "model.zip") as archive:
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
    for field, value in fields.items():
        data[field] = {":serialized:": base64.b64encode(pickle.dumps(value)).decode()}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", weights)
    return path


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"observation_space": spaces.Box(0, 1, (4,))}, "the spaces need the sizes 4-24-16-3"),
        ({"observation_space": spaces.Tuple([spaces.Discrete(5)])}, "a Tuple observation space"),
        ({"observation_space": spaces.Dict(a=spaces.Dict())}, "as 'a' in a Dict"),
        ({"observation_space": spaces.Discrete(5, start=2)}, "starts at 2"),
        ({"observation_space": None}, "saved without its `observation_space`"),
        ({"action_space": spaces.Box(0, 1, (2,))}, "needs 2 outputs"),
        ({"action_space": spaces.Box(0, np.inf, (3,))}, "an infinite bound"),
    ],
)
def test_spaces_that_cannot_be_served(tmp_path, fields, cause):
    refusal = run(copy_with("sac", tmp_path / "a.zip", **fields), tmp_path, ok=False)
    assert cause in refusal and "damaged" not in refusal


def test_an_image_space_that_was_stored_untransposed(tmp_path):
    space = spaces.Box(0, 255, (44, 52, 3), np.uint8)
    untransposed = copy_with("ppo-cnn", tmp_path / "a.zip", observation_space=space)
    drafts = (import_policy(path, PolicyOptions()) for path in (untransposed, AGENTS["ppo-cnn"]))
    assert next(drafts).architecture == next(drafts).architecture


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
def test_a_zip_or_its_weights_cut_short(tmp_path, kept):
    whole = (AGENTS["sac"] / "model.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(whole[: int(kept * len(whole))])
    with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(tmp_path / "b.zip", "w") as new:
        weights = old.read("policy.pth")
        new.writestr("data", old.read("data"))
        new.writestr("policy.pth", weights[: int(kept * len(weights))])
    for name in ("a.zip", "b.zip"):
        assert "cut short" in run(tmp_path / name, tmp_path, ok=False)


def write_config(folder, normalize=None):
    setting = "" if normalize is None else f"  - - normalize\n    - {normalize}\n"
    folder.mkdir(exist_ok=True)
    (folder / "config.yml").write_text(
        "# A run.\n!!python/object/apply:collections.OrderedDict\n- - - gamma\n    - 0.9\n"
        f"{setting}  - - normalize_advantage\n    - true\n"
    )


@pytest.mark.parametrize("name", ["ars-linear", "lstm-frames", "old-ars"])
def test_an_agent_that_shows_a_vecnormalize_needs_its_statistics(tmp_path, name):
    agent = copy_with(name, tmp_path / "a.zip")
    assert "trained behind a VecNormalize" in run(agent, tmp_path, ok=False)


def test_a_last_observation_outside_the_space_shows_a_vecnormalize(tmp_path):
    low, high = np.float32([2, 1, -4, -9]), np.float32([4, 2, 4, 9])
    agent = copy_with("tqc", tmp_path / "a.zip", observation_space=spaces.Box(low, high))
    assert "trained behind a VecNormalize" in run(agent, tmp_path, ok=False)


@pytest.mark.parametrize(("name", "warns"), [("tqc", True), ("old-atari", False), ("trpo", False)])
def test_a_doubt_about_statistics_is_pointed_out(tmp_path, caplog, name, warns):
    agent = copy_with(name, tmp_path / "a.zip")
    run(agent, tmp_path, "--no-normalize")
    assert UNSETTLED not in caplog.text
    run(agent, tmp_path)
    assert (UNSETTLED in caplog.text) == warns


@pytest.mark.parametrize(
    ("agent", "config"), [("Env-v1", "Env-v1"), ("best_model", "Env-v1"), ("tqc-Env-v1", ".")]
)
@pytest.mark.parametrize(
    ("setting", "is_needed"),
    [
        ("true", True),
        ("dict(norm_obs=True, norm_reward=False)", True),
        ("'{''norm_obs'': False, ''norm_reward'': True}'", False),
        ("norm_reward: true\n      norm_obs: false", False),
        ("false", False),
        (None, False),
    ],
)
def test_the_zoos_configuration_settles_it(tmp_path, caplog, agent, config, setting, is_needed):
    write_config(tmp_path / config, setting)
    said = run(copy_with("tqc", tmp_path / f"{agent}.zip"), tmp_path, ok=not is_needed)
    assert ("trained behind a VecNormalize" in said) == is_needed
    assert UNSETTLED not in caplog.text


def test_codes_that_the_replay_buffer_reshaped_show_no_vecnormalize(tmp_path, caplog):
    space = spaces.Dict(arm=spaces.Box(-9, 9, (3,)), gear=spaces.Discrete(2))
    before = {"arm": np.float32([[1, 2, 3]]), "gear": np.array([[1]])}
    last = {"arm": np.float32([[2, 3, 4]]), "gear": np.array([1])}
    fields = {"observation_space": space, "_last_obs": last, "_last_original_obs": before}
    assert "5-24-16-3" in run(copy_with("sac", tmp_path / "a.zip", **fields), tmp_path)
    assert UNSETTLED in caplog.text


def test_stray_statistics_must_explain_an_off_policy_agents_last_observation(tmp_path):
    shutil.copy(AGENTS["tqc"] / "vecnormalize.pkl", tmp_path)
    agent = copy_with("tqc", tmp_path / "a.zip", _last_obs=np.float32([[3, 1.5, 0, -5]]))
    assert "may be another agent's" in run(agent, tmp_path, ok=False)
    (tmp_path / "vecnormalize.pkl").rename(tmp_path / "a_vecnormalize.pkl")
    assert "normalised" in run(agent, tmp_path)


@pytest.mark.parametrize(
    ("agent", "statistics", "cause"),
    [
        ("ppo-dict-obs", "tqc", "has statistics for one array, but the agent observes the keys"),
        ("tqc", "ddpg-her", "but the agent observes one array"),
        ("ppo-dict-obs", "ddpg-her", "'desired_goal'"),
        ("dqn", "ars-linear", "has 3 means and 3 variances; the policy takes 6 inputs"),
        ("ppo-cnn", "tqc", "only for a Box that is no image"),
    ],
)
def test_another_agents_statistics(tmp_path, agent, statistics, cause):
    flag = f"--normalize={AGENTS[statistics] / 'vecnormalize.pkl'}"
    assert cause in run(AGENTS[agent], tmp_path, flag, ok=False)


def test_statistics_by_key_in_json(tmp_path):
    (tmp_path / "s.json").write_text('{"arm": {"mean": [1, 2, 3], "var": [4, 5, 6], "clip": 7}}')
    run(AGENTS["sac-pixels"], tmp_path, "--normalize", tmp_path / "s.json")
    parts = json.loads((tmp_path / "p/1/model.json").read_text())["architecture"]["inputs"]
    place = [part["key"] for part in parts].index("arm")
    stored = load_file(tmp_path / "p/1/weights.safetensors")
    assert stored[f"observation.{place}.variance"].tolist() == [4, 5, 6]
    assert parts[place]["normalization"]["clip"] == 7
