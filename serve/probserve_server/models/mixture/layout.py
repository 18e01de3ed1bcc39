"""Between a row of typed columns and the parts that the factors see. It runs on the host."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Column
from probserve_server.models.mixture.spec import TypedColumn


class Group(NamedTuple):
    """Columns of an equal type, which are handled together."""

    type: Column
    columns: Array
    places: Array
    """Of their parts, [parts of each, columns]."""


class Encoded(NamedTuple):
    """Rows as `Coded` describes them. The terms are [rows, columns], and 0 for a gap."""

    parts: Array
    log_jacobian: Array
    log_rarity: Array


class Layout:
    """Rows are float64 [rows, columns], and parts [rows, parts]. A gap is NaN in both."""

    def __init__(self, columns: Sequence[TypedColumn]) -> None:
        self.width = len(columns)
        members = defaultdict(list)
        for index, typed in enumerate(columns):
            members[typed.column].append(index)
        self.groups = [
            Group(column, np.array(own), np.array([columns[i].places for i in own]).T)
            for column, own in members.items()
        ]
        owners = sorted((place, i) for i, typed in enumerate(columns) for place in typed.places)
        self.owners = np.array([index for _, index in owners])
        """The column of each part."""

    def encode(self, cells: Array) -> Encoded:
        parts = np.empty((len(cells), len(self.owners)))
        jacobian, rarity = np.empty((2, *cells.shape))
        with np.errstate(all="ignore"):
            for column, columns, places in self.groups:
                coded = column.encode(cells[:, columns])
                jacobian[:, columns], rarity[:, columns] = coded.log_jacobian, coded.log_rarity
                for own, part in zip(places, coded.parts, strict=True):
                    parts[:, own] = part
        if (gaps := np.isnan(cells)).any():
            parts[gaps[:, self.owners]] = np.nan
            jacobian[gaps] = rarity[gaps] = 0
        return Encoded(parts, jacobian, rarity)

    def decode(self, parts: Array, uniform: Array) -> Array:
        """`uniform` is [rows, columns]."""
        cells = np.empty((len(parts), self.width))
        for column, columns, places in self.groups:
            cells[:, columns] = column.decode(
                [parts[:, own] for own in places], uniform[:, columns]
            )
        return cells
