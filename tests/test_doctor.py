"""`probserve doctor`."""

import json
import re
from importlib import metadata

import pytest

from probserve_server.compute import devices
from probserve_server.doctor import answers
from probserve_server.server.config import DEMO
from recipes import answers as recipe
from tests.support.gpus import fake_machine
from tests.support.server import cli

pytestmark = pytest.mark.slow


def failures(result):
    return re.findall(r"^  FAILED  (.*)", result.stdout, re.MULTILINE)


@pytest.fixture
def stored(monkeypatch):
    """The answers that the doctor will read: those of the quickest model, for a test to spoil."""
    quick = {"policy": answers.stored_answers()["policy"]}
    monkeypatch.setattr(answers, "stored_answers", lambda: quick)
    return quick["policy"]["calls"]


def test_the_stored_answers_are_those_of_numpy_and_scipy(tmp_path):
    def rounded(path):
        return json.loads(
            path.read_text(), parse_float=lambda x: pytest.approx(float(x), abs=1e-11)
        )

    recipe.write(tmp_path / "answers.json")
    assert answers.stored_answers() == rounded(tmp_path / "answers.json")


def test_a_sound_installation(monkeypatch, tmp_path):
    fake_machine(monkeypatch, tmp_path, driver=False)
    report = cli("doctor").stdout
    assert f"tensorflow {metadata.version('tensorflow')}\n" in report
    assert "no GPU is used: there is no NVIDIA driver" in report
    checked = re.findall(r"ok +(\w+) on cpu:0: off by", report)
    assert checked == sorted(folder.name for folder in DEMO.iterdir())


@pytest.mark.parametrize(
    ("call", "result", "spoil"),
    [
        ("a score", "log_prob", lambda rows: [*rows[:-1], rows[-1] * 1.001 - 0.001]),
        ("a score", "entropy", lambda rows: [float("nan"), *rows[1:]]),
        ("a score", "entropy", lambda rows: rows[1:]),
        ("a seeded sample", "actions", lambda rows: [rows[0] + 1, *rows[1:]]),
    ],
)
def test_a_wrong_answer_is_named(stored, monkeypatch, tmp_path, call, result, spoil):
    fake_machine(monkeypatch, tmp_path, driver=False)
    stored[call]["results"][result] = spoil(stored[call]["results"][result])
    (failure,) = failures(cli("doctor", ok=False))
    assert re.fullmatch(f"policy on cpu:0: off by .*, in {result} of {call}", failure)


def test_every_device_is_tried_and_a_broken_one_is_reported(stored, monkeypatch):
    found = [devices.Device("gpu", 40, 1), devices.Device("cpu", 1, 1)]
    monkeypatch.setattr(devices, "all_devices", lambda _: found)
    monkeypatch.setattr(devices.Device, "describe", lambda _: "a device")
    result = cli("doctor", ok=False)
    (failure,) = failures(result)
    assert failure.startswith("policy on gpu:40: SetupError: TensorFlow cannot use gpu:40")
    assert re.search("ok +policy on cpu:1", result.stdout)


def test_a_gpu_that_is_there_but_unused_is_a_fault(stored, monkeypatch, tmp_path):
    fake_machine(monkeypatch, tmp_path, missing=["libcusolver.so.11"])
    (failure,) = failures(cli("doctor", ok=False))
    assert failure.startswith("no GPU is used: CUDA's libcusolver.so.11 cannot be loaded")


def test_so_is_a_gpu_that_is_asked_for_and_absent(stored, monkeypatch, tmp_path):
    fake_machine(monkeypatch, tmp_path, driver=False)
    monkeypatch.setenv("PROBSERVE_DEVICE", "cpu lm=gpu")
    (failure,) = failures(cli("doctor", ok=False))
    assert failure.startswith(
        "--device lm=gpu: there is no device gpu:0: there is no NVIDIA driver"
    )


def test_a_dependency_that_is_absent_or_out_of_range(stored, monkeypatch, tmp_path):
    fake_machine(monkeypatch, tmp_path, driver=False)
    needs = ["click>=8", "numpy<2", "not-here", "nor-here; extra == 'plot'"]
    monkeypatch.setattr(metadata, "requires", lambda _: needs)
    assert failures(cli("doctor", ok=False)) == [
        f"numpy {metadata.version('numpy')}; expected <2",
        "not-here is not installed",
    ]
