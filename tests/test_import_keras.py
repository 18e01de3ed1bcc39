"""Keras models and TensorFlow 2 object checkpoints, against the models' own outputs."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy.special import log_softmax
from scipy.stats import norm

from probserve_server.models.policy.spec import ACTIVATIONS
from tests.support.cases import assert_near
from tests.support.keras_models import (
    CHOICES,
    MOVES,
    ROWS,
    WeightNormalization,
    averaged,
    checkpointed,
    noise,
    plain,
    run,
    saved,
    sequence,
    shaken,
)
from tests.support.synthetic import write_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Normed(tf.Module):
    def __init__(self, inputs, outputs):
        self.v = tf.Variable(noise(inputs, outputs), name="v")
        self.g, self.b = (tf.Variable(noise(outputs), name=name) for name in "gb")

    def __call__(self, x):
        return x @ (self.g * tf.nn.l2_normalize(self.v, 0)) + self.b


class Actor(tf.Module):
    def __init__(self):
        self.hidden, self.mean = [Normed(4, 5), Normed(5, 5)], Normed(5, 2)
        self.log_std = tf.Variable(noise(2))

    def __call__(self, x):
        for layer in self.hidden:
            x = tf.nn.leaky_relu(layer(x), 0.1)
        return self.mean(x)


def categorical(logits, value=None, rows=ROWS):
    log_probs = log_softmax(np.asarray(logits, float), axis=1)[np.arange(12), CHOICES]
    return rows, CHOICES, log_probs, value


def gaussian(mean, log_std, value=None):
    return ROWS, MOVES, norm.logpdf(MOVES, mean, np.exp(log_std)).sum(axis=1), value


def every_activation(folder):
    x = given = keras.Input((4,))
    for name in filter(keras.activations.__dict__.get, ACTIVATIONS):
        x = layers.Dense(4, name, kernel_initializer="identity")(x)
    model = keras.Model(given, layers.Dense(3, "softmax")(x))
    for variable in model.weights:
        variable.assign_add(noise(*variable.shape) / 2)
    return [saved(model, folder / "m.keras")], categorical(np.log(model(ROWS)))


def actor_critic(path):
    scaling = layers.Normalization(name="scale")
    scaling.adapt(ROWS + 1000)
    given = keras.Input((4,))
    trunk = keras.Sequential([layers.Dense(5, use_bias=False), layers.BatchNormalization()])
    x = layers.LeakyReLU()(trunk(scaling(given)))
    x = layers.Rescaling(0.5, 1)(layers.BatchNormalization(center=False)(layers.Dropout(0.5)(x)))
    value = layers.Dense(1)(layers.Dense(6, "swish")(x))
    model = shaken(keras.Model(given, {"v": value, "pi": layers.Dense(3, name="pi")(x)}))
    scaling.finalize_state()
    outputs = model(ROWS + 1000)
    return [saved(model, path)], categorical(outputs["pi"], outputs["v"][:, 0], ROWS + 1000)


def two_heads(folder, as_checkpoint=False):
    given = keras.Input((4,))
    x = layers.Dense(5, "relu", name="body")(given)
    heads = [layers.Dense(size, name=n)(x) for n, size in (("spread", 2), ("mu", 2), ("v", 1))]
    model = shaken(keras.Model(given, heads))
    log_std, mean, value = model(ROWS)
    source = [saved(model, folder / "m.keras")]
    if as_checkpoint:
        source = [checkpointed(folder, model=model), "--activation=relu", "--value-layers=body,v"]
    return [*source, "--log-std", "spread"], gaussian(mean, log_std, value[:, 0])


def keras_averages(path, weights="ema", **keywords):
    model = sequence(
        layers.Flatten(),
        layers.Dense(4, trainable=False),
        layers.ReLU(negative_slope=0.1),
        WeightNormalization(layers.Dense(4, "elu")) if path.suffix == ".keras" else layers.Dense(4),
        layers.BatchNormalization(),
        layers.Dense(3),
        shape=(2, 2),
    )
    wanted = averaged(model, **keywords)[weights == "raw"]
    return [saved(model, path), "--weights", weights], categorical(wanted)


def weights_alone(folder):
    model = plain()
    return [saved(model, folder / "m.weights.h5"), "--activation=tanh"], categorical(model(ROWS))


def optimiser_averages(folder, weights="ema"):
    model = plain()
    wanted = averaged(model)[weights == "raw"]
    source = checkpointed(folder, optimizer=model.optimizer, model=model)
    return [source, "--activation=tanh", "--weights", weights], categorical(wanted)


def averaged_twin(folder):
    model, twin = (
        sequence(WeightNormalization(layers.Dense(5, "gelu")), layers.Dense(3)) for _ in range(2)
    )
    source = checkpointed(folder, policy=model, policy_ema=twin)
    return [source, "--activation=gelu"], categorical(twin(ROWS))


def module_with_shadows(folder):
    actor, average = Actor(), tf.train.ExponentialMovingAverage(0.5)
    average.apply(actor.variables)
    for variable in actor.variables:
        variable.assign_add(noise(*variable.shape) / 10)
    checkpointed(folder, actor=actor, kept=[average.average(v) for v in actor.variables])
    for variable in actor.variables:
        variable.assign(average.average(variable))
    flags = ["--activation=leaky_relu", "--negative-slope=0.1", "--log-std=actor/log_std"]
    return [folder, *flags], gaussian(actor(ROWS), actor.log_std)


def named_variables(folder, *flags):
    layer, shadow = Normed(4, 3), Normed(4, 3)
    arrays = {
        f"pi/dense/{name}{suffix}": getattr(source, name.lower()).numpy()
        for source, suffix in ((layer, ""), (shadow, "/ExponentialMovingAverage"))
        for name in "Vgb"
    }
    source = write_checkpoint(folder / "model", arrays)
    return [source, *flags], categorical((shadow if flags else layer)(ROWS))


def adapted(layer, rows):
    layer.adapt(rows)
    return layer


def constant_column(path, level, *first, dtype="float32", spread=1):
    """A column that never varied gets a gain of 1e7. Callers send it in decimal, as float64."""
    rows = np.float64(ROWS) * [1, spread, 1, 1]
    rows[:, 2] = level
    seen = keras.Sequential([*first, layers.Identity(dtype=dtype)])(rows[:8]).numpy()
    given = keras.Input((4,), dtype="float64" if dtype == "float64" else "float32")
    rest = sequence(layers.Dense(5, "tanh"), layers.Dense(3))
    scaling = adapted(layers.Normalization(dtype=dtype), seen.astype(given.dtype))
    model = keras.Sequential([given, *first, scaling, *rest.layers])
    return [saved(model, path)], categorical(model(rows), rows=rows)


def half_precision(folder, policy):
    """Another column's variance is beyond float16."""
    scaling = layers.Rescaling(0.3, dtype=policy)
    return constant_column(folder / "m.keras", 201, scaling, dtype=policy, spread=1000)


