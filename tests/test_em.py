"""EM against the reference program's own runs, and against NumPy and scikit-learn."""

import json

import numpy as np
import pytest
from scipy.stats import iqr, multivariate_normal
from sklearn.mixture import GaussianMixture

from probserve_server.errors import InvalidInput
from probserve_server.fit.mixture.dataset import Dataset
from probserve_server.fit.mixture.em import of_factor
from probserve_server.fit.mixture.fitting import fit_mixture
from probserve_server.fit.mixture.gaussians import dense_covariances
from probserve_server.models.mixture.spec import CategoricalSpec, GaussianSpec
from tests.support import cases
from tests.support.cases import assert_near

FORMS = ["full", "diagonal", "isotropic", "low-rank"]


def starting_factor(parts):
    """One factor of a reference case, from its description in each component."""
    if parts[0]["type"] == "categorical":
        start = {"probabilities": [np.concatenate(part["means"]) for part in parts]}
        return CategoricalSpec(categories=parts[0]["counts"]), start
    start, first = {"means": [part["mean"] for part in parts]}, parts[0]["covariance"]
    key = next(key for key in ("matrix", "vector", "scalar", "baseline") if key in first)
    start["covariances" if key == "matrix" else "variances"] = [p["covariance"][key] for p in parts]
    width, rank = len(parts[0]["mean"]), first.get("rank")
    if rank:
        start["loadings"] = np.zeros((len(parts), width, rank))
    form = first["type"].replace("sparse", "low-rank")
    return GaussianSpec(covariance=form, width=width, rank=rank), start


def assert_result(parameters, result, factors):
    assert_near(parameters["weights"], result[1], 1e-6)
    for index, factor in enumerate(factors):
        wanted = [component[index] if len(factors) > 1 else component for component in result[2]]
        own = of_factor(parameters, index)
        if isinstance(factor, CategoricalSpec):
            assert_near(own["probabilities"], [np.concatenate(part) for part in wanted], 1e-6)
        else:
            assert_near(own["means"], [mean for mean, _ in wanted], 1e-6)
            assert_near(dense_covariances(own), [matrix for _, matrix in wanted], 1e-6)


@pytest.mark.parametrize("name", cases.MIXTURE)
def test_the_reference_run_is_reproduced(name):
    folder = cases.MIXTURE[name]
    case = cases.expected(folder)
    blocks, result = (json.loads((folder / f"{f}.json").read_text()) for f in ("data", "result"))
    by_component = [part.get("factors", [part]) for part in case["initial"]["components"]]
    factors, starts = zip(*map(starting_factor, zip(*by_component, strict=True)), strict=True)
    start = {f"factor.{i}.{n}": array for i, own in enumerate(starts) for n, array in own.items()}
    steps = []
    best = fit_mixture(
        Dataset(np.hstack(blocks["blocks"]), factors),
        case["n_components"],
        start=start | {"weights": case["initial"]["weights"]},
        prior=case["prior"] and (case["prior"]["alpha"], case["prior"]["beta"]),
        smoothing=0,
        tolerance=case["tolerance"],
        max_steps=case["max_steps"],
        on_step=steps.append,
    ).best
    assert_near([step.log_likelihood for step in steps], case["mean_log_likelihood_steps"], 1e-6)
    assert_near(best.log_likelihood, result[0], 1e-6)
    assert_result(best.parameters, result, factors)
    if len(steps) >= 10:
        assert_result(steps[9].parameters, case["ten_steps"]["result"], factors)


def blobs(rows, width=3, count=3, seed=0):
    random = np.random.default_rng(seed)
    centres, mixing = random.normal(0, 6, (count, width)), random.normal(size=(width, width))
    return centres[np.arange(rows) % count] + random.normal(size=(rows, width)) @ mixing


def step_with_gaps(cells, weights, means, covariances):
    """The textbook step, row by row: the log-likelihood, and the new means and covariances."""
    shares, filled, unseen = (
        np.zeros((len(cells), *shape)) for shape in (weights.shape, means.shape, covariances.shape)
    )
    for n, row in enumerate(cells):
        seen, gap = ~np.isnan(row), np.isnan(row)
        for k, (mean, matrix) in enumerate(zip(means, covariances, strict=True)):
            block = matrix[np.ix_(seen, seen)]
            density = multivariate_normal(mean[seen], block).pdf(row[seen]) if seen.any() else 1
            gain = matrix[:, seen] @ np.linalg.inv(block)
            shares[n, k] = weights[k] * density
            filled[n, k] = mean + gain @ (row - mean)[seen]
            unseen[n, k] = (matrix - gain @ matrix[seen]) * np.outer(gap, gap)
    total = np.log(shares.sum(axis=1)).sum()
    shares /= shares.sum(axis=1, keepdims=True)
    shares /= shares.sum(axis=0)
    means = np.einsum("nk,nki->ki", shares, filled)
    spread = np.einsum("nki,nkj->nkij", filled - means, filled - means) + unseen
    return total, means, np.einsum("nk,nkij->kij", shares, spread)


