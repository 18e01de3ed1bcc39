"""A run's checkpoints: choosing one, averaging them, and following the trainer."""

import os
import shutil
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from probserve_server import publish
from probserve_server.bundle import layout, writing
from probserve_server.bundle.reading import read_manifest
from probserve_server.errors import FileError
from probserve_server.importers.lm.following import Follower
from probserve_server.importers.lm.importing import LmOptions, import_lm
from probserve_server.importers.lm.transformer.averages import Average
from tests.support import transformer_folders as folders
from tests.support.server import cli, finish, start_cli, wait_for
from tests.support.transformer_folders import Variant

ORIGINAL = folders.read_tensors(folders.TINY / "gpt2")


def save(run, step, scale, marked=True, **changes):
    """Every weight is the original's times `scale`, and so an average is known from the scales."""
    scaled = {name: tensor * np.float32(scale) for name, tensor in ORIGINAL.items()}
    shutil.rmtree(folder := run / f"checkpoint-{step}", ignore_errors=True)
    Variant("gpt2", tensors=lambda _: scaled, **changes).write(folder)
    if marked:
        (folder / "trainer_state.json").write_text("{}")
    return folder


def assert_newest(model, scale, steps):
    bundle = list(layout.versions(model).values())[-1]
    tensors = load_file(bundle / "weights.safetensors")
    for ours, theirs in (
        (tensors["softmax.weights.0"], ORIGINAL["transformer.wte.weight"]),
        (tensors["layers.1.mlp_in.weight"].T, ORIGINAL["transformer.h.1.mlp.c_fc.weight"]),
    ):
        np.testing.assert_allclose(ours, theirs.astype(float) * scale, rtol=2e-7)
    origin = read_manifest(bundle).provenance
    assert (origin.averaged_steps or origin.step) == steps


@pytest.fixture
def run(tmp_path):
    """Its steps are in another order as text."""
    for step, scale in ((100, 8), (9, 1), (20, 2)):
        save(tmp_path / "run", step, scale)
    return tmp_path / "run"


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


def follow(run, model, average=None):
    """A new watcher, as a function that looks once."""
    follower = Follower(run, LmOptions(average=average and Average.parse(average)), model)
    return lambda: follower.publish_news(lambda read: writing.publish(read(), model))


EMA = 0.75 * (0.75 * 1 + 0.25 * 2) + 0.25 * 8


@pytest.mark.parametrize(("average", "scale"), [("0.75", EMA), ("mean", 11 / 3), ("0", 8)])
def test_an_average(run, model, average, scale):
    output = cli("import", "lm", run, "--to", model, "--average", average).output
    assert "3 checkpoints, steps 9 to 100" in output
    assert_newest(model, scale, (9, 20, 100))
    assert "steps:      9, 20, 100" in cli("inspect", model / "1").output


def test_sums_are_kept_in_float64(run, model):
    for step, scale in ((9, 2**30), (20, 3), (100, -(2**30))):
        save(run, step, scale)
    publish(run, model, average="mean")
    found = load_file(model / "1/weights.safetensors")["positions"]
    np.testing.assert_allclose(found, ORIGINAL["transformer.wpe.weight"], rtol=1e-5)


def test_the_tokenizer_may_be_only_in_the_run_s_folder(run, model):
    for path in sorted(run.glob("*/tokenizer*")):
        path.rename(run / path.name)
    publish(run, model, average=0.75)
    assert_newest(model, EMA, (9, 20, 100))
    publish(run / "checkpoint-20", model)
    assert_newest(model, 2, 20)


def test_a_run_means_its_final_model_or_else_its_latest_checkpoint(run, model):
    assert "from run/checkpoint-100" in cli("import", "lm", run, "--to", model).output
    assert_newest(model, 8, 100)
    shutil.copytree(run / "checkpoint-20", run, dirs_exist_ok=True)
    publish(run, model)
    assert_newest(model, 2, None)


