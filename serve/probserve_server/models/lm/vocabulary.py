"""Words to ids and back."""

from collections.abc import Sequence

import numpy as np

from probserve_server.errors import FileError, InvalidInput
from probserve_server.limits import Limits
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Columns, Payload, Texts, TokenIds

BOUNDARY = "<S>"
UNKNOWN = "<UNK>"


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

    def read(self, field: str, payload: Payload | None, limits: Limits) -> list[list[int]]:
        """A payload as checked ids, one list per row, with no `<S>` added."""
        expected = "expected text or token ids"
        if payload is None:
            raise InvalidInput(f"{field}: missing; {expected}")
        if isinstance(payload, Columns):
            raise InvalidInput(f"{field}: got named columns; {expected}")
        if not len(payload):
            inputs.refuse_empty(field)
        limits.check_call(len(payload), "tokens")
        if isinstance(payload, Texts):
            return self._read_texts(payload, limits)
        if isinstance(payload, TokenIds):
            limits.check_call(sum(map(len, payload)), "tokens")
            for row, ids in enumerate(payload):
                if ids and not 0 <= min(ids) <= max(ids) < len(self.words):
                    self._check_ids(field, np.array([ids]), row)
            return payload
        if payload.ndim > 2 or payload.dtype == bool:
            shape = list(payload.shape)
            raise InvalidInput(f"{field}: got {payload.dtype} of shape {shape}; {expected}")
        limits.check_call(payload.size, "tokens")
        self._check_ids(field, np.atleast_2d(payload), 0)
        return np.atleast_2d(payload).astype(np.int64).tolist()  # type: ignore[no-any-return]

    def _read_texts(self, texts: Texts, limits: Limits) -> list[list[int]]:
        rows, total = [], 0
        look_up, unknown = self._ids.get, self.unknown
        for text in texts:
            # The bound keeps a huge text from being split in full only to be refused.
            words = text.split(maxsplit=limits.max_call_rows)
            total += len(words)
            limits.check_call(total, "tokens")
            rows.append([look_up(word, unknown) for word in words])
        return rows

    def _check_ids(self, field: str, ids: Array, first_row: int) -> None:
        good = inputs.is_code(ids, len(self.words))
        if not good.all():
            row, place = np.argwhere(~good)[0]
            raise InvalidInput(
                f"{field}: row {first_row + row}, token {place} is {ids[row, place]:.12g}; "
                f"expected a token id from 0 to {len(self.words) - 1}"
            )
