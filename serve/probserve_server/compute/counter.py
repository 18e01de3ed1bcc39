"""The request counter: a `tf.Variable` table that is touched only inside a `tf.CriticalSection`."""

import threading
from collections import deque

import numpy as np

from probserve_server.compute.devices import Device
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf

Key = tuple[str, str]

# Advancing the table takes as long as a small model's step, so it is done for many steps at once.
_BACKLOG_STEPS = 256


class RequestCounter:
    """Calls by (model, method). `register` belongs to one thread; the rest is safe from any.

    A read first brings the table up to date, so it sees every `add` that has returned. The table
    stays in host memory, so that counting never waits behind a GPU's work.
    """

    def __init__(self, threads: int) -> None:
        self._slots: dict[Key, int] = {}
        self._backlog: deque[tuple[int, int]] = deque()
        self._advancing = threading.Lock()
        graph = Graph(Device("cpu", 0, threads))
        with graph.building():
            table = graph.variable(np.zeros(0, np.int64), growable=True)
            section = tf.CriticalSection()
            slots, calls = graph.input(np.int64, None), graph.input(np.int64, None)

            def add() -> Tensor:
                added = tf.raw_ops.ResourceScatterAdd(
                    resource=table.handle, indices=slots, updates=calls
                )
                with tf.control_dependencies([added]):
                    return tf.identity(calls)

            def grow() -> Tensor:
                return tf.size(table.assign(tf.pad(table, [[0, 1]])))

            # All are made before any program is, since each changes the variable's operation.
            added, grown, read = map(section.execute, (add, grow, table.read_value))
            self._add = graph.program([slots, calls], {"calls": added})
            self._grow = graph.program([], {"size": grown})
            self._read = graph.program([], {"table": read})

    def register(self, model: str, method: str) -> int:
        """The slot of a model's method. It outlives the model's versions, so counts only rise."""
        if (model, method) not in self._slots:
            self._slots = self._slots | {(model, method): int(self._grow()["size"]) - 1}
        return self._slots[model, method]

    def add(self, slot: int, calls: int) -> None:
        self._backlog.append((slot, calls))
        if len(self._backlog) >= _BACKLOG_STEPS:
            self._advance()

    def counts(self) -> dict[Key, int]:
        slots = self._slots
        self._advance()
        table = self._read()["table"]
        return {key: int(table[slot]) for key, slot in slots.items()}

    def _advance(self) -> None:
        # The lock keeps a reader from passing steps that another thread has taken but not added.
        with self._advancing:
            if steps := [self._backlog.popleft() for _ in range(len(self._backlog))]:
                self._add(*(np.array(column, np.int64) for column in zip(*steps, strict=True)))