def test_a_checkpoint_that_is_being_saved_is_left_out(run, model, caplog):
    save(run, 200, 5, marked=False)
    publish(run, model, average=0.75)
    assert_newest(model, EMA, (9, 20, 100))
    assert "checkpoint-200, which has no trainer_state.json" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config": {"n_head": 2}}, "differ in heads (2 and 4)"),
        ({"files": {"tokenizer.json": {"normalizer": {"type": "NFC"}}}}, "tokenizers differ"),
    ],
)
def test_unlike_checkpoints_are_not_averaged(run, model, changes, cause):
    save(run, 20, 2, **changes)
    output = cli("import", "lm", run, "--to", model, "--average", "mean", ok=False).output
    assert "checkpoint-20 cannot be averaged" in output
    assert cause in output


def test_weights_that_change_during_an_import_are_refused(run, model):
    draft = import_lm(run)
    os.utime(run / "checkpoint-100/model.safetensors", (1, 1))
    with pytest.raises(FileError, match="changed while it was being read"):
        writing.publish(draft, model)


def test_following_publishes_each_checkpoint_once(run, model):
    look = follow(run, model)
    assert [look(), look(), follow(run, model)()] == [True, False, False]
    folder = save(run, 200, 5, marked=False)
    assert not look()
    (folder / "trainer_state.json").touch()
    assert look()
    assert_newest(model, 5, 200)


def test_following_a_trainer_that_marks_nothing_waits_for_quiet(tmp_path, model):
    folder = save(tmp_path / "run", 1, 3, marked=False)
    look = follow(folder.parent, model)
    with pytest.raises(FileError, match="no finished checkpoint"):
        look()
    for path in (folder, *folder.iterdir()):
        os.utime(path, (time.time() - 60,) * 2)
    assert look()
    assert_newest(model, 3, 1)


@pytest.mark.parametrize(
    ("average", "scales"),
    [
        ("0.75", [0.75 * EMA + 1, 0.75 * (0.75 * (0.75 * EMA + 1) + 0.25 * 6) + 0.25 * 7]),
        ("mean", [15 / 4, 28 / 6]),
    ],
)
def test_an_average_outlasts_its_checkpoints_and_its_watcher(run, model, average, scales):
    look = follow(run, model, average)
    assert look()
    shutil.rmtree(run / "checkpoint-9")
    save(run, 200, 4)
    assert look()
    assert_newest(model, scales[0], (9, 20, 100, 200))
    assert not follow(run, model, average)()
    shutil.rmtree(run)
    save(run, 300, 6)
    save(run, 400, 7)
    assert follow(run, model, average)()
    assert_newest(model, scales[1], (9, 20, 100, 200, 300, 400))


def test_a_cut_checkpoint_is_waited_for_and_not_skipped(run, model):
    look = follow(run, model, "mean")
    assert look()
    os.truncate(save(run, 200, 4) / "model.safetensors", 9999)
    save(run, 300, 5)
    with pytest.raises(FileError, match=r"checkpoint-200/model\.safetensors is cut short"):
        look()
    save(run, 200, 4)
    assert look()
    assert_newest(model, 4, (9, 20, 100, 200, 300))


def test_another_decay_or_a_run_taken_back_starts_a_new_average(run, model, caplog):
    assert follow(run, model, "0.75")()
    shutil.rmtree(run / "checkpoint-9")
    look = follow(run, model, "mean")
    assert look()
    assert_newest(model, 5, (20, 100))
    os.utime(save(run, 100, 4) / "model.safetensors", (time.time() + 1,) * 2)
    assert look()
    assert_newest(model, 3, (20, 100))
    assert "Starting a new average" in caplog.text


@pytest.mark.slow
def test_the_watch_command(tmp_path, model):
    (run := tmp_path / "run").mkdir()
    flags = ("import", "lm", run, "--to", model, "--watch", "--poll", "0.02")
    watcher = start_cli(*flags, "--average", "0.5", "--keep", "1")
    try:
        for version, scale in enumerate((2, 4, 9), start=1):
            save(run, version, scale)
            wait_for(lambda: model.exists() and list(layout.versions(model)) == [version])  # noqa: B023
            shutil.rmtree(run / f"checkpoint-{version}")
    finally:
        watcher.terminate()
    finish(watcher)
    assert_newest(model, 6, (1, 2, 3))
    save(run, 4, 1)
    assert "--weights is for an LSTM" in start_cli(*flags, "--weights", "ema").communicate()[0]
