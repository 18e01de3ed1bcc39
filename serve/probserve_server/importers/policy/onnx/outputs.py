"""An ONNX output taken apart: what precedes its layers, the layers, and what follows them."""

import math
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.folding import Function, Step, fold
from probserve_server.importers.policy.networks import Dense, Scaling
from probserve_server.importers.policy.normalization import Statistics
from probserve_server.importers.policy.onnx.arithmetic import DEVIATION
from probserve_server.importers.policy.onnx.curves import Curve, run
from probserve_server.importers.policy.onnx.values import Clip, Rows
from probserve_server.models.calls import Array
from probserve_server.models.normal import HALF_LOG_TAU
from probserve_server.models.policy.encoders.specs import NormalizationSpec
from probserve_server.models.policy.spec import ACTIVATIONS


@dataclass(frozen=True, eq=False)
class Output:
    name: str
    body: tuple[Step, ...]
    """Up to the last dense layer, with any scalings straight after it."""
    ending: tuple[Step, ...]

    @classmethod
    def of(cls, name: str, rows: Rows) -> "Output":
        last = max(index for index, step in enumerate(rows.steps) if isinstance(step, Dense))
        scalings = takewhile(lambda step: isinstance(step, Scaling), rows.steps[last + 1 :])
        end = last + 1 + len(list(scalings))
        return cls(name, rows.steps[:end], rows.steps[end:])

    @property
    def dense(self) -> list[Dense]:
        return [step for step in self.body if isinstance(step, Dense)]

    @property
    def names(self) -> list[str]:
        return [layer.name for layer in self.dense]

    @property
    def width(self) -> int:
        return self.dense[-1].outputs

    @property
    def hidden(self) -> tuple[Step, ...]:
        """The steps before its last dense layer."""
        return tuple(takewhile(lambda step: step is not self.dense[-1], self.body))

    @property
    def preparation(self) -> tuple[Step, ...]:
        """The steps before its first dense layer."""
        return tuple(takewhile(lambda step: not isinstance(step, Dense), self.body))

    @property
    def is_density(self) -> bool:
        return bool(self.ending) and operation(self.ending[0]) == DEVIATION

    def __str__(self) -> str:
        return f"{self.name} ({','.join(self.names)})"

    def describe(self) -> str:
        sizes = "-".join(map(str, [self.dense[0].inputs, *(x.outputs for x in self.dense)]))
        ending = ["a density"] if self.is_density else map(operation, self.ending)
        return ", then ".join([f"{self.name}: {','.join(self.names)} ({sizes})", *ending])

    def statistics(self) -> Statistics | None:
        """Scalings and then a clip, as VecNormalize does. Without a clip they are folded."""
        *scalings, clip = self.preparation or (None,)
        if not (isinstance(clip, Clip) and all(isinstance(step, Scaling) for step in scalings)):
            return None
        factor, shift = affine(self.preparation[:-1], self.dense[0].inputs)
        limit = float(np.max(clip.high))
        if not (np.all(factor > 0) and np.all(clip.high == limit) and np.all(clip.low == -limit)):
            return None
        return Statistics(NormalizationSpec(epsilon=0, clip=limit), -shift / factor, factor**-2.0)

    def layers(self) -> list[Dense]:
        steps = self.body[len(self.preparation) :] if self.statistics() else self.body
        for step in steps:
            if isinstance(step, Function) and step.activation not in ACTIVATIONS:
                raise self.unsupported(step)
        return fold(list(steps), self.dense[0].inputs)

    def unsupported(self, step: Step) -> FileError:
        return unsupported(self.name, f"{operation(step)} (at {step.name})")


def unsupported(output: str, cause: str) -> FileError:
    return FileError(f"its output {output!r} passes through {cause}, which is not supported")


def operation(step: Step) -> str:
    return step.activation if isinstance(step, Function) else "a scaling"


def are_same(left: tuple[Step, ...], right: tuple[Step, ...]) -> bool:
    return list(map(id, left)) == list(map(id, right))


def affine(scalings: tuple[Step, ...], width: int) -> tuple[Array, Array]:
    """The factor and the shift, each [width], that do what these do."""
    factors = (step.factor for step in scalings if isinstance(step, Scaling))
    return math.prod(factors, start=np.ones(width)), run(scalings, np.zeros(width))


def density_log_std(output: Output) -> Array | None:
    """If the output is the sum of -(deviation / std)^2 / 2 - log std - log sqrt(2 pi)."""
    if not output.is_density or len(output.ending) < 4:
        return None
    square, *scalings, total = output.ending[1:]
    probes = np.array([-3.0, 0.5, 2.0])
    if not (isinstance(square, Curve) and np.allclose(square.apply(probes), probes**2)):
        return None
    if operation(total) != "ReduceSum" or not all(isinstance(x, Scaling) for x in scalings):
        return None
    factor, shift = affine(tuple(scalings), output.width)
    log_std = -shift - HALF_LOG_TAU
    return log_std if np.allclose(factor, -0.5 * np.exp(-2 * log_std), 1e-4, 0) else None
