"""A policy's architecture."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import RowShape, Spec

Activation = Literal[
    "tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "sigmoid", "softplus", "linear"
]
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)


class CategoricalSpec(Record):
    """softmax(output / alpha)."""

    type: Literal["categorical"] = "categorical"
    alpha: Annotated[float, Field(gt=0)] = 1.0


class GaussianSpec(Record):
    """Diagonal. The log standard deviation is a vector, or a layer on the last hidden one."""

    type: Literal["gaussian"] = "gaussian"
    log_std: Literal["variable", "layer"]
    bounded: bool = False


class NormalizationSpec(Record):
    """(x - mean) / sqrt(variance + epsilon), limited to plus or minus `clip`."""

    epsilon: Annotated[float, Field(ge=0)]
    clip: Annotated[float, Field(gt=0)] | None = None


class PolicySpec(Spec):
    observations: Size
    hidden: tuple[Size, ...]
    actions: Size
    activation: Activation
    head: Annotated[CategoricalSpec | GaussianSpec, Field(discriminator="type")]
    critic_hidden: tuple[Size, ...] | None = None
    normalization: NormalizationSpec | None = None

    @property
    def actor_sizes(self) -> tuple[int, ...]:
        return (self.observations, *self.hidden, self.actions)

    @property
    def critic_sizes(self) -> tuple[int, ...]:
        return () if self.critic_hidden is None else (self.observations, *self.critic_hidden, 1)

    def summary(self) -> str:
        parts = [f"{'-'.join(map(str, self.actor_sizes))} {self.activation}", self.head.type]
        if isinstance(self.head, CategoricalSpec) and self.head.alpha != 1:
            parts.append(f"alpha {self.head.alpha:g}")
        if self.critic_sizes:
            parts.append("critic")
        if self.normalization:
            parts.append("normalised")
        return ", ".join(parts)

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        given = RowShape("numbers", self.observations)
        if isinstance(self.head, CategoricalSpec):
            return RowShape("category", 1, choices=self.actions), given
        return RowShape("numbers", self.actions), given
