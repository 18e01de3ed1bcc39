"""Which prefixes have their keys and values on the device, and in which slots.

A slot holds one token, in every layer. Prefixes form a tree, shared by all calls, and those that
were used longest ago make way for new ones. Nothing is pinned: a prefix knows its tokens, so one
that was evicted while a call still needed it is read again. The engine starts only as many calls as
fit, which makes that rare.
"""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary


class Prefix:
    """A token after a shorter prefix. It belongs to the stepping thread."""

    __slots__ = ("__weakref__", "length", "parent", "score", "slot", "token")

    slot: int
    """Where it lies, for as long as the cache holds it."""

    def __init__(self, parent: "Prefix | None", token: int) -> None:
        self.parent: Any = parent
        self.token = token
        self.length: int = 0 if parent is None else parent.length + 1
        self.score: tuple[Any, ...] | None = None
        """What `recall` keeps of it."""


class PrefixCache:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.root = Prefix(None, -1)
        self._alive = WeakValueDictionary[tuple[int, int], Prefix]()
        """By the parent's `id`, which cannot be reused while the child lives, and the token."""
        # Oldest first. A prefix always stands before its parent, so only leaves are evicted.
        self._resident = OrderedDict[Prefix, None]()

    def clear(self) -> None:
        self._resident.clear()

    def get(self, parent: Prefix, token: int) -> Prefix | None:
        found = self._alive.get((id(parent), token))
        return found if found in self._resident else None

    def extend(self, parent: Prefix, token: int) -> Prefix:
        """The one object that stands for this prefix, whether or not it has a slot."""
        if (found := self._alive.get(key := (id(parent), token))) is None:
            found = self._alive[key] = Prefix(parent, token)
        return found

    def admit(self, needed: list[Prefix]) -> list[Prefix]:
        """Marks prefixes as just used, and returns those that it had to give a slot.

        `needed` is as `with_ancestors` gives it.
        """
        resident = self._resident
        if len(needed) > self.slots:
            raise OverflowError(f"{len(needed)} tokens were admitted to {self.slots} slots")
        new = [prefix for prefix in needed if prefix not in resident]
        self._touch([prefix for prefix in needed if prefix in resident])
        for prefix in new:
            is_full = len(resident) == self.slots
            prefix.slot = resident.popitem(last=False)[0].slot if is_full else len(resident)
            resident[prefix] = None
        self._touch(needed)
        return new

    def _touch(self, prefixes: list[Prefix]) -> None:
        for prefix in reversed(prefixes):
            self._resident.move_to_end(prefix)


def with_ancestors(prefixes: Iterable[Prefix]) -> dict[Prefix, None]:
    """Each of them and of their ancestors but the root, once, with parents first."""
    found: dict[Prefix, None] = {}
    for prefix in prefixes:
        path = []
        while prefix.length and prefix not in found:
            path.append(prefix)
            prefix = prefix.parent
        found |= dict.fromkeys(reversed(path))
    return found
