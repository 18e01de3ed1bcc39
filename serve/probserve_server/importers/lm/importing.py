"""A language model of either architecture."""

from dataclasses import dataclass
from pathlib import Path

from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.lm.lstm import Weights, import_lstm
from probserve_server.importers.lm.transformer import files
from probserve_server.importers.lm.transformer.averages import Average
from probserve_server.importers.lm.transformer.hub import HubModel
from probserve_server.importers.lm.transformer.importing import import_transformer, is_transformer
from probserve_server.importers.sources.checkpoint import is_checkpoint
from probserve_server.importers.sources.other_formats import refuse_other_lm

_LSTM_ONLY = {
    "vocab": "its tokenizer holds the vocabulary",
    "encoding": "its tokenizer is always UTF-8",
    "weights": "it keeps one set of weights, and --average makes an EMA of a run's checkpoints",
}


@dataclass(frozen=True)
class LmOptions:
    vocab: Path | None = None
    weights: Weights | None = None
    encoding: str | None = None
    average: Average | None = None


def import_lm(source: Path, options: LmOptions | None = None) -> Draft:
    options = options or LmOptions()
    check_options(source, options)
    if is_transformer(source):
        return import_transformer(source, options.average)
    if not is_checkpoint(source):
        refuse_other_lm(source)
        if _is_incomplete_transformer(source):
            return import_transformer(source, options.average)
    if options.average:
        problem = "has no checkpoint-STEP folders" if source.exists() else "does not exist"
        raise FileError(f"--average is for a Hugging Face run, and {source} {problem}")
    return import_lstm(source, options.vocab, options.weights, options.encoding)


def check_options(source: Path, options: LmOptions) -> None:
    """Refuses those that are for the other architecture."""
    if is_transformer(source):
        for name, reason in _LSTM_ONLY.items():
            if getattr(options, name) is not None:
                shown = HubModel.at(source) or source
                raise FileError(f"--{name} is for an LSTM, and {shown} is a Transformer: {reason}")
    elif options.average and is_checkpoint(source):
        raise FileError(
            f"--average is for a Hugging Face run, and {source} is a TensorFlow checkpoint; "
            "--weights ema takes the averages that its trainer kept"
        )


def _is_incomplete_transformer(source: Path) -> bool:
    """Its importer will say what is missing."""
    signs = (files.CONFIG, files.WEIGHTS, files.WEIGHTS_INDEX)
    return any((source / name).exists() for name in signs)
