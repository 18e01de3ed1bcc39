"""Brings what serves into line with the repository. Nothing stops until its successor is warm."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Protocol

from probserve_server.bundle.config import CONFIG, ModelConfig
from probserve_server.errors import Unavailable, as_failure
from probserve_server.repository.catalog import Catalog, Failed, ModelEntry, Servable
from probserve_server.repository.loader import Loader, return_memory
from probserve_server.repository.sources import Candidate, Listing
from probserve_server.telemetry.metrics import Metrics
from probserve_server.telemetry.states import ModelState, VersionCollector, VersionState

_log = logging.getLogger(__name__)


class VersionUser(Protocol):
    """The engine, as the manager sees it."""

    def open(self, servable: Servable) -> None: ...

    def retire(self, servable: Servable, then: Callable[[], object]) -> None: ...


class ModelManager:
    def __init__(
        self, catalog: Catalog, loader: Loader, engine: VersionUser, metrics: Metrics
    ) -> None:
        self._catalog = catalog
        self._retiring: set[asyncio.Task[None]] = set()
        """Each ends when a version that was replaced has been freed."""
        self._loader = loader
        self._engine = engine
        self._metrics = metrics
        self._metrics.registry.register(VersionCollector(self._states))
        self._problem = ""

    async def reconcile(self) -> None:
        """One pass. Passes must not overlap."""
        loader, entries = self._loader, self._catalog.entries
        try:
            listings = await loader.run(loader.repository.scan)
        except Unavailable as error:
            self._metrics.repository_failures.value += 1
            if str(error) != self._problem:
                _log.error("%s; what is loaded goes on serving", error)
            self._problem = str(error)
            return
        self._problem = ""
        for name in listings.keys() - entries.keys():
            entries[name] = ModelEntry(name)
            self._metrics.load_failures.labels(name)
        self._catalog.scanned = True
        for name, listing in listings.items():
            await self._reconcile(entries[name], listing)
        for name in entries.keys() - listings.keys():
            self._route(entries.pop(name), 0, {}, set())
        wanted = [
            serving.candidate for entry in entries.values() for serving in entry.serving.values()
        ]
        await loader.run(loader.repository.release, wanted)

    async def _reconcile(self, entry: ModelEntry, listing: Listing) -> None:
        problem = listing.error
        entry.config = listing.config or entry.config
        # With no configuration ever read, the newest version may be one that a pin holds back.
        if listing.candidates is not None and entry.config is not None:
            try:
                problem = await self._follow(entry, entry.config, listing.candidates) or problem
            except Unavailable as error:
                problem = f"will try again: {error}"
        if problem and problem != entry.error:
            _log.error("%s: %s", entry.name, problem, extra={"model": entry.name})
        entry.error, entry.tried = problem, True

    async def _follow(
        self, entry: ModelEntry, config: ModelConfig, candidates: dict[int, Candidate]
    ) -> str:
        """Loads what `config` asks for, then switches to it. Returns what could not be had."""
        entry.failed = {
            n: failed for n, failed in entry.failed.items() if candidates.get(n) == failed.candidate
        }
        default = entry.default
        for number in [config.version] if config.version else sorted(candidates, reverse=True):
            if await self._ensure(entry, candidates.get(number)):
                default = number
                break
        ready = {
            n for n in sorted(config.named_versions) if await self._ensure(entry, candidates.get(n))
        }
        labels = {
            label: number if number in ready else entry.labels[label]
            for label, number in config.labels.items()
            if number in ready or label in entry.labels
        }
        self._route(entry, default, labels, {default, *ready, *labels.values()})
        lacking = ", ".join(map(str, sorted(config.named_versions - ready)))
        return lacking and f"{CONFIG} names version {lacking}, which is absent or failed to load"

    async def _ensure(self, entry: ModelEntry, candidate: Candidate | None) -> bool:
        """Loads a version, unless it is loaded or these same files have failed."""
        if candidate is None:
            return False
        serving = entry.serving.get(candidate.number)
        if candidate.number in entry.failed or (serving and serving.candidate == candidate):
            return serving is not None
        loader = self._loader
        if serving is not None and await loader.run(loader.is_same, candidate, serving.manifest):
            serving.candidate = candidate
        else:
            await self._load(entry, candidate)
        return candidate.number in entry.serving

    async def _load(self, entry: ModelEntry, candidate: Candidate) -> None:
        name, number, started = entry.name, candidate.number, time.monotonic()
        fields = {"model": name, "version": number}
        entry.loading = number
        try:
            servable = await self._loader.run(self._loader.open, name, candidate)
        except Unavailable:
            raise
        except Exception as error:
            entry.failed[number] = failed = Failed(candidate, str(as_failure(error)))
            self._metrics.load_failures.labels(name).value += 1
            _log.error("%s:%d failed to load: %s", name, number, failed.error, extra=fields)
            return
        finally:
            entry.loading = None
        self._engine.open(servable)
        replaced, entry.serving[number] = entry.serving.get(number), servable
        self._catalog.publish()
        if replaced:
            self._retire(replaced)
        where = f"on {servable.device} in {time.monotonic() - started:.1f} s"
        summary = servable.content.spec.summary()
        _log.info("%s:%d loaded %s: %s", name, number, where, summary, extra=fields)

    def _route(
        self, entry: ModelEntry, default: int, labels: dict[str, int], kept: set[int]
    ) -> None:
        dropped = [entry.serving.pop(number) for number in entry.serving.keys() - kept]
        if not dropped and (default, labels) == (entry.default, entry.labels):
            return
        entry.default, entry.labels = default, labels
        self._catalog.publish()
        for serving in dropped:
            self._retire(serving)

    def _retire(self, servable: Servable) -> None:
        """No route leads to it any more."""
        task = asyncio.create_task(self._free([servable]))
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)

    async def _free(self, holder: list[Servable]) -> None:
        """It comes in a list, so that the last reference to it can be dropped here."""
        name, version, unused = holder[0].name, holder[0].version, asyncio.Event()
        self._engine.retire(holder[0], unused.set)
        await unused.wait()
        await self._loader.run(self._loader.close, holder.pop())
        await self._loader.run(return_memory)
        _log.info("%s:%d unloaded", name, version, extra={"model": name, "version": version})

    def _states(self) -> list[ModelState]:
        """Runs on a scrape's thread, so here and in `_state` each table is copied before use."""
        return [_state(entry) for entry in self._catalog.entries.copy().values()]


def _state(entry: ModelEntry) -> ModelState:
    serving = [
        VersionState(n, s.manifest, s.device, s.model.drift if s.model else None, s.loaded)
        for n, s in entry.serving.copy().items()
    ]
    return ModelState(entry.name, serving, entry.loading, list(entry.failed))
