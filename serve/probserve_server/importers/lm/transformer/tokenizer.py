"""A folder's tokenizer, as one file that needs no settings beside it."""

from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from probserve_server.importers.lm.transformer.files import read_bytes, read_json


@dataclass(frozen=True)
class Tokenization:
    asset: bytes
    start: int
    end: int
    adds_start: bool


def read_tokenizer(folder: Path) -> Tokenization:
    tokenizer = Tokenizer.from_buffer(read_bytes(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    stated = read_json(folder / "tokenizer_config.json")
    eos = stated.get("eos_token", "<|endoftext|>")
    start = tokenizer.token_to_id(stated.get("bos_token") or eos)
    adds_start = tokenizer.encode("a").ids[0] == start
    return Tokenization(tokenizer.to_str().encode(), start, tokenizer.token_to_id(eos), adds_start)