def constant_units(folder):
    """The same inside the network: ahead of an activation, and ahead of two heads."""
    given, first = keras.Input((4,)), layers.Dense(3, name="first")
    statistics = {"mean": [0.0, 200.0, 0.0], "variance": [1.0, 0.0, 2.0]}
    x = layers.Normalization(**statistics)(layers.Rescaling(2, [0.0, 193.7, 0.0])(first(given)))
    x = layers.Activation("sigmoid")(x)
    x = layers.Normalization(mean=[0.0, 0.5, 0.0], variance=[1.0, 0.0, 1.0])(x)
    model = shaken(keras.Model(given, [layers.Dense(2, name=n)(x) for n in ("mu", "spread")]))
    first.set_weights([first.kernel * np.float32([1, 0, 1]), np.float32([0.3, 3.15, -0.2])])
    flags = ["--layers=first,mu", "--log-std=spread"]
    return [saved(model, folder / "m.keras"), *flags], gaussian(*model(ROWS))


def large_batch_mean(folder):
    scaling, rows = layers.BatchNormalization(epsilon=2.0**-10), ROWS.copy()
    model = sequence(scaling, layers.Dense(3))
    rows[:, 0] = 1e5
    scaling.moving_mean.assign([1e5, 0, 0, 0])
    scaling.moving_variance.assign([0, 1, 1, 1])
    return [saved(model, folder / "m.keras")], categorical(model(rows), rows=rows)


