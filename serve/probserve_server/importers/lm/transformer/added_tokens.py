"""Special and added tokens, which transformers gathers from four files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer.files import (
    ADDED_TOKENS,
    SPECIAL_TOKENS,
    read_optional_json,
)
from probserve_server.importers.lm.transformer.tokenizer_classes import Settings, TokenizerClass

_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_DECODER = "added_tokens_decoder"

Stated = str | Mapping[str, Any]
"""A token's text, or an object with its `content` and options."""


class AddedTokens:
    def __init__(
        self, folder: Path, settings: Settings, kind: TokenizerClass, in_file: Iterable[Any]
    ) -> None:
        """`in_file` are those of `tokenizer.json`."""
        self._kind = kind
        # Settings that list the added tokens take the place of the three older sources.
        older = {} if _DECODER in settings else read_optional_json(folder / SPECIAL_TOKENS)
        self.roles = _roles({**kind.special_tokens, **settings, **older})
        """Tokens by their keys, such as `eos_token`."""
        self._special = [*self.roles.values(), *_extras(settings, older)]
        if _DECODER in settings:
            listed = {int(index): token for index, token in settings[_DECODER].items()}
        else:
            listed = self._from_older_list(folder) | {token["id"]: token for token in in_file}
        self._listed: dict[int, Stated] = dict(sorted(listed.items()))

    def add_to(self, tokenizer: Tokenizer) -> None:
        named = {_text(token) for token in self.roles.values()}
        known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        known |= {_text(token) for token in self._listed.values()}
        tokenizer.add_tokens([_added(t, _text(t) in named) for t in self._listed.values()])
        tokenizer.add_tokens([_added(t, True) for t in self._special if _text(t) not in known])
        if self._kind.resets_special_tokens:
            tokenizer.add_tokens([_added(_text(token), True) for token in self._special])
        for index, token in self._listed.items():
            if (found := tokenizer.token_to_id(_text(token))) != index:
                raise FileError(
                    f"the added token {_text(token)!r} is listed as {index}, "
                    f"but its place in the vocabulary is {found}"
                )

    def id_of(self, role: str, tokenizer: Tokenizer) -> int | None:
        return tokenizer.token_to_id(_text(self.roles[role])) if role in self.roles else None

    def _from_older_list(self, folder: Path) -> dict[int, Stated]:
        special = {_text(token) for token in self._special}
        return {
            index: {"content": text, "special": text in special}
            for text, index in read_optional_json(folder / ADDED_TOKENS).items()
        }


def _roles(settings: Settings) -> dict[str, Stated]:
    """In the order in which those that the vocabulary lacks get their ids."""
    own = {key: value for key, value in settings.items() if key.endswith("_token")}
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        own |= extra
    ordered = dict.fromkeys(_ROLES) | own
    return {key: token for key, token in ordered.items() if token and isinstance(token, str | dict)}


def _extras(settings: Settings, older: Settings) -> list[Stated]:
    """The special tokens that have no role."""
    current, former = "extra_special_tokens", "additional_special_tokens"
    lists = (settings.get(current) or settings.get(former), older.get(current))
    extras = [token for tokens in lists if isinstance(tokens, list) for token in tokens]
    return extras if extras or former in settings else older.get(former) or []


def _text(token: Stated) -> str:
    return token if isinstance(token, str) else token["content"]


def _added(token: Stated, special: bool) -> AddedToken:
    options = {} if isinstance(token, str) else {k: token[k] for k in _OPTIONS if k in token}
    return AddedToken(_text(token), **options | ({"special": True} if special else {}))
