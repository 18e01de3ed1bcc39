"""A user's table as the cells and factors that EM fits."""

import logging
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.errors import FileError, InvalidInput
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.models import inputs
from probserve_server.models.calls import Array
from probserve_server.models.mixture.spec import CategoricalSpec, FactorSpec, GaussianSpec
from probserve_server.models.names import fold
from probserve_server.readers import cells as arrow
from probserve_server.readers.columns import Choice, Column, read_columns
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Sheet, places_of
from probserve_server.readers.spellings import MAYBE_THOUSANDS, UNIT
from probserve_server.readers.typed import frame_sheet

_log = logging.getLogger(__name__)
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key|no|nr)|index|row|unnamed.*)|.*[a-z](Id|ID)")
_INDEX_NAMES = ("index", "level_0", "rownames", "row.names")
_LEAST_ROWS_TO_JUDGE = 10


@dataclass(frozen=True)
class Dataset:
    cells: Array
    """float64 [rows, width], in the factors' order. A gap is NaN, and a category is its code."""
    factors: tuple[FactorSpec, ...]
    columns: tuple[str, ...] | None = None
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)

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

    Numbers make one Gaussian factor, and the other columns follow it as a categorical one.
    `reading` is the fields of `ReadOptions`.
    """
    columns, ignore, categorical = map(_names, (columns, ignore, categorical))
    choice = Choice(columns, ignore, categorical, text_flag="--categorical")
    with _opened(data, ReadOptions(**reading)) as sheet:
        found = read_columns(sheet, choice)
    chosen, labelled = (places_of(n, sheet.names, sheet.name) for n in (columns, categorical))
    read = {c.name: _read(c, sheet.name, c.place in labelled) for c in found}
    kept = [c.name for c in found if _is_wanted(c, *read[c.name], sheet, chosen + labelled)]
    if not kept:
        raise FileError(f"{sheet.name}: no column is left to fit")
    labels = {name: read[name][1] for name in kept if read[name][1]}
    reals = [name for name in kept if name not in labels]
    factors: list[FactorSpec] = [_gaussian(len(reals), options)] if reals else []
    if labels:
        factors.append(CategoricalSpec(categories=tuple(map(len, labels.values()))))
    # Without names, a row of the model must be a whole row of the data, in the same order.
    has_names = columns or ignore or len(reals) < len(found) or any(sheet.headings)
    order = (*reals, *labels)
    cells = np.stack([read.pop(name)[0] for name in order], axis=1)
    return Dataset(cells, tuple(factors), order if has_names else None, labels)


def _names(given: Iterable[Any]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given]


def _read(column: Column, source: str, is_categorical: bool) -> tuple[Array, tuple[str, ...]]:
    """Its numbers or codes, and its labels if it has any."""
    try:
        if arrow.is_numeric(column.cells) and not is_categorical:
            return arrow.Numbers().read(column.cells), ()
        return _codes(column)
    except arrow.BadCell as bad:
        where = f"{source}: row {bad.row + 1}, column {column.name}"
        raise FileError(f"{where}: {bad}; mend it, or leave it out with --ignore") from None


def _opened(data: Any, options: ReadOptions) -> AbstractContextManager[Sheet]:
    if isinstance(data, str | PathLike):
        return open_sheet(Path(data), options)
    return nullcontext(_in_memory(data).with_missing(options.missing))


def _in_memory(data: Any) -> Sheet:
    try:
        if isinstance(data, pa.Table):
            return frame_sheet(data, "the data")
        if hasattr(data, "items") and getattr(data, "ndim", 2) == 2:
            names, columns = map(list, zip(*((str(n), c) for n, c in data.items()), strict=True))
        elif hasattr(data, "columns"):
            names, columns = list(data.columns), [data[name] for name in data.columns]
        else:
            array = np.ma.filled(np.ma.asarray(data, np.float64), np.nan)
            if array.ndim not in (1, 2):
                raise ValueError(f"it has the shape {list(array.shape)}")
            columns = list(array.T if array.ndim == 2 else array[None])
            names = [""] * len(columns)
        table = pa.table(list(map(_as_arrow, names, columns)), names)
        return frame_sheet(table, "the data")
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InvalidInput(
            f"data: expected a path, a data frame, named columns or rows of numbers ({error})"
        ) from None


def _as_arrow(name: str, cells: Any) -> arrow.Cells:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        _log.warning("column %s mixes types, so it is read as text", name)
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _codes(column: Column) -> tuple[Array, tuple[str, ...]]:
    """Each cell's place among the sorted labels, and those labels."""
    cells = arrow.as_text(column.cells)
    cells = arrow.without(cells, ["", "nan"] if arrow.is_numeric(column.cells) else [""])
    spellings = pc.unique(cells).drop_null()
    meant = list(map(_label, spellings.to_pylist()))
    labels = sorted(set(meant))
    with suppress(ValueError):
        labels = sorted(labels, key=float)
    _warn_of_lookalikes(column.name, labels)
    codes = pc.index_in(pa.array(meant, pa.string()), pa.array(labels, pa.string()))
    return np.asarray(codes.take(pc.index_in(cells, spellings)).cast(pa.float64())), tuple(labels)


