"""Adding models to the session's server, which polls its repository."""

from probserve import Error
from tests.support.server import cli, wait_for


def serve_imports(client, repository, kind, imports):
    """`imports` maps each model's name to its source and flags. Returns once all are serving."""
    for name, arguments in imports.items():
        cli("import", kind, *arguments, "--to", repository / name)
    for name in imports:
        wait_for(lambda name=name: _is_serving(client, name), 120)


def _is_serving(client, name):
    try:
        return any(version.state == "serving" for version in client.model(name).versions)
    except Error:
        return False
