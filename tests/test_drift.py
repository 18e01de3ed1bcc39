"""`tail_prob`, and the series that tell whether a model fits its traffic."""

import signal
import socket
import threading

import numpy as np
import pytest
from scipy import special, stats

from probserve import Error
from probserve_server.models.drift import DriftMonitor, Statistic
from tests.support import synthetic
from tests.support.server import Server, free_ports, wait_for
from tests.support.synthetic_policies import AGENTS, HIGH, LOW
from tests.support.synthetic_tables import COLUMNS, RIDES

FULL = synthetic.MIXTURES["full"]


class Changes:
    """By how much a model's series have risen since this was made."""

    def __init__(self, server, model, kind):
        self._read = lambda: {
            (s.name.removeprefix(f"probserve_{kind}_").removesuffix("_total"), *keys): s.value
            for s in server.samples(f"probserve_{kind}_")
            if s.labels["model"] == model
            for keys in [[v for k, v in s.labels.items() if k not in ("model", "version")]]
        }
        self.before = self._read()

    def now(self):
        return {key: value - self.before[key] for key, value in self._read().items()}


def test_tail_prob_of_two_gaussians_is_the_mass_of_lower_density(client):
    """The key is a fine grid; 0.02 bounds the error of 10,000 draws (DKW, at 1 in 1,000)."""
    grid, step = np.linspace(-12, 16, 200_001, retstep=True)
    rows = np.linspace(-5, 8, 53)

    def density(x):
        return stats.norm.pdf(x[:, None], [-1, 2], np.sqrt([0.5, 2])) @ [0.25, 0.75]

    mass = density(grid)
    wanted = [mass[mass < level].sum() * step for level in density(rows)]
    np.testing.assert_allclose(client.score("mix-one-column", rows).tail_prob, wanted, atol=0.02)
    assert client.score("mix-one-column", [1e6]).tail_prob == 0


def test_tail_prob_ranks_a_row_among_the_draws_of_seed_0(client):
    draws, rows = client.sample("mix-full", n=10_000, seed=0).log_prob, FULL.rows(50)
    wanted = (draws < FULL.log_prob(rows)[:, None]).mean(axis=1)
    np.testing.assert_array_equal(client.score("mix-full", rows).tail_prob, wanted)


def test_tail_prob_of_a_row_is_the_same_whatever_its_neighbours(client):
    rows = FULL.rows(3)
    rows[1, 2] = np.nan
    given = np.full_like(rows, np.nan)
    given[2, 0] = rows[2, 0]
    found = client.score("mix-full", rows, given).tail_prob
    alone = [
        client.score("mix-full", *pair).tail_prob.item() for pair in zip(rows, given, strict=True)
    ]
    np.testing.assert_allclose(found, alone, rtol=1e-9)
    assert found[0] == client.score("mix-full", rows[0]).tail_prob
    assert client.score("small-lm", "w1").tail_prob is None


def test_equally_likely_rows_are_not_lower_than_each_other(client, server):
    name = "categorical-2x2"
    draws = client.sample(name, n=10_000, seed=0)
    rows, first, counts = np.unique(draws.values, axis=0, return_index=True, return_counts=True)
    order = draws.log_prob[first].argsort()
    wanted = (counts[order].cumsum() - counts[order]) / 10_000
    with_a_gap = np.vstack([rows[order], np.full(rows.shape[1], np.nan)])
    np.testing.assert_array_equal(client.score(name, rows[order]).tail_prob, wanted)
    np.testing.assert_array_equal(client.score(name, with_a_gap).tail_prob[:-1], wanted)
    expected = server.metric("probserve_mixture_expected_tail_ratio", model=name)
    assert expected == counts[order][wanted < 0.01].sum() / 10_000 > 0.01


