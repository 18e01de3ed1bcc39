"""Mixtures behind scikit-learn's transformers, against scikit-learn and numerical integration."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy import integrate, stats
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)

from probserve import Error
from probserve_server import load, publish
from probserve_server.importers.mixture.importing import import_mixture
from probserve_server.importers.objects import import_estimator
from probserve_server.models.mixture.columns.power import Link, Power
from probserve_server.models.mixture.layout import Layout
from probserve_server.models.mixture.transform import Transform
from tests.support.cases import assert_near
from tests.support.server import cli

_RANDOM = np.random.default_rng(0)
_UNIT = _RANDOM.normal(size=(300, 3)) @ [[1, 0.5, 0.2], [0, 1, 0.4], [0, 0, 1]]
_UNIT += (np.arange(300) % 2)[:, None]
FRAME = pd.DataFrame(
    {"fare": np.exp(0.5 * _UNIT[:, 0]), "tip": _UNIT[:, 1], "load": 500 + 30 * _UNIT[:, 2]}
)
RIDES = FRAME.assign(id=[f"ride {n}" for n in range(300)])[["fare", "id", "tip", "load"]]
SKEWED = FRAME.assign(fare=_RANDOM.gamma(1, size=300))
TWINS = FRAME.assign(tip=FRAME["load"] + 1e-3 * FRAME["tip"])
FAR = np.add(FRAME.to_numpy(), [1e9, 0, 0])
EVERYTHING = {"draws", "gaps", "given", "impute", "explain"}


def fit(data, *steps, kind=GaussianMixture, covariance="full"):
    mixture = kind(
        n_components=2, covariance_type=covariance, init_params="k-means++", tol=0.1, random_state=0
    )
    return make_pipeline(*steps, mixture).fit(data)


def by_column(*branches, **options):
    return ColumnTransformer([(f"b{n}", *branch) for n, branch in enumerate(branches)], **options)


def read_bundle(draft, rows):
    """Each component's weighted log-density, from the tensors as docs/bundles.md describes them."""
    spec, tensors = draft.architecture, draft.tensors
    rows = np.asarray(rows)[:, spec.selection.used if spec.selection else slice(None)].astype(float)
    if spec.transform:
        rows = Transform(spec.transform, lambda name, *_: tensors[name]).features(rows)
    rows = Layout(spec.typed_columns()).encode(rows).parts
    rows = (rows - tensors.get("column.shift", 0)) / tensors.get("column.scale", 1)
    spreads = tensors.get("factor.0.covariances", tensors.get("factor.0.variances"))
    logs = map(stats.multivariate_normal.logpdf, [rows] * 2, tensors["factor.0.means"], spreads)
    return np.transpose(list(logs)) + np.log(tensors["weights"]) + tensors.get("log_offsets", 0)


