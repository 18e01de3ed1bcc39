"""Fitting typed columns: which type each gets, how many components, and what the fit then says."""

import csv
import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from probserve import Error, TableRows
from probserve_server.errors import InvalidInput
from probserve_server.fit.mixture import eager, em, search, statistics
from probserve_server.fit.mixture.dataset import read_dataset
from probserve_server.fit.mixture.fitting import fit_mixture
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.models.mixture.columns.base import Belief, Normal
from probserve_server.models.mixture.columns.count import Count
from probserve_server.models.mixture.columns.positive import Positive
from probserve_server.models.mixture.columns.time import Time
from tests.support.cases import assert_near
from tests.support.server import cli

ROWS = 600
RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.lognormal(2, 1, ROWS)
IS_ZERO = RANDOM.random(ROWS) < 0.7
MOMENTS = pd.Timestamp("2024-03-04") + pd.to_timedelta(RANDOM.integers(28 * 86_400, size=ROWS), "s")


def orders(rows, seed=0):
    """Two kinds of order. A tip, where there is one, is near a fifth of the price."""
    random = np.random.default_rng(seed)
    is_dinner = random.random(rows) < 0.4
    price = random.lognormal(2 + 2 * is_dinner, 0.4)
    hours = 24 * random.integers(21, size=rows) + 11 + 8 * is_dinner + 2 * random.random(rows)
    return pd.DataFrame(
        {
            "order_id": 5000 + np.arange(rows),
            "placed": (pd.Timestamp("2024-03-04") + pd.to_timedelta(hours, "h")).round("s"),
            "price": price.round(2),
            "tip": (price * random.lognormal(-1.6, 0.1, rows) * (random.random(rows) < 0.4)).round(
                2
            ),
            "guests": 1 + random.poisson(0.3 + 2 * is_dinner),
            "room": np.where(random.random(rows) < 0.1 + 0.8 * is_dinner, "hall", "bar"),
            "paid": random.random(rows) < 0.9,
        }
    )


def types_of(table, **options):
    data = read_dataset(table, FitOptions(**options))
    return {name: column.describe() for name, column in zip(data.columns, data.types, strict=True)}


