"""Gaps, conditionals and hard numbers in every form of mixture, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import special

from probserve_server.bundle.reading import Bundle
from probserve_server.models.calls import Call
from probserve_server.models.kinds import load_model
from tests.support.cases import assert_near
from tests.support.server import cli
from tests.support.synthetic import MIXTURES, PETS, Mixture

FORMS = ["full", "diagonal", "isotropic", "low-rank"]


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.parametrize("gaps", [0, 0.4])
def test_scores_and_responsibilities(client, name, gaps):
    key = MIXTURES[name]
    rows = key.rows(300, gaps)
    joint = np.array([key.joint(row) for row in rows])
    result = client.responsibilities(f"mix-{name}", rows)
    assert_near(result.responsibilities, special.softmax(joint, axis=1), 1e-9)
    assert_near(result.log_prob, special.logsumexp(joint, axis=1), 1e-9)
    assert_array_equal(client.score(f"mix-{name}", rows).component, joint.argmax(axis=1))


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_a_call_of_many_steps_keeps_its_order(client, gaps):
    key = MIXTURES["full"]
    rows = key.rows(50, gaps)
    picks = np.random.default_rng(0).integers(50, size=40_001)
    assert_near(client.score("mix-full", rows[picks]).log_prob, key.log_prob(rows)[picks], 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("components", "width"), [(32, 32), (40, 70)], ids=["small", "large"])
def test_tiles_of_either_size_are_exact_at_their_edges_on_several_threads(
    tmp_path, components, width
):
    from probserve_server.compute.devices import Device

    key = Mixture.random("full", components, width)
    cli("import", "mixture", key.write(tmp_path / "m.json"), "--to", tmp_path / "m")
    model = load_model(Bundle(tmp_path / "m/1"), Device("cpu", 0, threads=3))
    rows = key.rows(5)
    joint = np.array([key.joint(row) for row in rows])
    for count in (1, 4, 5, 31, 32, 33, 46, 47, 256, 257, 1023, 1025, 6145):
        picks = np.random.default_rng(count).integers(len(rows), size=count)
        found = model.run(Call("", "responsibilities", rows[picks]))
        assert_near(found["log_prob"], special.logsumexp(joint, axis=1)[picks], 1e-9)
        assert_near(found["responsibilities"], special.softmax(joint, axis=1)[picks], 1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_imputation_and_greedy_draws(client, form):
    rows = MIXTURES[form].rows(40, gaps=0.5)
    imputed = client.responsibilities(f"mix-{form}", rows, impute=True).imputed
    greedy = client.sample(f"mix-{form}", rows, greedy=True).values
    for row, filled, mode in zip(rows, imputed, greedy, strict=True):
        key = MIXTURES[form].given(row)
        best = key.weights.argmax()
        means = [*key.weights @ key.means, *((key.weights @ t).argmax() for t in key.probabilities)]
        modes = [*key.means[best], *(t[best].argmax() for t in key.probabilities)]
        assert_near(filled, np.where(np.isnan(row), means, row), 1e-9)
        assert_near(mode, np.where(np.isnan(row), modes, row), 1e-9)
        assert_array_equal(filled[~np.isnan(row)], row[~np.isnan(row)])


@pytest.mark.parametrize("form", FORMS)
def test_conditional_scores_with_gaps_on_both_sides(client, form):
    key = MIXTURES[form]
    whole = key.rows(300)
    values, given = (np.where(np.isnan(key.rows(300, 0.5, seed)), np.nan, whole) for seed in (2, 3))
    wanted = key.log_prob(np.where(np.isnan(given), values, given)) - key.log_prob(given)
    assert_near(client.score(f"mix-{form}", values, given).log_prob, wanted, 1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_a_conditional_score_survives_a_far_out_condition(client, form):
    """Here log p(given) is about -1e9, so a difference of two scores would be off by 1e-7."""
    given = np.array([1e5, *[np.nan] * 7])
    key = MIXTURES[form].given(given)
    best = key.weights.argmax()
    rest = Mixture(
        [1],
        key.means[[best], 1:],
        key.covariances[[best], 1:, 1:],
        [t[[best]] for t in key.probabilities],
    )
    rows = rest.rows(5)
    result = client.score(f"mix-{form}", np.hstack([np.full((5, 1), 1e5), rows]), given)
    assert_near(result.log_prob, rest.log_prob(rows), 1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_a_wholly_missing_row(client, form):
    result = client.responsibilities(f"mix-{form}", [None] * 8)
    assert result.log_prob.tolist() == [0]
    assert_near(result.responsibilities[0], MIXTURES[form].weights, 1e-12)


@pytest.mark.parametrize(
    ("model", "row"),
    [
        ("pets", [5, 2]),
        ("pets", [None, 2]),
        *(
            (f"mix-{form}", [1e308, -1e308, 0, 0, 0, last, 0, 0])
            for form in FORMS
            for last in (0, None)
        ),
    ],
)
def test_an_impossible_row(client, model, row):
    result = client.responsibilities(model, row)
    assert (result.log_prob.tolist(), result.component.tolist()) == ([-np.inf], [-1])
    assert np.isnan(result.responsibilities).all()
    assert_array_equal(
        client.responsibilities(model, row, impute=True).imputed[0], np.array(row, float)
    )


def test_a_category_that_one_component_lacks(client):
    assert client.responsibilities("pets", [20, 0]).responsibilities.tolist() == [[1, 0]]
    drawn = client.sample("pets", n=5000, seed=0)
    assert set(zip(drawn.component, drawn.values[:, 1], strict=True)) == {(0, 0), (0, 1), (1, 1)}


def test_one_axis_is_many_rows_for_one_column(client):
    wanted = MIXTURES["one-column"].log_prob(np.array([[0.0], [1.0], [2.0]]))
    assert_near(client.score("mix-one-column", [0, 1, 2]).log_prob, wanted, 1e-9)


@pytest.mark.parametrize(
    "table",
    [
        {"species": ["cat", "dog", None], "weight": [3.5, None, 18]},
        {
            "species": [0, 1, np.nan],
            "weight": np.array([3.5, np.nan, 18]),
            "owner": ["a", "b", "c"],
        },
        pd.DataFrame({"species": ["cat", "dog", None], "weight": [3.5, None, 18]}),
        pd.DataFrame({"species": ["cat", "dog", None], "weight": [3.5, None, 18]}).convert_dtypes(),
        pd.DataFrame({"species": pd.Categorical(["cat", "dog", None]), "weight": [3.5, None, 18]}),
    ],
)
def test_columns_by_name_with_labels(client, table):
    wanted = PETS.log_prob(np.array([[3.5, 0], [np.nan, 1], [18, np.nan]]))
    assert_near(client.score("pets", table).log_prob, wanted, 1e-9)


def test_given_may_name_only_some_columns(client):
    drawn = client.sample("pets", {"species": "cat"}, n=50, seed=0)
    assert set(drawn.values[:, 1]) == set(drawn.component) == {0}


def test_a_data_frame_goes_by_position_to_a_model_without_names(client):
    rows = MIXTURES["full"].rows(3)
    assert_near(
        client.score("mix-full", pd.DataFrame(rows)).log_prob, MIXTURES["full"].log_prob(rows), 1e-9
    )


@pytest.mark.parametrize("cells", [["1", "2"], [1, 2], np.array([1.0, 2.0])])
def test_a_number_is_a_label_where_labels_are_numbers(client, cells):
    result = client.score("classes", {"weight": [4, 5], "class": cells})
    assert_near(result.log_prob, PETS.log_prob(np.array([[4.0, 0], [5, 1]])), 1e-9)


def test_masks_and_series_keep_their_meaning(client):
    masked = np.ma.masked_values([[-999.0, 1]], -999)
    by_column = {"weight": masked[:, 0], "species": masked[:, 1]}
    for rows in (
        masked,
        list(masked),
        masked[0],
        by_column,
        pd.Series({"species": 1, "weight": None}),
    ):
        assert_near(client.score("pets", rows).log_prob, np.log([0.4 * 0.1 + 0.6]), 1e-9)


def test_each_pattern_of_gaps_is_factored_once_in_a_bounded_cache(repository, monkeypatch):
    from probserve_server.compute.devices import Device
    from probserve_server.models.mixture import full

    factored, factorise = [], full._factorise
    monkeypatch.setattr(
        full, "_factorise", lambda *both: factored.append(both[1]) or factorise(*both)
    )
    monkeypatch.setattr(full, "PATTERN_CACHE_BYTES", 0)
    model = load_model(Bundle(repository / "mix-offset/1"), Device("cpu", 0, 1))
    rows = MIXTURES["offset"].rows(5000, gaps=0.5)
    counts = []
    for _ in range(2):
        factored.clear()
        model.run(Call("", "score", rows))
        counts.append(len(factored))
    assert 20 < min(counts) <= max(counts) <= 2**5
