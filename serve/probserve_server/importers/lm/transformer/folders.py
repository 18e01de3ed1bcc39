"""One saved model, as a bundle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probserve_server.bundle.manifest import Provenance, parse
from probserve_server.bundle.streams import TensorStream
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer import files
from probserve_server.importers.lm.transformer.config import Config, read_config
from probserve_server.importers.lm.transformer.runs import step_of
from probserve_server.importers.lm.transformer.tokenizer import has_tokenizer, read_tokenizer
from probserve_server.importers.lm.transformer.weights import Weights
from probserve_server.models.lm.transformer.spec import TOKENIZER, TransformerSpec


@dataclass(frozen=True)
class SavedModel:
    spec: TransformerSpec
    tokenizer: bytes
    tensors: TensorStream
    """They are read, and found to be finite or not, only when a draft is published."""
    precision: str | None = None
    """The stored types, unless that is float32 alone."""

    def draft(self, source: str, **origin: Any) -> Draft:
        origin |= {"source": source, "format": "huggingface", "precision": self.precision}
        assets = {TOKENIZER: self.tokenizer}
        return Draft("lm", self.spec, Provenance(**origin), self.tensors, assets, format=2)


def read_folder(folder: Path) -> SavedModel:
    config = read_folder_config(folder)
    weights = Weights(folder, config)
    tokens = read_tokenizer(_tokenizer_folder(folder), config)
    settled = {"start": tokens.start, "end": tokens.end, "adds_start": tokens.adds_start}
    fields = config.spec.model_dump() | settled | {"tied": weights.tied}
    spec = parse(TransformerSpec, fields, str(folder))
    precision = None if weights.dtypes == {"float32"} else ", ".join(sorted(weights.dtypes))
    return SavedModel(spec, tokens.asset, weights.stream(), precision)


def read_folder_config(folder: Path) -> Config:
    if (folder / files.ADAPTER_CONFIG).exists():
        raise FileError(
            f"{folder} holds a LoRA or other PEFT adapter ({files.ADAPTER_CONFIG}), which is not "
            "supported; merge it into its base model with `merge_and_unload`, and save that"
        )
    return read_config(folder / files.CONFIG)


def _tokenizer_folder(folder: Path) -> Path:
    """A trainer that was not given the tokenizer leaves it out of its checkpoints."""
    run = files.absolute(folder).parent
    is_in_run = step_of(folder) is not None and not has_tokenizer(folder) and has_tokenizer(run)
    return run if is_in_run else folder
