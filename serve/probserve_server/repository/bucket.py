"""A repository in S3 or Google Cloud Storage. Only the versions that are wanted are downloaded."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probserve_server.bundle import layout
from probserve_server.bundle.config import CONFIG, MAX_CONFIG_BYTES, parse_config
from probserve_server.errors import Failure, FileError, SetupError, Unavailable
from probserve_server.repository.sources import Candidate, Listing

_EXTRAS = {"s3": "s3", "gs": "gcs"}
_COPY_PREFIX = "bundle-"

Objects = dict[tuple[str, ...], dict[str, Any]]
"""Details by path, within a model's folder."""


class BucketRepository:
    """Credentials and endpoints come from the storage library's standard settings."""

    def __init__(self, url: str, cache: Path, max_bytes: int) -> None:
        scheme, _, path = url.partition("://")
        if scheme not in _EXTRAS:
            raise SetupError(f"--models: got {scheme}://; expected a folder, s3:// or gs://")
        try:
            import fsspec

            self._store = fsspec.filesystem(scheme, use_listings_cache=False)
        except ImportError:
            extra = _EXTRAS[scheme]
            raise SetupError(
                f"{scheme}:// needs the `{extra}` extra: pip install '.[{extra}]'"
            ) from None
        self._url = url
        self._path = path.strip("/")
        self._cache = cache
        self._max_bytes = max_bytes

    def scan(self) -> dict[str, Listing]:
        models: dict[str, Objects] = defaultdict(dict)
        with self._reaching():
            self._store.invalidate_cache()
            found = self._store.find(self._path, detail=True)
            # A bucket has no folders, so a wrong path and a lost one both look empty.
            if not found:
                raise Unavailable(f"there is nothing under {self._url}")
            for key, details in found.items():
                name, *parts = key.removeprefix(self._path + "/").split("/")
                if all(map(layout.is_name, (name, *parts))):
                    models[name][tuple(parts)] = details
            listings = {name: self._list(models[name]) for name in sorted(models)}
        return {name: listing for name, listing in listings.items() if listing.candidates}

    def fetch(self, candidate: Candidate) -> None:
        if candidate.folder.exists():
            return
        if sum(int(str(size)) for _, size, _ in candidate.stamp) > self._max_bytes:
            raise FileError(
                f"its files are larger than {self._max_bytes:,} bytes (--max-bundle-bytes)"
            )
        partial = candidate.folder.with_suffix(".partial")
        with self._reaching():
            partial.mkdir(parents=True, exist_ok=True)
            for key, _, _ in candidate.stamp:
                self._store.get_file(key, str(partial / str(key).rpartition("/")[2]))
            partial.rename(candidate.folder)

    def release(self, wanted: Collection[Candidate]) -> None:
        for folder in set(self._cache.glob(f"{_COPY_PREFIX}*")) - {c.folder for c in wanted}:
            shutil.rmtree(folder, ignore_errors=True)

    def _list(self, objects: Objects) -> Listing:
        files = defaultdict(list)
        for parts, details in sorted(objects.items()):
            if len(parts) == 2 and (number := layout.version_number(parts[0])):
                revision = details.get("ETag") or details.get("generation")
                files[number].append((details["name"], details["size"], revision))
        candidates = {
            number: self._candidate(number, tuple(stamp)) for number, stamp in files.items()
        }
        config = objects.get((CONFIG,))
        if config is None:
            return Listing(candidates)
        size = min(config["size"], MAX_CONFIG_BYTES + 1)
        content = self._store.cat_file(config["name"], start=0, end=size) if size else b""
        try:
            return Listing(candidates, parse_config(content))
        except FileError as error:
            return Listing(candidates, None, str(error))

    def _candidate(self, number: int, stamp: tuple[tuple[object, ...], ...]) -> Candidate:
        """A copy is named for the objects' revisions, so a stale one is never mistaken for it."""
        digest = hashlib.sha256(repr(stamp).encode()).hexdigest()[:32]
        return Candidate(number, self._cache / f"{_COPY_PREFIX}{digest}", self._cache, stamp)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Failure:
            raise
        except Exception as error:  # Each storage library has its own family of errors.
            raise Unavailable(f"cannot read {self._url}: {type(error).__name__}: {error}") from None
