"""Telling an activation by its values, since exporters spell GELU and others out in many ways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from probserve_server.importers.policy.folding import Function, Step
from probserve_server.importers.policy.networks import Scaling
from probserve_server.importers.policy.onnx.constants import POINTWISE
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import Activation

Apply = Callable[[Array], Array]

_SIZES = np.concatenate([np.linspace(0, 8, 257), np.geomspace(1e-6, 1e37, 259)])
_PROBES = np.concatenate([-_SIZES, _SIZES])
_TOLERANCE = 1e-6  # A graph's constants, such as GELU's root of 2, are rounded to float32.

_ACTIVATIONS: dict[Activation, Apply] = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "relu": POINTWISE["Relu"],
    "relu6": lambda x: np.clip(x, 0, 6),
    "elu": POINTWISE["Elu"],
    "selu": POINTWISE["Selu"],
    "gelu": POINTWISE["Gelu"],
    "gelu_tanh": partial(POINTWISE["Gelu"], approximate=b"tanh"),
    "silu": lambda x: x * POINTWISE["Sigmoid"](x),
    "mish": POINTWISE["Mish"],
    "sigmoid": POINTWISE["Sigmoid"],
    "softplus": POINTWISE["Softplus"],
    "softsign": POINTWISE["Softsign"],
}


@dataclass(frozen=True)
class Curve(Function):
    """One function of each number. Unless it is an activation, `activation` is its operation."""

    apply: Apply = field(default=np.positive, compare=False)


def curve_steps(name: str, op: str, apply: Apply) -> tuple[Step, ...]:
    """An activation, and a scaling if `apply` is a multiple of it. Failing that, a plain curve."""
    with np.errstate(all="ignore"):
        values, (below, above) = apply(_PROBES), apply(np.array([-1.0, 1.0]))
        slope = float(f"{-below:.7g}")
        leaky: Apply = partial(POINTWISE["LeakyRelu"], alpha=slope)
        known = _ACTIVATIONS | {"leaky_relu": leaky} if 0 < slope < 1 else _ACTIVATIONS
        for activation, function in known.items():
            gain = float(f"{above / function(np.ones(1))[0]:.6g}")
            if gain and np.allclose(values / gain, function(_PROBES), _TOLERANCE, _TOLERANCE):
                step = Curve(name, activation, slope if function is leaky else None, function)
                return (step,) if gain == 1 else (step, Scaling(name, "float32", gain=gain))
    return (Curve(name, op, None, apply),)


def is_pointwise(steps: Sequence[Step]) -> bool:
    """Whether they treat every column alike, and each on its own."""
    return all(isinstance(x, Curve) or (isinstance(x, Scaling) and x.columns == 1) for x in steps)


def run(steps: Sequence[Step], values: Array) -> Array:
    """Applies scalings and curves."""
    for step in steps:
        if isinstance(step, Scaling):
            values = (values - step.centre) * step.factor + step.shift
        else:
            assert isinstance(step, Curve)
            values = step.apply(values)
    return values
