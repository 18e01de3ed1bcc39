"""A policy's architecture."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import RowShape, Spec

Activation = Literal[
    "tanh", "relu", "leaky_relu", "relu6", "elu", "selu", "gelu", "gelu_tanh", "silu", "mish",
    "sigmoid", "softplus", "softsign", "linear",
]  # fmt: skip
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)

FloatType = Literal["float32", "float64", "float16", "bfloat16"]
FLOAT_TYPES: tuple[FloatType, ...] = get_args(FloatType)


def stored_type(dtype: FloatType) -> str:
    """The type in which a bundle holds the numbers of a scaling that works in `dtype`."""
    return "float64" if dtype == "float64" else "float32"


class CategoricalSpec(Record):
    """softmax(output / alpha)."""

    type: Literal["categorical"] = "categorical"
    alpha: Annotated[float, Field(gt=0)] = 1.0


class GaussianSpec(Record):
    """Diagonal. The log standard deviation is a vector, or a layer on the last hidden one.

    Or it is `state-dependent`: each hidden unit carries noise of its own into each action.
    """

    type: Literal["gaussian"] = "gaussian"
    log_std: Literal["variable", "layer", "state-dependent"]
    bounded: bool = False


class NormalizationSpec(Record):
    """(x - mean) / sqrt(variance + epsilon), limited to plus or minus `clip`."""

    epsilon: Annotated[float, Field(ge=0)]
    clip: Annotated[float, Field(gt=0)] | None = None


class PolicySpec(Spec):
    observations: Size
    hidden: tuple[Size, ...]
    actions: Size
    activation: Activation | tuple[Activation, ...]
    """Of all hidden layers, or one for each: the actor's, then the critic's."""
    negative_slope: float | None = None
    """Of `leaky_relu`, if it is not 0.2."""
    head: Annotated[CategoricalSpec | GaussianSpec, Field(discriminator="type")]
    critic_hidden: tuple[Size, ...] | None = None
    normalization: NormalizationSpec | None = None
    scalings: dict[str, tuple[FloatType, ...]] | None = None
    """By layer, as in `actor.0`: the type of each step that first scales the layer's inputs."""

    @model_validator(mode="after")
    def _check_activations(self) -> Self:
        if len(self.activations) != (layers := len(self.hidden + (self.critic_hidden or ()))):
            raise ValueError(f"got {len(self.activations)} activations for {layers} hidden layers")
        if self.negative_slope is not None and "leaky_relu" not in self.activations:
            raise ValueError("a negative slope goes with leaky_relu, and with no other activation")
        return self

    @model_validator(mode="after")
    def _check_scalings(self) -> Self:
        sizes = {"actor": self.actor_sizes, "critic": self.critic_sizes}
        layers = {f"{role}.{i}" for role in sizes for i in range(len(sizes[role]) - 1)}
        if isinstance(self.head, GaussianSpec) and self.head.log_std == "layer":
            layers.add("log_std")
        if unknown := sorted((self.scalings or {}).keys() - layers):
            raise ValueError(f"there are scalings for {unknown[0]!r}, which is no layer")
        return self

    @property
    def activations(self) -> tuple[Activation, ...]:
        if isinstance(self.activation, tuple):
            return self.activation
        return (self.activation,) * len(self.hidden + (self.critic_hidden or ()))

    @property
    def actor_sizes(self) -> tuple[int, ...]:
        return (self.observations, *self.hidden, self.actions)

    @property
    def critic_sizes(self) -> tuple[int, ...]:
        return () if self.critic_hidden is None else (self.observations, *self.critic_hidden, 1)

    def summary(self) -> str:
        names = self.activation if isinstance(self.activation, str) else "/".join(self.activation)
        slope = "" if self.negative_slope is None else f" (slope {self.negative_slope:g})"
        parts = [f"{'-'.join(map(str, self.actor_sizes))} {names}{slope}", self.head.type]
        if isinstance(self.head, GaussianSpec) and self.head.log_std == "state-dependent":
            parts.append("state-dependent variance")
        if isinstance(self.head, CategoricalSpec) and self.head.alpha != 1:
            parts.append(f"alpha {self.head.alpha:g}")
        if self.critic_sizes:
            parts.append("critic")
        if self.normalization or self.scalings:
            parts.append("normalised")
        return ", ".join(parts)

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        given = RowShape("numbers", self.observations)
        if isinstance(self.head, CategoricalSpec):
            return RowShape("category", 1, choices=self.actions), given
        return RowShape("numbers", self.actions), given
