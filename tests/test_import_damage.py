"""A damaged policy file gets a message, whatever it does to the library that reads it."""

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
from tests.support import cases
from tests.support.server import cli

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

TORCH = cases.DATA / "torch/files"
WEIGHTS = {
    "half.pt": PolicyOptions(activation="elu"),
    "old.pt": PolicyOptions(activation="elu"),
    "brain.safetensors": PolicyOptions(activation="elu"),
    "ppo-box.onnx": PolicyOptions(),
}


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


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_that_are_cut_short_or_a_pointer_are_refused(tmp_path, name):
    whole = (TORCH / name).read_bytes()
    for size in (0, 5, 40, len(whole) // 2, len(whole) - 1):
        output = refusal(tmp_path, whole[:size], name)
        assert "cut short" in output or "damaged" in output
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    assert "Git LFS pointer" in refusal(tmp_path, pointer, name)


def test_a_tensor_that_claims_more_than_is_stored_is_not_built(tmp_path):
    # The first weight's shape, (8, 5), becomes (8, 2**31 - 1).
    claimed = (TORCH / "old.pt").read_bytes().replace(b"K\x08K\x05", b"K\x08J\xff\xff\xff\x7f")
    (tmp_path / "m.pt").write_bytes(claimed)
    with pytest.raises(FileError, match=r"shape \[8, 2147483647\], and only 150 numbers"):
        import_policy(tmp_path / "m.pt", WEIGHTS["old.pt"])


def test_flaxs_format_is_not_called_damaged(tmp_path):
    assert "Flax's format" in refusal(tmp_path, b"\x81\xa6params\x80", "dqn_jax.cleanrl_model")


@pytest.mark.parametrize("count", [10, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WEIGHTS)
def test_seeded_damage_to_weights_ends_in_a_bundle_or_a_message(tmp_path, name, count):
    whole, refused = (TORCH / name).read_bytes(), 0
    for seed in range(count):
        draw, content = random.Random(seed), bytearray(whole)
        for place in draw.sample(range(len(whole)), 2):
            content[place] = draw.randrange(256)
        (tmp_path / name).write_bytes(content)
        try:
            import_policy(tmp_path / name, WEIGHTS[name])
        except FileError:
            refused += 1
    assert refused >= count // 5
