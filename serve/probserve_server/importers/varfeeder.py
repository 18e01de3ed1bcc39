"""The folder that Arturus/kaggle-web-traffic's VarFeeder writes: a checkpoint, and a pickle."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.sources.checkpoint import open_checkpoint
from probserve_server.importers.sources.inert import Instance, full_name
from probserve_server.importers.sources.pickles import read_pickle
from probserve_server.models.calls import Array

_META = "feeder_meta.pkl"
_PREFIX = "feeder.cpt"
_MOST_DEPTH = 32


def is_varfeeder(source: Path) -> bool:
    is_part = source.name == _META or source.name.startswith(_PREFIX)
    return is_part or (source / _META).exists() or (source / f"{_PREFIX}.index").exists()


def read_varfeeder(source: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays, and the plain values in JSON's types. The path in the pickle is not used."""
    folder = source if source.is_dir() else source.parent
    feeder = read_pickle(folder / _META)
    state = feeder.attributes if isinstance(feeder, Instance) else {}
    names, values = state.get("names"), state.get("plain_vars")
    if not (isinstance(names, list) and isinstance(values, dict)):
        raise FileError(f"{folder / _META} holds a {full_name(feeder)}; expected a VarFeeder")
    with open_checkpoint(folder / _PREFIX) as checkpoint:
        for name in map(str, names):
            if name not in checkpoint.shapes:
                raise FileError(f"{checkpoint.prefix} lacks {name!r}, which {_META} lists")
        arrays = {name: checkpoint.read(name) for name in names}
    return arrays, {str(k): _plain(v, f"{folder / _META}: {k}") for k, v in values.items()}


def _plain(value: Any, what: str, depth: int = 0) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(str).tolist() if value.dtype.kind == "M" else value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple) and depth < _MOST_DEPTH:
        return [_plain(item, what, depth + 1) for item in value]
    if isinstance(value, dict) and depth < _MOST_DEPTH:
        return {str(key): _plain(item, what, depth + 1) for key, item in value.items()}
    try:
        if isinstance(value, Instance) and (moment := _moment(value)):
            return moment
    except (ValueError, TypeError, IndexError, OverflowError):
        pass
    raise FileError(
        f"{what} is a {full_name(value)}; a plain value is a number, text, a time or a list of them"
    )


def _moment(value: Instance) -> str | None:
    """A pandas Timestamp as ISO text. One with a time zone is given in UTC."""
    if value.name.startswith("pandas.") and value.name.lower().endswith("timestamp"):
        ticks, _, zone, *unit = value.args
        # pandas 2 adds NumPy's code for the unit: 7 is seconds, and 10 is nanoseconds.
        micros = ticks * 1000**2 // 1000 ** ((unit[0] if unit else 10) - 7)
        epoch = datetime(1970, 1, 1, tzinfo=None if zone is None else UTC)
        return (epoch + timedelta(microseconds=micros)).isoformat()
    return None
