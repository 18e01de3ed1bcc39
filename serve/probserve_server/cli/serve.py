"""`probserve serve`: its flags, and what they say to serve."""

import dataclasses
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from probserve_server.bundle import layout, writing
from probserve_server.cli.parameters import PATH, Command, assignment
from probserve_server.cli.settings import DEMO, Settings
from probserve_server.errors import FileError
from probserve_server.importers.checkpoint import is_checkpoint
from probserve_server.importers.detect import import_any
from probserve_server.limits import Limits
from probserve_server.telemetry import logs

_PORT = click.IntRange(0, 65535)
_SECONDS = click.FloatRange(0, 1e6)
_LIMITS = {
    "max_message_bytes": "The largest request or answer.",
    "max_call_rows": "Rows or tokens in one call.",
    "max_queue_calls": "Unfinished calls to one model.",
    "max_queue_rows": "Rows or tokens in one model's unfinished calls.",
    "max_queue_bytes": "Their requests and answers, in bytes.",
    "max_total_rows": "Rows or tokens in all unfinished calls.",
    "max_total_bytes": "Their requests and answers, in bytes.",
    "max_bundle_bytes": "The largest bundle to load.",
}


def _flag(name: str, *declarations: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that can also be set by a `PROBSERVE_*` variable."""
    variable = "PROBSERVE_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *declarations, envvar=variable, show_envvar=True, **settings)


def _limit_flags(command: Command) -> Command:
    for field in reversed(dataclasses.fields(Limits)):
        most = 2000 << 20 if field.name == "max_message_bytes" else None
        flag = "--" + field.name.replace("_", "-")
        command = _flag(
            flag,
            type=click.IntRange(1, most),
            metavar="N",
            default=field.default,
            help=_LIMITS[field.name],
        )(command)
    return command


@click.command()
@_flag("--models", "repository", type=PATH, metavar="DIR", help="A repository: DIR/NAME/VERSION.")
@_flag(
    "--model",
    "sources",
    multiple=True,
    metavar="NAME=SOURCE",
    help="A bundle, language-model checkpoint or mixture file, as it lies. Repeatable.",
)
@_flag(
    "--require",
    "required",
    multiple=True,
    metavar="NAME",
    help="Not ready without this model. Repeatable.",
)
@_flag("--host", default="127.0.0.1", help="The address to listen on.")
@_flag("--port", type=_PORT, default=50051, metavar="PORT", help="For gRPC; 0 picks a free one.")
@_flag(
    "--ops-port", type=_PORT, default=9464, metavar="PORT", help="For /metrics, /livez and /readyz."
)
@_flag(
    "--device",
    "devices",
    multiple=True,
    metavar="[NAME=]DEVICE",
    help="cpu, gpu or gpu:N, for all models or one. Repeatable.  [default: a GPU, if any]",
)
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
@_limit_flags
def serve(
    repository: Path | None, sources: tuple[str, ...], log_format: str, log_level: str, **flags: Any
) -> None:
    """Serve models over gRPC. With neither --models nor --model, serve the demo models."""
    if repository is not None and not repository.is_dir():
        raise FileError(f"--models: {repository} is not a folder")
    if repository is not None and (
        layout.versions(repository) or (repository / layout.MANIFEST).exists()
    ):
        raise FileError(
            f"{repository} is one model, not a repository; serve it with --model NAME={repository}"
        )
    limits = Limits(**{name: flags.pop(name) for name in _LIMITS})
    with ExitStack() as cleanup:
        named = _named_folders(sources, cleanup)
        settings = Settings(repository or (None if named else DEMO), named, limits, **flags)
        logs.configure(log_format, log_level)

        from probserve_server.cli.lifecycle import run

        run(settings)


def _named_folders(sources: tuple[str, ...], cleanup: ExitStack) -> dict[str, Path]:
    """A folder for each `--model`. A foreign source is imported into a temporary one."""
    folders: dict[str, Path] = {}
    for text in sources:
        name, value = assignment(text, "--model", "NAME=SOURCE")
        if layout.check_name(name) in folders:
            raise click.BadParameter(f"{name!r} is given twice", param_hint="--model")
        source = Path(value).expanduser()
        if _holds_bundles(source):
            folders[name] = source
        else:
            folders[name] = Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(prefix="probserve-")), name
            )
            writing.publish(import_any(source), folders[name])
    return folders


def _holds_bundles(source: Path) -> bool:
    if (source / layout.MANIFEST).exists():
        return True
    return source.is_dir() and bool(layout.versions(source)) and not is_checkpoint(source)
