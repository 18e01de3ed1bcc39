"""Brings what serves into line with the repository."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from probserve_server.bundle.manifest import Manifest
from probserve_server.bundle.reading import Bundle
from probserve_server.compute.counter import RequestCounter
from probserve_server.compute.devices import Device
from probserve_server.errors import FileError, as_failure
from probserve_server.limits import Limits
from probserve_server.models.base import Model
from probserve_server.models.kinds import load_model
from probserve_server.runtime.admission import Admission, Load
from probserve_server.runtime.catalog import Catalog, Entry, Failed, Serving
from probserve_server.runtime.lane import Lane
from probserve_server.runtime.repository import Candidate, Listing, Repository
from probserve_server.telemetry.metrics import Metrics

_log = logging.getLogger(__name__)


class Manager:
    """Loads run on one thread of their own, so that they never hold up a call."""

    def __init__(
        self,
        repository: Repository,
        device_for: Callable[[str], Device],
        limits: Limits,
        counter: RequestCounter,
        metrics: Metrics,
    ) -> None:
        self.catalog = Catalog()
        self.load = Load()
        """The accepted and unfinished calls of all models."""
        self._repository = repository
        self._device_for = device_for
        self._limits = limits
        self._counter = counter
        self._metrics = metrics
        self._thread = ThreadPoolExecutor(1, "loader")

    async def reconcile(self) -> None:
        """Serves the newest version of each model that loads."""
        try:
            listings = await asyncio.wrap_future(self._thread.submit(self._repository.scan))
        except FileError as error:
            _log.error("%s", error)
            return
        entries = self.catalog.entries
        for name in listings:
            entries[name] = Entry(name, Admission(self._limits, self.load))
            self._metrics.load_failures.labels(name)
        self.catalog.scanned = True
        for name, listing in listings.items():
            await self._reconcile(entries[name], listing)

    async def _reconcile(self, entry: Entry, listing: Listing) -> None:
        entry.error = listing.error
        for number, candidate in sorted(listing.candidates.items(), reverse=True):
            if await self._load(entry, candidate):
                entry.default = number
                break
        entry.tried = True
        self.catalog.publish()

    async def _load(self, entry: Entry, candidate: Candidate) -> bool:
        name, number, started = entry.name, candidate.number, time.monotonic()
        fields = {"model": name, "version": number}
        entry.loading = number
        try:
            model, manifest = await asyncio.wrap_future(
                self._thread.submit(self._open, name, candidate)
            )
        except Exception as error:
            entry.failed[number] = failed = Failed(candidate, str(as_failure(error)))
            self._metrics.load_failures.labels(name).inc()
            _log.error("%s:%d failed to load: %s", name, number, failed.error, extra=fields)
            return False
        finally:
            entry.loading = None
        lane = Lane(name, number, model, entry.admission, self._counter, self._metrics)
        entry.serving[number] = Serving(lane, manifest, candidate)
        device, weights = model.graph.device, manifest.provenance.weights or ""
        self._metrics.versions.labels(name, number, manifest.kind, device, weights).set(1)
        seconds = time.monotonic() - started
        _log.info(
            "%s:%d loaded on %s in %.1f s: %s",
            name,
            number,
            device,
            seconds,
            model.spec.summary(),
            extra=fields,
        )
        return True

    def _open(self, name: str, candidate: Candidate) -> tuple[Model, Manifest]:
        """Runs on the loader's thread."""
        bundle = Bundle(candidate.folder, self._limits.max_bundle_bytes)
        return load_model(bundle, self._device_for(name)), bundle.manifest
