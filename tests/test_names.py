"""The rule by which names and labels match."""

import numpy as np
import pytest

from probserve_server.errors import InvalidField
from probserve_server.models import names
from probserve_server.models.base import ColumnShape
from probserve_server.models.calls import Columns, Texts
from probserve_server.models.mixture.cells import CellReader
from probserve_server.models.mixture.spec import MixtureSpec


@pytest.mark.parametrize(
    ("wanted", "offered", "places"),
    [
        (["petal_length"], ["x", " Petal  Length"], [[1]]),
        (["T", "t"], ["t", "T"], [[1], [0]]),
        (["T", "t"], ["t"], [[], [0]]),
        (["Temp", "temp"], ["TEMP"], [[], []]),
        (["mass"], ["Mass", "mass", "MASS"], [[1]]),
        (["mass"], ["Mass", "MASS"], [[0, 1]]),
        (["caf\u00e9", "2024"], ["2024.0", "CAFE\u0301"], [[1], [0]]),
    ],
)
def test_an_exact_name_wins_and_a_doubtful_one_matches_nothing(wanted, offered, places):
    assert names.match(wanted, offered) == places


@pytest.mark.parametrize(
    ("labels", "codes"),
    [
        (
            ("red", "Red", "blue"),
            {"Red": 1, "RED": None, "BLUE": 2, "2": 2, "3": None, "0.5": None},
        ),
        (("01", "02"), {"1": 0, "2.0": 1, "2,0": 1, "2.000e+00": 1, "0": None}),
        (("1.1", "1.10", "1", "100"), {"1.10": 1, "1.100": None, "1,000": None, "1E2": None}),
        (("9007199254740992", "9007199254740993"), {"9007199254740993.0": 1}),
    ],
)
def test_labels(labels, codes):
    column = ColumnShape("c", len(labels), labels)
    assert {label: column.code(label) for label in codes} == codes


def read(labels, cells):
    factors = [{"type": "categorical", "categories": [len(labels)]}]
    spec = MixtureSpec(components=1, factors=factors, columns=("c",), labels={"c": labels})
    return CellReader(spec).read("values", Columns([("c", cells)], False))[0][:, 0].tolist()


def test_flags_and_numbers_from_a_client_are_the_labels_that_a_file_gave():
    assert read(("true", "false"), np.array([True, False])) == [0, 1]
    assert read(("false", "true"), Texts(["TRUE", "False"])) == [1, 0]
    assert read(("1", "0"), np.array([True, False])) == [0, 1]
    assert read(("0.2", "0.1"), np.float32([0.1, 0.2])) == [1, 0]
    with pytest.raises(InvalidField, match="row 1, column 'c' is False"):
        read(("true",), np.array([True, False]))
