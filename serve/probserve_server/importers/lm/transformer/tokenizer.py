"""A folder's tokenizer, as one `tokenizer.json` that needs no settings beside it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models

from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer import files
from probserve_server.importers.lm.transformer.added_tokens import AddedTokens
from probserve_server.importers.lm.transformer.config import Config
from probserve_server.importers.lm.transformer.tokenizer_classes import (
    CLASSES,
    GENERIC,
    LLAMA,
    Settings,
    TokenizerClass,
)
from probserve_server.importers.sources.faults import reading

Description = dict[str, Any]
"""`tokenizer.json`."""

_UNSUPPORTED = {
    "auto_map": "the tokenizer has code of its own, which is never run",
    "split_special_tokens": "special tokens in a text would be spelled out",
    "fast_tokenizer_files": "the tokenizer depends on the version of transformers",
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": "it alters text",
}
_OTHER_FILES = {
    "tokenizer.model": "SentencePiece",
    "tekken.json": "Tekken",
    "vocab.txt": "WordPiece",
}


@dataclass(frozen=True)
class Tokenization:
    asset: bytes
    start: int
    end: int
    adds_start: bool


def has_tokenizer(folder: Path) -> bool:
    return (folder / files.TOKENIZER).exists() or (folder / files.VOCABULARY).exists()


def read_tokenizer(folder: Path, config: Config) -> Tokenization:
    with reading(folder, "a model with a tokenizer"), _library_errors():
        settings = files.read_optional_json(folder / files.TOKENIZER_CONFIG)
        described = _describe(folder)
        kind = _choose_class(settings, config, described)
        _refuse_unsupported(settings, described)
        tokenizer = _build(described, kind, settings)
        _check_size(tokenizer, config.spec.words)
        added = AddedTokens(folder, settings, kind, described["added_tokens"])
        added.add_to(tokenizer)
        bos, end = (added.id_of(role, tokenizer) for role in ("bos_token", "eos_token"))
        if end is None:
            raise FileError(f"the tokenizer has no eos_token; name it in {files.TOKENIZER_CONFIG}")
        start = end if bos is None else bos
        if (folder / files.TOKENIZER).exists():
            # transformers then disregards add_bos_token.
            adds_start = kind.keeps_post_processor and _adds(tokenizer, start)
        else:
            adds_start = bos is not None and bool(settings.get("add_bos_token"))
        tokenizer.post_processor = None
        return Tokenization(tokenizer.to_str().encode(), start, end, adds_start)


@contextmanager
def _library_errors() -> Iterator[None]:
    """`tokenizers` raises the bare `Exception`, and for some vocabularies it panics."""
    try:
        yield
    except BaseException as error:
        if type(error) is Exception or type(error).__name__ == "PanicException":
            problem = str(error).partition(" at line ")[0]  # The line is not the file's.
            raise FileError(f"the tokenizer is damaged: {problem}") from None
        raise


def _describe(folder: Path) -> Description:
    if (folder / files.TOKENIZER).exists():
        return {"added_tokens": []} | files.read_json(folder / files.TOKENIZER)
    if (folder / files.VOCABULARY).exists():
        lines = files.read_bytes(folder / files.MERGES).decode("utf-8-sig").split("\n")
        merges = [line.rstrip("\r") for line in lines if not line.startswith("#version")]
        vocabulary = files.read_json(folder / files.VOCABULARY)
        model = {"type": "BPE", "vocab": vocabulary, "merges": list(filter(None, merges))}
        return {"added_tokens": [], "model": model}
    for name, form in _OTHER_FILES.items():
        if (folder / name).exists():
            raise FileError(
                f"{name} is a {form} tokenizer, which is not supported; load it in transformers, "
                f"and call `save_pretrained`, which writes {files.TOKENIZER}"
            )
    raise FileError(f"there is no {files.TOKENIZER}; save the tokenizer beside the model")


def _choose_class(settings: Settings, config: Config, described: Description) -> TokenizerClass:
    family = config.family
    stated = settings.get("tokenizer_class") or config.tokenizer_class or family.tokenizer
    kind = CLASSES.get(stated.removesuffix("Fast"))
    # A generic tokenizer was trained with as it lies, though AutoTokenizer overrules it for Qwen2.
    if family.overrules_tokenizer and kind is not GENERIC:
        kind = CLASSES[family.tokenizer]
    if kind is None:
        raise FileError(f"the tokenizer_class {stated} is not supported; only {', '.join(CLASSES)}")
    if "pre_tokenizer" not in described and not kind.byte_level:
        raise FileError(f"a {kind.name} needs a {files.TOKENIZER} with its whole pipeline")
    steps = [described.get(step) for step in ("normalizer", "pre_tokenizer", "decoder")]
    byte_level = '"ByteLevel"' in json.dumps(steps)
    if kind.byte_level and any(steps) and not byte_level:
        raise FileError(
            f"a {kind.name} is byte-level, and {files.TOKENIZER} is not; to use that file as it "
            f"is, set tokenizer_class to {GENERIC.name} in {files.TOKENIZER_CONFIG}"
        )
    return GENERIC if kind is LLAMA and byte_level else kind


def _refuse_unsupported(settings: Settings, described: Description) -> None:
    unsupported = dict(_UNSUPPORTED)
    if "merges" not in described["model"]:
        unsupported["clean_up_tokenization_spaces"] = "it alters text; set it to false"
    if "backend" not in settings:  # Saved by transformers 4, so without the fix in its pipeline.
        unsupported["fix_mistral_regex"] = "load the tokenizer in transformers, and save it again"
    for key, meaning in unsupported.items():
        if settings.get(key):
            raise FileError(f"{key} in {files.TOKENIZER_CONFIG} is not supported: {meaning}")
    for key in ("add_prefix_space", "add_bos_token", "legacy"):
        if settings.get(key) not in (None, True, False):
            raise FileError(f"{key} in {files.TOKENIZER_CONFIG} is neither true nor false")


def _build(described: Description, kind: TokenizerClass, settings: Settings) -> Tokenizer:
    """With neither truncation, padding nor dropout, which are settings of a training run."""
    if kind.pipeline:
        model = {"type": "BPE", **{key: described["model"][key] for key in ("vocab", "merges")}}
        model |= dict.fromkeys(("byte_fallback", "fuse_unk"), not kind.byte_level)
        described = {"model": model, "post_processor": described.get("post_processor")}
    tokenizer = Tokenizer.from_str(json.dumps(described | {"truncation": None, "padding": None}))
    if kind.pipeline:
        kind.pipeline(tokenizer, settings)
    if isinstance(tokenizer.model, models.BPE):
        tokenizer.model.dropout = None
    return tokenizer


def _check_size(tokenizer: Tokenizer, words: int) -> None:
    """Added tokens may lie beyond the model's rows, as a padding token often does."""
    if (size := max(tokenizer.get_vocab(with_added_tokens=False).values()) + 1) > words:
        raise FileError(f"the tokenizer has {size:,} tokens, and the model only {words:,}")


def _adds(tokenizer: Tokenizer, start: int) -> bool:
    """Whether the post-processor puts the start token before a text."""
    encoded = tokenizer.encode(tokenizer.id_to_token(start))
    count = sum(1 for _ in takewhile(lambda sequence: sequence is None, encoded.sequence_ids))
    if encoded.ids[:count] not in ([], [start]):
        raise FileError(
            f"the tokenizer puts {' '.join(encoded.tokens[:count])} before every text; only its "
            f"start token, {tokenizer.id_to_token(start)}, is supported there. The start token "
            f"is the bos_token in {files.TOKENIZER_CONFIG}, or else the eos_token"
        )
    return count > 0
