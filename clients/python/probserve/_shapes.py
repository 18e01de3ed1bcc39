"""How many rows an array holds, which only its model's description can tell."""

from typing import Any

from numpy.typing import NDArray

from probserve._descriptions import RowShape


def own_axes(row: RowShape) -> tuple[int, ...]:
    """The shape of one observation or action, as its environment has it."""
    return () if row.form == "category" else row.shape or (row.width,)


def is_row(axes: tuple[int, ...], row: RowShape) -> bool:
    """Whether one row has that shape. An image's channels may come first or last."""
    own = own_axes(row)
    return axes == own or (row.form == "image" and axes == (own[-1], *own[:-1]))


def count_rows(array: NDArray[Any], row: RowShape) -> int | None:
    """For a `row` of several axes, which may be flat unless it is an image. None for a misfit."""
    flat = None if row.form == "image" else (row.width,)
    if is_row(array.shape, row) or array.shape == flat:
        return 1
    return len(array) if is_row(array.shape[1:], row) or array.shape[1:] == flat else None


def wrong_shape(array: NDArray[Any], row: RowShape) -> str:
    """In the server's words."""
    got, own = f"got shape {list(array.shape)}", list(row.shape)
    if row.form == "image":
        return f"{got}; expected an image of {own} or {[own[-1], *own[:-1]]}, or rows of them"
    return f"{got}; expected {own}, rows of that shape, or flat rows of {row.width} numbers"


def mask_width(action: RowShape) -> int:
    """The flags in a row of `mask`: one for each choice of each part. 0 for real numbers."""
    return 2 * action.width if action.form == "flags" else sum(action.counts) or action.choices
