"""Words to ids and back."""

from collections.abc import Sequence

from probserve_server.errors import FileError
from probserve_server.models.lm.tokenizer import Speller, Tokenizer

BOUNDARY = "<S>"
UNKNOWN = "<UNK>"
# How other toolkits' corpora spell them. In a call these are words like any other.
SENTENCE_MARKS = frozenset({BOUNDARY, "</S>", "<s>", "</s>", "<bos>", "<BOS>", "<eos>", "<EOS>"})
UNKNOWN_MARKS = frozenset({UNKNOWN, "<unk>", "<Unk>", "[UNK]", "[unk]", "_UNK"})


class Vocabulary(Tokenizer, Speller):
    """A word's id is its place in `words`. Its text depends on no other word."""

    adds_start = True
    separator = " "

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.size = len(words)
        self._ids = {word: index for index, word in enumerate(words)}
        if len(self._ids) != len(words):
            first, word = next((i, w) for i, w in enumerate(words) if self._ids[w] != i)
            raise FileError(
                f"the vocabulary has {word!r} twice, as words {first + 1} and {self._ids[word] + 1}"
            )
        for special in (BOUNDARY, UNKNOWN):
            if special not in self._ids:
                raise FileError(f"the vocabulary has no {special}")
        self.boundary = self.start = self.end = self._ids[BOUNDARY]
        self.unknown = self._ids[UNKNOWN]
        self.longest_bytes = max(len(word.encode()) for word in words)

    @classmethod
    def from_asset(cls, content: bytes) -> "Vocabulary":
        try:
            return cls(content.decode().split())
        except UnicodeDecodeError:
            raise FileError("the vocabulary is not UTF-8") from None

    def as_asset(self) -> bytes:
        return "".join(f"{word}\n" for word in self.words).encode()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        look_up, unknown = self._ids.get, self.unknown
        return [[look_up(word, unknown) for word in text.split()] for text in texts]

    def names(self, ids: Sequence[int]) -> list[str]:
        words = self.words
        return [words[index] for index in ids]

    def spell(self, ids: Sequence[int], context: Sequence[int]) -> list[str]:
        return self.names(ids)

    def speller(self, context: Sequence[int]) -> Speller:
        return self

    def add(self, token: int) -> list[str]:
        return [self.words[token]]
