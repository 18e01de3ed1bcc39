"""The full-size language model: its checkpoint, and the two products that it is compared with.

Each runs as a process of its own, so that its memory is returned and its core can be chosen.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

WORDS, EMBEDDING, CELL, PROJECTION, SHARDS = 793_470, 512, 2048, 512, 8
SENTENCES, TOKENS = 32, 16


def _random(rng: np.random.Generator, scale: float, *shape: int) -> np.ndarray:
    array = rng.random(shape, np.float32)
    array -= 0.5
    array *= 2 * scale
    return array


def write_checkpoint(folder: str) -> None:
    import tensorflow as tf

    rng, height = np.random.default_rng(0), -(-WORDS // SHARDS)
    variables = {
        "model/softmax_b": _random(rng, 2, WORDS),
        "model/lstm_0/LSTMCell/W_0": _random(rng, 0.06, EMBEDDING + PROJECTION, 4 * CELL),
        "model/lstm_0/LSTMCell/B": _random(rng, 0.1, 4 * CELL),
        "model/lstm_0/LSTMCell/W_P_0": _random(rng, 0.06, CELL, PROJECTION),
    }
    for shard in range(SHARDS):
        variables[f"model/emb_{shard}"] = _random(rng, 1, height, EMBEDDING)
        variables[f"model/softmax_w_{shard}"] = _random(rng, 0.3, height, PROJECTION)
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = list(variables)
    tf.raw_ops.SaveV2(
        prefix=f"{folder}/model.ckpt-1",
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=list(variables.values()),
    )
    Path(folder, "vocab.txt").write_text(
        "\n".join(["<S>", "<UNK>", *(f"w{i}" for i in range(2, WORDS))])
    )


def _output_layer() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return _random(rng, 1, SENTENCES * TOKENS, PROJECTION), _random(rng, 0.3, WORDS, PROJECTION)


def blas() -> float:
    """Seconds for the output layer's product alone, into memory that is already mapped."""
    hidden, weights = _output_layer()
    logits = np.ones((WORDS, len(hidden)), np.float32)
    np.matmul(weights[:4096], hidden.T, out=logits[:4096])
    start = perf_counter()
    np.matmul(weights, hidden.T, out=logits)
    return perf_counter() - start


def plain_tensorflow() -> float:
    """Seconds for the output layer as it is usually written: whole logits, then cross-entropy."""
    import tensorflow as tf

    hidden, weights = _output_layer()
    weights, bias = tf.Variable(weights), tf.Variable(tf.zeros(WORDS))

    @tf.function(
        input_signature=[tf.TensorSpec([None, PROJECTION]), tf.TensorSpec([None], tf.int64)]
    )
    def score(hidden, targets):
        logits = tf.matmul(hidden, weights, transpose_b=True) + bias
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)

    score(hidden[:1], np.arange(1))
    start = perf_counter()
    score(hidden, np.arange(len(hidden))).numpy()
    return perf_counter() - start


if __name__ == "__main__":
    task = {"checkpoint": write_checkpoint, "blas": blas, "tensorflow": plain_tensorflow}[
        sys.argv[1]
    ]
    print(json.dumps(task(*sys.argv[2:])))
