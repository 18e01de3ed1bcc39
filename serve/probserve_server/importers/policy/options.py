"""What the user says about a policy, beside its file."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from probserve_server.errors import FileError
from probserve_server.models.policy.spec import ACTIVATIONS, Activation


class NeedsFlag(FileError):
    """The source leaves something open, and the message names the flag that settles it."""


def maybe_log_std(name: str) -> NeedsFlag:
    return NeedsFlag(
        f"{name} looks like a Gaussian policy's log standard deviation; "
        f"if it is, add --log-std {name}, and if not, --categorical"
    )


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
    action_low: list[float] | None = None
    action_high: list[float] | None = None

    def __post_init__(self) -> None:
        if self.categorical and self.log_std is not None:
            raise FileError("--categorical cannot go with --log-std")
        if self.no_normalize and self.normalize:
            raise FileError("--no-normalize cannot go with --normalize")
        if self.negative_slope is not None and self.activation != "leaky_relu":
            raise FileError("--negative-slope goes with --activation leaky_relu")

    def refuse(self, source: str, *names: str) -> None:
        """Refuses any of these flags that was given, as not applying to `source`."""
        for field in fields(self):
            if field.name in names and getattr(self, field.name) is not field.default:
                raise FileError(f"--{field.name.replace('_', '-')} does not apply to {source}")

    def required_activation(self, reason: str) -> tuple[Activation, float | None]:
        if self.activation is None:
            raise NeedsFlag(f"{reason}; add --activation, with one of {', '.join(ACTIVATIONS)}")
        return self.activation, self.negative_slope
