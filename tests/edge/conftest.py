"""Two servers with short time limits, which must end each test clean."""

import pytest

from probserve_server.server.config import DEMO
from tests.edge.calls import MAX_MESSAGE_BYTES, MIXTURE
from tests.support.http2 import Peer
from tests.support.memory import wait_until_nothing_is_held
from tests.support.server import Server, cli


@pytest.fixture(scope="package")
def edge_servers(tmp_path_factory):
    """They start side by side. The second has tokens, and ages its connections at once."""
    folder = tmp_path_factory.mktemp("http2")
    cli("import", "mixture", MIXTURE.write(folder / "m.json"), "--to", folder / "models/mix")
    (folder / "tokens").write_text("ada sesame\n")
    flags = ("--models", folder / "models", "--max-message-bytes", MAX_MESSAGE_BYTES)
    first = Server(*flags, "--model", f"lm={DEMO / 'lm'}", "--stall-timeout", 1)
    second = Server(*flags, "--tokens", folder / "tokens", "--max-connection-age", 0.3)
    try:
        with first:
            yield first, second.__enter__()
    finally:
        second.__exit__()


def checked(server):
    logged = len(server.log())
    yield server
    wait_until_nothing_is_held(server)
    assert [entry for entry in server.log()[logged:] if entry["level"] == "error"] == []


@pytest.fixture
def impatient(edge_servers):
    yield from checked(edge_servers[0])


@pytest.fixture
def guarded(edge_servers):
    yield from checked(edge_servers[1])


@pytest.fixture
def peer(impatient):
    with Peer(impatient) as connected:
        yield connected
