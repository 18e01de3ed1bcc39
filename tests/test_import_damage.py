"""A damaged Keras file gets a message, whatever it does to the HDF5 library."""

import io
import random
import zipfile

import h5py
import keras
import pytest

from probserve_server.errors import FileError
from probserve_server.importers.policy.importing import import_policy
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.sources import hdf5
from tests.support.server import cli

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, dense = tmp_path_factory.mktemp("keras"), keras.layers.Dense
    model = keras.Sequential([keras.Input((4,)), dense(4, "tanh"), dense(3)])
    model.save(folder / "m.h5")
    model.save(folder / "m.keras")
    model.save_weights(folder / "m.weights.h5")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def refusal(tmp_path, content, name="m.weights.h5"):
    (tmp_path / name).write_bytes(content)
    output = cli("import", "policy", tmp_path / name, "--to", tmp_path / "p", ok=False).output
    assert not (tmp_path / "p").exists()
    return output


def with_weights(saved, weights):
    """A `.keras` file whose own checksums are right."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        config = zipfile.ZipFile(io.BytesIO(saved["m.keras"])).read("config.json")
        archive.writestr("config.json", config)
        archive.writestr("model.weights.h5", weights)
    return content.getvalue()


def test_a_file_that_crashes_the_library(saved, tmp_path):
    # The attribute's type becomes one of variable length that is neither text nor a sequence.
    damaged = saved["m.weights.h5"].replace(b"name\0\0\0\0\x19\x01", b"name\0\0\0\0\x19\x06")
    assert "HDF5 data is damaged" in refusal(tmp_path, damaged)
    assert "HDF5 data is damaged" in refusal(tmp_path, with_weights(saved, damaged), "m.keras")


def test_a_file_that_the_library_never_finishes(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_SECONDS", 0.2)
    # An object of size 0 in the heap of strings keeps the library from reaching the next.
    content = saved["m.h5"]
    start = content.index(b"GCOL") + 16
    damaged = content[:start] + bytes(16) + content[start + 16 :]
    assert "HDF5 data is damaged" in refusal(tmp_path, damaged, "m.h5")


def test_a_layer_whose_weights_are_misfiled_is_not_left_out(saved, tmp_path):
    with h5py.File(content := io.BytesIO(saved["m.weights.h5"]), "r+") as file:
        file.move("layers/dense_1/vars", "layers/dense_1/wars")
    assert "no layer has '/layers/dense_1/wars/0'" in refusal(tmp_path, content.getvalue())


def test_values_that_are_lost_are_not_read_as_zeros(saved, tmp_path):
    with h5py.File(content := io.BytesIO(saved["m.weights.h5"]), "r+") as file:
        del file["layers/dense/vars/1"]
        file.create_dataset("layers/dense/vars/1", (4,), "f4")
    assert "has no values" in refusal(tmp_path, content.getvalue())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_seeded_damage_is_refused_or_leaves_the_network_whole(saved, tmp_path, monkeypatch, name):
    monkeypatch.setattr(hdf5, "_SECONDS", 1)
    whole, refused = saved["m.weights.h5" if name == "m.keras" else name], 0
    for seed in range(20):
        draw, content = random.Random(seed), bytearray(whole)
        for place in draw.sample([i for i, byte in enumerate(whole) if byte], 3):
            content[place] = draw.randrange(256)
        content = content[: draw.randrange(len(content)) if seed % 5 == 0 else None]
        (tmp_path / name).write_bytes(with_weights(saved, content) if "keras" in name else content)
        try:
            draft = import_policy(tmp_path / name, PolicyOptions())
        except FileError:
            refused += 1
        else:
            assert draft.architecture.summary() == "4-4-3 tanh, categorical"
    assert refused >= 4
