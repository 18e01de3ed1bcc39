"""The heads, as a manifest stores them. `outputs` is the width of the actor's last layer."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import RowShape

Positive = Annotated[float, Field(gt=0)]
LogStd = Literal["variable", "layer", "state-dependent"]
"""A vector; a layer on the last hidden one; or gSDE, where each hidden unit carries noise of its
own into each action."""


class _Head(Record):
    type: str
    continuous: ClassVar[bool] = False

    def action_row(self, outputs: int) -> RowShape:
        if self.continuous:
            return RowShape("numbers", outputs)
        return RowShape("category", 1, choices=outputs)

    def check(self, outputs: int) -> None:
        """Raises ValueError unless it suits that many outputs."""

    def summary(self) -> str:
        return self.type

    @property
    def squashes(self) -> bool:
        """Whether its actions are those of the unit box, stretched to finite bounds."""
        return False

    @property
    def layers(self) -> set[str]:
        """The names of its own dense layers."""
        return set()


class CategoricalSpec(_Head):
    """softmax(output / alpha)."""

    type: Literal["categorical"] = "categorical"
    alpha: Positive = 1.0

    def summary(self) -> str:
        return self.type if self.alpha == 1 else f"{self.type}, alpha {self.alpha:g}"


class QNetworkSpec(_Head):
    """The output is each action's value: epsilon-greedy, or softmax(output / alpha)."""

    type: Literal["q-network"] = "q-network"
    epsilon: Annotated[float, Field(ge=0, le=1)] | None = None
    alpha: Positive | None = None

    @model_validator(mode="after")
    def _check_exploration(self) -> Self:
        if (self.epsilon is None) == (self.alpha is None):
            raise ValueError("a Q-network has either epsilon or alpha")
        return self

    def summary(self) -> str:
        rule = f"epsilon {self.epsilon:g}" if self.alpha is None else f"alpha {self.alpha:g}"
        return f"Q-network, {rule}"


class ArgmaxSpec(_Head):
    """Always the action with the greatest output."""

    type: Literal["argmax"] = "argmax"

    def summary(self) -> str:
        return "deterministic"


class MultiCategoricalSpec(_Head):
    """Independent choices, whose logits lie side by side."""

    type: Literal["multi-categorical"] = "multi-categorical"
    counts: Annotated[tuple[Size, ...], Field(min_length=1)]

    def action_row(self, outputs: int) -> RowShape:
        return RowShape("categories", len(self.counts), counts=self.counts)

    def check(self, outputs: int) -> None:
        if sum(self.counts) != outputs:
            raise ValueError(f"the parts have {sum(self.counts)} choices, for {outputs} logits")


class BernoulliSpec(_Head):
    """Independent flags, with one logit each."""

    type: Literal["bernoulli"] = "bernoulli"

    def action_row(self, outputs: int) -> RowShape:
        return RowShape("flags", outputs)


class _Normal(_Head):
    continuous = True
    log_std: LogStd

    def summary(self) -> str:
        return self.type + ", state-dependent variance" * (self.log_std == "state-dependent")

    @property
    def layers(self) -> set[str]:
        return {"log_std"} if self.log_std == "layer" else set()


class GaussianSpec(_Normal):
    """Diagonal, about the output. If `bounded`, a draw is also given clipped."""

    type: Literal["gaussian"] = "gaussian"
    bounded: bool = False


class SquashedSpec(_Normal):
    """A diagonal Gaussian, through tanh, stretched to the action bounds."""

    type: Literal["squashed-gaussian"] = "squashed-gaussian"
    clip_mean: Positive | None = None
    clip_log_std: tuple[float, float] | None = None

    def check(self, outputs: int) -> None:
        if self.clip_log_std and self.clip_log_std[0] > self.clip_log_std[1]:
            raise ValueError("clip_log_std must be a lower limit and then an upper one")

    @property
    def squashes(self) -> bool:
        return True


class DeterministicSpec(_Head):
    """The output: through tanh and stretched to the action bounds, clipped to them, or as it is.

    If `noisy`, that is the mean of a Gaussian, whose `log_std` is in the same units.
    """

    type: Literal["deterministic"] = "deterministic"
    continuous = True
    bounds: Literal["squash", "clip"] | None = None
    noisy: bool = False

    def summary(self) -> str:
        return self.type + " with Gaussian noise" * self.noisy

    @property
    def squashes(self) -> bool:
        return self.bounds == "squash"


HeadSpec = Annotated[
    CategoricalSpec
    | QNetworkSpec
    | ArgmaxSpec
    | MultiCategoricalSpec
    | BernoulliSpec
    | GaussianSpec
    | SquashedSpec
    | DeterministicSpec,
    Field(discriminator="type"),
]
