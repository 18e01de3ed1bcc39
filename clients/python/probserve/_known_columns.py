"""The columns of the mixtures that have answered a client, which answers themselves leave out."""

import math
from collections.abc import Awaitable, Callable
from time import monotonic

from probserve._descriptions import ModelInfo
from probserve._errors import Error
from probserve._legend import Legend

_FRESH_SECONDS = 10.0
"""A version never changes, but its number comes again if its model is deleted and fitted anew."""
_RETRY_SECONDS = 1.0
_FETCH_SECONDS = 2.0
_POLL_SECONDS = 0.002
_TRIES = 3  # Each goes to the next replica, and one may not have the version yet.
_MOST_VERSIONS = 256


class _Entry:
    def __init__(self) -> None:
        self.legend = Legend(None)
        self.stale_at = self.awaited_until = -math.inf


class KnownColumns:
    """Threads may share it, since a race costs at most an RPC. Times are `time.monotonic`'s."""

    def __init__(
        self,
        get_model: Callable[[str, float], Awaitable[ModelInfo]],
        sleep: Callable[[float], Awaitable[None]],
    ) -> None:
        """`get_model` takes a reference and a timeout."""
        self._get_model, self._sleep = get_model, sleep
        self._entries: dict[tuple[str, int], _Entry] = {}

    def fresh(self, name: str, version: int, now: float) -> Legend | None:
        entry = self._entries.get((name, version))
        return entry.legend if entry is not None and now < entry.stale_at else None

    def note(self, model: ModelInfo) -> None:
        for version in model.versions:
            if version.values.columns:
                entry = self._entry(model.name, version.version)
                if entry.legend.columns != version.values.columns:
                    entry.legend = Legend(version.values.columns)
                entry.stale_at = monotonic() + _FRESH_SECONDS

    async def fetch(self, name: str, version: int, deadline: float) -> Legend:
        """One caller asks, and the others wait for it. If that fails, the legend has no columns."""
        entry, deadline = self._entry(name, version), min(deadline, monotonic() + _FETCH_SECONDS)
        while entry.legend.columns is None and monotonic() < min(deadline, entry.awaited_until):
            await self._sleep(_POLL_SECONDS)
        if max(entry.stale_at, entry.awaited_until) <= monotonic() < deadline:
            entry.awaited_until = deadline
            try:
                await self._ask(f"{name}:{version}", deadline)
                entry.stale_at = max(entry.stale_at, monotonic() + _RETRY_SECONDS)
            finally:
                entry.awaited_until = -math.inf
        return entry.legend

    async def _ask(self, reference: str, deadline: float) -> None:
        for _ in range(_TRIES):
            if (seconds := deadline - monotonic()) <= 0:
                return
            try:
                model = await self._get_model(reference, seconds)
                model.serving(reference)
            except Error:
                continue
            self.note(model)
            return

    def _entry(self, name: str, version: int) -> _Entry:
        if len(self._entries) > _MOST_VERSIONS:
            self._entries = {}
        return self._entries.setdefault((name, version), _Entry())
