"""Which weights are served after Keras' own `fit` with `use_ema`, and its callbacks."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers, optimizers
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

from tests.support.server import cli

ROWS = np.random.default_rng(0).normal(size=(8, 4)).astype("f4")
ASKS = "Add --weights raw for the model's"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def sgd(**keywords):
    return optimizers.SGD(0.1, use_ema=True, ema_momentum=0.7, **keywords)


def fitted(optimizer, *hooks, policy="float32"):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, dtype=policy)])
    model.dtype_policy = policy
    model.compile(optimizer, "mse", run_eagerly=True)
    model.fit(ROWS, ROWS[:, :3], batch_size=4, epochs=2, verbose=0, callbacks=list(hooks))
    return model


def each_epoch(folder, suffix="keras"):
    return callbacks.ModelCheckpoint(str(folder / f"{{epoch}}.{suffix}"))


def run(source, tmp_path, *flags, ok=True):
    return cli("import", "policy", source, "--to", tmp_path / "p", *flags, ok=ok).output


def assert_serves(model, tmp_path, source, *flags):
    run(source, tmp_path, *flags)
    stored = load_file(max((tmp_path / "p").iterdir()) / "weights.safetensors")
    assert_array_equal(stored["actor.0.kernel"], model.get_weights()[0])
    assert_array_equal(stored["actor.0.bias"], model.get_weights()[1])


def test_a_finished_fit_needs_no_flag_and_one_saved_part_way_does(tmp_path):
    model = fitted(sgd(), each_epoch(tmp_path))
    model.save(tmp_path / "m.keras")
    assert_serves(model, tmp_path, tmp_path / "m.keras")
    assert ASKS in run(tmp_path / "2.keras", tmp_path, ok=False)
    assert_serves(model, tmp_path, tmp_path / "2.keras", "--weights=ema")


def test_weights_that_the_averages_just_overwrote_need_no_flag(tmp_path):
    fitted(sgd(ema_overwrite_frequency=2), each_epoch(tmp_path))
    assert_serves(keras.saving.load_model(tmp_path / "1.keras"), tmp_path, tmp_path / "1.keras")


def test_swapped_weights_are_not_swapped_back(tmp_path, caplog):
    fitted(sgd(), callbacks.SwapEMAWeights(swap_on_epoch=True), each_epoch(tmp_path))
    source = tmp_path / "1.keras"
    assert ASKS in run(source, tmp_path, ok=False)
    assert_serves(keras.saving.load_model(source), tmp_path, source, "--weights=raw")
    run(source, tmp_path, "--weights=ema")
    assert "after SwapEMAWeights or restore_best_weights, use --weights raw" in caplog.text


def test_the_best_weights_are_not_replaced_by_the_last_averages(tmp_path):
    model = fitted(sgd(), callbacks.EarlyStopping("loss", mode="max", restore_best_weights=True))
    model.save(tmp_path / "m.h5")
    for source in (tmp_path / "m.h5", tf.train.Checkpoint(model=model).save(tmp_path / "run/c")):
        assert ASKS in run(source, tmp_path, ok=False)
    assert_serves(model, tmp_path, source, "--weights=raw")


@pytest.mark.parametrize(
    ("optimizer", "policy", "suffix"),
    [
        (lambda: optimizers.LossScaleOptimizer(sgd(), 2.0), "float32", "keras"),
        (lambda: sgd(), "mixed_float16", "h5"),
    ],
    ids=["given", "added-by-compile"],
)
def test_averages_behind_a_loss_scale_are_found(tmp_path, optimizer, policy, suffix):
    model = fitted(optimizer(), each_epoch(tmp_path, suffix), policy=policy)
    assert_serves(model, tmp_path, tmp_path / f"2.{suffix}", "--weights=ema")
    provenance = json.loads((tmp_path / "p/1/model.json").read_text())["provenance"]
    assert provenance["step"] == model.optimizer.iterations.numpy() > 1


def test_a_checkpoint_shows_mixed_precision_by_its_loss_scale(tmp_path, caplog):
    model = fitted(sgd(), policy="mixed_float16")
    assert_serves(model, tmp_path, tf.train.Checkpoint(model=model).save(tmp_path / "run/c"))
    assert "precision is mixed_float16" in caplog.text


def test_the_averages_of_several_optimisers_are_not_guessed(tmp_path):
    parts = optimizers.OptimizerMap(sgd(), {".*kernel": optimizers.SGD(0.1, momentum=0.5)})
    fitted(optimizers.MultiOptimizer(parts), each_epoch(tmp_path))
    assert "do not fit the variables" in run(tmp_path / "2.keras", tmp_path, ok=False)
