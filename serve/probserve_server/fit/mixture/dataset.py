"""A user's table as the cells and factors that EM fits."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.errors import FileError, InvalidInput
from probserve_server.fit.mixture.fields import Field, FieldReader
from probserve_server.fit.mixture.frames import sheet_of
from probserve_server.fit.mixture.inference import column_types
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.models import inputs
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Column
from probserve_server.models.mixture.spec import CategoricalSpec, FactorSpec, GaussianSpec
from probserve_server.readers.columns import Choice, read_columns
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Sheet, places_of


@dataclass(frozen=True)
class Dataset:
    cells: Array
    """float64 [rows, width], in the factors' order. A gap is NaN, and a category is its code."""
    factors: tuple[FactorSpec, ...]
    columns: tuple[str, ...] | None = None
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    types: tuple[Column, ...] | None = None
    """With them, it is the columns' parts that are fitted."""
    left_out: tuple[str, ...] = ()
    """The table's other columns."""

    def __post_init__(self) -> None:
        counts = np.array([count for factor in self.factors for count in factor.categories])
        cells = inputs.matrix("data", self.cells, len(counts))
        good = np.isnan(cells) | np.where(counts, inputs.is_code(cells, counts), abs(cells) < 1e150)
        inputs.require("data", cells, good, "a number below 1e150, a category's code, or NaN")
        if (empty := np.isnan(cells).all(axis=0)).any():
            raise InvalidInput(f"data: column {empty.argmax()} has no known cell")
        object.__setattr__(self, "cells", cells)


def read_dataset(
    data: Any,
    options: FitOptions,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    **reading: Any,
) -> Dataset:
    """`data` is a file's path, a data frame, a mapping of columns or an array [rows, columns].

    Numbers come first, then times, then labels. `reading` is the fields of `ReadOptions`.
    """
    columns, ignore, categorical = map(_names, (columns, ignore, categorical))
    asked = dict.fromkeys(categorical, "category") | options.type
    as_text = [name for name, type in asked.items() if type in ("category", "time")]
    with _opened(data, ReadOptions(**reading)) as sheet:
        found = read_columns(sheet, Choice(columns, ignore, as_text, text_flag="--categorical"))
    types = _by_place(asked, sheet)
    named = {*places_of(columns, sheet.names, sheet.name), *types}
    is_typed = options.types == "infer"
    reader = FieldReader(sheet, named, is_typed)
    fields = [f for column in found if (f := reader.read(column, types.get(column.place, "")))]
    if not fields:
        raise FileError(f"{sheet.name}: no column is left to fit")
    fields.sort(key=lambda field: (bool(field.labels), field.type == "time"))
    labels = {field.name: field.labels for field in fields if field.labels}
    # Without names, a row of the model must be a whole row of the data, in the same order.
    are_numbers = len(fields) == len(found) and {f.type for f in fields}.isdisjoint(
        ("category", "time")
    )
    has_names = columns or ignore or not are_numbers or any(sheet.headings)
    return Dataset(
        np.stack([field.cells for field in fields], axis=1),
        _plain_factors(fields, options),
        tuple(field.name for field in fields) if has_names else None,
        labels,
        column_types(fields) if is_typed else None,
        tuple(name for name in sheet.names if name not in {field.name for field in fields}),
    )


def gaussian(width: int, options: FitOptions) -> GaussianSpec:
    rank = options.rank
    if options.covariance == "low-rank":
        rank = rank or max(1, width // 4)
        if rank >= width:
            raise InvalidInput(f"rank: got {rank}; expected less than the {width} real columns")
    elif rank:
        raise InvalidInput("rank: it goes with a low-rank covariance, and with no other")
    return GaussianSpec(covariance=options.covariance, width=width, rank=rank)


def _plain_factors(fields: list[Field], options: FitOptions) -> tuple[FactorSpec, ...]:
    categories = tuple(len(field.labels) for field in fields if field.labels)
    reals = len(fields) - len(categories)
    factors: list[FactorSpec] = [gaussian(reals, options)] if reals else []
    return (*factors, CategoricalSpec(categories=categories)) if categories else (*factors,)


def _by_place(types: Mapping[str, str], sheet: Sheet) -> dict[int, str]:
    return {places_of([name], sheet.names, sheet.name)[0]: type for name, type in types.items()}


def _names(given: Iterable[Any]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given]


def _opened(data: Any, options: ReadOptions) -> AbstractContextManager[Sheet]:
    if isinstance(data, str | PathLike):
        return open_sheet(Path(data), options)
    return nullcontext(sheet_of(data).with_missing(options.missing))
