"""A payload as rows of token ids."""

import numpy as np

from probserve_server.errors import InvalidField
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Columns, Payload, Texts, TokenIds
from probserve_server.models.lm.tokenizer import Tokenizer


class EncodedTexts(TokenIds):
    """Text that has been tokenised."""

    sizes: list[int]
    """Each text's bytes, as UTF-8."""


def read_ids(field: str, payload: Payload | None, tokenizer: Tokenizer) -> list[list[int]]:
    """Checked ids, one list per row, with no start token added."""
    rows = as_rows(field, payload)
    if isinstance(rows, Texts):
        return tokenizer.encode(rows)
    if isinstance(rows, TokenIds):
        for row, ids in enumerate(rows):
            if ids and not 0 <= min(ids) <= max(ids) < tokenizer.size:
                _check_ids(field, np.array([ids]), row, tokenizer.size)
        return rows
    _check_ids(field, rows, 0, tokenizer.size)
    return rows.astype(np.int64).tolist()  # type: ignore[no-any-return]


def text_sizes(payload: Payload | None) -> list[int] | None:
    """Each row's bytes as UTF-8, if it came as text."""
    if isinstance(payload, Texts):
        return [len(text.encode()) for text in payload]
    return payload.sizes if isinstance(payload, EncodedTexts) else None


def count_tokens(field: str, payload: Payload | None, enough: int) -> list[int]:
    """Each row's ids or words. Once it has counted more than `enough` words, the rest count 0."""
    rows = as_rows(field, payload)
    if isinstance(rows, TokenIds):
        return list(map(len, rows))
    if not isinstance(rows, Texts):
        return [rows.shape[1]] * min(len(rows), enough + 1)
    counts, total = [0] * len(rows), 0
    for row, text in enumerate(rows):
        counts[row] = len(text.split(maxsplit=enough))
        if (total := total + counts[row]) > enough:
            break
    return counts


def as_rows(field: str, payload: Payload | None) -> Texts | TokenIds | Array:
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


def _check_ids(field: str, ids: Array, first_row: int, size: int) -> None:
    good = inputs.is_code(ids, size)
    if not good.all():
        row, place = np.argwhere(~good)[0]
        raise InvalidField(
            field,
            f"row {first_row + row}, token {place} is {ids[row, place]:.12g}; "
            f"expected a token id from 0 to {size - 1}",
            first_row + row,
        )