def _label(spelling: str) -> str:
    """One spelling for what programs, not people, write in two ways: `1.0`, and loose accents."""
    value = fold(spelling)
    has_point = re.search("[.,]", spelling) and not re.fullmatch(MAYBE_THOUSANDS, spelling)
    if has_point and isinstance(value, Decimal) and value == value.to_integral():
        return str(int(value))
    return unicodedata.normalize("NFC", spelling)


def _warn_of_lookalikes(name: str, labels: list[str]) -> None:
    seen: dict[Hashable, str] = {}
    for label in labels:
        bare = "".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if (other := seen.setdefault(fold(bare), label)) != label:
            _log.warning("column %s: %a and %a look alike, but stay apart", name, other, label)
            return


def _is_wanted(
    column: Column, cells: Array, labels: Sequence[str], sheet: Sheet, named: list[int]
) -> bool:
    """Says what is odd about a column. One that the user `named` is kept, unless it is empty."""
    known, name = cells[~np.isnan(cells)], column.name
    if not len(known):
        _log.warning("left out column %s, which is empty", name)
        return False
    if labels and all(re.fullmatch(f"-?[0-9.,]+{UNIT}", label) for label in labels):
        _log.warning("column %s has units, as in %r, so it is not read as numbers", name, labels[0])
    is_kept_index = not (labels or column.place or (known % 1).any()) and name in _INDEX_NAMES
    is_index = column.place in sheet.row_names or is_kept_index
    if is_index or _looks_like_an_id(name, bool(sheet.headings[column.place]), known, labels):
        what = "the rows' index" if is_index else "an id"
        if column.place in named:
            _log.warning("column %s looks like %s; --ignore would leave it out", name, what)
        else:
            _log.warning("left out column %s, which looks like %s; --columns keeps it", name, what)
        return column.place in named
    if not labels and ((known == known.min()) | (known == known.max())).all():
        _log.warning("column %s has at most two values, so it may suit --categorical", name)
    return True


def _looks_like_an_id(name: str, has_heading: bool, known: Array, labels: Sequence[str]) -> bool:
    if labels:
        return len(known) >= _LEAST_ROWS_TO_JUDGE and len(labels) > 0.9 * len(known)
    if (known != np.floor(known)).any() or len(np.unique(known)) < len(known):
        return False
    counts_up = len(known) >= _LEAST_ROWS_TO_JUDGE and np.ptp(known) == len(known) - 1
    is_index = not has_heading and len(known) > 2 and (np.diff(known) == 1).all()
    return bool(counts_up or is_index or _ID_NAME.fullmatch(name))


def _gaussian(width: int, options: FitOptions) -> GaussianSpec:
    rank = options.rank
    if options.covariance == "low-rank":
        rank = rank or max(1, width // 4)
        if rank >= width:
            raise InvalidInput(f"rank: got {rank}; expected less than the {width} real columns")
    elif rank:
        raise InvalidInput("rank: it goes with a low-rank covariance, and with no other")
    return GaussianSpec(covariance=options.covariance, width=width, rank=rank)
