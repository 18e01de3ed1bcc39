"""A policy's architecture: encoders for the observation's parts, a network, and a head."""

import math
from dataclasses import replace
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Format, Record, Size
from probserve_server.models.base import RowShape, Spec
from probserve_server.models.policy.encoders.specs import (
    BoxSpec,
    InputSpec,
    NormalizationSpec,
    Shape,
)
from probserve_server.models.policy.heads.specs import HeadSpec

Activation = Literal[
    "tanh", "relu", "leaky_relu", "relu6", "elu", "selu", "gelu", "gelu_tanh", "silu", "mish",
    "sigmoid", "softplus", "softsign", "linear",
]  # fmt: skip
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)

FloatType = Literal["float32", "float64", "float16", "bfloat16"]
FLOAT_TYPES: tuple[FloatType, ...] = get_args(FloatType)

_FORMAT_1_HEADS = ("categorical", "gaussian")
_FORMAT_2_FIELDS = (
    "inputs", "frames", "critic_encoder", "recurrent", "action_critics", "action_shape",
)  # fmt: skip


def stored_type(dtype: FloatType) -> str:
    """The type in which a bundle holds the numbers of a scaling that works in `dtype`."""
    return "float64" if dtype == "float64" else "float32"


class RecurrentSpec(Record):
    """An LSTM between the encoders and the actor."""

    layers: Size
    units: Size
    critic: Literal["own", "shared", "none"]
    """The critic has an LSTM like it, reads the actor's, or reads the encoders."""

    @property
    def roles(self) -> tuple[str, ...]:
        return ("actor", "critic") if self.critic == "own" else ("actor",)