@pytest.mark.parametrize(
    ("cells", "described"),
    [
        (RANDOM.normal(0, 1, ROWS), "real"),
        (RANDOM.normal(170, 9, ROWS).round(), "real"),
        (RANDOM.normal(0, 4, ROWS).round(), "real"),
        (RANDOM.integers(-1, 2, ROWS), "zero-inflated (point masses at -1, 0, 1)"),
        (RANDOM.choice([9.99, 49.5], ROWS), "zero-inflated (point masses at 9.99, 49.5)"),
        (np.where(np.arange(ROWS) % 30, AMOUNTS - 7, -999), "zero-inflated (point masses at -999)"),
        (RANDOM.beta(5, 1, ROWS), "positive (below 1)"),
        (AMOUNTS[:12], "positive"),
        (np.full(ROWS, 3.7), "real"),
        (AMOUNTS, "positive"),
        ((100 * AMOUNTS).round(), "positive"),
        (RANDOM.poisson(3, ROWS), "count"),
        (IS_ZERO.astype(int), "count"),
        (np.where(IS_ZERO, 0, AMOUNTS), "zero-inflated"),
        (np.where(IS_ZERO, 0, AMOUNTS - 7), "zero-inflated"),
        (np.r_[0, AMOUNTS[1:]], "zero-inflated"),
        (np.minimum(AMOUNTS, 12.5), "zero-inflated (point masses at 0, 12.5)"),
        (IS_ZERO, "category"),
        (pd.Categorical(RANDOM.integers(3, size=ROWS)), "category"),
        (MOMENTS, "time (by weekday and hour)"),
        (MOMENTS.astype(str), "time (by weekday and hour)"),
        (MOMENTS.date, "time (by weekday)"),
        (MOMENTS.where(MOMENTS < "2024-03-07"), "time (by hour)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_column_gets_the_type_that_suits_it(cells, described):
    assert types_of(pd.DataFrame({"x": cells})) == {"x": described}


def test_ids_and_free_text_are_left_out_with_a_note(caplog):
    notes = [f"the parcel was left with the neighbour at number {n % 200}" for n in range(ROWS)]
    table = {
        "amount": AMOUNTS,
        "store_id": RANDOM.integers(5, size=ROWS),
        "customer_id": RANDOM.integers(10_000, size=ROWS) % 300,
        "ticket": [f"T{n % 400}" for n in range(ROWS)],
        "note": notes,
        "tags": [["a"]] * ROWS,
        "wait": [timedelta(1)] * ROWS,
    }
    assert types_of(table) == {"amount": "positive", "store_id": "category"}
    for said in (
        "customer_id, which looks like an id",
        "ticket, which",
        "note, which looks like free",
    ):
        assert f"left out column {said}" in caplog.text
    assert "tags, which holds list" in caplog.text and "wait, which holds" in caplog.text


def test_counts_that_follow_each_other_closely_are_densities_and_so_stay_correlated():
    items = 1 + RANDOM.poisson(12, ROWS)
    table = {
        "items": items,
        "shipped": RANDOM.binomial(items, 0.95),
        "calls": RANDOM.poisson(12, ROWS),
    }
    assert [found == "count" for found in types_of(table).values()] == [False, False, True]


def test_a_share_has_a_density_of_one_and_the_mean_of_that_density():
    column, grid = Positive(share=True), np.linspace(0, 1, 20_001)[1:-1, None]
    (part,), jacobian, _ = column.encode(grid)
    masses = stats.norm(0.7, 1.2).pdf(part) * np.exp(jacobian) / 20_000
    belief = Belief(np.ones((1, 1, 1)), [Normal(np.array([0.7]), np.array([1.44]))])
    assert_near([masses.sum(), column.expected(belief).item()], [1, (masses * grid).sum()], 1e-6)
    assert_near(column.decode([part], grid), grid, 1e-12)
    assert column.decode([np.array([[900.0]])], grid) < 1


def test_a_guess_at_an_amount_stays_near_those_that_the_fit_saw():
    (column,) = read_dataset({"x": AMOUNTS}, FitOptions()).types
    belief = Belief(np.ones((1, 1, 1)), [Normal(np.array([200.0]), np.ones(1))])
    assert AMOUNTS.max() < column.expected(belief) <= 3 * AMOUNTS.max()


def test_copies_of_a_row_are_held_out_together():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 5)), columns=[*"abcde"])
    fit = fit_mixture(pd.concat([rows] * 5), restarts=1)
    assert fit.best.components == 1


@pytest.mark.slow
def test_rows_that_are_equal_by_chance_still_count_each():
    random = np.random.default_rng(0)
    net = np.where(random.random(300) < 0.6, random.choice([10, 50], 300), AMOUNTS[:300])
    assert fit_mixture({"net": net, "tax": net / 5}, restarts=2).best.components >= 3