@pytest.mark.parametrize("form", ["full", "diagonal"])
def test_a_step_with_missing_cells_is_the_textbook_step(form):
    cells = blobs(120, width=6)
    cells[np.random.default_rng(1).random(cells.shape) < 0.3] = np.nan
    cells[0] = np.nan
    steps = []
    fit_mixture(cells, 3, covariance=form, restarts=1, max_steps=2, on_step=steps.append)
    before, after = (of_factor(step.parameters, 0) for step in steps)
    weights = steps[0].parameters["weights"]
    total, means, matrices = step_with_gaps(
        cells, weights, before["means"], dense_covariances(before)
    )
    assert_near(steps[1].log_likelihood, total / np.isfinite(cells).sum(), 1e-9)
    assert_near(after["means"], means, 1e-9)
    assert_near(dense_covariances(after), matrices * (np.eye(6) if form != "full" else 1), 1e-9)


def test_missing_categories_are_left_out_of_their_column_only():
    table = {"a": ["x", "x", "y", None], "b": ["u", None, None, "v"]}
    best = fit_mixture(table, 1, smoothing=0.5, restarts=1).best
    assert_near(best.parameters["factor.0.probabilities"], [[2.5 / 4, 1.5 / 4, 0.5, 0.5]], 1e-12)


def test_compiled_chunks_far_from_the_origin_match_scikit_learn():
    cells, steps = blobs(17_001, width=8, count=8), []
    options = {"restarts": 1, "max_steps": 2, "floor": 1e-12, "on_step": steps.append}
    best = fit_mixture(cells + 1e7, 8, **options).best
    start = steps[0].parameters
    with pytest.warns(match="converge"):
        peer = GaussianMixture(
            8,
            reg_covar=0,
            max_iter=1,
            init_params="random_from_data",
            weights_init=start["weights"],
            means_init=start["factor.0.means"] - 1e7,
            precisions_init=np.linalg.inv(start["factor.0.covariances"]),
        ).fit(cells)
    assert_near(best.parameters["factor.0.covariances"], peer.covariances_, 1e-6)
    assert_near(best.bic, peer.bic(cells), 1e-9)


def test_bic_finds_the_number_of_clusters():
    fit = fit_mixture(blobs(600, seed=3), range(2, 5), restarts=2)
    assert (fit.best.components, fit.best.collapsed) == (3, ())
    assert [len(runs) for runs in fit.runs.values()] == [2, 2, 2]


@pytest.mark.parametrize("form", FORMS)
def test_a_collapse_is_held_at_the_floor_and_reported(form, caplog):
    cells = np.vstack([blobs(100, count=1), np.full((10, 3), 50.0)])
    best = fit_mixture(cells, 2, covariance=form, restarts=1).best
    (spike,) = best.collapsed
    floors = 1e-6 * np.minimum(cells.var(axis=0), iqr(cells, axis=0) ** 2)
    wanted = floors if form in ("full", "diagonal") else [floors.min()] * 3
    matrix = dense_covariances(of_factor(best.parameters, 0))[spike]
    np.testing.assert_allclose(matrix.diagonal(), wanted, rtol=1e-6)
    assert f"component {spike} collapsed" in caplog.text


def test_bic_is_not_fooled_by_a_collapse():
    cells = np.vstack([blobs(100, count=1), np.full((2, 3), 50.0)])
    fit = fit_mixture(cells, [1, 2], restarts=1)
    assert fit.runs[2][0].bic < fit.best.bic
    assert fit.best.components == 1


def test_a_column_that_repeats_another_is_no_collapse(caplog):
    cells = blobs(300)
    best = fit_mixture(np.hstack([cells, 2 * cells[:, :1]]), 3, restarts=1).best
    assert best.collapsed == ()
    assert "holds up every component" in caplog.text


def test_outliers_do_not_raise_the_floor():
    cells = np.random.default_rng(0).normal(size=1000)
    cells[:20] += 999_999
    variances = fit_mixture(cells, 2, covariance="diagonal", restarts=1).best.parameters
    assert_near(
        np.sort(variances["factor.0.variances"][:, 0]),
        np.sort([cells[:20].var(), cells[20:].var()]),
        1e-6,
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"components": 11}, "expected from 1 to 10"),
        ({"components": 2.5}, "expected from 1 to 10"),
        ({"covariance": "tied"}, "covariance: Input should be"),
        ({"restart": 2}, "restart: Extra inputs"),
        ({"rank": 1}, "goes with a low-rank covariance"),
        ({"covariance": "low-rank", "rank": 3}, "less than the 3 real columns"),
        ({"start": {"weights": [1]}}, "start: got the shapes"),
        ({"data": np.zeros((2, 2, 2))}, "it has the shape"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(InvalidInput, match=cause):
        fit_mixture(**{"data": blobs(10), "components": 1} | arguments)
