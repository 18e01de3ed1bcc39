"""The Python clients in a forked process: they work or say why not, and the parent is unharmed."""

import json
import subprocess
import sys

import pytest

from tests.support import cases
from tests.support.stand_in import replica

pytestmark = pytest.mark.slow

WORKS = [1]
BOTH = {"Client": WORKS, "AsyncClient": WORKS, "exit": 0}
NEITHER = {"Client": "FORKED", "AsyncClient": "FORKED", "exit": 0}
SCENARIOS = {
    "blocking": BOTH | {"old": WORKS, "parent": WORKS},
    "streaming": NEITHER
    | {"old": "FORKED", "stream": "FORKED", "parent": WORKS, "parent's stream": 2},
    "busy": {"children": [{"old": WORKS, "exit": 0}] * 5, "parent": WORKS},
    "asynchronous": NEITHER | {"old": "FORKED", "parent": WORKS},
    "closed": BOTH | {"old": WORKS},
    "foreign": NEITHER,
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_fork(scenario):
    with replica(1) as address:
        command = [sys.executable, cases.ROOT / "tests/support/forking.py", address, scenario]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=150, check=False)
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout) == SCENARIOS[scenario], ended.stderr
