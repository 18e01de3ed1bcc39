"""What `probserve serve` prints once it has tried its models."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from probserve_server.server.config import ServerConfig
from probserve_server.transport.sockets import address

if TYPE_CHECKING:
    from probserve_server.server.lifecycle import Started


def announce(config: ServerConfig, is_demo: bool, started: "Started") -> None:
    host, where = config.host, address(config.host, started.port)
    if started.is_ready:
        click.echo(f"probserve is serving {', '.join(started.models)} on {where}")
    else:
        lacking = ", ".join(sorted(set(config.required) - set(started.models))) or "any model"
        click.echo(f"probserve is listening on {where}, but is not ready without {lacking}")
    click.echo(f"Metrics: http://{address(host, started.ops_port)}/metrics")
    server = "" if (host, started.port) == ("127.0.0.1", 50051) else f" --server {where}"
    if is_demo:
        click.echo(f'Try: {_command()} sample lm --prompt "And God said" -n 3{server}')
    elif started.is_ready:
        click.echo(f"Try: {_command()} models{server}")


def _command() -> str:
    """This program, as the user can call it: by name if it is on the PATH."""
    program = Path(sys.argv[0])
    if program.name != "probserve" or shutil.which("probserve") == str(program.absolute()):
        return "probserve"
    return str(program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program)
