"""Long work shows its progress on a terminal, and nowhere else."""

import os
import pty
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, suppress

import numpy as np
import pytest

from probserve_server import load, publish
from probserve_server.cli.main import main
from probserve_server.progress import progress
from probserve_server.server.config import DEMO
from tests.support import cases


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    for module in ("cli.output", "local.model"):
        monkeypatch.setattr(f"probserve_server.{module}.QUICK_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("FORCE_COLOR", "1")  # It must not bring a bar into a pipe.


@contextmanager
def terminal():
    """Standard error is a terminal inside. Afterwards the list holds all that it was sent."""
    screen, line = pty.openpty()
    shown, received = [], bytearray()

    def read():
        with suppress(OSError):
            while data := os.read(screen, 1 << 16):
                received.extend(data)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(read)
        with os.fdopen(line, "w", encoding="utf-8") as stream, redirect_stderr(stream):
            yield shown
            assert sys.stderr is stream
    os.close(screen)
    shown.append(received.decode())


def run(*arguments):
    main([str(argument) for argument in arguments], standalone_mode=False)


def test_a_command_counts_its_rows_beside_results_that_stay_clean(tmp_path, capsys):
    np.save(tmp_path / "steps.npy", np.zeros((5000, 5)))
    command = ("score", "cartpole", tmp_path / "steps.npy", "--models", DEMO)
    run(*command)
    piped = capsys.readouterr()
    with terminal() as shown:
        run(*command)
    assert piped.err == ""
    assert capsys.readouterr().out == piped.out
    assert len(piped.out.splitlines()) == 5001
    assert all(words in shown[0] for words in ("Loading cartpole", "Scoring", "5,000 rows"))
    assert "log_prob" not in shown[0]


def test_a_large_call_shows_a_bar_unless_told_not_to():
    with terminal() as shown, load(DEMO / "cartpole") as policy:
        policy.sample([0, 0, 0, 0], n=40_000)
    assert all(words in shown[0] for words in ("Loading", "cartpole: sample", "100%", "40,000"))
    with terminal() as shown, load(DEMO / "cartpole", progress=False) as policy:
        policy.sample([0, 0, 0, 0], n=40_000)
    assert shown == [""]


def test_importing_and_publishing_show_that_they_are_at_work(tmp_path):
    source = cases.MIXTURE["full-iris"]
    with terminal() as shown:
        run("import", "mixture", source, "--to", tmp_path / "m")
        publish(source, tmp_path / "m")
    assert all(words in shown[0] for words in ("Reading", "Writing", "Publishing"))


def test_quick_work_and_other_threads_show_nothing():
    def work(patience):
        with progress("Work", 2, patience=patience) as show:
            show(1, "half")

    with terminal() as shown, ThreadPoolExecutor(1) as pool:
        work(patience=1000)
        pool.submit(work, patience=0).result()
    assert shown == [""]
