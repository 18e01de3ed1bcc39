"""What stands in for a foreign class, function or object. None of these has any behaviour."""

from dataclasses import dataclass, field
from typing import Any

from probserve_server.errors import FileError


@dataclass(frozen=True, slots=True)
class Name:
    """A class or function that a file mentions, such as `torch.nn.modules.activation.ReLU`."""

    name: str


@dataclass(eq=False, repr=False, slots=True)
class Instance:
    """An object as a file describes it: `name(*args)`, then given `state`."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    """What was appended to it, or the (key, value) pairs that were set in it."""

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def attributes(self) -> dict[str, Any]:
        return self.state if isinstance(self.state, dict) else {}

    def attribute(self, name: str) -> Any:
        if name not in self.attributes:
            raise FileError(f"the {short_name(self)} has no `{name}`")
        return self.attributes[name]


def full_name(value: object) -> str:
    """The class of a value, or the class or function that a `Name` means."""
    return value.name if isinstance(value, Name | Instance) else type(value).__name__


def short_name(value: object) -> str:
    return full_name(value).rpartition(".")[2]
