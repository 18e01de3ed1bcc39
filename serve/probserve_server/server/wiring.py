"""A server's parts, put together from its configuration. Importing this starts TensorFlow."""

import ssl
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from probserve_server.compute.cores import usable_cores
from probserve_server.compute.counter import RequestCounter
from probserve_server.compute.devices import Device, choose_device
from probserve_server.engine.engine import Engine
from probserve_server.engine.loop import EventLoop
from probserve_server.repository.catalog import Catalog
from probserve_server.repository.loader import Loader
from probserve_server.repository.manager import ModelManager
from probserve_server.server.config import ServerConfig
from probserve_server.telemetry.decision_log import DecisionLog
from probserve_server.telemetry.instruments import BufferedRecorder, Instruments
from probserve_server.telemetry.metrics import Metrics
from probserve_server.transport.grpc.server import GrpcServer
from probserve_server.transport.http.server import HttpServer
from probserve_server.transport.ingress import Ingress
from probserve_server.transport.server import TransportServer
from probserve_server.transport.tls import server_context
from probserve_server.transport.tokens import Tokens


class Components:
    """Made on the event loop. What must be closed at the end is added to `cleanup`."""

    def __init__(self, config: ServerConfig, cleanup: ExitStack) -> None:
        self.threads = config.threads or usable_cores()
        devices = _devices(config.devices, self.threads)
        sizes = config.limits.max_bundle_bytes, config.limits.max_kv_cache_bytes
        loader = Loader(config.repository, devices, *sizes)
        self.tokens = Tokens(config.tokens) if config.tokens else None
        counter = RequestCounter(self.threads)
        instruments = Instruments(counter, Metrics(counter))
        self.flushes = _add_recorders(config, instruments, cleanup)
        """Each blocks until a recorder has passed on all that it holds."""
        self.metrics = instruments.metrics
        self.catalog = Catalog()
        self.engine = Engine(self.catalog, config.limits, instruments, EventLoop.running())
        self.manager = ModelManager(self.catalog, loader, self.engine, self.metrics)
        times = config.max_connection_age, config.stall_timeout
        ingress = Ingress(self.engine, *times, self.tokens, traced=bool(config.otlp_endpoint))
        self.grpc = GrpcServer(ingress, _tls(config, "h2"))
        self.http = None
        self.transports: list[TransportServer[Any]] = [self.grpc]
        if config.http_port is not None:
            self.http = HttpServer(ingress, _tls(config, "http/1.1"), config.http_origins)
            self.transports.append(self.http)


def _tls(config: ServerConfig, alpn: str) -> ssl.SSLContext | None:
    if config.tls_cert and config.tls_key:
        return server_context(config.tls_cert, config.tls_key, config.tls_client_ca, alpn)
    return None


def _add_recorders(
    config: ServerConfig, instruments: Instruments, cleanup: ExitStack
) -> list[Callable[[], None]]:
    if config.tokens:
        instruments.recorders.append(instruments.record_usage)
    buffered: list[BufferedRecorder] = []
    if config.otlp_endpoint:
        from probserve_server.telemetry.traces import Traces

        buffered.append(Traces(config.otlp_endpoint, instruments.metrics))
    if config.decision_log:
        sizes = config.decision_log_bytes, config.decision_log_files
        buffered.append(DecisionLog(config.decision_log, *sizes, instruments.metrics))
    for recorder in buffered:
        instruments.recorders.append(recorder.record)
        cleanup.callback(recorder.close)
    return [recorder.flush for recorder in buffered]


def _devices(choices: tuple[str, ...], threads: int) -> Callable[[str], Device]:
    """Each model's device, from flags such as `cpu` and `lm=gpu:1`."""
    names = {"": "auto"} | {c.rpartition("=")[0]: c.rpartition("=")[2] for c in choices}
    devices = {model: choose_device(name, threads) for model, name in names.items()}
    return lambda model: devices.get(model, devices[""])
