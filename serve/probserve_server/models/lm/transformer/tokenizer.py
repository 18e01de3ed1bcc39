"""Subword tokens, through the `tokenizers` library."""

import re
from collections.abc import Sequence

import tokenizers

from probserve_server.errors import FileError
from probserve_server.models.lm.tokenizer import Speller, Tokenizer
from probserve_server.models.lm.transformer.spec import TOKENIZER, TransformerSpec

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")
_LEAD = "\x01"
"""Stands for the text before a text. It is too rare to be merged with what follows."""

# Spelling decodes a run of unsettled tokens again for each new one, so runs are cut short: where a
# character ends, and in the end even among bytes that are no text.
_LONG_RUN, _LONGEST_RUN = 32, 256


class Subwords(Tokenizer):
    separator = ""

    def __init__(self, spec: TransformerSpec, content: bytes) -> None:
        try:
            self._library = library = tokenizers.Tokenizer.from_buffer(content)
        except ValueError as error:
            raise FileError(f"{TOKENIZER} cannot be read: {error}") from None
        library.no_truncation()
        library.no_padding()
        self.size, self.start, self.end = spec.words, spec.start, spec.end
        self.adds_start = spec.adds_start
        vocabulary: dict[str, int] = library.get_vocab()
        unknown = vocabulary.get(getattr(library.model, "unk_token", None) or "", -1)
        self.unknown = -1 if unknown in (self.start, self.end) else unknown
        # A token may also complete a character that those before it began.
        self.longest_bytes = max((len(token.encode()) for token in vocabulary), default=0) + 3
        self.byte_tokens = {i for token, i in vocabulary.items() if _BYTE_TOKEN.fullmatch(token)}
        """The library decodes a run of these as a whole, so none has a text until the run ends."""
        # Decoding after some other token keeps a leading space, which a text's first one loses.
        self._anchor = [self.start]
        self._anchor_length = len(self.decode(self._anchor, is_first=True))
        self._names: dict[int, str] = {}
        (self._lead,) = self.encode([_LEAD])
        self._adds_space = self.decode(self._lead, is_first=False).startswith(" ")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Other threads run meanwhile."""
        encodings = self._library.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_rest(self, text: str) -> list[int]:
        """For text that goes on from other tokens: without any space that is put before a text."""
        if self._adds_space:
            (ids,) = self.encode([_LEAD + text])
            if ids[: len(self._lead)] == self._lead:
                return ids[len(self._lead) :]
        return self.encode([text])[0]

    def decode(self, ids: list[int], is_first: bool) -> str:
        """`is_first` is whether they begin a text."""
        text: str = self._library.decode(ids if is_first else self._anchor + ids, False)
        return text if is_first else text[self._anchor_length :]

    def names(self, ids: Sequence[int]) -> list[str]:
        names = self._names
        for token in ids:
            if token not in names:
                names[token] = self.decode([token], is_first=False)
        return [names[token] for token in ids]

    def speller(self, context: Sequence[int]) -> Speller:
        return _SubwordSpeller(self, is_first=context in ([], [self.start]))


class _SubwordSpeller(Speller):
    """A character goes to the token that completes it."""

    def __init__(self, tokenizer: Subwords, is_first: bool) -> None:
        self._tokenizer = tokenizer
        self._is_first = is_first
        self._run: list[int] = []
        self._texts: list[str] = []
        """The run's text as it stood after each of its tokens."""

    def add(self, token: int) -> list[str]:
        tokenizer = self._tokenizer
        if token == tokenizer.end:
            return self._settle() + tokenizer.names([token])
        # The library passes over an id without a token, so the bytes around it are one run.
        is_open = token in tokenizer.byte_tokens or not tokenizer.names([token])[0]
        self._run.append(token)
        self._texts.append(text := tokenizer.decode(self._run, self._is_first))
        longest = _LONGEST_RUN if text.endswith(_INCOMPLETE) else _LONG_RUN if is_open else 0
        return [] if len(self._run) < longest else self._settle()

    def unsettled(self) -> list[str]:
        if len(self._texts) < 2:
            return self._texts[:]
        whole, start, pieces = self._texts[-1], 0, []
        for text in self._texts[:-1]:
            certain = text.rstrip(_INCOMPLETE)
            stop = max(start, len(certain) if whole.startswith(certain) else 0)
            pieces.append(whole[start:stop])
            start = stop
        return [*pieces, whole[start:]]

    def _settle(self) -> list[str]:
        settled = self.unsettled()
        self._run, self._texts, self._is_first = [], [], False
        return settled
