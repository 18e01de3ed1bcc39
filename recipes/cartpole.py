"""A policy for CartPole-v1, trained by REINFORCE and saved as a TensorFlow checkpoint."""

from itertools import pairwise
from pathlib import Path

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from probserve_server.models.calls import Array

_SIZES = (4, 32, 2)
_EPISODES = 32
_DISCOUNT = 0.99
_MOST_UPDATES = 500
_PERFECT_BATCHES = 8  # In a row, before training ends.


def train(prefix: Path) -> None:
    random = np.random.default_rng(0)
    variables = {}
    for index, (inputs, outputs) in enumerate(pairwise(_SIZES)):
        kernel = random.normal(0, inputs**-0.5, (inputs, outputs))
        variables[f"dense_{index}/kernel"] = tf.Variable(kernel, dtype=tf.float64)
        variables[f"dense_{index}/bias"] = tf.Variable(np.zeros(outputs))
    weights, optimizer, perfect = list(variables.values()), keras.optimizers.Adam(0.01), 0
    for _ in range(_MOST_UPDATES):
        observations, actions, alive = _play([w.numpy() for w in weights], random)
        perfect = perfect + 1 if alive.sum() == 500 * _EPISODES else 0
        if perfect == _PERFECT_BATCHES:
            break
        with tf.GradientTape() as tape:
            logits = tf.tanh(observations @ weights[0] + weights[1]) @ weights[2] + weights[3]
            surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(actions, logits)
            loss = tf.reduce_sum(surprise * _advantages(alive)) / alive.sum()
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    else:
        raise SystemExit(f"CartPole was not solved in {_MOST_UPDATES} updates")
    tf.compat.v1.train.Saver(variables).save(None, str(prefix))


def _play(weights: list[Array], random: np.random.Generator) -> tuple[Array, Array, Array]:
    """One episode in each environment: observations, actions and whether it was still going."""
    environments = gymnasium.make_vec("CartPole-v1", _EPISODES)
    observations, _ = environments.reset(seed=int(random.integers(2**31)))
    alive, steps = np.ones(_EPISODES, bool), []
    while alive.any():
        logits = np.tanh(observations @ weights[0] + weights[1]) @ weights[2] + weights[3]
        actions = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        steps.append((observations.astype(np.float64), actions, alive))
        observations, _, fell, timed_out, _ = environments.step(actions)
        alive = alive & ~fell & ~timed_out
    return tuple(map(np.array, zip(*steps, strict=True)))


def _advantages(alive: Array) -> Array:
    """Each step's discounted return, less the mean of the episodes at that step."""
    left = alive[::-1].cumsum(axis=0)[::-1]
    returns = (1 - _DISCOUNT**left) * alive
    return (returns - returns.sum(1, keepdims=True) / alive.sum(1, keepdims=True)) * alive
