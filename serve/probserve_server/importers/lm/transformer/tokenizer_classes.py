"""The tokenizer classes of transformers that can be reproduced.

All but the generic one take only the vocabulary and merges from a folder's files, and put a
pipeline of their own around them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers

Settings = Mapping[str, Any]
"""`tokenizer_config.json`."""

_END = "<|endoftext|>"
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class TokenizerClass:
    name: str
    pipeline: Callable[[Tokenizer, Settings], None] | None = None
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    """For the keys that the settings lack."""
    byte_level: bool = False
    """Whether its tokens spell bytes. The other kind spells characters, and falls back to bytes."""
    keeps_post_processor: bool = True
    resets_special_tokens: bool = False
    """Whether special tokens lose their options, such as `lstrip`."""


def _gpt2(tokenizer: Tokenizer, settings: Settings) -> None:
    prefix = bool(settings.get("add_prefix_space"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    tokenizer.decoder = decoders.ByteLevel()


def _gpt_neox(tokenizer: Tokenizer, settings: Settings) -> None:
    _gpt2(tokenizer, settings)
    tokenizer.normalizer = normalizers.NFC()


def _qwen2(tokenizer: Tokenizer, settings: Settings) -> None:
    prefix = bool(settings.get("add_prefix_space"))
    words = pre_tokenizers.Split(Regex(_QWEN_WORDS), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=False)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()


def _llama(tokenizer: Tokenizer, settings: Settings) -> None:
    prefix = settings.get("add_prefix_space") in (None, True)
    scheme = ("always" if settings.get("legacy") else "first") if prefix else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, scheme, split=False)
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    strip = [decoders.Strip(" ", left=1)] if prefix else []
    tokenizer.decoder = decoders.Sequence(steps + strip)


GENERIC = TokenizerClass("TokenizersBackend")
LLAMA = TokenizerClass(
    "LlamaTokenizer", _llama, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
)
_GPT2 = TokenizerClass(
    "GPT2Tokenizer",
    _gpt2,
    {"bos_token": _END, "eos_token": _END, "unk_token": _END},
    byte_level=True,
)
_GPT_NEOX = TokenizerClass(
    "GPTNeoXTokenizer",
    _gpt_neox,
    {**_GPT2.special_tokens, "pad_token": "<|padding|>"},
    byte_level=True,
    keeps_post_processor=False,
)
_QWEN2 = TokenizerClass(
    "Qwen2Tokenizer",
    _qwen2,
    {"eos_token": _END, "unk_token": _END, "pad_token": _END},
    byte_level=True,
    resets_special_tokens=True,
)

CLASSES = {
    **{known.name: known for known in (GENERIC, _GPT2, _GPT_NEOX, LLAMA, _QWEN2)},
    "PreTrainedTokenizer": GENERIC,
}
"""By a `tokenizer_class`, less any `Fast` at its end."""
