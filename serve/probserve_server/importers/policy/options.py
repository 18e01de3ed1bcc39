"""What the user says about a policy, beside its file."""

import logging
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from probserve_server.errors import FileError
from probserve_server.models.policy.spec import ACTIVATIONS, Activation

_log = logging.getLogger(__name__)

Framework = Literal["PyTorch", "TensorFlow"]
DEFAULT_SLOPES: dict[Framework, float] = {"PyTorch": 0.01, "TensorFlow": 0.2}
_ASSUMED = {
    "gelu": "gelu is the exact one; for the approximation, as in keras.ops.gelu, use gelu_tanh",
    "elu": "elu has the alpha 1; no other is supported",
}
_CONTINUOUS = ("log_std", "deterministic", "squash", "noise_std")
_CONFLICTS = {
    "categorical": (*_CONTINUOUS, "epsilon", "q_values"),
    "epsilon": (*_CONTINUOUS, "alpha"),
    "q_values": _CONTINUOUS,
    "alpha": ("deterministic", "squash", "noise_std"),
    "deterministic": ("log_std",),
    "noise_std": ("log_std",),
    "no_normalize": ("normalize",),
}


class NeedsFlag(FileError):
    """The source leaves something open, and the message names the flag that settles it."""


def maybe_log_std(name: str) -> NeedsFlag:
    return NeedsFlag(
        f"{name} looks like a Gaussian policy's log standard deviation; "
        f"if it is, add --log-std {name}, and if not, --categorical"
    )


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Unrecorded:
    """An activation that the source does not record."""

    reason: str
    framework: Framework
    slope_doubt: str | None = None
    """Why a leaky ReLU may have another slope than the framework's default."""


@dataclass(frozen=True)
class PolicyOptions:
    """Each field is the flag of the same name."""

    layers: list[str] | None = None
    value_layers: list[str] | None = None
    activation: Activation | None = None
    negative_slope: float | None = None
    alpha: float | None = None
    log_std: str | None = None
    categorical: bool = False
    weights: Literal["ema", "raw"] | None = None
    normalize: Path | None = None
    no_normalize: bool = False
    assume_mlp: bool = False
    action_low: list[float] | None = None
    action_high: list[float] | None = None
    epsilon: float | None = None
    q_values: bool = False
    deterministic: bool = False
    squash: bool = False
    log_std_range: list[float] | None = None
    noise_std: list[float] | None = None

    def __post_init__(self) -> None:
        for name in self.given(*_CONFLICTS):
            for other in self.given(*_CONFLICTS[name]):
                raise FileError(f"{flag_of(name)} cannot go with {flag_of(other)}")
        if self.negative_slope is not None and self.activation != "leaky_relu":
            raise FileError("--negative-slope goes with --activation leaky_relu")
        if self.log_std_range is not None and not (self.squash and self.log_std):
            raise FileError("--log-std-range goes with --squash and --log-std")
        self._check_numbers()

    def _check_numbers(self) -> None:
        if self.epsilon is not None and not 0 <= self.epsilon <= 1:
            raise FileError(f"--epsilon: got {self.epsilon:g}; expected a number from 0 to 1")
        if (stds := self.noise_std) is not None and not (
            stds and all(0 < std < math.inf for std in stds)
        ):
            raise FileError(f"--noise-std: got {stds}; expected finite numbers above 0")
        if (limits := self.log_std_range) is not None and not (
            len(limits) == 2 and -math.inf < limits[0] <= limits[1] < math.inf
        ):
            raise FileError(f"--log-std-range: got {limits}; expected two limits, the lower first")

    @property
    def denies_log_std(self) -> bool:
        """Whether the flags name a head that has none, whatever a variable may look like."""
        return bool(self.given("categorical", "epsilon", "q_values", "deterministic", "noise_std"))

    def given(self, *names: str) -> list[str]:
        """Those of these fields whose flags were given."""
        named = (field for field in fields(self) if field.name in names)
        return [field.name for field in named if getattr(self, field.name) is not field.default]

    def refuse(self, source: str, *names: str) -> None:
        """Refuses any of these flags that was given, as not applying to `source`."""
        for name in self.given(*names):
            raise FileError(f"{flag_of(name)} does not apply to {source}")

    def required_activation(self, source: Unrecorded) -> tuple[Activation, float | None]:
        if self.activation is None:
            choices = ", ".join(ACTIVATIONS)
            raise NeedsFlag(f"{source.reason}; add --activation, with one of {choices}")
        if self.activation in _ASSUMED:
            _log.warning(_ASSUMED[self.activation])
        if self.activation != "leaky_relu" or self.negative_slope is not None:
            return self.activation, self.negative_slope
        if source.slope_doubt:
            raise NeedsFlag(
                f"the slope of leaky_relu is not known, since {source.slope_doubt}; add "
                "--negative-slope. The defaults are 0.01 in PyTorch, 0.2 for the function in "
                "TensorFlow and Keras, and 0.3 for Keras' LeakyReLU layer"
            )
        slope = DEFAULT_SLOPES[source.framework]
        _log.warning(
            "leaky_relu has the slope %g, which is %s's default; --negative-slope gives another",
            slope,
            source.framework,
        )
        return self.activation, slope
