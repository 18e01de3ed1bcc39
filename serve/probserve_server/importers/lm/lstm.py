"""Checkpoints of rafaljozefowicz/lm: sharded embeddings, projected LSTM layers, sharded softmax."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.sources.checkpoint import Checkpoint, open_checkpoint
from probserve_server.models.calls import Array
from probserve_server.models.lm.chunks import softmax_pieces
from probserve_server.models.lm.lstm.spec import VOCABULARY, LayerSpec, LstmSpec
from probserve_server.readers.vocabulary import read_vocabulary

Weights = Literal["ema", "raw"]

_BIAS = "model/softmax_b"
_LAYER_PARTS = {"kernel": "W_0", "bias": "B", "projection": "W_P_0"}
_FORGET_BIAS = 1.0


def is_lstm(checkpoint: Checkpoint) -> bool:
    return _BIAS in checkpoint.shapes and "model/emb_0" in checkpoint.shapes


def import_lstm(
    source: Path,
    vocab: Path | None = None,
    weights: Weights | None = None,
    encoding: str | None = None,
) -> Draft:
    """Without `weights`, takes the moving averages if there are any."""
    with open_checkpoint(source) as checkpoint:
        spec = infer_spec(checkpoint)
        averages = {} if weights == "raw" else find_averages(checkpoint, len(spec.layers))
        if weights == "ema" and not averages:
            raise FileError(f"{checkpoint.prefix} holds no EMA weights; use --weights raw")
        vocab = vocab or _default_vocabulary(checkpoint)
        assets = {VOCABULARY: read_vocabulary(vocab, spec.words, encoding).as_asset()}
        tensors = {
            stored: checkpoint.weight(averages.get(name, name))
            for stored, name in _layer_variables(len(spec.layers)).items()
        }
        tensors["embedding"] = _unshard(checkpoint, "model/emb", spec.words)
        tensors["softmax.bias"] = checkpoint.weight(_BIAS)
        tensors |= softmax_pieces(_unshard(checkpoint, "model/softmax_w", spec.words))
        provenance = checkpoint.provenance(
            weights="ema" if averages else "raw", averaged=tuple(averages)
        )
    return Draft("lm", spec, provenance, tensors, assets)


def infer_spec(checkpoint: Checkpoint) -> LstmSpec:
    """Reads every size from the variables' shapes, and checks that they fit together."""
    if not is_lstm(checkpoint):
        raise FileError(
            f"{checkpoint.prefix} is not a language model: it lacks model/emb_0 or {_BIAS} "
            "(`probserve inspect` lists what it has)"
        )
    (words,) = _shape(checkpoint, _BIAS, None)
    inputs = embedding = _shard_width(checkpoint, "model/emb", words)
    cell_variables = [
        name for name in checkpoint.shapes if re.fullmatch(r"model/lstm_\d+/LSTMCell/\w+", name)
    ]
    count = max(1, len({name.split("/")[1] for name in cell_variables}))
    layers = []
    for index in range(count):
        scope = f"model/lstm_{index}/LSTMCell"
        cell, projection = _shape(checkpoint, f"{scope}/W_P_0", None, None)
        _shape(checkpoint, f"{scope}/W_0", inputs + projection, 4 * cell)
        _shape(checkpoint, f"{scope}/B", 4 * cell)
        layers.append(LayerSpec(cell=cell, projection=projection))
        inputs = projection
    if extra := sorted(set(cell_variables) - set(_layer_variables(count).values())):
        raise FileError(
            f"{checkpoint.prefix} has {extra[0]}; "
            "peepholes and other cell variants are not supported"
        )
    if (width := _shard_width(checkpoint, "model/softmax_w", words)) != inputs:
        raise FileError(
            f"{checkpoint.prefix}: the softmax takes {width} inputs, "
            f"but the last layer gives {inputs}"
        )
    return LstmSpec(
        words=words, embedding=embedding, layers=tuple(layers), forget_bias=_FORGET_BIAS
    )


def find_averages(checkpoint: Checkpoint, layers: int) -> dict[str, str]:
    """Each averaged LSTM variable's shadow. A layer must have all of its three, or none."""
    averages: dict[str, str] = {}
    for index in range(layers):
        names = [f"model/lstm_{index}/LSTMCell/{part}" for part in _LAYER_PARTS.values()]
        found = {name: shadow for name in names if (shadow := _shadow(checkpoint, name))}
        if found and (absent := [name for name in names if name not in found]):
            raise FileError(
                f"{checkpoint.prefix} has EMA weights for only part of layer {index}: "
                f"none for {', '.join(absent)}; use --weights raw"
            )
        averages |= found
    return averages


def _shadow(checkpoint: Checkpoint, name: str) -> str | None:
    # TensorFlow 1.x repeats the scope that 0.12 does not.
    for shadow in (f"{name}/ExponentialMovingAverage", f"model/{name}/ExponentialMovingAverage"):
        if shadow in checkpoint.shapes:
            _shape(checkpoint, shadow, *checkpoint.shapes[name])
            return shadow
    return None


def _layer_variables(layers: int) -> dict[str, str]:
    """The bundle's name for each LSTM variable, with the checkpoint's."""
    return {
        f"lstm.{index}.{stored}": f"model/lstm_{index}/LSTMCell/{part}"
        for index in range(layers)
        for stored, part in _LAYER_PARTS.items()
    }


def _default_vocabulary(checkpoint: Checkpoint) -> Path:
    path = checkpoint.prefix.parent / VOCABULARY
    if not path.exists():
        raise FileError(
            f"there is no {path}; name the vocabulary with `probserve import lm --vocab`"
        )
    return path


def _shards(checkpoint: Checkpoint, stem: str) -> list[str]:
    count = sum(bool(re.fullmatch(rf"{stem}_\d+", name)) for name in checkpoint.shapes)
    names = [f"{stem}_{index}" for index in range(max(count, 1))]
    for name in names:
        _shape(checkpoint, name, None, None)
    return names


def _shard_width(checkpoint: Checkpoint, stem: str, words: int) -> int:
    shards = _shards(checkpoint, stem)
    width = checkpoint.shapes[shards[0]][1]
    for index, name in enumerate(shards):
        height, needed = (
            _shape(checkpoint, name, None, width)[0],
            len(range(index, words, len(shards))),
        )
        if height < needed:
            raise FileError(
                f"{checkpoint.prefix}: {name} has {height} rows, but {words:,} words "
                f"in {len(shards)} shards need {needed}; a shard may be missing"
            )
    return width


def _unshard(checkpoint: Checkpoint, stem: str, words: int) -> Array:
    """Word i is row i // n of shard i % n. Rows beyond the last word are padding."""
    shards = _shards(checkpoint, stem)
    matrix = np.empty((words, checkpoint.shapes[shards[0]][1]), np.float32)
    for index, name in enumerate(shards):
        rows = matrix[index :: len(shards)]
        rows[:] = checkpoint.weight(name)[: len(rows)]
    return matrix


def _shape(checkpoint: Checkpoint, name: str, *expected: int | None) -> tuple[int, ...]:
    """A variable's shape, which must match `expected`, where None is any size."""
    shape = checkpoint.shapes.get(name)
    if shape is None:
        raise FileError(f"{checkpoint.prefix} lacks the variable {name}")
    fits = len(shape) == len(expected) and all(
        size > 0 and wanted in (None, size) for size, wanted in zip(shape, expected, strict=True)
    )
    if not fits:
        wanted = ", ".join("any" if size is None else str(size) for size in expected)
        raise FileError(f"{checkpoint.prefix}: {name} has shape {list(shape)}; expected [{wanted}]")
    return shape
