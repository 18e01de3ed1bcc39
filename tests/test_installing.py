"""What is installed where, and what is refused. `scripts/check-install` does real installs."""

import platform
import re
import shutil
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts import floors, platforms
from tests.support.cases import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LINUX = {
    "python_version": "3.11.7",
    "python_implementation": "CPython",
    "system": "Linux",
    "machine": "x86_64",
    "libc_ver": ("glibc", "2.36"),
}
MAC = {"system": "Darwin", "machine": "arm64", "mac_ver": ("15.1",), "libc_ver": ("", "")}


def refusal_on(monkeypatch, facts):
    for name, value in (LINUX | facts).items():
        monkeypatch.setattr(platform, name, lambda value=value: value)
    return platforms.refusal()


@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"python_version": "3.14.2"},
        {"machine": "aarch64", "libc_ver": ("glibc", "2.28")},
        MAC,
        MAC | {"mac_ver": ("26.0",)},
    ],
)
def test_a_platform_with_wheels(monkeypatch, facts):
    assert refusal_on(monkeypatch, facts) is None


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"python_version": "3.9.18"}, "this is Python 3.9, and it needs 3.11 or later"),
        ({"python_version": "3.15.0rc1"}, "TensorFlow has no wheel for 3.15 or later"),
        ({"python_implementation": "PyPy"}, "no wheel for PyPy"),
        ({"machine": "armv7l"}, "no wheel for Linux on armv7l"),
        ({"libc_ver": ("", "")}, "without glibc, such as Alpine"),
        ({"libc_ver": ("musl", "1.2.5")}, "without glibc, such as Alpine"),
        ({"libc_ver": ("glibc", "2.9")}, "has glibc 2.9, and the wheels need 2.28"),
        (MAC | {"machine": "x86_64"}, "no wheel for macOS on x86_64"),
        (MAC | {"mac_ver": ("11.7",)}, "macOS before"),
        ({"system": "Windows", "machine": "AMD64"}, "WSL 2"),
        ({"system": "FreeBSD", "machine": "amd64"}, "no wheel for FreeBSD on amd64"),
    ],
)
def test_any_other_is_refused_with_the_reason(monkeypatch, facts, reason):
    assert reason in refusal_on(monkeypatch, facts)


def test_a_free_threaded_python_is_refused(monkeypatch):
    monkeypatch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": 1}.get)
    assert "free-threaded" in refusal_on(monkeypatch, {"python_version": "3.14.2"})


def test_floors_become_pins():
    project = {
        "dependencies": ["a>=1.2,<2", "b-c[d]<4,>=3; os_name == 'posix'"],
        "optional-dependencies": {"wanted": ["e>=2025.1"], "other": ["f"]},
    }
    assert floors.floors(project, ["wanted"]) == [
        "a==1.2",
        "b-c==3; os_name == 'posix'",
        "e==2025.1",
    ]
    with pytest.raises(SystemExit, match="no floor for f"):
        floors.floors(project, ["other"])


def test_the_pins_lie_within_the_declared_ranges_and_leave_h5py_to_tensorflow():
    """No one release of h5py suits TensorFlow both on Python 3.14 and before it."""
    lines = (ROOT / "constraints.txt").read_text().split()
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    assert "h5py" not in pins
    for needed in map(Requirement, PROJECT["dependencies"]):
        assert needed.name == "h5py" or pins[canonicalize_name(needed.name)] in needed.specifier


@pytest.mark.parametrize("target", [["run"], ["doctor"], ["test", "ARGS=-m gpu"]])
def test_make_installs_the_gpu_extra_where_there_is_a_driver(tmp_path, target):
    """A dry run, in a folder without an environment."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "deploy"):
        (tmp_path / name).symlink_to(ROOT / name)

    def installs_it(*settings):
        command = [shutil.which("make"), "--dry-run", *target, *settings]
        plan = subprocess.check_output(command, cwd=tmp_path, env={"PATH": tmp_path}, text=True)
        return bool(re.search(r"constraints-gpu.txt --editable '\.\[gpu\]'", plan))

    assert installs_it() == Path("/dev/nvidiactl").exists()
    assert installs_it("GPU=yes")
    (tmp_path / "nvidia-smi").touch(0o755)
    assert installs_it()
    assert not installs_it("GPU=no")


def test_the_gpu_image_finds_gke_s_driver_and_insists_on_a_gpu():
    stages = re.split(r"^FROM .* AS (\S+)$", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    settings = dict(re.findall(r"([A-Z_]+)=(\S+)", stages[stages.index("gpu") + 1]))
    assert "/usr/local/nvidia/lib64" in settings["LD_LIBRARY_PATH"].split(":")
    assert settings["PROBSERVE_DEVICE"] == "gpu"