# Each has a fit, the bundle's format, what it lacks, and the cause.
PIPELINES = {
    "scalers": (
        lambda: fit(
            FRAME,
            MinMaxScaler((-2, 5)),
            RobustScaler(with_centering=False, unit_variance=True),
            StandardScaler(),
            covariance="diag",
        ),
        *(1, set(), ""),
    ),
    "reordered": (
        lambda: fit(
            FRAME,
            by_column(
                (RobustScaler(), slice("load", None)),
                ("passthrough", [True, False, False]),
                (PCA(), []),
                remainder=MinMaxScaler(),
                transformer_weights={"b1": -2, "remainder": 3},
            ),
        ),
        *(1, set(), ""),
    ),
    "rotated": (
        lambda: fit(
            FAR,
            StandardScaler(),
            by_column((PCA(), [-1, 0]), remainder="passthrough"),
            PCA(whiten=True),
            kind=BayesianGaussianMixture,
            covariance="spherical",
        ),
        *(1, set(), ""),
    ),
    "nested": (
        lambda: fit(
            RIDES,
            by_column(
                (
                    make_pipeline(StandardScaler(), PowerTransformer(standardize=False), PCA()),
                    make_column_selector("tip|load"),
                ),
                ("drop", ["fare"]),
            ),
            covariance="tied",
        ),
        *(2, set(), ""),
    ),
    "unnamed": (
        lambda: fit(FRAME.to_numpy(), by_column((MinMaxScaler(), slice(1, 3)))),
        *(2, {"draws", "impute", "explain"}, "'columntransformer' drops a column"),
    ),
    "bounded": (
        lambda: fit(SKEWED, by_column((PowerTransformer("box-cox"), ["fare", "load"]))),
        *(2, EVERYTHING - {"gaps"}, "PowerTransformer 'columntransformer__b0' has a bounded"),
    ),
    "clipped": (
        lambda: fit(FRAME[:30], MinMaxScaler((1, 2), clip=True)),
        *(2, EVERYTHING, "MinMaxScaler 'minmaxscaler' clips"),
    ),
    "repeated": (
        lambda: fit(FRAME, by_column((PowerTransformer(), [0, 1]), (RobustScaler(), [2, 0]))),
        *(2, EVERYTHING, "'columntransformer' uses a column more than once"),
    ),
    "weightless": (
        lambda: fit(
            FRAME, by_column((PCA(), [0]), remainder="passthrough", transformer_weights={"b0": 0})
        ),
        *(2, EVERYTHING, "multiplies a column by 0"),
    ),
    "late power": (
        lambda: fit(FRAME, PCA(whiten=True), PowerTransformer()),
        *(2, EVERYTHING, "'powertransformer' comes after the PCA 'pca'"),
    ),
    "collinear": (
        lambda: fit(TWINS, PCA(whiten=True)),
        *(2, EVERYTHING, "PCA 'pca' mixes columns that are too nearly collinear"),
    ),
    "component dropped later": (
        lambda: fit(FRAME, PCA(), by_column((StandardScaler(), [2, 0]))),
        *(2, EVERYTHING, "PCA 'pca' gives the mixture 2 of 3 components"),
    ),
}
ROWS = {"rotated": FAR, "unnamed": FRAME.to_numpy()}
ROWS |= {"nested": RIDES, "bounded": SKEWED, "collinear": TWINS}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_bundle_holds_the_pipelines_score_and_keeps_what_it_can(name):
    make, bundle_format, lacks, cause = PIPELINES[name]
    pipeline, rows = make(), ROWS.get(name, FRAME)
    draft = import_estimator(pipeline, None, None)
    joint = read_bundle(draft, rows)
    total = np.logaddexp.reduce(joint, axis=1)
    assert_near(total, pipeline.score_samples(rows), 1e-9)
    assert_near(np.exp(joint - total[:, None]), pipeline.predict_proba(rows), 1e-9)
    causes = draft.architecture.lacks or {}
    assert (draft.format, set(causes)) == (bundle_format, lacks)
    assert all(cause in text for text in causes.values())


@pytest.mark.parametrize("name", ["reordered", "nested", "clipped"])
def test_every_format_gives_what_the_object_does(tmp_path, name):
    pipeline = PIPELINES[name][0]()
    wanted = import_estimator(pipeline, None, None)
    for save in (joblib.dump, skops.io.dump, lambda p, path: path.write_bytes(pickle.dumps(p))):
        save(pipeline, tmp_path / "model")
        found = import_mixture(tmp_path / "model")
        assert found.architecture == wanted.architecture
        for key, tensor in wanted.tensors.items():
            assert_near(found.tensors[key], tensor, 1e-13)


def test_another_step_is_refused_by_its_path(tmp_path):
    logs = make_pipeline(FunctionTransformer(np.log), StandardScaler())
    with pytest.raises(Error, match=r"FunctionTransformer' is not supported.*'.*b0__function"):
        publish(fit(FRAME, by_column((logs, ["fare"]))), tmp_path / "m")


def test_names_give_a_model_with_dropped_columns_everything(tmp_path):
    joblib.dump(PIPELINES["unnamed"][0](), source := tmp_path / "model.joblib")
    assert "draws, impute, explain, since the ColumnTransformer" in cli("inspect", source).output
    command = ("import", "mixture", source, "--to", tmp_path / "m", "--columns")
    assert "2 column names for 3 columns" in cli(*command, "b,c", ok=False).output
    cli(*command, "a,b,c")
    manifest = json.loads((tmp_path / "m/1/model.json").read_text())
    assert (manifest["format"], manifest["architecture"]["columns"]) == (2, ["b", "c"])
    assert "lacks" not in cli("inspect", tmp_path / "m/1").output.replace(str(tmp_path), "")


