"""The stored format: written whole, and opened only if it is intact."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from probserve_server.bundle import writing
from probserve_server.importers.mixture.importing import import_mixture
from probserve_server.server.config import DEMO
from tests.support import cases
from tests.support.server import cli

IRIS = cases.MIXTURE["full-iris"]


def edit_manifest(**changes):
    def edit(folder):
        path = folder / "model.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


def edit_weights(change):
    return lambda folder: (path := folder / "weights.safetensors").write_bytes(
        change(path.read_bytes())
    )


def test_the_demo_models_are_intact_and_small():
    assert cli("inspect", DEMO).output.count("/1: ") == 4
    assert sum(path.stat().st_size for path in DEMO.rglob("*")) < 4_000_000


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (edit_weights(lambda data: data[:-1]), "the manifest says"),
        (edit_weights(lambda data: data[:-1] + b"?"), "does not match its checksum"),
        (lambda folder: (folder / "vocab.txt").unlink(), "cannot read vocab.txt"),
        (lambda folder: (folder / "model.json").write_text("{"), "not valid JSON"),
        (edit_manifest(format=3), "upgrade probserve"),
        (edit_manifest(kind="tree"), "unknown model kind 'tree'"),
        (edit_manifest(architecture={"words": -1}), "architecture: words"),
        (edit_manifest(files={"../secret": {"size": 1, "sha256": "0" * 64}}), "files.../secret"),
        (edit_manifest(files={"big": {"size": 10**15, "sha256": "0" * 64}}), "--max-bundle-bytes"),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, damage, cause):
    folder = shutil.copytree(DEMO / "lm/1", tmp_path / "1")
    damage(folder)
    assert cause in cli("inspect", folder, ok=False).output


def test_concurrent_writers_get_different_versions(tmp_path):
    draft = import_mixture(IRIS)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: writing.publish(draft, tmp_path / "m"), range(24)))
    assert {path.name for path in (tmp_path / "m").iterdir()} == {str(n) for n in range(1, 25)}
    cli("inspect", tmp_path / "m")


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writing.os, "fsync", disk_full)
    assert (
        "No space left" in cli("import", "mixture", IRIS, "--to", tmp_path / "m", ok=False).output
    )
    assert list((tmp_path / "m").iterdir()) == []


@pytest.mark.parametrize(
    ("to", "cause"),
    [("a:b", "cannot name a model"), ("m/1", "is a bundle"), ("m/1/model.json", "is a file")],
)
def test_a_wrong_destination(tmp_path, to, cause):
    cli("import", "mixture", IRIS, "--to", tmp_path / "m")
    assert cause in cli("import", "mixture", IRIS, "--to", tmp_path / to, ok=False).output
