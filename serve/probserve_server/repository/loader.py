"""Opening and freeing versions, one at a time, on a thread that no call ever waits for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from probserve_server.bundle.manifest import Manifest
from probserve_server.bundle.reading import Bundle, read_manifest
from probserve_server.compute.allocator import return_memory
from probserve_server.compute.devices import Device
from probserve_server.errors import FileError
from probserve_server.models.base import KV_CACHE_BYTES
from probserve_server.models.kinds import load_model, read_spec
from probserve_server.models.table.spec import TableSpec
from probserve_server.models.table.table import FeatureTable
from probserve_server.repository.catalog import Servable
from probserve_server.repository.sources import Candidate, Repository

T = TypeVar("T")


class Loader:
    """Its methods other than `run` block, and are meant to be given to `run`."""

    def __init__(
        self,
        repository: Repository,
        device_for: Callable[[str], Device],
        max_bytes: int,
        cache_bytes: int = KV_CACHE_BYTES,
    ) -> None:
        self.repository = repository
        self._device_for = device_for
        self._max_bytes = max_bytes
        self._cache_bytes = cache_bytes
        self._thread = ThreadPoolExecutor(1, "loader")

    async def run(self, action: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._thread.submit(action, *arguments))

    def open(self, name: str, candidate: Candidate) -> Servable:
        """Verifies, loads and warms a version."""
        self.repository.fetch(candidate)
        bundle = Bundle(candidate.folder, self._max_bytes, candidate.root)
        device, spec = self._device_for(name), read_spec(bundle)
        content = (
            FeatureTable(spec, bundle)
            if isinstance(spec, TableSpec)
            else load_model(bundle, device, self._cache_bytes)
        )
        servable = Servable(name, candidate.number, content, device, bundle.manifest, candidate)
        try:
            # Files that changed after they were verified may not be what was read.
            self.repository.fetch(candidate)
        except BaseException:
            self.close(servable)
            raise
        if servable.model:
            servable.model.drift.reset()
        return_memory()
        return servable

    def close(self, servable: Servable) -> None:
        if servable.model:
            servable.model.graph.close()

    def is_same(self, candidate: Candidate, loaded: Manifest) -> bool:
        """Whether changed files hold nothing new, as after a volume swaps its links."""
        try:
            self.repository.fetch(candidate)
            return read_manifest(candidate.folder) == loaded
        except FileError:
            return True
