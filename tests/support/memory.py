"""What a server holds, as its kernel and its own gauge tell it."""

import re
from pathlib import Path

import pytest

from tests.support.server import wait_for

MIB = 1 << 20


class PeakMemory:
    """Forgets the process's peak so far. Memory that it then takes, however briefly, is seen."""

    def __init__(self, server):
        assert server.process.poll() is None, "the server has ended"
        self._folder = Path("/proc", str(server.process.pid))
        try:
            (self._folder / "clear_refs").write_text("5")
        except OSError:
            pytest.skip("needs Linux's resettable peak of resident memory")
        self.start = self.peak

    @property
    def peak(self):
        status = (self._folder / "status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10

    @property
    def growth(self):
        return self.peak - self.start


def wait_until_nothing_is_held(server):
    wait_for(lambda: server.metric("probserve_held_bytes") == 0)