def test_a_mixture_counts_components_gaps_and_its_tail(client, server):
    changes = Changes(server, "mix-full", "mixture")
    whole, gapped = FULL.rows(300, seed=2), FULL.rows(40, gaps=0.1, seed=3)
    whole[:30, :6] *= 3
    for row in whole[:3]:
        client.score("mix-full", row)
    client.responsibilities("mix-full", whole[3:])
    client.responsibilities("mix-full", gapped, impute=True)
    cut = np.quantile(client.sample("mix-full", n=10_000, seed=0).log_prob, 0.01, method="lower")

    complete = np.vstack([whole, gapped[~np.isnan(gapped).any(axis=1)]])
    joint = np.array([FULL.joint(row) for row in complete])
    found = changes.now()
    assert found["cells",] == 340 * FULL.width
    assert found["missing_cells",] == np.isnan(gapped).sum()
    assert found["complete_rows",] == len(complete) > 300
    assert changes.before["expected_tail_ratio",] == 0.01
    assert found["tail_rows",] == (special.logsumexp(joint, axis=1) < cut).sum() > 20
    for k, weight in enumerate(FULL.weights):
        assert found["component_rows", str(k)] == (joint.argmax(axis=1) == k).sum()
        assert changes.before["component_weight", str(k)] == pytest.approx(weight)


def test_a_mixture_counts_each_columns_ends_gaps_and_new_labels(client, server):
    changes, rows = Changes(server, "typed", "mixture_column"), RIDES.rows(2560)
    rows[:, 1] *= 100
    rows[:500, 0], rows[:250, 5] = np.nan, 3
    client.score("typed", rows)
    found, before = changes.now(), changes.before
    assert (found["missing_cells", "slope"], found["cells", "slope"]) == (500, 2060)
    assert (found["unseen_cells", "payment"], found["unseen_cells", "fare"]) == (250, 0)
    moved = {
        name: abs(
            found["high_cells", name] / found["cells", name] - before["expected_high_ratio", name]
        )
        for name in COLUMNS
    }
    assert moved.pop("fare") > 0.7 and max(moved.values()) < 0.1


def test_expected_occupancy_allows_for_overlap(server):
    """The wide component is the likelier one on both sides of the narrow one."""
    grid, step = np.linspace(-12, 16, 200_001, retstep=True)
    parts = stats.norm.pdf(grid[:, None], [-1, 2], np.sqrt([0.5, 2])) * [0.25, 0.75]
    wanted = parts[parts.argmax(axis=1) == 0].sum() * step
    labels = {"model": "mix-one-column", "component": "0"}
    found = server.metric("probserve_mixture_expected_component_ratio", **labels)
    assert found == pytest.approx(wanted, abs=0.015)
    assert abs(wanted - 0.25) > 0.015


def test_a_language_model_counts_surprisal_and_unknown_words(client, server):
    changes = Changes(server, "small-lm", "lm")
    client.score("small-lm", ["w1 nonsense w2", "w3 <S> w4"], "w5 w6")
    client.sample("small-lm", "w1 gibberish", n=3)
    client.score("small-lm", "w9 " * 1500, end=False)
    key = synthetic.SMALL_LM.log_probs
    scored = [key([1, 2499, 2, 7], [5, 6]), key([3, 7, 4, 7], [5, 6]), key([9] * 1500)]
    assert changes.now() == {
        ("words",): 7 + 2 + 1500,
        ("unknown_words",): 2,
        ("scored_tokens",): 8 + 1500,
        ("surprisal_nats",): pytest.approx(-np.concatenate(scored).sum(), rel=1e-5),
    }


def test_a_categorical_policy_counts_its_actions_and_entropy(client, server):
    name = "tf1-categorical"
    changes = Changes(server, name, "policy")
    given = np.random.default_rng(0).normal(size=(300, 4))
    actions = np.concatenate([client.sample(name, rows).actions for rows in (given[:1], given[1:])])
    drawn = changes.now()
    log_probs = np.array([client.score(name, [a] * 300, given).log_prob for a in range(3)])
    entropy = stats.entropy(np.exp(log_probs)).sum()
    assert drawn == {
        ("rows",): 300,
        ("draws",): 300,
        ("entropy_nats", "positive"): pytest.approx(entropy),
        ("entropy_nats", "negative"): 0,
        **{("actions", str(a)): (actions == a).sum() for a in range(3)},
    }
    assert (changes.now()["rows",], changes.now()["draws",]) == (1200, 300)


