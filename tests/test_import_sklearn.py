"""scikit-learn's mixtures, against scikit-learn's own scores."""

import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from tests.support import cases
from tests.support.cases import assert_near
from tests.support.server import cli

_RANDOM = np.random.default_rng(0)
_UNIT = (
    _RANDOM.normal(size=(90, 3)) @ _RANDOM.normal(size=(3, 3)) + 3 * (np.arange(90) % 2)[:, None]
)
FRAME = pd.DataFrame(_UNIT * [1, 0.01, 50] + [1e9, 0, -7], columns=["time", "größe", "load"])
SCALED = make_pipeline(
    StandardScaler(),
    "passthrough",
    BayesianGaussianMixture(
        n_components=4,
        covariance_type="tied",
        weight_concentration_prior_type="dirichlet_distribution",
        max_iter=1000,
        random_state=0,
    ),
)


class Mine(GaussianMixture):
    pass


@pytest.fixture(scope="module")
def served(staging, tmp_path_factory):
    path = tmp_path_factory.mktemp("sklearn") / "scaled.pkl"
    path.write_bytes(pickle.dumps(SCALED.fit(FRAME)))
    sources = {f"sk-{name}": [folder / "model.joblib"] for name, folder in cases.SKLEARN.items()}
    staging.import_models("mixture", sources | {"sk-scaled": [path]})
    return staging.client


def contents(bundle):
    manifest = json.loads((bundle / "model.json").read_text())
    return manifest["architecture"], manifest["files"]


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.SKLEARN)
def test_reference_case(served, staging, tmp_path, name):
    query = cases.expected(cases.SKLEARN[name])["query"]
    rows = np.hstack(query["blocks"])
    result = served.responsibilities(f"sk-{name}", rows)
    assert_near(served.score(f"sk-{name}", rows).log_prob, query["log_density"], 1e-9)
    assert_near(result.responsibilities, query["responsibilities"], 1e-9)
    assert_array_equal(result.component, query["predict"])
    # One gap sends the same rows down the path for incomplete data.
    mixed = served.score(f"sk-{name}", np.vstack([rows, np.full(rows.shape[1], np.nan)]))
    assert_near(mixed.log_prob, [*query["log_density"], 0], 1e-9)
    cli("import", "mixture", cases.SKLEARN[name] / "model.skops", "--to", tmp_path / "m")
    assert contents(tmp_path / "m/1") == contents(staging.repository / f"sk-{name}/1")


@pytest.mark.slow
def test_feature_names_become_columns(served):
    result = served.responsibilities("sk-scaled", FRAME[["load", "time", "größe"]])
    assert_near(result.log_prob, SCALED.score_samples(FRAME), 1e-9)
    assert_near(result.responsibilities, SCALED.predict_proba(FRAME), 1e-9)


def weighted_densities(rows, columns):
    """log(weight x density) of these columns under the normalised mixture, in the caller's units.

    The weights are whatever makes the mixture proportional to scikit-learn's score.
    """
    scaler, mixture = SCALED[0], SCALED[-1]
    standard = (rows - scaler.mean_) / scaler.scale_
    block = mixture.covariances_[np.ix_(columns, columns)]
    at_means = mixture._estimate_weighted_log_prob(mixture.means_).diagonal()
    densities = [multivariate_normal(m[columns], block) for m in mixture.means_]
    logs = np.stack([density.logpdf(standard[:, columns]) for density in densities], axis=1)
    return logs + at_means - logsumexp(at_means) - np.log(scaler.scale_[columns]).sum()


