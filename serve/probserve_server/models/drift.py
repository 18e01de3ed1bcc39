"""Statistics of a version's traffic, which tell whether the model still fits it.

A kind declares them by name, and the server exports whatever is declared.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probserve_server.models.calls import Array, Outputs

_MOST_GROUPS = 32
# NumPy takes as long to count one row as to count hundreds, so small steps wait for company.
_BACKLOG_ROWS = 2048
_BACKLOG_STEPS = 128


@dataclass(frozen=True)
class Statistic:
    """Exported as `probserve_<name>`. With a `label`, it has a number for each of several keys."""

    name: str
    meaning: str
    label: str = ""
    constant: bool = False
    """Whether it is a fact about the model. Otherwise it is a total, which can only rise."""


Amounts = dict[Statistic, Any]
"""For each statistic a number, or one for each of its keys."""


class Groups:
    """Keys for the indices of `importance`: the 32 greatest have their own, and the rest share."""

    def __init__(self, importance: Array) -> None:
        named = np.sort(np.argsort(-importance, kind="stable")[:_MOST_GROUPS])
        self.keys = [*map(str, named), *["other"] * (len(named) < len(importance))]
        self._group_of = np.full(len(importance), len(named))
        self._group_of[named] = np.arange(len(named))

    def count(self, indices: Array, weights: Array | None = None) -> Array:
        """How many of `indices` fall under each key, or the sum of their `weights`."""
        return np.bincount(self._group_of[indices], weights, len(self.keys))


class DriftMonitor:
    """Declared while the model loads. Then the stepping thread adds, and any thread may read."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._keys: dict[Statistic, Sequence[str]] = {}
        self._values: dict[Statistic, Array] = {}
        self._backlogs: list[_Backlog] = []

    def declare(self, statistic: Statistic, keys: Sequence[str] = ("",)) -> None:
        self._keys[statistic] = keys
        self._values[statistic] = np.zeros(len(keys))

    def add(self, amounts: Amounts) -> None:
        """All at once, so that a reader never sees a part without its whole."""
        with self._lock:
            for statistic, amount in amounts.items():
                self._values[statistic] += amount

    def deferred(self, count: Callable[..., Amounts], *names: str) -> Callable[[Outputs], None]:
        """A function to give each step's results to, at almost no cost.

        Later, `count` gets the results of these `names`, joined over many steps.
        """
        backlog = _Backlog(lambda *arrays: self.add(count(*arrays)), names, self._lock)
        self._backlogs.append(backlog)
        return backlog.append

    def read(self) -> dict[Statistic, dict[str, float]]:
        """Each statistic by key, including every step that has ended."""
        with self._lock:
            for backlog in self._backlogs:
                backlog.settle()
            return {
                statistic: dict(zip(keys, self._values[statistic].tolist(), strict=True))
                for statistic, keys in self._keys.items()
            }

    def reset(self) -> None:
        """Forgets the traffic so far, which is how warming up leaves no trace."""
        with self._lock:
            for statistic in self.read():
                if not statistic.constant:
                    self._values[statistic][:] = 0


class _Backlog:
    def __init__(
        self, count: Callable[..., None], names: Sequence[str], lock: threading.RLock
    ) -> None:
        self._count = count
        self._names = names
        self._lock = lock
        self._steps: deque[list[Array]] = deque()
        self._rows = 0

    def append(self, outputs: Outputs) -> None:
        arrays = [outputs[name] for name in self._names]
        self._steps.append(arrays)
        self._rows += len(arrays[0])
        if self._rows >= _BACKLOG_ROWS or len(self._steps) >= _BACKLOG_STEPS:
            self._rows = 0
            self.settle()

    def settle(self) -> None:
        with self._lock:
            if steps := [self._steps.popleft() for _ in range(len(self._steps))]:
                self._count(*map(np.concatenate, zip(*steps, strict=True)))
