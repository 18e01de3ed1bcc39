"""Each measure of a table. All randomness is seeded."""

import statistics
import warnings
from collections import defaultdict
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture

from benchmarks.tables.table import LABEL, NORMAL, Table, blanked, fitted, one_hot
from probserve_server.fit.mixture.fitting import fit_mixture
from probserve_server.local.model import LocalModel

_FOLDS = 5
_REPEATS = 5
_BLANKED = 0.2
_MOST_ROWS = 2000
_MOST_LABELS = 50


def auc(table: Table, model: LocalModel) -> dict[str, float]:
    is_anomaly = table.test[LABEL] != NORMAL
    result = model.score(table.test)
    train, test = (one_hot(rows, table.train).fillna(0) for rows in (table.train, table.test))
    forest = -IsolationForest(random_state=0).fit(train).score_samples(test)
    ours = {name: -pd.Series(getattr(result, name)).rank() for name in ("tail_prob", "log_prob")}
    scores = ours | {"IsolationForest": forest}
    return {name: roc_auc_score(is_anomaly, found) for name, found in scores.items()}


def tail_shares(table: Table, seed: int) -> dict[str, float]:
    """Of held-out rows, the share whose `tail_prob` is below 0.01."""
    rows, random = table.ordinary, np.random.default_rng(seed)
    folds, found = random.permutation(len(rows)) % _FOLDS, defaultdict(list)
    for fold in range(_FOLDS):
        with fitted(rows[folds != fold]) as model:
            held = rows[folds == fold]
            found["as they are"] += list((result := model.score(held)).tail_prob)
            held = held[list(result.columns)]
            for name, share in (("a fifth blanked", _BLANKED), ("half blanked", 0.5)):
                found[name] += list(model.score(blanked(held, share, random)).tail_prob)
            possible = held[np.isfinite(result.log_prob)]
            found["half given"] += list(
                model.score(possible, blanked(possible, 0.5, random)).tail_prob
            )
    return {name: float(np.mean(np.array(tails) < 0.01)) for name, tails in found.items()}


def outside_support(table: Table, model: LocalModel) -> float:
    """The share of draws with a negative cell, or a fraction, where the table has none."""
    result = model.sample(n=10_000, seed=0)
    draws = pd.DataFrame(result.values, columns=result.columns)
    outside = pd.Series(False, draws.index)
    for name in table.numbers(result.columns):
        known = table.train[name].dropna()
        outside |= (draws[name] < 0) & (known >= 0).all()
        outside |= (draws[name] % 1 != 0) & (known % 1 == 0).all()
    return float(outside.mean())


def wrong_cell_found(table: Table, model: LocalModel) -> float:
    """One number in each row becomes another row's, at least 3 standard deviations away."""
    random = np.random.default_rng(0)
    rows = table.ordinary_test[:_MOST_ROWS]
    rows = pd.concat([rows] * -(-_MOST_ROWS // len(rows)), ignore_index=True)
    columns = model.score(rows[:1]).columns
    names = table.numbers(columns)
    cells, offers = rows[names].to_numpy(float, copy=True), table.train[names].to_numpy(float)
    spreads, wrong = np.nanstd(offers, axis=0), np.full(len(rows), -1)
    for row, own in enumerate(cells):
        is_far = np.abs(offers - own) >= 3 * spreads
        if is_far.any():
            place = random.choice(np.flatnonzero(is_far.any(axis=0)))
            own[place] = random.choice(offers[is_far[:, place], place])
            wrong[row] = columns.index(names[place])
    result = model.score(rows.assign(**dict(zip(names, cells.T, strict=True))), explain=True)
    return float(np.mean((np.nanargmin(result.column_tail_prob, axis=1) == wrong)[wrong >= 0]))


def imputation_errors(table: Table, model: LocalModel) -> dict[str, float]:
    """The RMSE of blanked numbers, in standard deviations.

    Each peer has the best of its runs: with and without the labels, and fitted to the training
    rows alone or with the blanked ones.
    """
    random, truth = np.random.default_rng(0), table.ordinary_test[:_MOST_ROWS]
    columns = model.score(truth[:1]).columns
    names = table.numbers(columns)
    labels = [n for n in columns if n not in names and table.train[n].nunique() <= _MOST_LABELS]
    squares = defaultdict(list)
    for _ in range(_REPEATS):
        rows = blanked(truth, _BLANKED, random)
        ours = pd.DataFrame(model.responsibilities(rows, impute=True).imputed, columns=columns)
        guesses = {("probserve", 0, 0): one_hot(ours, table.train[names])}
        for kept in (names, names + labels):
            guesses |= _peers_guesses(rows, table.train[kept])
        for run, guess in guesses.items():
            errors = (guess[names] - one_hot(truth, table.train[names]))[rows[names].isna()]
            squares[run].append(np.nanmean(errors**2))
    found = pd.Series({run: np.sqrt(np.mean(own)) for run, own in squares.items()})
    return found.groupby(level=0, sort=False).min().to_dict()


def _peers_guesses(rows: pd.DataFrame, train: pd.DataFrame) -> dict[tuple, pd.DataFrame]:
    coded, alone = one_hot(rows, train), one_hot(train, train)
    with warnings.catch_warnings(action="ignore"):
        return {
            (type(peer).__name__, train.shape[1], len(seen)): (
                peer.set_output(transform="pandas").fit(seen).transform(coded)
            )
            for peer in (IterativeImputer(random_state=0), KNNImputer(n_neighbors=10))
            for seen in (alone, pd.concat([alone, coded]))
        }


def fitting_seconds(table: Table) -> dict[str, float]:
    """At K=8, from a data frame. scikit-learn makes one start, and its table is already one-hot."""
    coded, found = one_hot(table.train, table.train).fillna(0), defaultdict(list)
    for seed in range(_REPEATS):
        start = perf_counter()
        fit_mixture(table.train, 8, seed=seed)
        middle = perf_counter()
        GaussianMixture(8, random_state=seed).fit(coded)
        found["probserve"].append(middle - start)
        found["scikit-learn"].append(perf_counter() - middle)
    return {name: statistics.median(seconds) for name, seconds in found.items()}