def stated_activation(folder, activation, *flags):
    model = sequence(layers.Flatten(), layers.Dense(5, activation), layers.Dense(3))
    return [checkpointed(folder, model=model), *flags], categorical(model(ROWS))


MODELS = {
    "constant": lambda folder: constant_column(folder / "m.keras", 1000.1),
    "constant-rescaled": lambda folder: constant_column(
        folder / "m.h5", 201, layers.Rescaling(1 / 255)
    ),
    "constant-float64": lambda folder: constant_column(
        folder / "m.keras", 0.7, layers.Rescaling(0.3, dtype="float64"), dtype="float64"
    ),
    "constant-float16": lambda folder: half_precision(folder, "mixed_float16"),
    "constant-bfloat16": lambda folder: half_precision(folder, "mixed_bfloat16"),
    "constant-units": constant_units,
    "large-batch-mean": large_batch_mean,
    "leaky-default": lambda f: stated_activation(f, "leaky_relu", "--activation=leaky_relu"),
    "gelu-tanh": lambda f: stated_activation(f, keras.ops.gelu, "--activation=gelu_tanh"),
    "activations": every_activation,
    "actor-critic": lambda folder: actor_critic(folder / "m.keras"),
    "actor-critic-h5": lambda folder: actor_critic(folder / "m.h5"),
    "two-heads": two_heads,
    "ema": lambda folder: keras_averages(folder / "m.keras"),
    "ema-h5": lambda folder: keras_averages(folder / "m.h5", gradient_accumulation_steps=2),
    "raw": lambda folder: keras_averages(folder / "m.keras", "raw"),
    "weights-alone": weights_alone,
    "checkpoint-heads": lambda folder: two_heads(folder, as_checkpoint=True),
    "checkpoint-ema": optimiser_averages,
    "checkpoint-raw": lambda folder: optimiser_averages(folder, "raw"),
    "checkpoint-twin": averaged_twin,
    "checkpoint-module": module_with_shadows,
    "checkpoint-tf1": named_variables,
    "checkpoint-tf1-ema": lambda folder: named_variables(folder, "--weights=ema"),
}


@pytest.fixture(scope="module")
def wanted(staging, tmp_path_factory):
    keras.utils.set_random_seed(0)
    made = {f"k-{name}": make(tmp_path_factory.mktemp(name)) for name, make in MODELS.items()}
    staging.import_models("policy", {name: pair[0] for name, pair in made.items()})
    return {name: pair[1] for name, pair in made.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_served_policy_is_the_model(staging, wanted, name):
    rows, actions, log_probs, value = wanted[f"k-{name}"]
    result = staging.client.score(f"k-{name}", actions, given=rows)
    assert_near(result.log_prob, log_probs, 1e-4)
    if value is None:
        assert result.state_value is None
    else:
        assert_near(result.state_value, value, 1e-4)


def test_provenance_says_which_weights(staging, wanted):
    ema, raw = (
        staging.client.model(f"k-checkpoint-{w}").versions[0].provenance for w in ("ema", "raw")
    )
    assert (ema.weights, len(ema.averaged), raw.weights, raw.averaged) == ("ema", 6, "raw", ())


def test_only_scalings_that_cannot_be_folded_need_this_release(staging, wanted, tmp_path):
    """An older release refuses a field that it does not know."""
    run(saved(sequence(layers.Rescaling(1 / 127.5, -1), layers.Dense(3)), tmp_path / "m.keras"),
        tmp_path, ok=True)  # fmt: skip
    assert "scalings" not in manifest(tmp_path / "p")["architecture"]
    kept = manifest(staging.repository / "k-constant-rescaled")["architecture"]["scalings"]
    assert kept == {"actor.0": ["float32", "float32"]}


def manifest(model_folder):
    return json.loads((model_folder / "1/model.json").read_text())
