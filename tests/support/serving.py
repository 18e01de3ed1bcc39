"""A server that polls its repository, with a client, and adding models to it."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from probserve import Client
from probserve_server.bundle import layout
from tests.support.server import Server, cli, wait_for


@dataclass(frozen=True)
class Deployment:
    repository: Path
    server: Server
    client: Client

    def make_model(self, name, *command):
        """Runs a command with `--to` the repository, and waits for the new version."""
        result = cli(*command, "--to", self.repository / name)
        self._wait_until_served(name)
        return result

    def import_models(self, kind, imports):
        """`imports` maps each model's name to its source and flags. Returns once all serve."""
        for name, arguments in imports.items():
            cli("import", kind, *arguments, "--to", self.repository / name)
        self._wait_until_served(*imports)

    def _wait_until_served(self, *names):
        newest = {(name, max(layout.versions(self.repository / name))) for name in names}
        wait_for(lambda: newest <= {(m.name, m.version) for m in self.client.models()}, 120)


@contextmanager
def deploy(repository, *flags):
    """The server must log no error while it runs."""
    with Server("--models", repository, "--poll", 0.25, *flags) as server:
        with Client(server.address, timeout=60) as client:
            yield Deployment(repository, server, client)
        assert [entry for entry in server.log() if entry["level"] == "error"] == []