def test_a_type_can_be_asked_for():
    table = {"a": AMOUNTS, "b": RANDOM.poisson(3, ROWS), "c": MOMENTS.date}
    asked = {"a": "real", "b": "zero-inflated", "c": "category"}
    assert types_of(table, type=asked) == asked


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"type": {"x": "positive"}}, "column x is 0 in row 3; the type positive has only numbers"),
        ({"type": {"x": "count"}}, "column x is 1.5 in row 1; the type count has only whole"),
        ({"type": {"x": "money"}}, "type.x: Input should be"),
        ({"type": {"x": "real"}, "types": "plain"}, "cannot go with plain"),
    ],
)
def test_a_type_that_does_not_fit_is_named(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        fit_mixture({"x": [1.5, None, 0]}, 1, **options)


@pytest.mark.parametrize(
    "known", [[0] * 9, [4] * 9, [1, 2, 2, 9], np.ceil(3 * AMOUNTS**1.5)], ids=range(4)
)
def test_a_fitted_count_has_a_mass_of_one(known):
    count = Count.of(np.array(known, float))
    with np.errstate(all="ignore"):
        (bins,), jacobian, rarity = count.encode(np.arange(1e6)[:, None])
    totals = np.bincount(bins[:, 0].astype(int), np.exp(jacobian + rarity)[:, 0])
    assert_near(totals, np.ones(count.parts), 1e-6)


@pytest.mark.parametrize(("days", "step"), [(0.5, 1), (3, 60), (30, 3600), (30, 86_400)])
def test_a_fitted_time_has_a_mass_of_one_over_its_own_span(days, step):
    first = 86_400.0 * (date(1969, 12, 20) - date(1970, 1, 1)).days
    time = Time.of(first + np.arange(0, days * 86_400, step), zoned=False)
    seconds = np.arange(first, first + time.cycles * time.weekdays * 86_400, step)[:, None]
    (weekday, hour), jacobian, _ = time.encode(seconds)
    unit = 1 if step == 86_400 else step
    totals = np.bincount((weekday * time.hours + hour).astype(int)[:, 0]) * unit * np.exp(jacobian)
    assert_near(totals, np.ones(time.weekdays * time.hours), 1e-9)
    drawn = time.decode([weekday, hour], RANDOM.random(seconds.shape))
    assert np.isin(drawn, seconds).all()
    assert_near(time.encode(drawn).parts, [weekday, hour], 0)


@pytest.mark.slow
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_pass_on_the_host_gives_what_the_graph_does(monkeypatch, covariance):
    table = orders(40).mask(np.random.default_rng(1).random((40, 7)) < 0.03)
    options = {"restarts": 1, "max_steps": 3, "covariance": covariance, "ignore": "order_id"}
    host = fit_mixture(table, 2, **options)
    monkeypatch.setattr(statistics, "suits", lambda *_: False)
    graph = fit_mixture(table, 2, **options)
    assert_near(host.best.trace, graph.best.trace, 1e-9)
    for name, array in graph.best.parameters.items():
        assert_near(host.best.parameters[name], array, 1e-9)
    assert_near(*(fit.spec.calibration.complete.levels for fit in (host, graph)), 1e-8)


def test_one_component_of_amounts_is_the_log_normal():
    fit = fit_mixture({"amount": AMOUNTS}, 1, restarts=1)
    shape, _, scale = stats.lognorm.fit(AMOUNTS, floc=0)
    assert_near(
        fit.best.log_likelihood, stats.lognorm(shape, 0, scale).logpdf(AMOUNTS).mean(), 1e-6
    )


def test_a_large_table_is_searched_on_a_sample_and_fitted_whole(monkeypatch):
    monkeypatch.setattr(search, "SMALL_ROWS", 100)
    monkeypatch.setattr(em, "SMALL_ROWS", 1000)
    fit = fit_mixture({"amount": AMOUNTS}, 1, restarts=1)
    assert_near(fit.best.parameters["factor.0.means"], [[np.log(AMOUNTS).mean()]], 1e-9)


@pytest.mark.slow
def test_the_number_of_components_is_found_despite_ties_point_masses_and_a_mistake():
    random = np.random.default_rng(2)
    table = pd.DataFrame(
        {
            "level": random.normal(12 * (np.arange(ROWS) % 3), 1).round(1),
            "coarse": random.normal(0, 1, ROWS).round(),
            "toll": np.where(random.random(ROWS) < 0.9, 0, 5.76),
            "zone": [f"z{n}" for n in random.integers(20, size=ROWS)],
        }
    )
    assert fit_mixture(table, range(1, 6), restarts=2).best.components == 3
    table.loc[7, "level"] = 900
    fit = fit_mixture(table, restarts=2)
    assert fit.best.components == 3
    assert eager.score(fit.spec, fit.best.parameters, fit.data.cells)["typicality"].argmin() == 7


def test_a_number_that_was_asked_for_is_kept_when_a_component_holds_a_stray(caplog):
    cells = np.r_[np.random.default_rng(0).normal(size=200), 1e3]
    assert sorted(fit_mixture({"x": cells}, 2, restarts=1).best.parameters["weights"]) == [0, 1]
    assert "hold only stray rows: 1, with 1 rows" in caplog.text


def test_an_end_time_does_not_draw_components_to_its_start(caplog):
    table = {"start": MOMENTS, "end": MOMENTS + pd.Timedelta(10, "min"), "amount": AMOUNTS}
    assert fit_mixture(table, restarts=1).best.components == 1
    assert "column end follows an earlier time" in caplog.text


@pytest.fixture(scope="module")
def fitted(staging, tmp_path_factory):
    """What the command printed. Its rows have heavier tails than any Gaussian."""
    heavy(orders(1500)).to_csv(
        path := tmp_path_factory.mktemp("orders") / "orders.csv", index=False
    )
    return staging.make_model("orders", "fit", "mixture", path, "-k", 2, "--restarts", 2)


def heavy(table):
    return table.assign(wait=np.random.default_rng(len(table)).standard_t(3, len(table)))


def test_the_report_has_the_types_and_the_components_in_the_tables_own_words(fitted):
    for said in ("positive: price", "zero-inflated: tip", "count: guests", "category: room, paid"):
        assert said in fitted.stdout
    dinner = next(line for line in fitted.stdout.splitlines() if "room hall" in line)
    assert "placed 18:00-24:00" in dinner and "guests 3" in dinner


def test_tail_prob_is_a_true_share_of_new_rows_though_the_model_is_wrong(fitted, staging):
    rows = heavy(orders(5000, seed=1))
    rows["placed"] += pd.Timedelta(70, "D")
    for table in (rows, rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)):
        assert 0.004 < np.mean(staging.client.score("orders", table).tail_prob < 0.01) < 0.02