@pytest.mark.parametrize("power", [-1.5, 0, 0.4, 2, 3])
@pytest.mark.parametrize(
    ("method", "reference"), [("box-cox", stats.boxcox), ("yeo-johnson", stats.yeojohnson)]
)
def test_a_power_column_has_scipys_map_with_its_slope_inverse_and_range(method, reference, power):
    column = Power(chain=[Link(type=method, parameters=[power])])
    cells = np.array([0.1, 0.7, 3] if method == "box-cox" else [-3, -0.2, 0, 0.7, 3])
    with np.errstate(all="ignore"):
        (part,), log_slope, _ = column.encode(cells)
    slope = (reference(cells + 1e-6, power) - reference(cells - 1e-6, power)) / 2e-6
    assert_near(part, reference(cells, power), 1e-14)
    assert_near(np.exp(log_slope), slope, 1e-7)
    assert_near(column.decode([part], None), cells, 1e-12)
    ends = reference(np.array([1e-80 if method == "box-cox" else -1e80, 1e80]), power)
    assert_near(column.limits(), np.where(np.abs(ends) > 100, ends * np.inf, ends), 1e-12)


def loaded(pipeline, tmp_path_factory):
    publish(pipeline, folder := tmp_path_factory.mktemp("pipelines") / "m")
    with load(folder) as model:
        yield model, pipeline


@pytest.fixture(scope="module")
def rides(tmp_path_factory):
    """Its steps can be undone, and it drops `id`."""
    steps = by_column(
        (make_pipeline(StandardScaler(), PowerTransformer()), ["tip"]),
        (RobustScaler(), ["load"]),
        (PowerTransformer("box-cox"), ["fare"]),
        transformer_weights={"b0": -2},
    )
    pipeline = fit(RIDES, steps, PCA(whiten=True), kind=BayesianGaussianMixture)
    yield from loaded(pipeline, tmp_path_factory)


def along(pipeline, row, column):
    """A grid for one cell of a row, with its density and distribution given the other cells."""
    grid = np.geomspace(1e-3, 1e3, 8001) if column == "fare" else np.linspace(-12, 12, 8001)
    rows = pd.DataFrame(row.to_dict() | {column: grid})
    slope = np.linalg.norm(np.gradient(pipeline[0].transform(rows), grid, axis=0), axis=1)
    density = np.exp(pipeline.score_samples(rows)) * slope
    below = integrate.cumulative_simpson(density, x=grid, initial=0)
    return grid, density / below[-1], below / below[-1]


@pytest.mark.slow
def test_a_dropped_column_may_hold_anything_or_be_absent(rides):
    model, pipeline = rides
    scores, shares = pipeline.score_samples(RIDES), pipeline.predict_proba(RIDES)
    odd = RIDES.assign(id=[[1], None, {"a": 1}] * 100)
    for rows in (RIDES, odd, FRAME, FRAME.to_numpy(), RIDES.assign(id=np.inf).to_numpy()):
        assert_near(model.score(rows).log_prob, scores, 1e-9)
        assert_near(model.responsibilities(rows).responsibilities, shares, 1e-9)
    assert_near(model.score(RIDES, given=RIDES[["id"]]).log_prob, scores, 1e-9)
    with pytest.raises(Error, match="row 0, column 3 is inf"):
        model.score([[1, 0, 0, np.inf]])


