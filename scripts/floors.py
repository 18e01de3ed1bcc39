"""`floors.py EXTRA,EXTRA` prints constraints that hold every dependency at its floor."""

import re
import sys
import tomllib
from pathlib import Path


def floors(project: dict, extras: list[str]) -> list[str]:
    optional = [line for extra in extras for line in project["optional-dependencies"][extra]]
    return [_at_floor(line) for line in [*project["dependencies"], *optional]]


def _at_floor(requirement: str) -> str:
    found = re.match(r"([\w.-]+)[^;]*?>=\s*([\d.]+)[^;]*(;.*)?", requirement)
    if found is None:
        sys.exit(f"pyproject.toml gives no floor for {requirement}")
    return "{}=={}{}".format(*found.groups(""))


if __name__ == "__main__":
    pyproject = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    print(*floors(pyproject["project"], sys.argv[1].split(",")), sep="\n")
