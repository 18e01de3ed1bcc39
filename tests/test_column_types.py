"""A mixture with a column of every type, against SciPy and against its own density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from probserve import Error
from tests.support.cases import assert_near
from tests.support.synthetic_tables import COLUMNS, MONDAY, RARE, RIDES, WEEK, WEEKS

CONDITIONS = {"nothing": np.full(6, np.nan), "the rest": RIDES.rows(3)[2]}


def _quadrature(low, high):
    nodes, weights = special.roots_legendre(400)
    return (low + high) / 2 + nodes * (high - low) / 2, weights * (high - low) / 2


_LINE, _STEPS = _quadrature(-12, 12)
_HOURS = MONDAY + np.arange(1800, WEEKS * WEEK, 3600.0)
SUPPORTS = {
    "slope": (_LINE, _STEPS),
    "fare": (np.exp(_LINE), _STEPS * np.exp(_LINE)),
    "tip": (np.r_[0, 5, np.exp(_LINE)], np.r_[1, 1, _STEPS * np.exp(_LINE)]),
    "riders": (np.arange(20_000.0), np.ones(20_000)),
    "pickup": (_HOURS, np.full(len(_HOURS), 3600)),
    "payment": (np.arange(4.0), np.ones(4)),
}
"""For each column, points and weights that integrate over its support."""


def masses(client, name, row):
    """The probability about each of the column's points, given the row's other cells."""
    points, weights = SUPPORTS[name]
    given, values = row.copy(), np.full((len(points), 6), np.nan)
    given[COLUMNS.index(name)], values[:, COLUMNS.index(name)] = np.nan, points
    return points, weights * np.exp(client.score("typed", values, given).log_prob)


def without(row, name):
    return np.where(np.array(COLUMNS) == name, np.nan, row)


@pytest.mark.parametrize("gaps", [0, 0.4])
def test_scores_and_responsibilities(client, gaps):
    rows = RIDES.rows(200, gaps)
    rows[:5, 3], rows[5:8, 5] = [0, 9, 10, 50, 1e4], 3
    joint = np.array([RIDES.joint(row) for row in rows])
    result = client.responsibilities("typed", rows)
    assert_near(result.log_prob, special.logsumexp(joint, axis=1), 1e-9)
    assert_near(result.responsibilities, special.softmax(joint, axis=1), 1e-9)


@pytest.mark.parametrize("given", CONDITIONS)
@pytest.mark.parametrize("name", COLUMNS)
def test_each_density_integrates_to_one(client, name, given):
    assert_near(masses(client, name, CONDITIONS[given])[1].sum(), 1, 1e-8)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_gap_is_the_integral_over_its_cell(client, name):
    row, (points, weights) = CONDITIONS["the rest"], SUPPORTS[name]
    rows = np.where(np.array(COLUMNS) == name, points[:, None], row)
    integral = special.logsumexp(client.score("typed", rows).log_prob, b=weights)
    assert_near(client.score("typed", without(row, name)).log_prob, [integral], 1e-8)


@pytest.mark.parametrize("given", CONDITIONS)
@pytest.mark.parametrize("name", COLUMNS)
def test_draws_follow_the_density(client, name, given):
    """Bins hold whole points of the support, so a continuous column is cut between two nodes."""
    row, count = without(CONDITIONS[given], name), 6000
    drawn = client.sample("typed", None if given == "nothing" else row, n=count, seed=7)
    cells = drawn.values[:, COLUMNS.index(name)]
    points, shares = masses(client, name, row)
    if name == "pickup":
        assert cells.min() >= MONDAY and cells.max() < MONDAY + WEEKS * WEEK
        observed = np.bincount((cells // 3600 % 24).astype(int))
        expected = np.bincount((points // 3600 % 24).astype(int), shares)
    elif name in ("riders", "payment"):
        seen = slice(1, 9) if name == "riders" else slice(0, 3)
        observed, expected = np.bincount(cells.astype(int))[seen], shares[seen]
    else:
        on_points = [np.sum(cells == point) for point in points[:-400]]
        line = cells if name == "slope" else np.log(cells[~np.isin(cells, points[:-400])])
        cuts = np.cumsum(shares[-400:]).searchsorted(
            shares[-400:].sum() * np.array([0.1, 0.5, 0.9])
        )
        edges = -12 + np.cumsum(_STEPS)[cuts]
        observed = [*on_points, *np.bincount(edges.searchsorted(line))]
        expected = np.r_[shares[:-400], np.add.reduceat(shares[-400:], [0, *cuts + 1])]
    assert sum(observed) == count
    assert stats.chisquare(observed, count * expected / expected.sum()).pvalue > 1e-3


def test_the_distribution_drawn_from_has_no_new_values(client):
    given = without(CONDITIONS["the rest"], "payment")
    drawn = client.sample("typed", given, n=50, seed=0)
    assert_near(drawn.sampling_log_prob, drawn.log_prob - np.log(1 - RARE), 1e-9)


@pytest.mark.parametrize("name", ["slope", "fare", "tip", "riders", "payment"])
def test_imputed_and_expected_are_the_conditional_mean_or_the_likeliest_label(client, name):
    row, place = CONDITIONS["the rest"], COLUMNS.index(name)
    points, shares = masses(client, name, row)
    wanted = {"riders": np.rint(points @ shares), "payment": shares.argmax()}.get(
        name, points @ shares
    )
    imputed = client.responsibilities("typed", without(row, name), impute=True).imputed[0]
    assert_near(imputed, np.where(np.array(COLUMNS) == name, wanted, row), 1e-8)
    assert_near(client.score("typed", row, explain=True).expected[0, place], wanted, 1e-8)


@pytest.mark.parametrize("name", ["riders", "pickup", "payment"])
def test_a_discrete_cell_is_ranked_by_its_mass(client, name):
    row, place = CONDITIONS["the rest"], COLUMNS.index(name)
    points, shares = masses(client, name, row)
    own = shares[np.abs(points - row[place]).argmin()]
    found = client.score("typed", row, explain=True).column_tail_prob[0, place]
    assert_allclose(found, shares[shares <= own * (1 + 1e-9)].sum(), rtol=0.05)


def test_column_tails_are_calibrated_on_the_models_own_rows(client):
    tails = client.score("typed", rows := RIDES.rows(6000, 0.2), explain=True).column_tail_prob
    assert_array_equal(np.isnan(tails), np.isnan(rows))
    shares = np.nansum(tails < 0.05, axis=0) / np.isfinite(rows).sum(axis=0)
    assert (shares < 0.065).all()
    assert (shares[[0, 1, 2, 4]] > 0.035).all()


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("slope", 40),
        ("slope", -1e18),
        ("fare", 1e7),
        ("tip", 1e-7),
        ("riders", 500),
        ("payment", 3),
    ],
)
def test_the_wrong_cell_is_the_oddest(client, name, cell):
    rows = RIDES.rows(20)
    clean = client.score("typed", rows, explain=True)
    rows[:, place := COLUMNS.index(name)] = cell
    result = client.score("typed", rows, explain=True)
    assert np.mean(result.column_tail_prob.argmin(axis=1) == place) >= 0.8
    assert_near(result.expected[:, place], clean.expected[:, place], 1e-8)


@pytest.mark.parametrize(
    ("name", "cell"), [("fare", 0), ("fare", -3), ("tip", -1), ("riders", 1.5), ("riders", -1)]
)
def test_a_cell_outside_the_support_is_scored_and_not_refused(client, name, cell):
    row = np.where(np.array(COLUMNS) == name, cell, CONDITIONS["the rest"])
    rows = [row, without(row, "slope")]
    result = client.score("typed", rows, explain=True)
    assert (result.log_prob.tolist(), result.tail_prob.tolist()) == ([-np.inf] * 2, [0, 0])
    assert_array_equal(result.column_tail_prob[0] == 0, np.array(COLUMNS) == name)
    assert result.component[0] == RIDES.joint(without(row, name)).argmax()
    with pytest.raises(Error, match="row 0 has probability 0"):
        client.sample("typed", row)


def test_any_later_week_scores_as_this_one_does(client):
    rows = RIDES.rows(20, 0.1)
    now, later = (client.score("typed", rows + n * WEEK * np.eye(6)[4]) for n in (0, 500))
    assert_near(later.log_prob, now.log_prob, 1e-12)
    assert_near(later.tail_prob, now.tail_prob, 1e-12)


def test_each_choice_for_a_new_label(client):
    row = np.r_[CONDITIONS["the rest"][:5], 3]
    blank = RIDES.log_prob([without(row, "payment")])
    rare, missing = (client.score("typed", row, unseen=choice) for choice in (None, "missing"))
    assert_near(rare.log_prob, blank + np.log(RARE), 1e-9)
    assert_near(missing.log_prob, blank, 1e-9)
    assert rare.unknown[0].tolist() == missing.unknown[0].tolist() == [False] * 5 + [True]
    assert client.responsibilities("typed", row, impute=True).imputed[0, 5] == 3
    assert client.responsibilities("typed", row, impute=True, unseen="missing").imputed[0, 5] < 3
    for choice, cause in [
        ("error", "expected a category from 0 to 2"),
        ("drop", "rare, missing or"),
    ]:
        with pytest.raises(Error, match=cause):
            client.score("typed", row, unseen=choice)


def test_a_model_with_no_mass_for_a_new_label_refuses_it_unless_it_is_to_be_missing(client):
    table = {"weight": [4.0], "species": ["yak"]}
    for options, cause in [({}, "expected one of cat"), ({"unseen": "rare"}, "cannot be rare")]:
        with pytest.raises(Error, match=cause):
            client.score("pets", table, **options)
    result = client.score("pets", table, unseen="missing")
    assert_near(result.log_prob, client.score("pets", [4, None]).log_prob, 1e-12)
    assert result.unknown[0].tolist() == [False, True]
