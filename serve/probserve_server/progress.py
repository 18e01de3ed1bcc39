"""Progress on standard error, if that is a terminal. It is erased when the work ends."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, ProgressColumn, SpinnerColumn, TextColumn, TimeElapsedColumn

Show = Callable[[float, str], None]
"""Takes the work done so far, and a remark."""

QUICK_SECONDS = 0.5
"""The patience for work that is mostly over at once, where a bar would only flicker."""


@contextmanager
def working(message: str, shown: bool = True) -> Iterator[None]:
    """A spinner, for work that cannot be measured."""
    with progress(message, None, shown):
        yield


@contextmanager
def progress(
    label: str, total: float | None, shown: bool = True, patience: float = 0.0
) -> Iterator[Show]:
    """A bar, or without a `total` a spinner. It appears once `patience` seconds have passed.

    Only the main thread draws, since two bars would overwrite each other. Lines that are printed to
    the terminal meanwhile go above it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    # rich would also take a pipe for a terminal, if FORCE_COLOR is set.
    if not (shown and is_main and _is_terminal(sys.stderr)):
        yield lambda done, remark: None
        return
    bar = Progress(
        *_columns(total),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=_is_terminal(sys.stdout),
    )
    task, due = bar.add_task(label, total=total, remark=""), time.monotonic() + patience

    def show(done: float, remark: str) -> None:
        bar.update(task, completed=done, remark=remark)
        if time.monotonic() >= due:
            bar.start()

    try:
        show(0, "")
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _is_terminal(stream: object) -> bool:
    """A program that embeds Python may have no such stream, or one that can only be written."""
    return bool(getattr(stream, "isatty", bool)())


def _columns(total: float | None) -> list[ProgressColumn]:
    label = TextColumn("{task.description}", markup=False)
    remark = TextColumn("{task.fields[remark]}", markup=False)
    if total is None:
        return [SpinnerColumn(), label, TimeElapsedColumn(), remark]
    return [label, *Progress.get_default_columns()[1:], remark]