@pytest.mark.slow
@pytest.mark.parametrize("column", ["fare", "tip"])
def test_a_power_transformed_cell_has_its_conditional_in_the_callers_units(rides, column):
    model, pipeline = rides
    row, place = RIDES.iloc[0], list(FRAME).index(column)
    grid, density, below = along(pipeline, row, column)
    given, picks = RIDES[:1].drop(columns=column), below.searchsorted([0.01, 0.4, 0.9])
    rows = pd.DataFrame(row.to_dict() | {column: grid[picks]})
    result = model.score(rows, given, explain=True)
    assert_near(result.log_prob, np.log(density[picks]), 1e-5)
    tails = 2 * np.minimum(below, 1 - below)[picks]
    assert_near(result.column_tail_prob[:, place], tails, 1e-5)
    median = np.interp(0.5, below, grid)
    assert_near(result.expected[:, place], [median] * 3, 1e-5)
    filled = model.responsibilities(RIDES[:1].assign(**{column: np.nan}), impute=True).imputed
    assert_near(filled[0], FRAME.iloc[0].mask(FRAME.columns == column, median), 1e-5)
    drawn = model.sample(given, n=2000, seed=1)
    cells = drawn.values[:, place]
    assert stats.kstest(cells, lambda x: np.interp(x, grid, below)).pvalue > 1e-3
    assert_near(np.exp(drawn.sampling_log_prob), np.interp(cells, grid, density), 1e-5)


@pytest.mark.slow
def test_draws_have_the_pipelines_score_and_a_density_in_the_callers_units(rides):
    model, pipeline = rides
    drawn = model.sample(n=2000, seed=2)
    rows = pd.DataFrame(drawn.values, columns=FRAME.columns)
    scores = pipeline.score_samples(rows)
    assert_near(drawn.log_prob, scores, 1e-9)
    steps = [[pipeline[:-1].transform(rows + s * h) for s in (1, -1)] for h in 1e-5 * np.eye(3)]
    jacobians = np.stack([(up - down) / 2e-5 for up, down in steps], axis=1)
    mixture = pipeline[-1]
    peaks = -0.5 * np.linalg.slogdet(2 * np.pi * mixture.covariances_)[1]
    masses = mixture._estimate_weighted_log_prob(mixture.means_).diagonal() - peaks
    density = scores - np.logaddexp.reduce(masses) + np.linalg.slogdet(jacobians)[1]
    assert_near(drawn.sampling_log_prob, density, 1e-6)
    assert stats.kstest(model.score(rows).tail_prob, "uniform").statistic < 0.05


@pytest.mark.slow
def test_what_box_cox_refuses_is_impossible(rides, reduced):
    result = rides[0].score(FRAME[:3].assign(fare=[0, -1, 1]))
    other = reduced[0].score([[0, 0, 1, 500], [-1, 0, 1, 500], [1, 0, 1, 500]])
    for found in (result, other):
        assert_array_equal(found.log_prob == -np.inf, [True, True, False])
        assert_array_equal(found.tail_prob[:2], 0)
    with pytest.raises(Error, match="probability 0"):
        rides[0].sample({"fare": 0})


@pytest.fixture(scope="module")
def reduced(tmp_path_factory):
    """It has no names, drops column 1, and keeps two components of the other three."""
    steps = by_column((PowerTransformer("box-cox"), [0]), (StandardScaler(), [3, 2]))
    yield from loaded(fit(RIDES.assign(id=0).to_numpy(), steps, PCA(2)), tmp_path_factory)


@pytest.mark.slow
def test_complete_rows_are_scored_and_ranked_when_components_are_dropped(reduced):
    model, pipeline = reduced
    rows = RIDES.assign(id=np.nan).to_numpy()
    result, scores = model.score(rows), pipeline.score_samples(rows)
    assert_near(result.log_prob, scores, 1e-9)
    assert_near(model.score(RIDES).log_prob, scores, 1e-9)
    assert_array_equal(result.component, pipeline.predict(rows))
    assert_near(model.responsibilities(rows).responsibilities, pipeline.predict_proba(rows), 1e-9)
    own = np.sort(pipeline[-1].score_samples(pipeline[-1].sample(20_000)[0]))
    assert_near(result.tail_prob, own.searchsorted(scores) / len(own), 0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.sample(),
        lambda model: model.score([1, 0, np.nan, 500]),
        lambda model: model.responsibilities([1, 0, np.nan, 500]),
        lambda model: model.score([1, 0, 1, 500], given=[1, np.nan, np.nan, np.nan]),
        lambda model: model.score([1, 0, 1, 500], explain=True),
        lambda model: model.responsibilities([1, 0, 1, 500], impute=True),
    ],
)
def test_what_a_step_makes_impossible_is_refused_by_its_name(reduced, call):
    with pytest.raises(Error, match="the PCA 'pca' gives the mixture 2 of 3 components"):
        call(reduced[0])
