"""Lists within lists as a shape and flat cells."""

from itertools import chain
from typing import Any

from probserve.tensors import MAX_AXES


def unnest(cells: list[Any]) -> tuple[list[int], list[Any], set[type]]:
    """The axes along which `cells` is regular, what lies beneath them, and the types of that.

    A list is among those types if the next axis is ragged, or one too many.
    """
    shape, forms = [len(cells)], set(map(type, cells))
    while forms == {list} and len(shape) < MAX_AXES and len(set(map(len, cells))) == 1:
        shape.append(len(cells[0]))
        cells = cells[0] if len(cells) == 1 else list(chain.from_iterable(cells))
        forms = set(map(type, cells))
    return shape, cells, forms
