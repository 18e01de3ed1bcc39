"""Steps in a table, with each field flat: a column for each of its numbers."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from probserve_server.errors import FileError
from probserve_server.models import names
from probserve_server.models.base import ColumnShape
from probserve_server.readers.rows import find_columns, read_places
from probserve_server.readers.sheet import Sheet, places_of
from probserve_server.readers.steps.fields import Field, Steps, Wanted


def table_columns(fields: Sequence[Field], named: bool) -> list[ColumnShape]:
    """Side by side. Those of a mapping must be `named`, since its keys have no order to a user."""
    return [
        ColumnShape(heading * named, *((2, ("false", "true")) if field.row.form == "flags" else ()))
        for field in fields
        for heading in _headings(field.names()[0], field.row.width)
    ]


def table_steps(sheet: Sheet, wanted: Wanted) -> Iterator[Steps]:
    places = _find_places(sheet, wanted)
    model = table_columns(list(places), named=False)
    flat = dict(enumerate(itertools.chain(*places.values())))
    stops = np.cumsum([field.row.width for field in places])[:-1]
    for lines, rows in read_places(sheet, model, flat, by_name=False):
        yield Steps(lines, dict(zip(places, np.split(rows, stops, axis=1), strict=True)))


def refuse_images(wanted: Wanted, name: str) -> None:
    if any(field.row.form == "image" for field in wanted.required):
        raise FileError(
            f"{name} has no images that can be read: an image needs its axes, in .npy, .npz or "
            "JSON with nested lists, and beside other fields it needs a name, such as 'observation'"
        )


def _find_places(sheet: Sheet, wanted: Wanted) -> dict[Field, list[int]]:
    """By name if the table names every required field, and otherwise in order."""
    optional = [field for field in wanted.optional if set(field.names()).isdisjoint(wanted.keys)]
    named = {f: places for f in (*wanted.required, *optional) if (places := _named(f, sheet))}
    if all(field in named for field in wanted.required):
        _refuse_partial([field for field in optional if field not in named], sheet)
        return named
    model = table_columns(wanted.required, named=bool(wanted.keys))
    # An observation may well hold its own mask, in columns named so.
    is_full = len(sheet.headings) - len(sheet.row_names) == len(model)
    extras = {f: named[f] for f in optional if f in named and (f.argument != "mask" or not is_full)}
    found, _ = find_columns(sheet, model, taken={*itertools.chain(*extras.values())})
    in_order = iter(found.values())
    return {f: list(itertools.islice(in_order, f.row.width)) for f in wanted.required} | extras


def _named(field: Field, sheet: Sheet) -> list[int]:
    """Empty unless the table has exactly its columns, as `NAME_0`, `NAME_1` and so on."""
    width = field.row.width
    for name in field.names(sheet.headings):
        numbered = [f"{name}_{index}" for index in range(width + 1)]
        for headings in ([name], numbered[:1]) if width == 1 else (numbered[:-1],):
            *own, beyond = names.match([*headings, numbered[-1]], sheet.headings)
            if all(own) and not beyond:
                return places_of(headings, sheet.headings, sheet.name)
    return []


def _refuse_partial(absent: Sequence[Field], sheet: Sheet) -> None:
    """Passing over a mask of the wrong width would change every result."""
    for field in absent:
        for name in field.names():
            if any(names.match([name, f"{name}_0"], sheet.headings)):
                expected = ", ".join(_headings(name, field.row.width))
                raise FileError(f"{sheet.name} has {name!r}, but not as the columns {expected}")


def _headings(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}_{index}" for index in range(width)]
