"""One saved model, as a bundle."""

from pathlib import Path

from probserve_server.bundle.manifest import Provenance, parse, source_name
from probserve_server.bundle.writing import Draft
from probserve_server.importers.lm.transformer.config import read_config
from probserve_server.importers.lm.transformer.files import CONFIG
from probserve_server.importers.lm.transformer.tokenizer import read_tokenizer
from probserve_server.importers.lm.transformer.weights import Weights
from probserve_server.models.lm.transformer.spec import TOKENIZER, TransformerSpec


def import_folder(folder: Path) -> Draft:
    """The weights are read only when the draft is published."""
    config = read_config(folder / CONFIG)
    weights = Weights(folder, config)
    tokens = read_tokenizer(folder)
    settled = {"start": tokens.start, "end": tokens.end, "adds_start": tokens.adds_start}
    fields = config.spec.model_dump() | settled | {"tied": weights.tied}
    spec = parse(TransformerSpec, fields, str(folder))
    provenance = Provenance(source=source_name(folder), format="huggingface")
    return Draft("lm", spec, provenance, weights.stream(), {TOKENIZER: tokens.asset}, format=2)
