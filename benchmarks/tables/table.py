"""A table's two files, and fitting a model to some of its rows."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from probserve_server import load
from probserve_server.fit.mixture.fitting import fit_mixture
from probserve_server.local.model import LocalModel

LABEL, NORMAL = "label", "normal"


@dataclass(frozen=True)
class Table:
    name: str
    train: pd.DataFrame
    test: pd.DataFrame

    @property
    def has_anomalies(self) -> bool:
        """Then the training rows are all normal, and the test's `label` says which of its are."""
        return LABEL in self.test and LABEL not in self.train

    @property
    def ordinary(self) -> pd.DataFrame:
        parts = [self.train] if self.has_anomalies else [self.train, self.test]
        return pd.concat(parts, ignore_index=True)

    @property
    def ordinary_test(self) -> pd.DataFrame:
        test = self.test[self.test[LABEL] == NORMAL] if self.has_anomalies else self.test
        return test[self.train.columns].reset_index(drop=True)

    def numbers(self, columns: tuple[str, ...]) -> list[str]:
        """Those of a model's `columns` that hold numbers which vary."""
        spreads = self.train[list(columns)].select_dtypes("number").std()
        return list(spreads.index[spreads > 0])


def read_tables(folder: Path) -> list[Table]:
    """Each pair of `NAME-train.csv` and `NAME-test.csv`, which may be compressed."""
    return [
        Table(
            path.name.rpartition("-train")[0],
            pd.read_csv(path),
            pd.read_csv(path.with_name("-test".join(path.name.rsplit("-train", 1)))),
        )
        for path in sorted(folder.glob("*-train.csv*"))
    ]


@contextmanager
def fitted(rows: pd.DataFrame) -> Iterator[LocalModel]:
    with tempfile.TemporaryDirectory() as folder:
        fit_mixture(rows).save(Path(folder) / "table")
        with load(Path(folder) / "table") as model:
            yield model


def blanked(rows: pd.DataFrame, share: float, random: np.random.Generator) -> pd.DataFrame:
    return rows.mask(random.random(rows.shape) < share)


def one_hot(rows: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """For the peers: standardised numbers and a flag for each of `train`'s labels, with gaps."""
    reference = pd.get_dummies(train, dtype=float)
    coded = pd.get_dummies(rows[train.columns], dtype=float)
    coded = coded.reindex(columns=reference.columns, fill_value=0.0)
    for name in train.columns.difference(reference.columns):
        coded.loc[rows[name].isna(), pd.get_dummies(train[[name]]).columns] = np.nan
    return (coded - reference.mean()) / reference.std().replace(0, 1)
