"""A server's life, from its parts to its shutdown. Importing this starts TensorFlow."""

import asyncio
import gc
import logging
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import click

from probserve_server.cli.settings import DEMO, Settings
from probserve_server.compute.cores import usable_cores
from probserve_server.compute.counter import RequestCounter
from probserve_server.compute.devices import Device, choose_device
from probserve_server.errors import FileError
from probserve_server.rpc.inference import InferenceServicer
from probserve_server.rpc.server import RpcServer, address
from probserve_server.runtime.dispatcher import Dispatcher
from probserve_server.runtime.manager import Manager
from probserve_server.runtime.repository import Repository
from probserve_server.telemetry.metrics import Metrics
from probserve_server.telemetry.ops import OpsServer

try:
    from uvloop import run as run_loop
except ImportError:
    from asyncio import run as run_loop  # type: ignore[assignment]

_log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    run_loop(_serve(settings))


async def _serve(settings: Settings) -> None:
    await _Server(settings).run()


class _Server:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._threads = settings.threads or usable_cores()
        device_for = _devices(settings.devices, self._threads)
        counter = RequestCounter(self._threads)
        metrics = Metrics(counter)
        repository = Repository(settings.repository, settings.named)
        self._manager = Manager(repository, device_for, settings.limits, counter, metrics)
        self._catalog = self._manager.catalog
        self._dispatcher = Dispatcher(self._catalog, settings.limits, metrics)
        servicer = InferenceServicer(self._dispatcher, self._catalog, counter, settings.limits)
        self._rpc = RpcServer(servicer, settings.limits, metrics.grpc)
        self._ops = OpsServer(settings.host, settings.ops_port)
        self._ops.registry = metrics.registry
        self._ops.is_ready = lambda: self._ready
        self._ready = False

    async def run(self) -> None:
        settings = self._settings
        port = await self._rpc.start(settings.host, settings.port)
        fields = {"port": port, "ops_port": self._ops.port, "threads": self._threads}
        _log.info(
            "listening on %s, with %d threads",
            address(settings.host, port),
            self._threads,
            extra=fields,
        )
        serving = asyncio.create_task(self._load_and_serve(port))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        await asyncio.wait([serving])
        await self._shut_down(settings.drain_delay if self._ready else 0)
        if not serving.cancelled():
            serving.result()

    async def _load_and_serve(self, port: int) -> None:
        await self._manager.reconcile()
        for name in self._settings.named:
            for failed in self._catalog.entry(name).failed.values():
                if not self._catalog.entry(name).default:
                    raise FileError(f"--model {name}: {failed.error}")
        # What exists now lives for good, and a full collection over it would stall calls.
        gc.collect()
        gc.freeze()
        await self._set_ready(self._can_serve())
        self._announce(port)
        await asyncio.Event().wait()

    def _can_serve(self) -> bool:
        serving = {name for name, entry in self._catalog.entries.items() if entry.default}
        return bool(serving) and serving.issuperset(self._settings.required)

    async def _set_ready(self, ready: bool) -> None:
        self._ready = ready
        await self._rpc.set_ready(ready)

    async def _shut_down(self, delay: float) -> None:
        _log.info("shutting down")
        await self._set_ready(False)
        await asyncio.sleep(delay)
        await self._rpc.stop(self._settings.drain_timeout)

    def _announce(self, port: int) -> None:
        host = self._settings.host
        names = sorted(name for name, entry in self._catalog.entries.items() if entry.default)
        where = address(host, port)
        if self._ready:
            click.echo(f"probserve is serving {', '.join(names)} on {where}")
        else:
            lacking = ", ".join(sorted(set(self._settings.required) - set(names))) or "any model"
            click.echo(f"probserve is listening on {where}, but is not ready without {lacking}")
        click.echo(f"Metrics: http://{address(host, self._ops.port)}/metrics")
        server = "" if (host, port) == ("127.0.0.1", 50051) else f" --server {where}"
        if self._settings.repository == DEMO:
            click.echo(f'Try: {_command()} sample lm --prompt "And God said" -n 3{server}')
        elif self._ready:
            click.echo(f"Try: {_command()} models{server}")


def _command() -> str:
    """This program, as the user can call it: by name if it is on the PATH."""
    program = Path(sys.argv[0])
    if program.name != "probserve" or shutil.which("probserve") == str(program.absolute()):
        return "probserve"
    return str(program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program)


def _devices(choices: tuple[str, ...], threads: int) -> Callable[[str], Device]:
    """Each model's device, from flags such as `cpu` and `lm=gpu:1`."""
    names = {"": "auto"} | {
        choice.rpartition("=")[0]: choice.rpartition("=")[2] for choice in choices
    }
    devices = {model: choose_device(name, threads) for model, name in names.items()}
    return lambda model: devices.get(model, devices[""])
