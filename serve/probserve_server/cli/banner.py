"""What `probserve serve` prints once it has tried its models."""

import logging
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from probserve_server.server.config import ServerConfig
from probserve_server.transport.sockets import address

if TYPE_CHECKING:
    from probserve_server.server.lifecycle import Started

_log = logging.getLogger(__name__)


def announce(config: ServerConfig, is_demo: bool, started: "Started") -> None:
    _warn_of_unused_devices(config.devices, started.models)
    host, ports = config.host, started.ports
    where = address(host, ports.port)
    if started.is_ready:
        click.echo(f"probserve is serving {', '.join(started.models)} on {where}")
    else:
        lacking = ", ".join(sorted(set(config.required) - set(started.models))) or "any model"
        click.echo(f"probserve is listening on {where}, but is not ready without {lacking}")
    if ports.http_port:
        scheme = "https" if config.tls_cert else "http"
        click.echo(f"HTTP: {scheme}://{address(host, ports.http_port)}/v1/models")
    click.echo(f"Metrics: http://{address(host, ports.ops_port)}/metrics")
    server = "" if (host, ports.port) == ("127.0.0.1", 50051) else f" --server {where}"
    if is_demo:
        click.echo(f'Try: {_command()} sample lm --prompt "And God said" -n 3{server}')
    elif started.is_ready:
        click.echo(f"Try: {_command()} models{server}")


def _warn_of_unused_devices(choices: tuple[str, ...], models: list[str]) -> None:
    """A misspelt name would leave its model on another device. It may also be yet to come."""
    for choice in choices:
        if (name := choice.rpartition("=")[0]) and name not in models:
            _log.warning("--device %s has no effect so far: no model %r is serving", choice, name)


def _command() -> str:
    """This program, as the user can call it: by name if it is on the PATH."""
    program = Path(sys.argv[0])
    if program.name != "probserve" or shutil.which("probserve") == str(program.absolute()):
        return "probserve"
    return str(program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program)
