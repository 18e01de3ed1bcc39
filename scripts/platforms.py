"""Where the server can be installed. Run as a script, it exits with the reason why not here.

It is run before anything is installed, so it keeps to what any Python 3 has.
"""

import platform
import re
import sys
import sysconfig
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"

# By system: the processors and the oldest release for which every dependency has a wheel.
GLIBC = (2, 28)
MACOS = (12,)
MACHINES = {"Linux": ("x86_64", "aarch64"), "Darwin": ("arm64",)}

OTHER_PYTHON = "Use another, as in `make run PYTHON=python3.13`."
OTHER_SYSTEM = "The client alone, `pip install ./clients/python`, needs no TensorFlow."


def refusal():
    """Why not, or None."""
    problem = python_problem()
    if problem:
        return "probserve cannot be installed: " + problem + ". " + OTHER_PYTHON
    problem = system_problem()
    return problem and "probserve cannot be installed: " + problem + ". " + OTHER_SYSTEM


def python_problem():
    text = PYPROJECT.read_text(encoding="utf-8")
    first, beyond = map(numbers, re.search(r'requires-python = ">=(.*),<(.*)"', text).groups())
    own = numbers(platform.python_version())[:2]
    this = "this is Python " + dotted(own)
    if own < first:
        return this + ", and it needs " + dotted(first) + " or later"
    if own >= beyond:
        return this + ", and TensorFlow has no wheel for " + dotted(beyond) + " or later"
    if platform.python_implementation() != "CPython":
        return "TensorFlow has no wheel for " + platform.python_implementation()
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "TensorFlow has no wheel for a free-threaded Python"
    if sys.maxsize < 2**32:
        return "TensorFlow has no wheel for a 32-bit Python"
    return None


def system_problem():
    system, machine = platform.system(), platform.machine()
    if system == "Windows":
        return "the server needs Unix signals and folders, so on Windows it needs WSL 2"
    if machine not in MACHINES.get(system, ()):
        name = "macOS" if system == "Darwin" else system
        return "TensorFlow has no wheel for " + name + " on " + machine
    if system == "Darwin":
        if numbers(platform.mac_ver()[0]) < MACOS:
            return "TensorFlow has no wheel for macOS before " + dotted(MACOS)
        return None
    library, release = platform.libc_ver()
    if library != "glibc":
        return "TensorFlow has no wheel for a Linux without glibc, such as Alpine"
    if numbers(release) < GLIBC:
        return "this Linux has glibc " + release + ", and the wheels need " + dotted(GLIBC)
    return None


def numbers(version):
    return tuple(map(int, re.findall(r"\d+", version)))


def dotted(version):
    return ".".join(map(str, version))


if __name__ == "__main__":
    sys.exit(refusal())
