"""Adding models to the session's server, which polls its repository."""

from probserve_server.bundle import layout
from tests.support.server import cli, wait_for


def serve_imports(client, repository, kind, imports):
    """`imports` maps each model's name to its source and flags. Returns once all are serving."""
    for name, arguments in imports.items():
        cli("import", kind, *arguments, "--to", repository / name)
    wait_until_served(client, repository, *imports)


def wait_until_served(client, repository, *names):
    newest = {(name, max(layout.versions(repository / name))) for name in names}
    wait_for(lambda: newest <= {(model.name, model.version) for model in client.models()}, 120)
