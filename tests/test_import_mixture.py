"""`probserve import mixture`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

from tests.support.server import cli

WEIGHTS, MEANS = [0.5, 0.25, 0.25], np.arange(6.0).reshape(3, 2)
TILTED, UNIT = [[2.0, -1.0], [-1.0, 3.0]], [[1.0, 0.0], [0.0, 1.0]]


def import_npz(tmp_path, ok=True, **arrays):
    np.savez(tmp_path / "m.npz", **({"weights": WEIGHTS, "means": MEANS} | arrays))
    return cli("import", "mixture", tmp_path / "m.npz", "--to", tmp_path / "m", ok=ok).output


@pytest.mark.parametrize(
    ("covariances", "form", "name", "stored"),
    [
        ([TILTED, UNIT, TILTED], "full", "covariances", [TILTED, UNIT, TILTED]),
        (TILTED, "full", "covariances", [TILTED] * 3),
        ([[1, 2], [3, 4], [5, 6]], "diagonal", "variances", [[1, 2], [3, 4], [5, 6]]),
        ([1, 2, 3], "isotropic", "variances", [1, 2, 3]),
        ([UNIT] * 3, "isotropic", "variances", [1, 1, 1]),
    ],
)
def test_each_layout_of_an_npz(tmp_path, covariances, form, name, stored):
    assert f"columns, {form}" in import_npz(tmp_path, covariances=covariances)
    assert_array_equal(load_file(tmp_path / "m/1/weights.safetensors")[f"factor.0.{name}"], stored)


def test_rounding_asymmetry_is_allowed(tmp_path):
    import_npz(tmp_path, covariances=[TILTED, [[2, -1 + 1e-7], [-1 - 1e-7, 3]], UNIT])
    np.testing.assert_allclose(
        load_file(tmp_path / "m/1/weights.safetensors")["factor.0.covariances"][1],
        TILTED,
        rtol=1e-15,
    )


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (
            {"covariances": [UNIT, [[1, 2], [2, 1]], UNIT]},
            "component 1 (counting from 0) is not positive",
        ),
        (
            {"covariances": [UNIT, UNIT, [[1, 1], [1, 1]]]},
            "component 2 (counting from 0) is not positive",
        ),
        ({"covariances": [[[1, 0.5], [0, 1]], UNIT, UNIT]}, "not symmetric"),
        ({"covariances": [1, 0, 1]}, "component 1"),
        ({"covariances": [1, np.nan, 1]}, "NaN"),
        ({"covariances": np.ones((3, 3, 3))}, "covariances is [3, 3, 3]; expected [3, 2, 2]"),
        ({}, "no array 'covariances'"),
        ({"covariances": [1, 1, 1], "weights": [0.5, 0.5, 0.5]}, "must add up to 1; got 1.5"),
        ({"covariances": [1, 1, 1], "weights": [1.5, -0.5, 0]}, "0 or more"),
        ({"covariances": np.array([{}], object)}, "plain arrays"),
        ({"covariances": [1, 1, 1], "columns": ["a"]}, "1 column names for 2 columns"),
        (
            {"covariances": [[2, 1], [1, 3]], "weights": [0.5, 0.5], "means": MEANS[:2]},
            "could be one shared matrix",
        ),
    ],
)
def test_a_bad_npz(tmp_path, arrays, cause):
    assert cause in import_npz(tmp_path, ok=False, **arrays)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ({"weights": [1]}, "expected the list [mean log-likelihood"),
        ([0, [0.5, 0.5], [[[0, 0], UNIT]]], "2 weights for 1 components"),
        ([0, [0.5, 0.5], [[[0, 0], UNIT], [[0], [[1]]]]], "component 1 has the shapes"),
        ([0, [1], [[[0, 0, 0], UNIT]]], "needs a 3 x 3 covariance"),
        ([0, [1], [[[0, "x"], UNIT]]], "expected numbers"),
        (
            [0, [1], [[[0.5, 0.5], [0.5, 0.6]]]],
            "component 0, categorical column 1, must add up to 1",
        ),
        ([0, [1], [[]]], "component 0 is not"),
    ],
)
def test_a_bad_result(tmp_path, result, cause):
    (tmp_path / "m.json").write_text(json.dumps(result))
    assert (
        cause
        in cli("import", "mixture", tmp_path / "m.json", "--to", tmp_path / "m", ok=False).output
    )
