"""`publish`: objects against their own libraries' outputs, and paths against `probserve import`."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from scipy.stats import norm
from sklearn.cluster import KMeans
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from probserve import Error
from probserve_server import load, publish
from probserve_server.bundle.reading import read_manifest
from probserve_server.server.config import DEMO
from tests.support import cases
from tests.support.cases import assert_near
from tests.support.server import cli

ROWS = np.random.default_rng(0).normal(size=(60, 3)) * [1, 10, 100]
FRAME = pd.DataFrame(ROWS, columns=["acid", "sugar", "tannin"])
GAUSSIAN = cases.POLICY["tf1-gaussian"]
ACTOR = cases.expected(GAUSSIAN)["network"]["layers"]
LOG_STD = "policy/actor/logstd"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_fitted_pipeline_keeps_its_scores_and_its_feature_names(tmp_path):
    pipeline = make_pipeline(StandardScaler(), BayesianGaussianMixture(n_components=2, tol=1))
    # A lambda cannot be pickled, and is no reason to refuse the estimator.
    search = GridSearchCV(pipeline, {}, cv=2, scoring=lambda model, rows: 0).fit(FRAME)
    assert publish(GaussianMixture().fit(ROWS), tmp_path / "wine", columns=FRAME.columns) == 1
    assert publish(search, str(tmp_path / "wine")) == 2
    with load(tmp_path / "wine") as wine:
        found = wine.responsibilities(FRAME[["tannin", "acid", "sugar"]])
        assert wine.info.provenance.source == "GridSearchCV"
    assert_near(found.responsibilities, search.predict_proba(FRAME), 1e-9)
    assert_near(found.log_prob, search.score_samples(FRAME), 1e-9)
    assert read_manifest(tmp_path / "wine/1").architecture["columns"] == list(FRAME)


def test_a_keras_model_keeps_its_outputs(tmp_path):
    given = ROWS.astype(np.float32) / 50
    layers = [keras.layers.Dense(5, "relu"), keras.layers.Dense(4)]
    net = keras.Sequential([keras.Input((3,)), *layers], name="pilot")
    assert publish(net, tmp_path / "pilot", alpha=2) == 1
    with load(tmp_path / "pilot") as policy:
        found = policy.score(np.arange(60) % 4, given).log_prob
        assert policy.info.provenance.source == "pilot"
    assert_near(found, log_softmax(net(given) / 2, axis=1)[np.arange(60), np.arange(60) % 4], 1e-4)


def test_a_keras_model_with_a_log_std_is_asked_about_in_keywords(tmp_path):
    given, hidden = ROWS.astype(np.float32) / 50, keras.Input((3,))
    heads = [keras.layers.Dense(2, name=name)(hidden) for name in ("mean", "log_std")]
    net = keras.Model(hidden, heads, name="arm")
    wording = (
        r"^INVALID.*the Keras model 'arm': .*add log_std=\"log_std\", and if not, categorical="
    )
    with pytest.raises(Error, match=wording):
        publish(net, tmp_path / "arm")
    publish(net, tmp_path / "arm", log_std="log_std", action_low=-1, action_high=np.ones(2))
    mean, log_std = net(given)
    with load(tmp_path / "arm") as policy:
        found = policy.score(given[:, :2], given).log_prob
        assert_near(policy.sample(given, greedy=True).actions, np.clip(mean, -1, 1), 1e-4)
    assert_near(found, norm.logpdf(given[:, :2], mean, np.exp(log_std)).sum(axis=1), 1e-4)


@pytest.mark.parametrize(
    ("kind", "source", "flags", "options"),
    [
        ("lm", cases.LM["two-layer-v1"], ["--weights", "raw"], {"weights": "raw"}),
        ("mixture", cases.SKLEARN["tied"] / "model.skops", [], {}),
        (
            "mixture",
            cases.MIXTURE["categorical-2x2"],
            ["--columns", "a,b", "--labels", "a=0,1"],
            {"columns": ("a", "b"), "labels": {"a": [0, 1]}},
        ),
        (
            "policy",
            GAUSSIAN,
            ["--activation", "tanh", "--log-std", LOG_STD, "--layers", ",".join(ACTOR)],
            {"activation": "Tanh", "log_std": LOG_STD, "layers": ACTOR, "alpha": None},
        ),
        ("policy", cases.AGENTS["sb3-ppo-pendulum"], ["--no-normalize"], {"no_normalize": True}),
        ("table", cases.DATA / "varfeeder/pages", ["--key", "page"], {"key": "page"}),
        ("table", "wine.csv.gz", [], {}),
        ("table", "wine.parquet", ["--columns", "acid,sugar"], {"columns": "acid, sugar"}),
        ("table", "wine.json", [], {"kind": "table"}),
        ("table", "wine.json", ["--array", "x=acid,sugar"], {"array": {"x": ["acid", "sugar"]}}),
    ],
)
def test_a_path_gives_the_bundle_that_import_does(tmp_path, kind, source, flags, options):
    FRAME.to_csv(tmp_path / "wine.csv.gz", index=False)
    FRAME.to_parquet(tmp_path / "wine.parquet")
    FRAME.to_json(tmp_path / "wine.json", orient="records")
    cli("import", kind, tmp_path / source, "--to", tmp_path / "m", *flags)
    assert publish(tmp_path / source, tmp_path / "m", **options) == 2
    wanted, found = (read_manifest(tmp_path / f"m/{number}") for number in (1, 2))
    assert found.model_dump(exclude={"provenance"}) == wanted.model_dump(exclude={"provenance"})


@pytest.mark.slow
def test_the_manuals_example_fills_the_gap(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (cases.ROOT / "docs/in-process.md").read_text(encoding="utf-8")
    exec(page.partition("```python\n")[2].partition("```")[0], {})
    assert 11 < float(capsys.readouterr().out) < 15  # The range of the wines' alcohol.


class OwnMixture(GaussianMixture):
    pass


def squashed():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "tanh")])


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (GaussianMixture, {}, "the GaussianMixture is not fitted"),
        (lambda: make_pipeline(StandardScaler(), GaussianMixture()), {}, "is not fitted"),
        (lambda: KMeans(2).fit(ROWS), {}, "KMeans' is not supported"),
        (lambda: OwnMixture().fit(ROWS), {}, "OwnMixture' is not supported"),
        (
            lambda: make_pipeline(FunctionTransformer(lambda x: x), GaussianMixture()).fit(ROWS),
            {},
            "FunctionTransformer' is not supported",
        ),
        (lambda: GaussianMixture, {}, "got the class GaussianMixture; expected a fitted"),
        (lambda: FRAME, {}, "DataFrame; expected a fitted"),
        (lambda: keras.Sequential([keras.layers.Dense(2)]), {}, "has no weights yet"),
        (squashed, {}, "tanh-squashed policy needs squash=True"),
        (squashed, {"activation": "relu"}, "`activation` does not apply to a Keras model"),
        (squashed, {"kind": "lm"}, "kind: got 'lm'"),
        (lambda: GaussianMixture().fit(ROWS), {"alpha": 2}, "it takes columns, labels"),
        (lambda: GaussianMixture().fit(ROWS), {"columns": {"a", "b", "c"}}, "valid list"),
        (lambda: GaussianMixture().fit(ROWS), {"columns": ["a"]}, "columns"),
        (lambda: GAUSSIAN, {"log_std": LOG_STD, "layers": ACTOR}, "add `activation`, with one of"),
        (lambda: GAUSSIAN, {"activation": "tan"}, "activation: got 'tan'"),
        (lambda: GAUSSIAN, {"kind": "agent"}, "expected one of lm, mixture, policy, table"),
        (lambda: cases.LM["tiny-no-ema"], {"weights": "ema"}, 'use weights="raw"'),
        (lambda: DEMO / "iris", {}, "is published already"),
        (lambda: "no--alpha.pkl", {}, "no--alpha.pkl does not exist"),
    ],
)
def test_a_refusal_is_in_pythons_terms_and_writes_nothing(tmp_path, make, options, words):
    with pytest.raises(Error) as caught:
        publish(make(), tmp_path / "models/m", **options)
    assert words in caught.value.message
    assert " --" not in caught.value.message
    assert not any(tmp_path.iterdir())


def test_a_wrong_destination_or_keyword_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = GaussianMixture().fit(ROWS)
    for to, words in [("my wine", "cannot name a model"), ("s3://shop/wine", "on a disk")]:
        with pytest.raises(Error, match=words):
            publish(fitted, to)
    with pytest.raises(TypeError, match="colums"):
        publish(fitted, "wine", colums=["a"])
    assert not any(tmp_path.iterdir())
