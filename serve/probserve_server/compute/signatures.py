"""Counting XLA's compilations, from the shapes that really reach each compiled function.

XLA compiles a function once for each set of argument shapes. TensorFlow keeps a count of its own,
but gives Python no way to read it.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from probserve_server.compute.tensorflow import Tensor, tf

Observe = Callable[[Sequence[Any], Sequence[Any]], None]
"""Is shown a run's inputs, and its results, which end with the probes'."""


class Signatures:
    """What has been compiled for one graph. `watch` belongs to the thread that builds it."""

    total = 0
    """Over all graphs, closed ones too."""
    _lock = threading.Lock()

    def __init__(self) -> None:
        self._seen: set[tuple[Any, ...]] = set()

    def watch(
        self, inputs: Sequence[Tensor], outputs: Iterable[Tensor]
    ) -> tuple[list[Tensor], Observe | None]:
        """For a program: the shapes that it must also fetch, and who to show its runs, if anyone.

        A call inside a loop counts once, so the shapes of its arguments must be static.
        """
        fed = {tensor.name: place for place, tensor in enumerate(inputs)}
        calls = _compiled_calls(outputs)
        if not calls:
            return [], None
        inner = sorted({name for _, names in calls for name in names} - fed.keys())
        graph = tf.compat.v1.get_default_graph()
        probes = [tf.shape(graph.get_tensor_by_name(name), tf.int64) for name in inner]
        probed = {name: place - len(inner) for place, name in enumerate(inner)}

        def observe(arrays: Sequence[Any], results: Sequence[Any]) -> None:
            for function, names in calls:
                shapes = [
                    arrays[fed[name]].shape if name in fed else tuple(results[probed[name]])
                    for name in names
                ]
                if (signature := (function, *shapes)) not in self._seen:
                    self._add(signature)

        return probes, observe

    def _add(self, signature: tuple[Any, ...]) -> None:
        with self._lock:
            Signatures.total += signature not in self._seen
            self._seen.add(signature)


def _compiled_calls(outputs: Iterable[Tensor]) -> set[tuple[str, tuple[str, ...]]]:
    """Each compiled function that `outputs` need, with its arguments whose shapes can vary."""
    waiting = [tensor.op for tensor in outputs]
    reached, calls = set(waiting), set[tuple[str, tuple[str, ...]]]()
    while waiting:
        operation = waiting.pop()
        if operation.type.endswith("While"):
            calls |= {(name, ()) for name in _compiled_in_body(operation)}
        elif operation.type.endswith("PartitionedCall") and _is_compiled(operation.node_def):
            varying = (t.name for t in operation.inputs if not t.shape.is_fully_defined())
            calls.add((operation.get_attr("f").name, tuple(varying)))
        sources = {tensor.op for tensor in operation.inputs} - reached
        reached |= sources
        waiting += sources
    return calls


def _compiled_in_body(loop: Any) -> list[str]:
    functions = {f.signature.name: f for f in loop.graph.as_graph_def().library.function}
    nodes = functions[loop.get_attr("body").name].node_def
    return [node.attr["f"].func.name for node in nodes if _is_compiled(node)]


def _is_compiled(node: Any) -> bool:
    return "f" in node.attr and "_XlaMustCompile" in node.attr
