"""Whether an agent's own policy class computes what its library's MLP policy does.

No code is run. The file holds a class from the training script, with its bases from there, but it
only names one from a module.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

from probserve_server.errors import FileError
from probserve_server.importers.policy.options import Framework, Unrecorded
from probserve_server.importers.sources import embedded_code
from probserve_server.importers.sources.inert import Name

_KNOWN_PACKAGES = sys.stdlib_module_names | {
    "cloudpickle", "gym", "gymnasium", "numpy", "sb3_contrib", "stable_baselines",
    "stable_baselines3", "tensorflow", "tensorflow_core", "torch", "typing_extensions",
}  # fmt: skip
_HOOKS = frozenset({"__call__", "__getattr__", "__getattribute__", "__setattr__", "__new__"})


@dataclass(frozen=True)
class Library:
    framework: Framework
    modules: tuple[str, ...]
    """How the names of its classes start."""
    members: frozenset[str]
    """What its policies use in building, loading or running their network."""
    settings: frozenset[str]
    """The arguments and attributes by which code can change the network, and leave no weights."""


@dataclass(frozen=True)
class Code:
    """What a class or function of the user's own mentions."""

    words: frozenset[str]
    has_fraction: bool
    unseen: list[str]
    """What it uses from the user's modules, which are not in the file."""

    @property
    def may_set_slope(self) -> bool:
        return self.has_fraction or bool(self.words & {"partial", "negative_slope", "alpha"})


@dataclass(frozen=True)
class OwnClass:
    name: str
    code: Code
    doubt: str | None
    """Why it may be no plain MLP, though it is not seen to override anything."""


def read_code(value: object) -> Code:
    values = list(embedded_code.contents(value))
    names = set(filter(None, map(embedded_code.outside_name, values)))
    words = {v for v in values if isinstance(v, str)} | {n.rpartition(".")[2] for n in names}
    return Code(
        frozenset(words),
        any(isinstance(v, float) and 0 < v < 1 for v in values),
        sorted(name for name in names if name.partition(".")[0] not in _KNOWN_PACKAGES),
    )


def own_class(cls: object, library: Library, listed: Iterable[str] = ()) -> OwnClass | None:
    """None for one of the library's. `listed` are members that the file gives in plain text."""
    if isinstance(cls, Name) and cls.name.startswith(library.modules):
        return None
    name, decisive = embedded_code.class_name(cls), library.members | _HOOKS
    for ancestor in embedded_code.lineage(cls):
        defined = embedded_code.members(ancestor) | set(listed if ancestor is cls else ())
        if overridden := sorted(defined & decisive):
            origin = "" if ancestor is cls else f", from {embedded_code.class_name(ancestor)},"
            raise FileError(
                f"a policy class with its own `{overridden[0]}`{origin} is not supported"
            )
    code = read_code(cls)
    return OwnClass(name, code, _doubt(cls, code, decisive | library.settings))


def class_activation(cls: OwnClass, library: Library, given: object = None) -> Unrecorded:
    """`given` is the activation that the class was passed, and may have kept."""
    may_set_slope = cls.code.may_set_slope or read_code(given).may_set_slope
    doubt = "the policy class may set one" if may_set_slope else None
    reason = f"the policy class {cls.name} may set any activation"
    return Unrecorded(reason, library.framework, doubt)


def own_activation(factory: object, library: Library) -> Unrecorded:
    code = read_code(factory)
    doubt = "the activation's code may set one" if code.may_set_slope or code.unseen else None
    reason = "its activation is the user's own code, which is not run"
    return Unrecorded(reason, library.framework, doubt)


def _doubt(cls: object, code: Code, decisive: frozenset[str]) -> str | None:
    if not embedded_code.is_embedded_class(cls):
        return "the file does not show its code, nor what it inherits"
    if code.unseen:
        return f"it depends on {code.unseen[0]}, whose code is not in the file"
    if used := sorted(code.words & decisive):
        return f"its code uses `{used[0]}`, and is not run"
    return None
