"""A mixture with a column of every type, and its answer key in plain SciPy."""

from datetime import UTC, datetime

import numpy as np
from scipy import special, stats

from probserve_server.bundle import writing
from probserve_server.bundle.manifest import Provenance
from probserve_server.models.mixture.spec import MixtureSpec
from tests.support.synthetic import Mixture

COLUMNS = ("slope", "fare", "tip", "riders", "pickup", "payment")
LABELS = ("app", "card", "cash")
RARE, BELOW, ABOVE = 0.02, 0.01, 0.05
BINS = (range(1, 2), range(2, 3), range(3, 9))
MONDAY = datetime(2024, 3, 4, tzinfo=UTC).timestamp()
WEEKS, WEEK = 3, 7 * 86_400
_TYPES = [
    ({"type": "real"}, [0]),
    ({"type": "positive"}, [1]),
    ({"type": "zero-inflated", "amount": {"type": "positive"}, "points": [0, 5]}, [2, 3]),
    ({"type": "count", "edges": [1, 2, 3, 9], "below": BELOW, "above": ABOVE}, [4]),
    (
        {"type": "time", "first_day": MONDAY // 86_400, "cycles": WEEKS}
        | {"weekdays": 7, "hours": 24, "step": 1},
        [5, 6],
    ),
    ({"type": "category", "categories": 3, "rare": RARE}, [7]),
]


class Rides:
    """`slope` and the logarithms of `fare` and `tip` are Gaussian together."""

    def __init__(self):
        plain = Mixture.random("full", 3, 3, (3, 3, 7, 24, 3), seed=4)
        self.weights, self.means = plain.weights, plain.means / 2 + [0, 2, 0.5]
        self.covariances, self.tables = plain.covariances / 16, plain.probabilities

    def write(self, model_folder):
        spec = MixtureSpec(
            components=3,
            factors=[
                {"type": "gaussian", "covariance": "full", "width": 3},
                {"type": "categorical", "categories": [t.shape[1] for t in self.tables]},
            ],
            columns=COLUMNS,
            labels={"payment": LABELS},
            types=[{"column": column, "places": places} for column, places in _TYPES],
        )
        tensors = {
            "weights": self.weights,
            "factor.0.means": self.means,
            "factor.0.covariances": self.covariances,
            "factor.1.probabilities": np.hstack(self.tables),
        }
        origin = Provenance(source="", format="fit")
        return writing.publish(
            writing.Draft("mixture", spec, origin, tensors, format=2), model_folder
        )

    def rows(self, count, gaps=0.0, seed=1):
        """The model's own, drawn with NumPy."""
        random = np.random.default_rng(seed)
        picks = random.choice(3, count, p=self.weights)
        spread = np.linalg.cholesky(self.covariances)[picks] @ random.normal(size=(count, 3, 1))
        slope, fare, tip = (self.means[picks] + spread[..., 0]).T
        point, size, day, hour, payment = (
            (table[picks].cumsum(axis=1) < random.random((count, 1))).sum(axis=1)
            for table in self.tables
        )
        rows = np.transpose(
            [
                slope,
                np.exp(fare),
                np.choose(point, [np.exp(tip), 0, 5]),
                np.choose(size, [1, 2, random.integers(3, 9, count)]),
                MONDAY
                + WEEK * random.integers(WEEKS, size=count)
                + (86_400 * day + 3600 * hour + random.integers(3600, size=count)),
                payment,
            ]
        )
        return np.where(random.random(rows.shape) < gaps, np.nan, rows)

    def joint(self, row):
        """log p(known cells, component)."""
        slope, fare, tip, riders, pickup, payment = row
        points, sizes, days, hours, payments = self.tables
        amounts = np.array([fare, np.nan if tip in (0, 5) else tip])
        logs = np.array([slope, *np.log(amounts)])
        total = Mixture(self.weights, self.means, self.covariances).joint(logs) - np.nansum(
            logs[1:]
        )
        if not np.isnan(tip):
            total += np.log(points[:, {0: 1, 5: 2}.get(tip, 0)])
        if not np.isnan(riders):
            total += np.log(_riders_mass(sizes, riders))
        if not np.isnan(pickup):
            moment = datetime.fromtimestamp(pickup, UTC)
            total += np.log(days[:, moment.weekday()] * hours[:, moment.hour] / (3600 * WEEKS))
        if not np.isnan(payment):
            total += np.log(RARE if payment >= 3 else (1 - RARE) * payments[:, int(payment)])
        return total

    def log_prob(self, rows):
        return np.array([special.logsumexp(self.joint(row)) for row in rows])


def _riders_mass(sizes, riders):
    if riders == 0:
        return sizes[:, 0] * BELOW
    if riders >= 9:  # The bins span 8, so the tail's scale is 2.
        return sizes[:, 2] * ABOVE * -np.diff(stats.lomax(2, scale=2).sf([riders - 9, riders - 8]))
    (index,) = (index for index, own in enumerate(BINS) if riders in own)
    return sizes[:, index] * [1 - BELOW, 1, 1 - ABOVE][index] / len(BINS[index])


RIDES = Rides()
