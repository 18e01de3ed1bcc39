"""A server's life, from its parts to its shutdown. Importing this starts TensorFlow."""

import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import uvloop

from probserve_server.compute.allocator import keep_no_block_over
from probserve_server.errors import FileError, as_failure
from probserve_server.server.config import ServerConfig
from probserve_server.server.wiring import Components
from probserve_server.transport.ops import OpsServer
from probserve_server.transport.server import drain
from probserve_server.transport.sockets import address

_log = logging.getLogger(__name__)

# How long a thread may keep Python's lock from another. The default, 5 ms, is ten policy calls.
_SWITCH_SECONDS = 0.0005
# New objects between collections. Calls in flight pass the default of 700 on every batch, and
# collecting them took a tenth of the time of a JSON call.
_COLLECTION_THRESHOLD = 10_000
# A long --poll spares a bucket, and is no reason to honour a revoked token for longer.
_TOKENS_SECONDS = 1.0
# Buffered records get what is left of --drain-timeout, and at least this.
_FLUSH_SECONDS = 3.0


class Ports(NamedTuple):
    port: int
    http_port: int | None
    ops_port: int


class Started(NamedTuple):
    """A server that has tried all the models that it found at its start."""

    ports: Ports
    models: list[str]
    is_ready: bool


def run(
    config: ServerConfig, ops: OpsServer, cleanup: ExitStack, announce: Callable[[Started], None]
) -> None:
    """Serves until SIGTERM or SIGINT, then closes `cleanup` and ends the process."""
    keep_no_block_over(config.limits.max_idle_block_bytes)

    async def serve() -> None:
        await _Server(config, Components(config, cleanup), ops, announce).run(cleanup)

    uvloop.run(serve())


class _Server:
    def __init__(
        self,
        config: ServerConfig,
        parts: Components,
        ops: OpsServer,
        announce: Callable[[Started], None],
    ) -> None:
        self._announce = announce
        self._config = config
        self._parts = parts
        self._catalog = parts.catalog
        self._ready = False
        self._stopping = False
        self._tried = asyncio.Event()
        self._watchers: list[asyncio.Task[None]] = []
        self._ops = ops
        parts.manager.on_change = self._check_readiness
        ops.registry = parts.metrics.registry
        ops.is_ready = lambda: self._ready

    async def run(self, cleanup: ExitStack) -> None:
        config, parts = self._config, self._parts
        ports = await self._listen()
        if tokens := parts.tokens:  # This goes on while the server loads, and while it drains.
            pause = min(config.poll, _TOKENS_SECONDS)
            reload = partial(asyncio.to_thread, tokens.reload)
            self._watchers.append(asyncio.create_task(_repeat(reload, pause)))
        serving = asyncio.create_task(self._load_and_watch(ports))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        fields = ports._asdict() | {"threads": parts.threads}
        _log.info(
            "listening on %s, with %d threads",
            address(config.host, ports.port),
            parts.threads,
            extra=fields,
        )
        await asyncio.wait([serving])
        await self._shut_down(config.drain_delay if self._ready else 0)
        # The loop stands still from here, so no call is answered after its records are counted.
        cleanup.close()
        if not serving.cancelled() and isinstance(error := serving.exception(), Exception):
            print(f"Error: {as_failure(error)}", file=sys.stderr, flush=True)
        # The exit must not wait for a load or a step that is under way.
        os._exit(0 if serving.cancelled() else 1)

    async def _listen(self) -> Ports:
        config, http = self._config, self._parts.http
        port = await self._parts.grpc.start(config.host, config.port)
        http_port = await http.start(config.host, config.http_port or 0) if http else None
        return Ports(port, http_port, self._ops.port)

    async def _load_and_watch(self, ports: Ports) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        # TensorFlow's modules live for good, and a collection that walked them would stall calls.
        gc.collect()
        gc.freeze()
        gc.set_threshold(_COLLECTION_THRESHOLD)
        reconcile = self._parts.manager.reconcile
        await reconcile()
        self._check_readiness()
        await asyncio.gather(self._start(ports), _repeat(reconcile, self._config.poll))

    async def _start(self, ports: Ports) -> None:
        await self._tried.wait()
        for name in self._config.named:
            if not (entry := self._catalog.entry(name)).default:
                reason = next((failed.error for failed in entry.failed.values()), entry.error)
                raise FileError(f"--model {name}: {reason or 'its files are changing'}")
        self._announce(Started(ports, sorted(self._catalog.serving), self._ready))

    def _check_readiness(self) -> None:
        """A ready server stays so while it loads a new model. Any other first tries them all."""
        if self._stopping:
            return
        if tried := all(entry.tried for entry in self._catalog.entries.values()):
            self._tried.set()
        serving = self._catalog.serving
        ready = bool(serving) and serving.issuperset(self._config.required)
        if ready != self._ready and (tried or not ready):
            self._set_ready(ready)

    def _set_ready(self, ready: bool) -> None:
        _log.info("ready" if ready else "not ready")
        self._ready = ready
        self._parts.metrics.ready.set(ready)
        for transport in self._parts.transports:
            transport.set_ready(ready)

    async def _shut_down(self, delay: float) -> None:
        _log.info("shutting down")
        self._stopping = True
        self._parts.manager.stop()
        self._set_ready(False)
        await asyncio.sleep(delay)
        deadline = time.monotonic() + self._config.drain_timeout
        if not await drain(self._parts.engine, self._parts.transports, self._config.drain_timeout):
            _log.warning("--drain-timeout passed; the unfinished calls get UNAVAILABLE")
        loop = asyncio.get_running_loop()
        if flushes := [loop.run_in_executor(None, flush) for flush in self._parts.flushes]:
            await asyncio.wait(flushes, timeout=max(deadline - time.monotonic(), _FLUSH_SECONDS))


async def _repeat(action: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        await asyncio.sleep(pause)
        try:
            await action()
        except Exception as error:  # A bug here must not stop what is serving.
            as_failure(error)
