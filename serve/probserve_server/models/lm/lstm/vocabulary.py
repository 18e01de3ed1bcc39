"""Words to ids and back."""

from collections.abc import Sequence

import numpy as np

from probserve_server.errors import FileError, InvalidField
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Columns, Payload, Texts, TokenIds

BOUNDARY = "<S>"
UNKNOWN = "<UNK>"
# How other toolkits' corpora spell them. In a call these are words like any other.
SENTENCE_MARKS = frozenset({BOUNDARY, "</S>", "<s>", "</s>", "<bos>", "<BOS>", "<eos>", "<EOS>"})
UNKNOWN_MARKS = frozenset({UNKNOWN, "<unk>", "<Unk>", "[UNK]", "[unk]", "_UNK"})


class Vocabulary:
    """A word's id is its place in `words`. Never changed, so any thread may use it."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self._ids = {word: index for index, word in enumerate(words)}
        if len(self._ids) != len(words):
            first, word = next((i, w) for i, w in enumerate(words) if self._ids[w] != i)
            raise FileError(
                f"the vocabulary has {word!r} twice, as words {first + 1} and {self._ids[word] + 1}"
            )
        for special in (BOUNDARY, UNKNOWN):
            if special not in self._ids:
                raise FileError(f"the vocabulary has no {special}")
        self.boundary = self._ids[BOUNDARY]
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

    def text(self, ids: Sequence[int]) -> str:
        return " ".join([self.words[index] for index in ids])

    def read(self, field: str, payload: Payload | None) -> list[list[int]]:
        """A payload as checked ids, one list per row, with no `<S>` added."""
        rows = _rows(field, payload)
        if isinstance(rows, Texts):
            look_up, unknown = self._ids.get, self.unknown
            return [[look_up(word, unknown) for word in text.split()] for text in rows]
        if isinstance(rows, TokenIds):
            for row, ids in enumerate(rows):
                if ids and not 0 <= min(ids) <= max(ids) < len(self.words):
                    self._check_ids(field, np.array([ids]), row)
            return rows
        self._check_ids(field, rows, 0)
        return rows.astype(np.int64).tolist()  # type: ignore[no-any-return]

    def _check_ids(self, field: str, ids: Array, first_row: int) -> None:
        good = inputs.is_code(ids, len(self.words))
        if not good.all():
            row, place = np.argwhere(~good)[0]
            raise InvalidField(
                field,
                f"row {first_row + row}, token {place} is {ids[row, place]:.12g}; "
                f"expected a token id from 0 to {len(self.words) - 1}",
                first_row + row,
            )


def count_tokens(field: str, payload: Payload | None, enough: int) -> tuple[int, int]:
    """A payload's rows and tokens. It stops counting tokens once it has passed `enough`."""
    rows = _rows(field, payload)
    if isinstance(rows, TokenIds):
        return len(rows), sum(map(len, rows))
    if not isinstance(rows, Texts):
        return len(rows), rows.size
    tokens = 0
    for text in rows:
        tokens += len(text.split(maxsplit=enough))
        if tokens > enough:
            break
    return len(rows), tokens


def _rows(field: str, payload: Payload | None) -> Texts | TokenIds | Array:
    """A payload that can be text, with an array as [rows, tokens]."""
    expected = "expected text or token ids"
    if payload is None:
        raise InvalidField(field, f"missing; {expected}")
    if isinstance(payload, Columns):
        raise InvalidField(field, f"got named columns; {expected}")
    if not len(payload):
        inputs.refuse_empty(field)
    if isinstance(payload, Texts | TokenIds):
        return payload
    if payload.ndim > 2 or payload.dtype == bool:
        raise InvalidField(field, f"got {payload.dtype} of shape {list(payload.shape)}; {expected}")
    return np.atleast_2d(payload)
