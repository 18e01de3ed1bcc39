"""A server's life, from its parts to its shutdown. Importing this starts TensorFlow."""

import asyncio
import gc
import logging
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from probserve_server.cli.assembly import Parts
from probserve_server.cli.settings import Settings
from probserve_server.errors import FileError, as_failure
from probserve_server.rpc.server import address
from probserve_server.telemetry.ops import OpsServer

try:
    from uvloop import run as run_loop
except ImportError:
    from asyncio import run as run_loop  # type: ignore[assignment]

_log = logging.getLogger(__name__)

# How long a thread may keep Python's lock from another. The default, 5 ms, is ten policy calls.
_SWITCH_SECONDS = 0.0005


def run(settings: Settings, ops: OpsServer, cleanup: ExitStack) -> None:
    """Serves until SIGTERM or SIGINT, then closes `cleanup` and ends the process."""

    async def serve() -> None:
        await _Server(settings, Parts(settings, cleanup), ops).run(cleanup)

    run_loop(serve())


class _Server:
    def __init__(self, settings: Settings, parts: Parts, ops: OpsServer) -> None:
        self._settings = settings
        self._parts = parts
        self._catalog = parts.manager.catalog
        self._ready = False
        self._ops = ops
        ops.registry = parts.metrics.registry
        ops.is_ready = lambda: self._ready

    async def run(self, cleanup: ExitStack) -> None:
        settings, parts = self._settings, self._parts
        port = await parts.rpc.start(settings.host, settings.port)
        serving = asyncio.create_task(self._load_and_watch(port))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        fields = {"port": port, "ops_port": self._ops.port, "threads": parts.threads}
        _log.info(
            "listening on %s, with %d threads",
            address(settings.host, port),
            parts.threads,
            extra=fields,
        )
        await asyncio.wait([serving])
        await self._shut_down(settings.drain_delay if self._ready else 0)
        cleanup.close()
        if not serving.cancelled() and isinstance(error := serving.exception(), Exception):
            click.echo(f"Error: {as_failure(error)}", err=True)
        # See `RpcServer.drain`. Nor should the exit wait for a load that is under way.
        os._exit(0 if serving.cancelled() else 1)

    async def _load_and_watch(self, port: int) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        # TensorFlow's modules live for good, and a collection that walked them would stall calls.
        gc.collect()
        gc.freeze()
        await self._refresh()
        for name in self._settings.named:
            if not (entry := self._catalog.entry(name)).default:
                reason = next((failed.error for failed in entry.failed.values()), entry.error)
                raise FileError(f"--model {name}: {reason}")
        self._announce(port)
        while True:
            await asyncio.sleep(self._settings.poll)
            try:
                await self._refresh()
            except Exception as error:  # A bug here must not stop what is serving.
                as_failure(error)

    async def _refresh(self) -> None:
        if self._parts.tokens:
            await asyncio.to_thread(self._parts.tokens.reload)
        await self._parts.manager.reconcile()
        serving = self._catalog.serving
        if (ready := bool(serving) and serving.issuperset(self._settings.required)) != self._ready:
            await self._set_ready(ready)

    async def _set_ready(self, ready: bool) -> None:
        _log.info("ready" if ready else "not ready")
        self._ready = ready
        self._parts.metrics.ready.set(ready)
        await self._parts.rpc.set_ready(ready)

    async def _shut_down(self, delay: float) -> None:
        _log.info("shutting down")
        await self._set_ready(False)
        await asyncio.sleep(delay)
        if not await self._parts.rpc.drain(self._settings.drain_timeout):
            _log.warning("--drain-timeout passed; the unfinished calls get UNAVAILABLE")

    def _announce(self, port: int) -> None:
        host = self._settings.host
        names = sorted(self._catalog.serving)
        where = address(host, port)
        if self._ready:
            click.echo(f"probserve is serving {', '.join(names)} on {where}")
        else:
            lacking = ", ".join(sorted(set(self._settings.required) - set(names))) or "any model"
            click.echo(f"probserve is listening on {where}, but is not ready without {lacking}")
        click.echo(f"Metrics: http://{address(host, self._ops.port)}/metrics")
        server = "" if (host, port) == ("127.0.0.1", 50051) else f" --server {where}"
        if self._settings.is_demo:
            click.echo(f'Try: {_command()} sample lm --prompt "And God said" -n 3{server}')
        elif self._ready:
            click.echo(f"Try: {_command()} models{server}")


def _command() -> str:
    """This program, as the user can call it: by name if it is on the PATH."""
    program = Path(sys.argv[0])
    if program.name != "probserve" or shutil.which("probserve") == str(program.absolute()):
        return "probserve"
    return str(program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program)
