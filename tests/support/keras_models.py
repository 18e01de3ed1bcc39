"""Small seeded Keras models, the files that hold them, and importing one."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tests.support.server import cli

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(12, 4)).astype("f4") * 3
CHOICES, MOVES = np.arange(12) % 3, RANDOM.normal(size=(12, 2)).astype("f4")


def noise(*shape):
    return RANDOM.normal(size=shape).astype("f4") / 2


def shaken(model):
    for variable in model.weights:
        if variable.ndim and variable.dtype == "float32":
            step = noise(*variable.shape)
            variable.assign_add(np.abs(step) if "variance" in variable.name else step)
    return model


def sequence(*steps, shape=(4,)):
    return shaken(keras.Sequential([keras.Input(shape), *steps]))


def plain():
    return sequence(layers.Dense(4, "tanh"), layers.Dense(4, "tanh"), layers.Dense(3))


def averaged(model, **keywords):
    """Takes some steps. Returns the model's outputs with the averages, and then without."""
    model.compile(keras.optimizers.Adam(0.2, use_ema=True, ema_momentum=0.7, **keywords), "mse")
    variables = model.trainable_variables
    for _ in range(4):
        model.optimizer.apply([noise(*v.shape) for v in variables], variables)
    raw, rows = model.get_weights(), ROWS.reshape(12, *model.input_shape[1:])
    model.optimizer.finalize_variable_values(variables)
    outputs = model(rows)
    model.set_weights(raw)
    return outputs, model(rows)


class WeightNormalization(layers.Layer):
    def __init__(self, layer, **keywords):
        super().__init__(**keywords)
        self.layer = layer

    def build(self, shape):
        self.layer.build(shape)
        self.g = self.add_weight((self.layer.units,), "ones", name="g")

    def call(self, x):
        kernel = tf.nn.l2_normalize(self.layer.kernel, 0) * self.g
        return self.layer.activation(x @ kernel + self.layer.bias)

    def get_config(self):
        return super().get_config() | {"layer": keras.layers.serialize(self.layer)}


def saved(model, path):
    model.save_weights(path) if path.name.endswith(".weights.h5") else model.save(path)
    return path


def checkpointed(folder, **objects):
    tf.train.Checkpoint(**objects).save(folder / "ckpt")
    return folder


def run(source, tmp_path, *flags, ok=False):
    return cli("import", "policy", source, "--to", tmp_path / "p", *flags, ok=ok).output