def test_a_gaussian_policy_counts_clipped_draws_and_no_refused_row(client, server):
    changes = Changes(server, "arm", "policy")
    values = client.sample("arm", [1e9, 0, -2], n=500).values
    with pytest.raises(Error):
        client.sample("arm", [1e9, 0, -2], temperature=1e300)
    outside = ((values < [-1, -0.5]) | (values > 1)).any(axis=1).sum()
    entropy = stats.norm(scale=np.exp([-0.5, 0.25])).entropy().sum()
    assert 0 < outside < 500
    assert changes.now() == {
        ("rows",): 500,
        ("draws",): 500,
        ("clipped_draws",): outside,
        ("entropy_nats", "positive"): pytest.approx(500 * entropy),
        ("entropy_nats", "negative"): 0,
    }


def test_a_squashed_policy_counts_the_draws_at_its_bounds_and_has_no_entropy(client, server):
    changes = Changes(server, "squashed", "policy")
    values = client.sample("squashed", AGENTS["squashed"].observations(500), temperature=9).values
    saturated = (abs(2 * (values - LOW) / (HIGH - LOW) - 1) >= 0.99).any(axis=1).sum()
    assert 0 < saturated < 500
    assert changes.now() == {("rows",): 500, ("draws",): 500, ("saturated_draws",): saturated}


def test_an_action_of_several_parts_is_counted_in_each(client, server):
    changes = Changes(server, "multi-choice", "policy")
    values = client.sample("multi-choice", AGENTS["multi-choice"].observations(500)).values
    assert {key[1]: count for key, count in changes.now().items() if key[0] == "actions"} == {
        f"{part}:{choice}": (values[:, part] == choice).sum()
        for part, count in enumerate((3, 1, 4))
        for choice in range(count)
    }


@pytest.mark.slow
def test_a_version_s_series_start_at_zero_are_few_and_go_with_it(
    make_model, server, repository, tmp_path
):
    def series():
        return [s for s in server.samples() if s.labels.get("model") == "many"]

    mixture = synthetic.Mixture.random("diagonal", 50, 2)
    try:
        make_model("many", "import", "mixture", mixture.write(tmp_path / "m.json"))
        weights = {
            s.labels["component"]: s.value for s in series() if s.name.endswith("component_weight")
        }
        heaviest = np.argsort(-mixture.weights)
        wanted = {str(k): mixture.weights[k] for k in heaviest[:32]}
        assert weights == pytest.approx(wanted | {"other": mixture.weights[heaviest[32:]].sum()})
        assert not any(s.value for s in series() if s.name.endswith("_total"))
        assert server.metric("probserve_version_state", model="many", state="serving") == 1
        created, loaded = (
            server.metric(f"probserve_version_{event}_timestamp_seconds", model="many")
            for event in ("created", "loaded")
        )
        assert server.metric("process_start_time_seconds") - 2 < created <= loaded
    finally:
        (repository / "many").rename(tmp_path / "many")
    wait_for(lambda: not any("version" in s.labels for s in series()))


def test_a_reader_sees_every_step_once_while_a_writer_goes_on():
    drift, rows, total = DriftMonitor(), Statistic("rows", ""), Statistic("total", "")
    drift.declare(rows)
    drift.declare(total)
    watch = drift.deferred(lambda x: {rows: len(x), total: x.sum()}, "x")
    steps = [{"x": np.full(1, 3)}] * 50_000
    writer = threading.Thread(target=lambda: list(map(watch, steps)))
    writer.start()
    while writer.is_alive():
        seen = drift.read()
        assert seen[total][""] == 3 * seen[rows][""]
    assert drift.read()[rows] == {"": 50_000}


@pytest.mark.slow
def test_a_signal_while_tensorflow_starts_is_a_clean_exit():
    (port,) = free_ports(1)

    def is_live():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    starting = Server("--ops-port", port)
    try:
        wait_for(is_live)
        starting.process.send_signal(signal.SIGTERM)
        assert starting.process.wait(30) == 0
        assert starting.log() == []
    finally:
        starting.__exit__()
