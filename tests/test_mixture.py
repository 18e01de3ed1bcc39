"""Gaps, conditionals and hard numbers in every form of mixture, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file
from scipy import special

from probserve_server.bundle.reading import Bundle
from probserve_server.fit.mixture import eager
from probserve_server.models.calls import Call, Columns
from probserve_server.models.kinds import load_model, read_spec
from probserve_server.models.mixture.columns.base import Belief, Normal
from probserve_server.models.mixture.columns.real import Real
from probserve_server.models.mixture.costs import Costs
from probserve_server.models.mixture.spec import GaussianSpec, MixtureSpec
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


@pytest.mark.parametrize("name", [*FORMS, "scaled", "one-column"])
def test_each_cell_is_explained_by_the_others(client, name):
    key = MIXTURES[name]
    rows = key.rows(12, gaps=0.2)
    result = client.score(f"mix-{name}", rows, explain=True)
    for (index, place), cell in np.ndenumerate(rows):
        rest = key.given(np.where(np.arange(key.width) == place, np.nan, rows[index]))
        if place < key.reals:
            expected = rest.weights @ rest.means[:, place]
            below = rest.cdf_along(np.eye(key.reals)[place])(cell)
            tail = 2 * min(below, 1 - below)
        else:
            masses = rest.weights @ key.probabilities[place - key.reals]
            expected = masses.argmax()
            tail = np.nan if np.isnan(cell) else masses[masses <= masses[int(cell)]].sum()
        assert_near(result.expected[index, place], expected, 1e-8)
        assert_near(result.column_tail_prob[index, place], tail, 1e-8)


def test_a_cell_between_two_clusters_is_odd():
    belief = Belief(np.full((1, 1, 2), 0.5), [Normal(np.array([-10.0, 10]), np.ones(2))])
    between, within = (Real().tail_prob(np.array([[cell]]), belief) for cell in (0.0, 10.0))
    assert between < 1e-20
    assert_near(within, [[0.5]], 1e-9)


def test_a_category_that_rules_a_row_out_is_explained(client):
    result = client.score("pets", [4, 2], explain=True)
    assert (result.expected[0, 1], result.column_tail_prob[0, 1]) == (0, 0)


@pytest.mark.parametrize("name", ["mix-full", "mix-diagonal", "mix-low-rank", "mix-wide", "typed"])
@pytest.mark.parametrize("hidden", ["missing", "given"])
def test_tail_prob_is_about_uniform_with_gaps_or_given_cells(client, name, hidden):
    rows = client.sample(name, n=4000, seed=5).values
    mask = np.random.default_rng(0).random(rows.shape) < 0.3
    given = np.where(mask, rows, np.nan) if hidden == "given" else None
    tails = client.score(name, np.where(mask, np.nan, rows), given).tail_prob
    assert 0.005 < np.mean(tails < 0.01) < 0.015
    assert 0.4 < np.mean(tails < 0.5) < 0.55


def test_a_row_with_nothing_to_score_is_not_odd(client):
    assert client.score("pets", [None, None]).tail_prob.tolist() == [1]
    assert client.score("pets", [4, 0], [4, 0]).tail_prob.tolist() == [1]


def test_a_label_that_is_all_but_certain_is_not_odd(client):
    assert client.score("pets", [None, 1], [12, None]).tail_prob[0] > 0.99


def gapped_programs(key):
    """Those of one full-covariance factor, run eagerly."""
    count, width = key.means.shape
    spec = MixtureSpec(components=count, factors=[GaussianSpec(covariance="full", width=width)])
    tensors = {"weights": key.weights, "factor.0.means": key.means}
    return eager.programs(spec, tensors | {"factor.0.covariances": key.covariances})[1]


def test_gaps_are_exact_when_columns_all_but_repeat_each_other():
    """With one of a pair missing, or both, the rest is well conditioned, and so is its answer."""
    plain = Mixture.random("full", 2, 3)
    twice = np.eye(3)[[0, 1, 2, 0, 1]]
    covariances = twice @ plain.covariances @ twice.T + 1e-11 * np.eye(5)
    key = Mixture(plain.weights, plain.means @ twice.T, covariances)
    rows = key.rows(40, gaps=0.3)
    rows[:, 3:] = np.nan
    found = gapped_programs(key).of_gaps(rows)
    assert_near(found["log_prob"], key.log_prob(rows), 1e-9)
    assert_near(found["means"][:, :, 3], [key.given(row).means[:, 3] for row in rows], 1e-9)


def test_rows_of_any_mix_of_patterns_keep_their_order():
    """Some share a pattern, and the others have from no gaps to all."""
    key, random = Mixture.random("full", 8, 60), np.random.default_rng(0)
    rows = key.rows(60)
    rows[:30][random.random((30, 60)) < np.linspace(0, 1, 30)[:, None]] = np.nan
    rows[30:, 10:] = np.nan
    picks = random.integers(60, size=400)
    assert_near(
        gapped_programs(key).score(rows[picks])["log_prob"], key.log_prob(rows)[picks], 1e-9
    )


def test_a_call_is_charged_for_its_patterns_of_gaps(repository):
    bundle = Bundle(repository / "mix-wide/1")
    spec, rows = read_spec(bundle), MIXTURES["wide"].rows(2000)
    mixture, programs = eager.programs(
        spec, load_file(repository / "mix-wide/1/weights.safetensors")
    )
    costs = Costs(spec, mixture, programs.patterns)
    shared, own = np.where(np.arange(19) < 4, np.nan, rows), MIXTURES["wide"].rows(2000, 0.2)
    assert 4 * costs.of_values(rows) < costs.of_values(shared) < costs.of_values(own) / 4
    by_name = Columns([(str(place), cells) for place, cells in enumerate(own.T)], ordered=True)
    assert costs.of_values(by_name) == costs.of_values(own)
    assert costs.of_given(own[:1], uses=1000) < costs.of_given(own[:1], uses=1) / 4
