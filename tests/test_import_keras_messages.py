"""What the Keras importer refuses, asks about or points out."""

import h5py
import keras
import pytest
import tensorflow as tf
from keras import layers
from safetensors.numpy import load_file

from tests.support.keras_models import (
    WeightNormalization,
    averaged,
    checkpointed,
    plain,
    run,
    saved,
    sequence,
)
from tests.support.server import cli

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def branches(join):
    given = keras.Input((4,))
    return keras.Model(given, join([layers.Dense(2, name=name)(given) for name in "ab"]))


class Dense(layers.Dense):
    """Not Keras' own, despite its name."""


def in_script(base):
    """A subclass of the same name, which Keras saves with no module."""
    return type(base.__name__, (base,), {"__module__": "__main__"})


class Subclassed(keras.Model):
    def call(self, x):
        return x


def flattened_late(layer):
    return sequence(layer, layers.Flatten(), layers.Dense(3), shape=(3, 3))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        (lambda: sequence(layers.Dense(3), layers.LayerNormalization()), "", "LayerNormalization"),
        (lambda: sequence(layers.Conv1D(2, 1), shape=(2, 2)), "", "Conv1D"),
        (lambda: sequence(layers.Dense(3), layers.Lambda(lambda x: 2 * x)), "", "Lambda"),
        (lambda: sequence(Dense(3)), "", "test_import_keras_messages.Dense"),
        (lambda: sequence(in_script(layers.Dense)(3)), "", "__main__.Dense"),
        (lambda: sequence(layers.Dense(3, in_script(layers.ReLU)())), "", "__main__.ReLU"),
        (lambda: sequence(WeightNormalization(Dense(3))), "", "around no Dense layer"),
        (lambda: sequence(layers.Dense(3, "hard_sigmoid"), layers.Dense(3)), "", "hard_sigmoid"),
        (lambda: sequence(layers.Dense(3), layers.ELU(0.5)), "", "ELU, with these settings"),
        (lambda: sequence(layers.Dense(3, "tanh"), layers.Rescaling(2)), "", "tanh-squashed"),
        (lambda: sequence(layers.Dense(3, "tanh")), "--deterministic", "needs --squash"),
        (lambda: sequence(layers.Dense(3, "softmax")), "--epsilon 0", "which ends in softmax"),
        (lambda: sequence(layers.Dense(3, "sigmoid")), "", "ends in sigmoid"),
        (lambda: sequence(layers.Dense(3), shape=(2, 2)), "", "needs a Flatten"),
        (lambda: flattened_late(layers.Normalization(1, name="n")), "", "Flatten before 'n'"),
        (lambda: flattened_late(layers.BatchNormalization(name="n")), "", "Flatten before 'n'"),
        (lambda: branches(layers.Add()), "", "Add, with several inputs"),
        (lambda: branches(list), "", "not clear, among a (2), b (2)"),
        (lambda: branches(list), "--layers c", "the outputs are a; b"),
        (Subclassed, "", "class Subclassed"),
        (plain, "--activation tanh", "--activation does not apply"),
        (plain, "--no-normalize", "--no-normalize does not apply"),
        (plain, "--weights ema", "no moving averages"),
    ],
)
def test_a_keras_model_that_cannot_be_served_exactly(tmp_path, model, flags, cause):
    assert cause in run(saved(model(), tmp_path / "m.keras"), tmp_path, *flags.split())
    assert not (tmp_path / "p").exists()


def test_a_last_tanh_becomes_the_heads(tmp_path):
    model = sequence(layers.Dense(2, "tanh"))
    source, flags = saved(model, tmp_path / "m.keras"), "--squash --action-low 0 --action-high 1"
    output = cli("import", "policy", source, "--to", tmp_path / "p", *flags.split()).output
    assert "4-2 linear, deterministic" in output
    stored = load_file(tmp_path / "p/1/weights.safetensors")
    assert stored["actor.0.kernel"].tolist() == model.get_weights()[0].tolist()


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (layers.BatchNormalization, "normalisation, which is not supported"),
        (layers.Normalization, "Normalization layer"),
        (lambda: layers.Embedding(5, 4), "embeddings [5, 4] belongs to no dense layer"),
    ],
)
def test_no_layer_of_a_checkpoint_is_left_out(tmp_path, first, cause):
    model = sequence(first(), layers.Dense(3))
    assert cause in run(checkpointed(tmp_path / "run", model=model), tmp_path)
    assert "no dense layer" in run(saved(model, tmp_path / "m.weights.h5"), tmp_path)


