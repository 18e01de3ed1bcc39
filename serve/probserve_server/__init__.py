"""The probserve server, its command line, and `load` and `publish` for use with no server."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probserve_server.local.loading import load
    from probserve_server.local.model import LocalModel
    from probserve_server.local.publishing import publish

__all__ = ["LocalModel", "load", "publish"]

_MODULES = {"LocalModel": "model", "load": "loading", "publish": "publishing"}


def __getattr__(name: str) -> Any:
    """They are imported on first use, since every module of the package imports this one."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.local.{_MODULES[name]}:{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
