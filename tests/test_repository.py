"""The model manager in this process, scan by scan: slow loads, a failing bucket, and its cache."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, closing
from types import SimpleNamespace

import fsspec
import pytest

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.devices import choose_device
from probserve_server.errors import Failure
from probserve_server.repository import bucket as bucket_module
from probserve_server.repository.bucket import BucketRepository
from probserve_server.repository.catalog import Catalog, Servable
from probserve_server.repository.loader import Loader
from probserve_server.repository.manager import ModelManager
from probserve_server.repository.scratch import temporary_folder
from probserve_server.repository.sources import LocalRepository
from probserve_server.telemetry.metrics import Metrics
from tests.support.bucket import Bucket
from tests.support.fake_engine import Tally
from tests.support.markers import publish_marker

LIMIT = 1 << 20
WEIGHTS = "m/2/weights.safetensors"


class GatedLoader(Loader):
    """It verifies a bundle and builds nothing. A load waits for the gate."""

    def __init__(self, repository):
        super().__init__(repository, None, LIMIT)
        self.gate = threading.Event()
        self.gate.set()
        self.opened = Counter()

    def open(self, name, candidate):
        self.opened[name, candidate.number] += 1
        assert self.gate.wait(60)
        manifest = Bundle(candidate.folder, LIMIT, candidate.root).manifest
        content = SimpleNamespace(spec=SimpleNamespace(summary=str))
        device = choose_device("cpu", 1)
        return Servable(name, candidate.number, content, device, manifest, candidate)


class Watcher:
    """A manager whose loop runs only inside these methods, and whose clock is `now`."""

    def __init__(self, runner, repository):
        self.now, self._run = 0.0, runner.run
        self.catalog, self.loader = Catalog(), GatedLoader(repository)
        self._metrics = Metrics(Tally())
        engine = SimpleNamespace(open=lambda _: None, retire=lambda *_: None)
        self._manager = ModelManager(
            self.catalog, self.loader, engine, self._metrics, lambda: self.now
        )

    def scan(self):
        self._run(asyncio.wait_for(self._manager.reconcile(), 20))

    def until(self, condition):
        async def wait():
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.002)

        self._run(asyncio.wait_for(wait(), 20))

    def settle(self):
        """One scan, and all that it starts."""
        self.scan()
        self.until(lambda: not self._manager._attempts)

    def version(self, reference):
        try:
            return self.catalog.find(reference).version
        except Failure as failure:
            return failure.reason

    def metric(self, name, **labels):
        return self._metrics.registry.get_sample_value(f"probserve_{name}", labels)

    def is_failed(self, version):
        return bool(self.metric("version_state", model="m", version=version, state="failed"))


@pytest.fixture
def root(tmp_path):
    """The model `m` has two versions, and `other` has one."""
    for name in ("m", "m", "other"):
        publish_marker(tmp_path / "models" / name, 1)
    return tmp_path / "models"


@pytest.fixture
def runner():
    with asyncio.Runner() as running:
        yield running


@pytest.fixture
def on_disk(root, runner):
    watcher = Watcher(runner, LocalRepository(root, {}))
    yield watcher
    watcher.loader.gate.set()


@pytest.fixture
def bucket(root, monkeypatch):
    with Bucket(root) as mock:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(bucket_module, "_PAUSE_SECONDS", 0.01)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        yield mock


@pytest.fixture
def start(bucket, runner, tmp_path):
    """Starts a watcher of the bucket. All have the same cache."""
    with ExitStack() as stack:

        def start():
            repository = BucketRepository(bucket.url, tmp_path / "cache", LIMIT)
            return Watcher(runner, stack.enter_context(closing(repository)))

        yield start


def test_pins_labels_and_removals_do_not_wait_for_a_load(root, on_disk):
    (root / "m/config.toml").write_text("keep = [1]")
    on_disk.settle()
    on_disk.loader.gate.clear()
    publish_marker(root / "m", 3)
    on_disk.scan()
    on_disk.until(lambda: on_disk.loader.opened["m", 3])
    assert on_disk.version("m") == 2

    (root / "m/config.toml").write_text("version = 1\nlabels = {old = 2, new = 3}")
    shutil.rmtree(root / "other")
    on_disk.scan()
    found = [on_disk.version(name) for name in ("m", "m:old", "m:new", "other")]
    assert found == [1, 2, "MODEL_LOADING", "MODEL_NOT_FOUND"]

    on_disk.loader.gate.set()
    on_disk.settle()
    assert [on_disk.version(name) for name in ("m", "m:new")] == [1, 3]
    assert set(on_disk.loader.opened.values()) == {1}


def test_a_version_that_is_withdrawn_while_it_loads_or_waits_never_serves(root, on_disk):
    on_disk.settle()
    on_disk.loader.gate.clear()
    publish_marker(root / "m", 3)
    on_disk.scan()
    on_disk.until(lambda: on_disk.loader.opened["m", 3])
    publish_marker(root / "other", 2)
    on_disk.scan()
    for name, version in (("m", 2), ("other", 1)):
        (root / name / "config.toml").write_text(f"version = {version}")
    on_disk.scan()
    on_disk.loader.gate.set()
    on_disk.settle()
    assert [list(entry.serving) for entry in on_disk.catalog.entries.values()] == [[2], [1]]
    assert not on_disk.loader.opened["other", 2]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
        (lambda path: path.symlink_to("absent"), "link to a file that does not exist"),
        (lambda path: path.symlink_to(path), "cannot read config.toml"),
        (lambda path: path.write_text("version = 2", "utf-16"), "not valid UTF-8"),
        (lambda path: path.write_text("version = 2", "utf-16-le"), "not valid UTF-8"),
        (lambda path: path.write_text("", "utf-8-sig"), "is empty"),
    ],
)
def test_an_unreadable_configuration_on_disk_lifts_no_pin_and_stops_no_other_model(
    root, on_disk, make, cause
):
    (root / "m/config.toml").write_text("version = 1", "utf-8-sig")
    on_disk.settle()
    (root / "m/config.toml").unlink()
    make(root / "m/config.toml")
    publish_marker(root / "other", 2)
    on_disk.settle()
    assert (on_disk.version("m"), on_disk.version("other")) == (1, 2)
    assert cause in on_disk.catalog.entry("m").error
    assert [on_disk.metric("config_error", model=name) for name in ("m", "other")] == [1, 0]


def test_a_folder_that_cannot_be_listed_keeps_its_pin(root, on_disk):
    (root / "m/config.toml").write_text("version = 1")
    on_disk.settle()
    aside = (root / "m").rename(root / ".aside")
    (root / "m").symlink_to("m")
    on_disk.settle()
    assert (on_disk.version("m"), on_disk.metric("config_error", model="m")) == (1, 1)
    (root / "m").unlink()
    (aside.rename(root / "m") / "config.toml").write_text("version =")
    on_disk.settle()
    assert on_disk.version("m") == 1


@pytest.mark.parametrize(
    "error",
    [
        (403, "AccessDenied"),
        (403, "InvalidObjectState"),
        (400, "KMS.DisabledException"),
        (404, "NoSuchKey"),
        (500, "InternalError"),
    ],
    ids=lambda error: error[1],
)
def test_a_version_that_cannot_be_downloaded_fails_alone_until_it_can(
    bucket, start, monkeypatch, error
):
    monkeypatch.setattr(bucket_module, "_PATIENCE_SECONDS", 60 if error[0] == 403 else 0)
    bucket.errors[WEIGHTS] = error
    watcher = start()
    watcher.settle()
    assert [watcher.version(name) for name in ("m", "m:2", "other")] == [1, "VERSION_FAILED", 1]
    assert error[1] in watcher.catalog.entry("m").failed[2].error

    tries = []
    for watcher.now in (0.9, 1, 2.9, 3):
        watcher.scan()
        assert watcher.is_failed("2")
        watcher.settle()
        tries.append(bucket.requests[WEIGHTS])
    assert tries == [1, 2, 2, 3]
    assert watcher.metric("load_failures_total", model="m") == 1

    bucket.errors.clear()
    watcher.now += 30
    watcher.settle()
    assert (watcher.version("m"), watcher.is_failed("2")) == (2, False)


def test_passing_trouble_is_no_failure(bucket, start, monkeypatch):
    monkeypatch.setattr(bucket_module, "_PATIENCE_SECONDS", 60)
    bucket.errors[WEIGHTS] = (500, "InternalError")
    watcher = start()
    watcher.scan()
    watcher.until(lambda: bucket.requests[WEIGHTS] > 1)
    bucket.errors[WEIGHTS] = (503, "ServiceUnavailable")
    tries = bucket.requests[WEIGHTS]
    watcher.until(lambda: bucket.requests[WEIGHTS] > tries)
    bucket.errors.clear()
    watcher.settle()
    assert (watcher.version("m"), watcher.metric("load_failures_total", model="m")) == (2, 0)
    assert not watcher.loader.opened["m", 1]


def test_a_refused_version_that_is_no_longer_wanted_stops_alerting(root, bucket, start):
    bucket.errors[WEIGHTS] = (403, "AccessDenied")
    watcher = start()
    watcher.settle()
    assert watcher.is_failed("2")
    publish_marker(root / "m", 3)
    watcher.settle()
    assert (watcher.version("m"), watcher.is_failed("2")) == (3, False)


def test_a_slow_download_holds_up_neither_a_rollback_nor_another_model(root, bucket, start):
    bucket.hold(WEIGHTS)
    watcher = start()
    watcher.scan()
    watcher.until(lambda: bucket.requests[WEIGHTS] and watcher.version("other") == 1)
    (root / "m/config.toml").write_text("version = 1")
    watcher.scan()
    watcher.until(lambda: watcher.version("m") == 1)


@pytest.mark.parametrize("trouble", ["AccessDenied", "TimeoutError"])
def test_an_unreadable_configuration_in_a_bucket_stops_no_other_model(
    root, bucket, start, monkeypatch, trouble
):
    (root / "m/config.toml").write_text("version = 1")
    bucket.errors["m/config.toml"] = (403, "AccessDenied")
    watcher = start()
    with monkeypatch.context() as patch:
        if trouble == "TimeoutError":
            bucket.hold("m/config.toml")
            patch.setattr(bucket_module, "_CONFIG_SECONDS", 0.1)
        watcher.settle()
    assert (watcher.version("m"), watcher.version("other")) == ("VERSION_FAILED", 1)
    assert trouble in watcher.catalog.entry("m").error
    assert [watcher.metric("config_error", model=name) for name in ("m", "other")] == [1, 0]

    bucket.errors.clear()
    bucket.hold("m/config.toml").set()
    watcher.settle()
    assert (watcher.version("m"), watcher.metric("config_error", model="m")) == (1, 0)


def copies(tmp_path):
    return list((tmp_path / "cache").glob("*/*/weights.safetensors"))


def test_a_restarted_server_takes_over_the_whole_copies_that_it_wants(
    root, bucket, start, tmp_path
):
    publish_marker(root / "gone", 1)
    first = start()
    first.settle()
    damaged = first.catalog.find("other").candidate.folder / "weights.safetensors"
    damaged.write_bytes(b"")
    first.loader.repository.close()
    shutil.rmtree(root / "gone")

    second = start()
    second.settle()
    assert (second.version("m"), second.version("other")) == (2, 1)
    assert [bucket.requests[key] for key in (WEIGHTS, "other/1/weights.safetensors")] == [1, 2]
    assert (len(copies(tmp_path)), len(list((tmp_path / "cache").iterdir()))) == (2, 1)


def test_a_shared_cache_loses_nothing_that_is_anothers(root, start, tmp_path):
    names = ("notes", "bundle-mine/notes", "probserve-mine/bundle-1/notes", "elsewhere/a/notes")
    foreign = [tmp_path / "cache" / name for name in names]
    for path in foreign:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "cache/elsewhere/.probserve-lock").touch()
    (tmp_path / "cache/probserve-link").symlink_to("elsewhere")
    running = start()
    running.settle()
    theirs = copies(tmp_path)
    (root / "m/config.toml").write_text("version = 1")
    start().settle()
    assert (len(theirs), len(copies(tmp_path))) == (2, 4)
    assert all(path.exists() for path in foreign + theirs)


def test_the_temporary_folder_of_a_killed_server_is_cleared_by_the_next(tmp_path, monkeypatch):
    code = """if True:
        import os
        from probserve_server.repository.scratch import temporary_folder
        with temporary_folder() as folder:
            (folder / "copy").mkdir()
            (folder / "copy/weights").touch()
            os.kill(os.getpid(), 9)
    """
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("*/copy/weights"))) == 1
    with temporary_folder() as folder:
        assert list(tmp_path.iterdir()) == [folder]
    assert list(tmp_path.iterdir()) == []
