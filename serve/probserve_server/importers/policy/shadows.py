"""Pairing variables with moving averages that a program kept beside them, outside an optimiser."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from probserve_server.models.calls import Array

Shapes = Mapping[str, tuple[int, ...]]

_SUFFIX = re.compile(r"/ExponentialMovingAverage(_\d+)?$")
_SCOPE = re.compile(r"(?i)(^|_)(ema|shadows?|averages?|averaged)(_|$)")


def pair_by_suffix(shapes: Shapes) -> dict[str, str]:
    """TensorFlow 1: an average has its variable's name, at times inside a further scope."""
    pairs = {}
    for shadow in filter(_SUFFIX.search, shapes):
        parts = _SUFFIX.sub("", shadow).split("/")
        names = ("/".join(parts[start:]) for start in range(len(parts)))
        if name := next((name for name in names if shapes.get(name) == shapes[shadow]), None):
            pairs[name] = shadow
    return pairs


def find_shadows(labels: Mapping[str, str]) -> list[str]:
    """Of an object checkpoint's variables, by name with their labels: those that are averages."""
    shadows = [
        name
        for name, label in labels.items()
        if _SUFFIX.search(label) or any(map(_SCOPE.search, name.split("/")[:-1]))
    ]
    # An averaged model that was saved alone is simply the model.
    return shadows if any("/" in name for name in labels.keys() - shadows) else []


def pair_shadows(
    shadows: list[str], labels: Mapping[str, str], shapes: Shapes, read: Callable[[str], Array]
) -> dict[str, str]:
    """Each variable's shadow, where that is beyond doubt."""
    variables = _in_order(labels.keys() - shadows)
    groups: dict[tuple[str, ...], list[str]] = {}
    for shadow in _in_order(shadows):
        alike = [name for name in variables if shapes[name] == shapes[shadow]]
        label = _SUFFIX.sub("", labels[shadow])
        twins = [name for name in alike if _are_twins(name, shadow)]
        namesakes = [name for name in alike if labels[name] == label]
        groups.setdefault(tuple(twins or namesakes or alike), []).append(shadow)
    pairs: dict[str, str] = {}
    for names, group in groups.items():
        if len(names) == len(group) and _each_is_nearest(names, group, read):
            pairs.update(zip(names, group, strict=True))
    return pairs


def _are_twins(name: str, shadow: str) -> bool:
    """Whether the shadow is the same variable in a copy of the model, as `ema/1/bias` is."""
    steps, shadow_steps = name.split("/"), shadow.split("/")
    if steps == [step for step in shadow_steps if not _SCOPE.search(step)]:
        return True
    differing = [b for a, b in zip(steps, shadow_steps, strict=False) if a != b]
    return len(steps) == len(shadow_steps) and all(map(_SCOPE.search, differing))


def _each_is_nearest(
    names: Iterable[str], shadows: list[str], read: Callable[[str], Array]
) -> bool:
    """Order alone could be chance, so the values must agree with it."""
    if len(shadows) == 1:
        return True
    values = [read(name) for name in names]
    distances = [[np.linalg.norm(read(shadow) - value) for value in values] for shadow in shadows]
    return bool((np.diagonal(distances) == np.min(distances, axis=1)).all())


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