@pytest.mark.slow
@pytest.mark.parametrize("given", [None, [np.nan] * 3, [np.nan, 0.02, np.nan]])
def test_draws_follow_the_normalised_mixture(served, given):
    drawn = served.sample("sk-scaled", given, n=4000, seed=1)
    joint = weighted_densities(drawn.values, [0, 1, 2])
    density, known = logsumexp(joint, axis=1), given is not None and given[1] == 0.02
    shares = np.exp(joint - density[:, None]).mean(axis=0)
    if known:
        assert_array_equal(drawn.values[:, 1], 0.02)
        density -= logsumexp(weighted_densities(drawn.values, [1]), axis=1)
    scores = SCALED.score_samples(pd.DataFrame(drawn.values, columns=FRAME.columns))
    assert_near(drawn.sampling_log_prob, density, 1e-9)
    assert_near(drawn.log_prob, density if known else scores, 1e-9)
    assert_near(served.score("sk-scaled", drawn.values, given).log_prob, drawn.log_prob, 1e-9)
    assert_near(np.bincount(drawn.component, minlength=4) / 4000, shares, 0.03)
    assert np.all(np.abs(drawn.values.mean(axis=0) - FRAME.mean()) < FRAME.std())


@pytest.mark.slow
def test_gaps_are_filled_in_the_callers_units(served):
    scaler, mixture = SCALED[0], SCALED[-1]
    rows = np.array([[np.nan, 0.02, np.nan], [np.nan, -0.01, np.nan]])
    joint = weighted_densities(rows, [1])
    shares = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    centres = shares @ mixture.means_
    surprise = (rows[:, 1] - scaler.mean_[1]) / scaler.scale_[1] - centres[:, 1]
    slopes = mixture.covariances_[1] / mixture.covariances_[1, 1]
    result = served.responsibilities("sk-scaled", rows, impute=True)
    assert_near(result.responsibilities, shares, 1e-9)
    assert_near(
        result.imputed, scaler.inverse_transform(centres + np.outer(surprise, slopes)), 1e-9
    )


@pytest.mark.parametrize("save", [joblib.dump, skops.io.dump])
@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (lambda: GaussianMixture(), "not fitted"),
        (lambda: KMeans(2).fit(_UNIT), "KMeans' is not supported"),
        (lambda: Mine().fit(_UNIT), "Mine' is not supported"),
        (
            lambda: make_pipeline(Normalizer(), GaussianMixture()).fit(_UNIT),
            "Normalizer' is not supported (step 'normalizer')",
        ),
        (lambda: {"model": GaussianMixture().fit(_UNIT)}, "'dict' is not supported"),
    ],
)
def test_another_estimator_is_refused_by_name(tmp_path, save, estimator, cause):
    save(estimator(), tmp_path / "model")
    result = cli("import", "mixture", tmp_path / "model", "--to", tmp_path / "m", ok=False)
    assert cause in result.output


@pytest.mark.parametrize("name", ["model.joblib", "model.skops"])
def test_a_file_cut_short(tmp_path, name):
    (tmp_path / name).write_bytes((cases.SKLEARN["pipeline"] / name).read_bytes()[:3000])
    assert "cut short" in cli("inspect", tmp_path / name, ok=False).output


def test_the_wrong_kind_or_a_folder_of_several_is_explained(tmp_path):
    folder, to = cases.SKLEARN["tied"], ("--to", tmp_path / "m")
    assert "import mixture" in cli("import", "policy", folder / "model.skops", *to, ok=False).output
    assert "model.joblib, model.skops" in cli("import", "mixture", folder, *to, ok=False).output


@pytest.mark.slow
def test_no_library_that_wrote_a_file_is_needed_to_read_it():
    sources = [cases.SKLEARN["pipeline"] / name for name in ("model.joblib", "model.skops")]
    sources += [folder / cases.expected(folder)["artefact"] for folder in cases.AGENTS.values()]
    blocked = [
        "sklearn",
        "joblib",
        "skops",
        "torch",
        "gym",
        "gymnasium",
        "cloudpickle",
        "tensorflow",
    ]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n"
        "from probserve_server.cli.main import main\n"
        "for source in sys.argv[1:]: main(['inspect', source], standalone_mode=False)"
    )
    shown = subprocess.check_output([sys.executable, "-c", code, *sources], text=True)
    assert shown.count("format:") == len(sources)
    assert "state-dependent variance" in shown
