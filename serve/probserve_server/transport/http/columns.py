"""The names of the columns of whichever version answers a call."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from probserve_server.repository.catalog import Catalog, Servable

_names = WeakKeyDictionary[Servable, list[str]]()


class ColumnNames:
    """Made before the call is submitted, since its version may be retired before it is answered."""

    def __init__(self, catalog: Catalog, reference: str) -> None:
        self._catalog, self._name = catalog, reference.partition(":")[0]
        self._earlier = {number: _names_of(found) for number, found in self._serving().items()}

    def of(self, version: int) -> list[str]:
        """Empty for a model that has none."""
        found = self._serving().get(version)
        return self._earlier.get(version, []) if found is None else _names_of(found)

    def _serving(self) -> Mapping[int, Servable]:
        entry = self._catalog.entries.get(self._name)
        return entry.serving if entry else {}


def _names_of(servable: Servable) -> list[str]:
    if (names := _names.get(servable)) is None:
        columns = servable.content.spec.row_shapes()[0].columns
        names = _names[servable] = [column.name for column in columns if column.name]
    return names