def test_draws_lie_in_each_columns_support_and_keep_their_correlations(fitted, staging):
    drawn = staging.client.sample("orders", n=3000, seed=0).to_frame()
    assert (drawn.price > 0).all() and (drawn.tip >= 0).all() and (drawn.guests >= 1).all()
    assert (drawn.guests.dtype.kind, drawn.placed.dtype.kind, drawn.paid.dtype.kind) == (
        "i",
        "M",
        "b",
    )
    tipped = drawn[drawn.tip > 0]
    assert_near(
        [len(tipped) / len(drawn), np.log(tipped.tip / tipped.price).std()], [0.4, 0.1], 0.04
    )


def test_a_frame_with_its_id_a_new_label_and_a_wrong_cell(fitted, staging, tmp_path):
    rows = heavy(orders(30, seed=3)).assign(wait=0.0)
    rows.loc[0, "room"], rows.loc[1, "guests"] = "roof", 40
    result = staging.client.score("orders", rows, explain=True)
    oddest = [result.columns[place] for place in result.column_tail_prob[:2].argmin(axis=1)]
    assert oddest == ["room", "guests"] and (result.tail_prob[:2] < 0.05).all()
    assert np.argwhere(result.unknown).tolist() == [[0, result.columns.index("room")]]
    drawn = staging.client.sample("orders", rows.drop(columns="tip"), seed=0).to_frame()
    assert drawn.room.tolist() == rows.room.tolist() and (drawn.placed == rows.placed).all()
    with pytest.raises(Error, match="unknown column 'gests'"):
        staging.client.sample("orders", {"gests": [2]})
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    printed = cli("score", "orders", path, "--keep", "order_id", "--server", staging.server.address)
    records = list(csv.DictReader(io.StringIO(printed.stdout)))
    assert_near([float(record["log_prob"]) for record in records], result.log_prob, 1e-9)


def test_a_feature_table_keeps_the_clock_of_its_zoned_times(fitted, staging, tmp_path):
    rows = heavy(orders(5, seed=4))
    rows.assign(placed=rows.placed.dt.tz_localize("Asia/Tokyo")).to_parquet(tmp_path / "t.parquet")
    staging.make_model("zoned-orders", "import", "table", tmp_path / "t.parquet")
    found = staging.client.score("orders", TableRows("zoned-orders", indices=range(5)))
    assert_near(found.log_prob, staging.client.score("orders", rows).log_prob, 1e-9)
