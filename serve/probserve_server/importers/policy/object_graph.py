"""The objects of a `tf.train.Checkpoint`: which variables are a model's, and what to call them.

A variable's key is the shortest path to it, which often leads through the optimiser. Here it is
named by its path through the model, as in `actor/1/kernel`.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_SILENT_STEPS = ("_functional", "_operations", "_layers")
_OPTIMISER_CHILDREN = {"_iterations", "iter", "_trainable_variables_indices"}
_NO_LAYER = re.compile(r"^_|_function$")  # Keras 2 lists its compiled functions too.
_WRAPPER_STATE = ("_naked_clone_layer", "_initialized")  # Used only to initialise a weight norm.


@dataclass(frozen=True)
class Variable:
    name: str
    key: str
    label: str
    """The name that the program gave it, which need not be unique."""
    average: str | None
    """The key of the moving average that an optimiser keeps of it."""


@dataclass(frozen=True)
class Objects:
    variables: list[Variable]
    weightless: list[str]
    """Objects among the dense layers that hold nothing, as a Keras activation layer does."""
    scales_loss: bool


def read_objects(serialized: bytes) -> Objects:
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    nodes = TrackableObjectGraph.FromString(serialized).nodes
    scales_loss = any({"dynamic_scale", "loss_scale"} & _children(node).keys() for node in nodes)
    return Objects(_variables(nodes), list(_weightless(nodes)), scales_loss)


def _variables(nodes: Sequence[Any]) -> list[Variable]:
    averages = dict(pair for node in nodes for pair in _averages(nodes, node))
    # Keras 2 ties an average to its variable by the label alone, as in `Adam/average/dense/bias`.
    labelled = {
        f"/{value.full_name}".partition("/average/")[2]: value.checkpoint_key
        for value in map(_value, nodes)
        if value and "/average/" in f"/{value.full_name}"
    }
    found = []
    for index, path in _paths(nodes):
        if value := _value(nodes[index]):
            average = _value(nodes[averages[index]]) if index in averages else None
            key = average.checkpoint_key if average else labelled.get(value.full_name)
            found.append(Variable("/".join(path), value.checkpoint_key, value.full_name, key))
    return found


def _weightless(nodes: Sequence[Any]) -> Iterator[str]:
    def is_dense(index: int) -> bool:
        return "kernel" in map(_public, _children(nodes[index]))

    for index, path in _paths(nodes):
        children = _children(nodes[index])
        has_dense, follows_dense = any(map(is_dense, children.values())), False
        for name, child in children.items():
            follows_dense |= is_dense(child)
            if _NO_LAYER.search(name) or nodes[child].children or nodes[child].attributes:
                continue
            # Numbered layers are in order, and the input comes before the first dense one.
            is_among = follows_dense if re.fullmatch(r"(layer-)?\d+", name) else has_dense
            if is_among or name == "activation":
                yield "/".join((*path, name))


def _value(node: Any) -> Any:
    return next((value for value in node.attributes if value.name == "VARIABLE_VALUE"), None)


def _children(node: Any) -> dict[str, int]:
    return {child.local_name: child.node_id for child in node.children}


def _paths(nodes: Sequence[Any]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each node outside the optimisers, with the shortest path to it."""
    queue: deque[tuple[int, tuple[str, ...]]] = deque([(0, ())])
    seen = {0}
    while queue:
        index, path = queue.popleft()
        yield index, path
        children = _children(nodes[index])
        if index and _is_optimiser(nodes[index], children):
            continue
        if {"g", "layer"} <= children.keys():
            children = _unwrapped(children, _children(nodes[children["layer"]]))
        for name, child in children.items():
            if child not in seen:
                seen.add(child)
                queue.append((child, path if name in _SILENT_STEPS else (*path, _public(name))))


def _is_optimiser(node: Any, children: dict[str, int]) -> bool:
    has_rate = any("learning_rate" in name for name in children)
    return bool(node.slot_variables or (has_rate and _OPTIMISER_CHILDREN & children.keys()))


def _public(name: str) -> str:
    return "kernel" if name == "_kernel" else name


def _unwrapped(wrapper: dict[str, int], layer: dict[str, int]) -> dict[str, int]:
    """A weight-normalising wrapper and its layer as one: the layer's kernel is the direction."""
    inner = {"v" if _public(name) == "kernel" else name: node for name, node in layer.items()}
    return {k: v for k, v in (inner | wrapper).items() if k not in ("layer", *_WRAPPER_STATE)}


def _averages(nodes: Sequence[Any], node: Any) -> Iterator[tuple[int, int]]:
    """For an optimiser: the node of each variable, with that of its average."""
    for slot in node.slot_variables:
        if slot.slot_name == "average":
            yield slot.original_variable_node_id, slot.slot_variable_node_id
    children = _children(node)
    lists = ("_trainable_variables", "_model_variables_moving_average")
    if all(name in children for name in lists):
        variables, averages = (_children(nodes[children[name]]) for name in lists)
        yield from ((variables[position], average) for position, average in averages.items())
