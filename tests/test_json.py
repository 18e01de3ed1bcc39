"""JSON's bounds and its writer, against the standard library's reader."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probserve_server.engine.limits import Limits
from probserve_server.errors import TooLarge
from probserve_server.models.calls import Texts
from probserve_server.transport.codecs.json import parsing, rows, writing
from probserve_server.transport.http.cors import canonical_origin
from tests.support.http import strict_json

TEXT = st.text('[]{},:"\\ aé🙂N') | st.sampled_from(["NaN", "-Infinity"])
DOCUMENTS = st.recursive(
    TEXT | st.floats() | st.none(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=12,
)
QUICK = settings(max_examples=150, derandomize=True, deadline=None)


def lists_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, list) + sum(map(lists_in, inner))


def spelled(value):
    if isinstance(value, np.ndarray):
        return spelled(value.tolist())
    if isinstance(value, dict):
        return {name: spelled(item) for name, item in value.items()}
    if isinstance(value, list):
        return [spelled(item) for item in value]
    return (
        {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, value) if value == value else None
    )


@QUICK
@given(DOCUMENTS, st.integers(1, 9))
def test_brackets_in_strings_are_not_counted_wherever_the_text_is_cut(document, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "_BYTES_PER_TURN", size)
        pieces = parsing._without_strings(json.dumps(document).encode())
        assert sum(syntax.count(b"[") for syntax, *_ in pieces) == lists_in(document)


@QUICK
@given(DOCUMENTS)
def test_bare_nan_is_read_only_outside_strings(document):
    text = json.dumps({"x": document}).encode()
    assert parsing.parse_object(text, bare_nan=True) == {"x": spelled(document)}


@pytest.mark.parametrize("rows_count", [0, 1, 9000])
def test_pieces_make_up_the_document_and_keep_every_digit(rows_count):
    rng = np.random.default_rng(0)
    matrix = rng.choice([0.1, -1e-320, 1 / 3, np.nan, np.inf, -np.inf], (rows_count, 6))
    document = {
        "matrix": matrix[:, ::2],
        "single": matrix[:, 0].astype(np.float32),
        "ragged": [row[: index % 7] for index, row in enumerate(matrix)],
        "texts": Texts(["null 🙂 and a little more"] * rows_count),
        "nested": [{"data": matrix.ravel(), "flags": matrix > 0}, {}],
        "seed": 2**64 - 1,
    }
    pieces = list(writing.pieces(document))
    assert max(map(len, pieces)) < 500_000
    for text in (writing.dumps(document), b"".join(pieces)):
        assert strict_json(text) == spelled(document)


def test_objects_with_no_names_in_common_are_refused_before_they_are_a_table():
    with pytest.raises(TooLarge, match="decoding"):
        rows.read_rows("values", [{str(index): 1} for index in range(5000)], Limits())


@pytest.mark.parametrize("cells", [[2**53 + 1, 1], [2**53 + 1, None], [2**64 - 1, 1]])
def test_a_long_whole_number_in_a_column_keeps_its_digits(cells):
    ((_, column),) = rows.read_rows("values", {"id": cells}, Limits()).cells
    assert str(column[0]) == str(cells[0])


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("HTTPS://App.Example.com:443/", "https://app.example.com"),
        ("http://localhost:3000", "http://localhost:3000"),
        ("http://[::1]:80", "http://[::1]"),
        ("tauri://localhost", "tauri://localhost"),
    ],
)
def test_an_origin_is_kept_as_browsers_send_it(typed, sent):
    assert canonical_origin(typed) == sent


@pytest.mark.parametrize("typed", ["example.com", "localhost:3000", "https://a/b", "https://*.a"])
def test_what_is_no_origin_is_refused(typed):
    with pytest.raises(ValueError, match="not an origin"):
        canonical_origin(typed)
