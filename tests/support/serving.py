"""Adding models to a running server, which polls its repository."""

from dataclasses import dataclass
from pathlib import Path

from probserve import Client
from probserve_server.bundle import layout
from tests.support.server import cli, wait_for


@dataclass(frozen=True)
class Deployment:
    repository: Path
    address: str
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
