"""`probserve serve`: its flags."""

import dataclasses
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

from probserve_server.cli.banner import announce
from probserve_server.cli.parameters import FILE, PATH, Command
from probserve_server.cli.sources import named_folders, open_repository
from probserve_server.engine.limits import Limits
from probserve_server.server.config import ServerConfig
from probserve_server.telemetry import logs
from probserve_server.transport.http.cors import canonical_origin
from probserve_server.transport.ops import OpsServer

_PORT = click.IntRange(0, 65535)
_SECONDS = click.FloatRange(0, 1e6)
_LIMITS = {
    "max_message_bytes": "The largest request or answer.",
    "max_call_rows": "Rows or tokens in one call.",
    "max_queue_calls": "Unfinished calls to one model.",
    "max_queue_rows": "Rows or tokens in one model's unfinished calls.",
    "max_queue_bytes": "Their requests and answers, in bytes.",
    "max_queue_seconds": "Their estimated time.",
    "max_total_rows": "Rows or tokens in all unfinished calls.",
    "max_total_bytes": "All the memory that callers can make the server take.",
    "max_kv_cache_bytes": "The KV cache of each version of a Transformer.",
    "max_bundle_bytes": "The largest bundle to load.",
}


def _flag(name: str, *declarations: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that can also be set by a `PROBSERVE_*` variable."""
    variable = "PROBSERVE_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *declarations, envvar=variable, show_envvar=True, **settings)


def device_flag(meaning: str) -> Callable[[Command], Command]:
    return _flag("--device", "devices", multiple=True, metavar="[NAME=]DEVICE", help=meaning)


def _limit_flags(command: Command) -> Command:
    for field in reversed(dataclasses.fields(Limits)):
        most = 2000 << 20 if field.name == "max_message_bytes" else None
        is_time = field.type is float
        flag = "--" + field.name.replace("_", "-")
        command = _flag(
            flag,
            type=click.FloatRange(0.001, 1e9) if is_time else click.IntRange(1, most),
            metavar="SECONDS" if is_time else "N",
            default=field.default,
            help=_LIMITS[field.name],
        )(command)
    return command


def _read_origins(_context: object, _option: object, given: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(map(canonical_origin, given))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@_flag(
    "--models",
    "location",
    metavar="DIR",
    help="A repository, DIR/NAME/VERSION: a folder, s3:// or gs://.",
)
@_flag(
    "--model",
    "sources",
    multiple=True,
    metavar="NAME=SOURCE",
    help="A bundle, hf://owner/name, or any source that describes itself. Repeatable.",
)
@_flag(
    "--require",
    "required",
    multiple=True,
    metavar="NAME",
    help="Not ready without this model. Repeatable.",
)
@_flag(
    "--poll",
    type=click.FloatRange(0.01),
    default=1.0,
    metavar="SECONDS",
    help="How often to look for new versions.",
)
@_flag(
    "--cache",
    type=PATH,
    metavar="DIR",
    help="For downloaded versions.  [default: a temporary folder]",
)
@_flag("--host", default="127.0.0.1", help="The address to listen on.")
@_flag("--port", type=_PORT, default=50051, metavar="PORT", help="For gRPC; 0 picks a free one.")
@_flag("--http-port", type=_PORT, metavar="PORT", help="For HTTP and JSON.  [default: off]")
@_flag(
    "--http-origin",
    "http_origins",
    multiple=True,
    metavar="ORIGIN",
    callback=_read_origins,
    help="Let browsers on this origin call, such as https://app.example.com, or *. Repeatable.",
)
@_flag(
    "--ops-port", type=_PORT, default=9464, metavar="PORT", help="For /metrics, /livez and /readyz."
)
@device_flag("cpu, gpu or gpu:N, for all models or one. Repeatable.  [default: a GPU, if any]")
@_flag(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="For computing.  [default: the usable cores]",
)
@_flag(
    "--drain-delay",
    type=_SECONDS,
    default=0.0,
    metavar="SECONDS",
    help="After SIGTERM, how long to go on serving while not ready.",
)
@_flag(
    "--drain-timeout",
    type=_SECONDS,
    default=20.0,
    metavar="SECONDS",
    help="How long accepted calls then have to finish.",
)
@_flag(
    "--log-format",
    type=click.Choice(["auto", "text", "json"]),
    default="auto",
    help="auto is text on a terminal.",
)
@_flag("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@_flag(
    "--max-connection-age",
    type=click.FloatRange(0.1, 2e6),
    default=60.0,
    metavar="SECONDS",
    help="Clients then reconnect, and find new replicas.",
)
@_flag(
    "--stall-timeout",
    type=click.FloatRange(0.1, 2e6),
    default=15.0,
    metavar="SECONDS",
    help="A request ends when its caller stops sending or reading for this long.",
)
@_flag("--tls-cert", type=FILE, help="PEM certificate chain. Turns TLS on.")
@_flag("--tls-key", type=FILE, help="Its PEM key.")
@_flag("--tls-client-ca", type=FILE, help="Require client certificates signed by this.")
@_flag("--tokens", type=FILE, help="Require a bearer token. One NAME TOKEN a line.")
@_flag("--otlp-endpoint", metavar="URL", help="Send traces here, by OTLP over HTTP.")
@_flag("--decision-log", type=PATH, metavar="DIR", help="Write each policy sample here.")
@_flag(
    "--decision-log-bytes",
    type=click.IntRange(1),
    default=64 << 20,
    metavar="N",
    help="Start a new file after this size.",
)
@_flag(
    "--decision-log-files",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Keep only this run's last files; 0 keeps all.",
)
@_limit_flags
def serve(
    location: str | None,
    sources: tuple[str, ...],
    cache: Path | None,
    log_format: str,
    log_level: str,
    **flags: Any,
) -> None:
    """Serve models over gRPC and HTTP. With neither --models nor --model, serve the demo models."""
    if bool(flags["tls_cert"]) != bool(flags["tls_key"]) or (
        flags["tls_client_ca"] and not flags["tls_cert"]
    ):
        raise click.UsageError("TLS needs both --tls-cert and --tls-key")
    if flags["http_origins"] and flags["http_port"] is None:
        raise click.UsageError("--http-origin needs --http-port")
    limits = Limits(**{name: flags.pop(name) for name in _LIMITS})
    is_demo = not (location or sources)
    _hide_unwanted_gpus(flags["devices"])
    with ExitStack() as cleanup:
        _exit_on_signals(cleanup)
        # Liveness starts here, before the seconds that importing and TensorFlow take.
        ops = OpsServer(flags["host"], flags["ops_port"])
        cleanup.callback(ops.close)
        named = named_folders(sources, cleanup)
        repository = open_repository(location, named, cache, limits.max_bundle_bytes, cleanup)
        logs.configure(log_format, log_level)

        from probserve_server.server.lifecycle import run

        config = ServerConfig(repository, tuple(named), limits, **flags)
        run(config, ops, cleanup, partial(announce, config, is_demo))


def _hide_unwanted_gpus(choices: tuple[str, ...]) -> None:
    """TensorFlow opens every GPU that it sees, even for a CPU model, and fails if one is broken."""
    chosen = dict(choice.rpartition("=")[::2] for choice in choices)
    if "" in chosen and all(device.lower().startswith("cpu") for device in chosen.values()):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def _exit_on_signals(cleanup: ExitStack) -> None:
    """Until the event loop takes over. As a container's first process, it would ignore SIGTERM."""

    def leave(*_: object) -> None:
        cleanup.close()
        os._exit(0)  # An exception might be swallowed by the import that it interrupts.

    for number in (signal.SIGTERM, signal.SIGINT):
        cleanup.callback(signal.signal, number, signal.signal(number, leave))