class PolicySpec(Spec):
    observations: Size
    """How many features the encoders give, joined."""
    hidden: tuple[Size, ...]
    actions: Size
    """The width of the actor's last layer."""
    activation: Activation | tuple[Activation, ...]
    """Of all hidden layers, or one for each: the actor's, then the critic's."""
    negative_slope: float | None = None
    """Of `leaky_relu`, if it is not 0.2."""
    head: HeadSpec
    critic_hidden: tuple[Size, ...] | None = None
    normalization: NormalizationSpec | None = None
    """Of an observation that has no `inputs`."""
    scalings: dict[str, tuple[FloatType, ...]] | None = None
    """By layer, as in `actor.0`: the type of each step that first scales the layer's inputs."""
    inputs: Annotated[tuple[InputSpec, ...], Field(min_length=1)] | None = None
    """The observation's parts, in the order of their features. If absent, it is one flat box."""
    frames: Annotated[int, Field(ge=2)] | None = None
    """If its boxes were normalised and then stacked along their last axis: how many frames."""
    critic_encoder: Literal[True] | None = None
    """Whether the critic has CNNs of its own."""
    recurrent: RecurrentSpec | None = None
    action_critics: Size | None = None
    """How many critics there are, if they read an action too, after the features."""
    action_shape: Shape | None = None
    """Of an action that has several axes. Results are flat all the same."""

    @model_validator(mode="after")
    def _check_activations(self) -> Self:
        if len(self.activations) != (layers := len(self.hidden + (self.critic_hidden or ()))):
            raise ValueError(f"got {len(self.activations)} activations for {layers} hidden layers")
        if self.negative_slope is not None and "leaky_relu" not in self.activations:
            raise ValueError("a negative slope goes with leaky_relu, and with no other activation")
        return self

    @model_validator(mode="after")
    def _check_scalings(self) -> Self:
        sizes = {"actor": self.actor_sizes} | dict.fromkeys(self.critics, self.critic_sizes)
        layers = {f"{role}.{i}" for role in sizes for i in range(len(sizes[role]) - 1)}
        if unknown := sorted((self.scalings or {}).keys() - layers - self.head.layers):
            raise ValueError(f"there are scalings for {unknown[0]!r}, which is no layer")
        return self

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if self.inputs and self.normalization:
            raise ValueError("with inputs, each box states its own normalization")
        if (features := sum(part.features for part in self.parts)) != self.observations:
            raise ValueError(f"the inputs give {features} features; expected {self.observations}")
        keys = [part.key for part in self.parts]
        if keys != [None] and (None in keys or len(set(keys)) < len(keys)):
            raise ValueError("each part of a mapping must have a key of its own")
        boxes = [part for part in self.parts if isinstance(part, BoxSpec)]
        if self.frames and (not boxes or any(box.shape[-1] % self.frames for box in boxes)):
            raise ValueError(f"the boxes' last axes must each hold {self.frames} frames")
        return self

    @model_validator(mode="after")
    def _check_actions(self) -> Self:
        self.head.check(self.actions)
        width = self.head.action_row(self.actions).width
        if self.action_shape and math.prod(self.action_shape) != width:
            raise ValueError(f"an action of {width} numbers cannot have that action_shape")
        if self.action_critics and (self.critic_hidden is None or not self.head.squashes):
            raise ValueError("action critics need critic_hidden, and a head that squashes")
        return self

    @property
    def format(self) -> Format:
        """The lowest that can hold it."""
        is_plain = all(getattr(self, name) is None for name in _FORMAT_2_FIELDS)
        return 1 if is_plain and self.head.type in _FORMAT_1_HEADS else 2

    @property
    def parts(self) -> tuple[InputSpec, ...]:
        return self.inputs or (
            BoxSpec(shape=(self.observations,), normalization=self.normalization),
        )

    @property
    def activations(self) -> tuple[Activation, ...]:
        if isinstance(self.activation, tuple):
            return self.activation
        return (self.activation,) * len(self.hidden + (self.critic_hidden or ()))

    @property
    def actor_sizes(self) -> tuple[int, ...]:
        features = self.recurrent.units if self.recurrent else self.observations
        return (features, *self.hidden, self.actions)

    @property
    def critics(self) -> tuple[str, ...]:
        """The names of their layers, as in `critic.0`, less the number."""
        if self.action_critics:
            return tuple(f"q{index}" for index in range(self.action_critics))
        return () if self.critic_hidden is None else ("critic",)

    @property
    def critic_sizes(self) -> tuple[int, ...]:
        if self.critic_hidden is None:
            return ()
        lstm = self.recurrent
        features = lstm.units if lstm and lstm.critic != "none" else self.observations
        return (features + self.actions * bool(self.action_critics), *self.critic_hidden, 1)

    @property
    def state_width(self) -> int:
        """Each LSTM layer's output and cell, side by side. 0 unless it is recurrent."""
        lstm = self.recurrent
        return 2 * len(lstm.roles) * lstm.layers * lstm.units if lstm else 0

    def summary(self) -> str:
        names = self.activation if isinstance(self.activation, str) else "/".join(self.activation)
        slope = "" if self.negative_slope is None else f" (slope {self.negative_slope:g})"
        lstm, critics = self.recurrent, len(self.critics)
        normalised = any(getattr(part, "normalization", None) for part in self.parts)
        phrases = (
            any(getattr(part, "cnn", None) for part in self.parts) and "Nature CNN",
            lstm and f"LSTM {lstm.layers} x {lstm.units}",
            f"{'-'.join(map(str, self.actor_sizes))} {names}{slope}",
            self.head.summary(),
            critics and ("critic" if critics == 1 else f"{critics} critics"),
            (normalised or self.scalings) and "normalised",
            self.frames and f"{self.frames} frames",
        )
        return ", ".join(phrase for phrase in phrases if isinstance(phrase, str))

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        values = replace(self.head.action_row(self.actions), shape=self.action_shape or ())
        rows = tuple(replace(part.row(), name=part.key or "") for part in self.parts)
        return values, rows[0] if self.parts[0].key is None else RowShape("mapping", parts=rows)
