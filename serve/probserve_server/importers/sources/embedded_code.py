"""What can be seen of the classes and functions that cloudpickle embeds, without running them."""

from collections.abc import Iterator
from typing import Any

from probserve_server.importers.sources.inert import Instance, Name, short_name

# Where a class's name is among the arguments of the call that makes it. Its bases come next.
_NAME_POSITION = {"_make_skeleton_class": 1, "ABCMeta": 0, "type": 0}


def lineage(cls: object) -> list[object]:
    """A class and its bases at any depth. One that the file only names hides its own bases."""
    found = [cls]
    for known in found:
        found += [base for base in _definition(known)[1] if base not in found]
    return found


def is_embedded_class(value: object) -> bool:
    return bool(_definition(value)[0])


def class_name(cls: object) -> str:
    return _definition(cls)[0] or (cls.name if isinstance(cls, Name) else "in this file")


def members(cls: object) -> set[str]:
    """The methods and attributes that an embedded class itself defines."""
    if not isinstance(cls, Instance):
        return set()
    return set(cls.state[0] if isinstance(cls.state, tuple) else cls.attributes)


def contents(root: object) -> Iterator[object]:
    """Every value inside `root`: for code, its constants, and the names and globals it uses."""
    waiting, seen = [root], {id(root)}
    while waiting:
        yield (value := waiting.pop())
        parts = [part for part in _parts(value) if id(part) not in seen]
        seen.update(map(id, parts))
        waiting += parts


def outside_name(value: object) -> str | None:
    """The module, class or function that a value refers to and does not hold."""
    if isinstance(value, Instance) and short_name(value) == "subimport":
        return str(value.args[0])
    return value.name if isinstance(value, Name | Instance) else None


def _definition(cls: object) -> tuple[str, tuple[Any, ...]]:
    position = _NAME_POSITION.get(short_name(cls))
    if not isinstance(cls, Instance) or position is None or len(cls.args) < 3:
        return "", ()
    return str(cls.args[position]), tuple(cls.args[position + 1])


def _parts(value: object) -> list[object]:
    if isinstance(value, Instance):
        return [value.args, value.state, value.items]
    if isinstance(value, dict):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | tuple | set | frozenset) else []
