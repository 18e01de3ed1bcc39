"""A policy's tensors. Each is taken once, so whatever is left over was not understood."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.agents import HIDDEN
from probserve_server.importers.policy.folding import Function, Step, fold
from probserve_server.importers.policy.networks import Dense, Scaling, float32
from probserve_server.models.calls import Array

RENORM_EPSILON = 1e-3


class StateDict:
    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._left = dict(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self._left)

    def take(self, name: str) -> Array:
        if name not in self._left:
            raise FileError(f"a policy with no {name} is not supported")
        return self._left.pop(name)

    def take_module(self, module: str) -> dict[str, Array]:
        """Its tensors, by their names within it."""
        names = [name for name in self._left if name.startswith(f"{module}.")]
        return {name.removeprefix(f"{module}."): self._left.pop(name) for name in names}

    def ignore(self, *modules: str) -> None:
        for module in modules:
            self.take_module(module)

    def dense(self, name: str, may_lack_bias: bool = False) -> Dense:
        kernel = self.take(f"{name}.weight").T
        if may_lack_bias and f"{name}.bias" not in self:
            return Dense(name, kernel, np.zeros(kernel.shape[1:]))
        return Dense(name, kernel, self.take(f"{name}.bias"))

    def sequential(
        self, name: str, may_lack_bias: bool = False, renorm_epsilon: float = RENORM_EPSILON
    ) -> list[Step]:
        """An activation follows each dense layer, and has a number of its own but no tensors."""
        steps: list[Step] = []
        while True:
            module = f"{name}.{len(steps)}"
            if f"{module}.ra_mean" in self:
                steps.append(self._renormalisation(module, renorm_epsilon))
            elif f"{module}.weight" in self:
                steps += [self.dense(module, may_lack_bias), Function(module, *HIDDEN)]
            else:
                return steps

    def mlp(
        self, name: str, may_lack_bias: bool = False, renorm_epsilon: float = RENORM_EPSILON
    ) -> list[Dense]:
        """A sequence whose last layer is linear."""
        if not (steps := self.sequential(name, may_lack_bias, renorm_epsilon)):
            raise FileError(f"a policy with no {name}.0.weight is not supported")
        return layers_of(steps[:-1])

    def require_all_taken(self, algorithms: str) -> None:
        for name in self._left:
            raise FileError(
                f"{name} is no part of a policy of {algorithms}, so it is not supported"
            )

    def _renormalisation(self, name: str, epsilon: float) -> Scaling:
        """CrossQ's. Outside training it uses running statistics, so it is an affine map."""
        mean, variance, gain, shift, _ = (
            float32(name, self.take(f"{name}.{part}")).astype(np.float64)
            for part in ("ra_mean", "ra_var", "scale", "bias", "steps")
        )
        if variance.min() + epsilon <= 0:
            raise FileError(f"{name}: each variance must be above 0 with epsilon added")
        return Scaling(name, "float32", mean, np.sqrt(variance + epsilon), gain, shift)


def layers_of(steps: list[Step]) -> list[Dense]:
    return fold(steps, next(step.inputs for step in steps if isinstance(step, Dense)))


def averaged_quantiles(layers: list[Dense], outputs: int) -> list[Dense]:
    """The last layer gives [quantiles, outputs]. Their mean is a linear layer too."""
    last = layers[-1]
    if last.outputs % outputs:
        raise FileError(f"{last.name} has {last.outputs} outputs, for {outputs} actions")
    kernel = last.kernel.reshape(last.inputs, -1, outputs).mean(axis=1, dtype=np.float64)
    bias = last.bias.reshape(-1, outputs).mean(axis=0, dtype=np.float64)
    return [*layers[:-1], replace(last, kernel=kernel, bias=bias)]