@pytest.mark.parametrize(
    "hidden",
    [lambda: [layers.Dense(4), layers.LeakyReLU()], lambda: [layers.Dense(4, layers.LeakyReLU())]],
)
def test_the_slope_of_a_keras_layer_is_not_guessed(tmp_path, hidden):
    model = sequence(*hidden(), layers.Dense(3))
    sources = checkpointed(tmp_path / "run", model=model), saved(model, tmp_path / "m.weights.h5")
    for source in sources:
        assert "add --negative-slope" in run(source, tmp_path, "--activation=leaky_relu")
    flags = "--activation=leaky_relu", "--negative-slope=0.3"
    assert "leaky_relu (slope 0.3)" in run(source, tmp_path, *flags, ok=True)


def test_the_same_in_the_layout_of_keras_2(tmp_path):
    model = sequence(layers.Dense(4), layers.LeakyReLU(), layers.Dense(3))
    with (
        h5py.File(saved(model, tmp_path / "m.h5")) as whole,
        h5py.File(tmp_path / "w.h5", "w") as w,
    ):
        for name, group in whole["model_weights"].items():
            w.copy(group, name)
    assert "add --negative-slope" in run(tmp_path / "w.h5", tmp_path, "--activation=leaky_relu")


def test_a_layer_that_a_file_of_weights_only_names_is_not_left_out(tmp_path, caplog):
    model = sequence(layers.Rescaling(9), layers.Dense(4), layers.ReLU(), layers.Dense(3))
    source = saved(model, tmp_path / "m.weights.h5")
    assert "(rescaling) would be left out" in run(source, tmp_path, "--activation=relu")
    run(source, tmp_path, "--activation=tanh", "--layers=dense,dense_1", ok=True)
    assert caplog.text.count("is NOT applied") == 2


@pytest.mark.parametrize(
    ("policy", "name"), [("mixed_float16", "m.keras"), ("mixed_bfloat16", "m.h5")]
)
def test_mixed_precision_is_pointed_out(tmp_path, caplog, policy, name):
    model = sequence(layers.Dense(4, "tanh", dtype=policy), layers.Dense(3))
    run(saved(model, tmp_path / name), tmp_path, ok=True)
    assert f"precision is {policy}, and it is served in float32" in caplog.text
    assert f"precision:  {policy}" in cli("inspect", tmp_path / "p/1").output


def test_averages_of_unknown_variables_are_not_guessed(tmp_path):
    model = plain()
    shadows = [tf.Variable(v.numpy()) for v in reversed(model.weights)]
    source = checkpointed(tmp_path / "run", model=model, ema=shadows)
    assert "of which variable is not clear" in run(source, tmp_path, "--activation=tanh")
    run(source, tmp_path, "--activation=tanh", "--weights=raw", ok=True)
    stored = load_file(tmp_path / "p/1/weights.safetensors")
    assert stored["actor.1.kernel"].tolist() == model.weights[2].numpy().tolist()


def test_averages_from_before_the_first_step_are_not_used(tmp_path):
    model, optimizer = plain(), keras.optimizers.SGD(use_ema=True)
    optimizer.build(model.trainable_variables)
    source = checkpointed(tmp_path / "run", model=model, optimizer=optimizer)
    assert "EMA" not in run(source, tmp_path, "--activation=tanh", ok=True)


def test_inspect_names_a_checkpoints_layers_by_the_model(tmp_path):
    model = plain()
    averaged(model)
    shown = cli("inspect", checkpointed(tmp_path, optimizer=model.optimizer, net=model)).output
    assert "net/1,net/2,net/3  (4-4-4-3)" in shown and "ema and raw" in shown
