"""A server's parts, put together from its settings. Importing this starts TensorFlow."""

from collections.abc import Callable
from contextlib import ExitStack

from probserve_server.cli.settings import Settings
from probserve_server.compute.cores import usable_cores
from probserve_server.compute.counter import RequestCounter
from probserve_server.compute.devices import Device, choose_device
from probserve_server.rpc.inference import InferenceServicer
from probserve_server.rpc.server import Edge, RpcServer
from probserve_server.rpc.tls import server_credentials
from probserve_server.rpc.tokens import Tokens
from probserve_server.runtime.dispatcher import Dispatcher
from probserve_server.runtime.loader import Loader
from probserve_server.runtime.manager import Manager
from probserve_server.telemetry.decision_log import DecisionLog
from probserve_server.telemetry.instruments import Instruments
from probserve_server.telemetry.metrics import Metrics


class Parts:
    """Made on the event loop. What must be flushed at the end is added to `cleanup`."""

    def __init__(self, settings: Settings, cleanup: ExitStack) -> None:
        limits = settings.limits
        self.threads = settings.threads or usable_cores()
        loader = Loader(
            settings.repository, _devices(settings.devices, self.threads), limits.max_bundle_bytes
        )
        self.tokens = Tokens(settings.tokens) if settings.tokens else None
        credentials = None
        if settings.tls_cert and settings.tls_key:
            credentials = server_credentials(
                settings.tls_cert, settings.tls_key, settings.tls_client_ca
            )
        instruments = _instruments(settings, self.threads, cleanup)
        self.metrics = instruments.metrics
        self.manager = Manager(loader, limits, instruments)
        catalog = self.manager.catalog
        servicer = InferenceServicer(
            Dispatcher(catalog, limits, self.metrics), catalog, instruments.counter, limits
        )
        edge = Edge(
            credentials, self.tokens, bool(settings.otlp_endpoint), settings.max_connection_age
        )
        self.rpc = RpcServer(servicer, limits, self.metrics.grpc, edge)


def _instruments(settings: Settings, threads: int, cleanup: ExitStack) -> Instruments:
    counter = RequestCounter(threads)
    instruments = Instruments(counter, Metrics(counter))
    if settings.tokens:
        instruments.recorders.append(instruments.record_usage)
    if settings.otlp_endpoint:
        from probserve_server.telemetry.traces import Traces

        traces = Traces(settings.otlp_endpoint)
        instruments.recorders.append(traces.record)
        cleanup.callback(traces.close)
    if settings.decision_log:
        sizes = settings.decision_log_bytes, settings.decision_log_files
        decisions = DecisionLog(settings.decision_log, *sizes, instruments.metrics)
        instruments.recorders.append(decisions.record)
        cleanup.callback(decisions.close)
    return instruments


def _devices(choices: tuple[str, ...], threads: int) -> Callable[[str], Device]:
    """Each model's device, from flags such as `cpu` and `lm=gpu:1`."""
    names = {"": "auto"} | {c.rpartition("=")[0]: c.rpartition("=")[2] for c in choices}
    devices = {model: choose_device(name, threads) for model, name in names.items()}
    return lambda model: devices.get(model, devices[""])
