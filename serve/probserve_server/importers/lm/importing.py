"""A language model of either architecture."""

from pathlib import Path

from probserve_server.bundle.writing import Draft
from probserve_server.importers.lm.lstm import Weights, import_lstm
from probserve_server.importers.lm.transformer.folders import import_folder


def import_lm(
    source: Path,
    vocab: Path | None = None,
    weights: Weights | None = None,
    encoding: str | None = None,
) -> Draft:
    if is_transformer(source):
        return import_folder(source)
    return import_lstm(source, vocab, weights, encoding)


def is_transformer(source: Path) -> bool:
    return (source / "config.json").exists() and any(source.glob("model*.safetensors"))
