"""What `--models` and `--model` say to serve, as a repository."""

from contextlib import ExitStack, closing
from pathlib import Path

import click

from probserve_server.bundle import layout
from probserve_server.cli.parameters import assignment
from probserve_server.errors import FileError
from probserve_server.importers.detect import model_folder
from probserve_server.repository.bucket import BucketRepository
from probserve_server.repository.scratch import temporary_folder
from probserve_server.repository.sources import LocalRepository, Repository
from probserve_server.server.config import DEMO


def open_repository(
    location: str | None,
    named: dict[str, Path],
    cache: Path | None,
    max_bytes: int,
    cleanup: ExitStack,
) -> Repository:
    """With neither a location nor a named model, it is the demo."""
    if not (location and "://" in location):
        return LocalRepository(_local_root(location) if location or named else DEMO, named)
    if named:
        raise click.UsageError("--model cannot go with a repository in a bucket")
    cache = cache or cleanup.enter_context(temporary_folder())
    return cleanup.enter_context(closing(BucketRepository(location, cache, max_bytes)))


def _local_root(location: str | None) -> Path | None:
    if not location:
        return None
    root = Path(location)
    if not root.is_dir():
        raise FileError(f"--models: {root} is not a folder")
    if any(
        (folder / layout.MANIFEST).exists() for folder in (root, *layout.versions(root).values())
    ):
        raise FileError(
            f"{root} is one model, not a repository; give the folder that holds the models, "
            f"or serve it with --model NAME={root}"
        )
    return root


def named_folders(sources: tuple[str, ...], cleanup: ExitStack) -> dict[str, Path]:
    """A folder for each `--model`. A foreign source is imported into a temporary one."""
    folders: dict[str, Path] = {}
    for text in sources:
        name, value = assignment(text, "--model", "NAME=SOURCE")
        if layout.check_name(name) in folders:
            raise click.BadParameter(f"{name!r} is given twice", param_hint="--model")
        source = Path(value).expanduser()
        folders[name] = model_folder(source, lambda: cleanup.enter_context(temporary_folder()))
    return folders
