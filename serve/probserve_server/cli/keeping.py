"""`--keep`: an input's columns beside the results of its rows."""

import re
from typing import TYPE_CHECKING, Any

import click

from probserve_server.cli.output import Numeral

if TYPE_CHECKING:
    from probserve_server.readers.kept import Kept

_SIGNED_NUMBER = re.compile(r"[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")


def _as_kept(_context: Any, _parameter: Any, text: str | None) -> "Kept | None":
    if text is None:
        return None
    from probserve_server.readers.kept import Kept  # It imports Arrow.

    return Kept([name.strip() for name in text.split(",")])


keep_option = click.option(
    "--keep",
    "kept",
    metavar="A,B",
    callback=_as_kept,
    help="Columns of FILE to copy to the output, such as an id.",
)


def with_kept(
    copied: dict[str, list[Any]], results: dict[str, Any], draws: int = 1
) -> dict[str, Any]:
    """The copied cells come first, once for each draw. A name that is taken gets `input_`."""
    columns: dict[str, Any] = {}
    for name, cells in copied.items():
        while results.get(name) is not None or name in columns:
            name = f"input_{name}"
        columns[name] = [cell for cell in map(_as_printed, cells) for _ in range(draws)]
    return columns | {name: cells for name, cells in results.items() if cells is not None}


def _as_printed(cell: Any) -> Any:
    return Numeral(cell) if isinstance(cell, str) and _SIGNED_NUMBER.fullmatch(cell) else cell
