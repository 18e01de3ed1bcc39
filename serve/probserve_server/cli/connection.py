"""What a command calls: a server, or with `--models` the repository itself."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import click
import grpc
from click.core import ParameterSource

import probserve
from probserve_server.cli.parameters import FILE, Command
from probserve_server.cli.sources import open_repository
from probserve_server.engine.limits import Limits

_SERVER_FLAGS = ("server", "token", "tls", "tls_ca", "tls_cert", "tls_key")


def with_client(command: Command, lists_versions: bool = False) -> Command:
    """Adds the options that reach the models, and passes the command a `client`.

    `lists_versions` is for a command that tells of all a model's versions, and uses none.
    """

    @click.option(
        "--models",
        "location",
        metavar="DIR",
        help="Use no server, but this repository: a folder, s3:// or gs://.",
    )
    @click.option(
        "--server",
        default="localhost:50051",
        metavar="HOST:PORT",
        envvar="PROBSERVE_SERVER",
        help="The server to call.",
    )
    @click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="A deadline for each call.",
    )
    @click.option("--token", envvar="PROBSERVE_TOKEN", show_envvar=True, help="A bearer token.")
    @click.option("--tls", is_flag=True, help="Use TLS, and trust the system's authorities.")
    @click.option("--tls-ca", type=FILE, help="Use TLS, and trust this PEM file.")
    @click.option("--tls-cert", type=FILE, help="This client's PEM certificate, for mutual TLS.")
    @click.option("--tls-key", type=FILE, help="Its PEM key.")
    @functools.wraps(command)
    def connected(location: str | None, timeout: float | None, **arguments: Any) -> None:
        flags = [arguments.pop(name) for name in _SERVER_FLAGS]
        with (
            _remote(timeout, *flags)
            if location is None
            else _local(location, timeout, lists_versions)
        ) as client:
            command(client, **arguments)

    return connected


@contextmanager
def _remote(
    timeout: float | None, server: str, token: str | None, wants_tls: bool, *files: Any
) -> Iterator[probserve.Client]:
    tls = probserve.Tls(*files) if any(files) else wants_tls
    with probserve.Client(server, token=token, tls=tls, timeout=timeout, retry_for=2) as client:
        try:
            yield client
        except probserve.Error as error:
            if error.code is not grpc.StatusCode.UNAVAILABLE:
                raise
            raise click.ClickException(
                f"no server is ready at {server}; start one with `probserve serve`, name another "
                f"with --server, or do without one with --models DIR ({error.message})"
            ) from None


@contextmanager
def _local(location: str, timeout: float | None, lists_versions: bool) -> Iterator[object]:
    context = click.get_current_context()
    for name in _SERVER_FLAGS:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            flag = name.replace("_", "-")
            raise click.UsageError(f"--models uses no server, so it cannot go with --{flag}")
    if not location:
        raise click.BadParameter("got nothing; expected a folder", param_hint="--models")

    from probserve_server.local.client import LocalClient

    with ExitStack() as cleanup:
        repository = open_repository(location, {}, None, Limits.max_bundle_bytes, cleanup)
        yield cleanup.enter_context(closing(LocalClient(repository, timeout, lists_versions)))
