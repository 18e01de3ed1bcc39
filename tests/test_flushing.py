"""What the decision log and the traces still hold at the exit is written, or its loss is logged."""

import errno
import json
import logging
import socket
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from probserve_server.models.calls import SAMPLE, Call
from probserve_server.telemetry import decision_log
from probserve_server.telemetry.decision_log import DecisionLog
from probserve_server.telemetry.instruments import ANONYMOUS, Finished
from probserve_server.telemetry.metrics import Metrics
from probserve_server.telemetry.traces import Traces
from tests.support.fake_engine import Tally
from tests.support.server import wait_for


def answered(draws, records=None):
    records = records or ({"draw": number} for number in range(draws))
    model = SimpleNamespace(decisions=lambda *_: records)
    return Finished("m", 1, model, Call("m", SAMPLE, None), {}, {ANONYMOUS: 1}, draws, 0.0)


@pytest.fixture
def log(tmp_path):
    return DecisionLog(tmp_path, 1 << 30, 0, Metrics(Tally()))


@pytest.fixture
def disk(monkeypatch):
    """Appending waits for `free`, and stops part of the way once the files hold `room` bytes."""
    disk = SimpleNamespace(free=threading.Event(), writes=0, room=1 << 30)
    disk.free.set()
    real_open = Path.open

    class Appender:
        def __init__(self, path):
            self._path = path

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def write(self, data):
            disk.writes += 1
            disk.free.wait(60)
            with real_open(self._path, "ab") as file:
                if file.write(data[: disk.room - file.tell()]) < len(data):
                    raise OSError(errno.ENOSPC, "No space left on device")

    def open_file(path, mode="r", *rest, **named):
        return Appender(path) if mode == "ab" else real_open(path, mode, *rest, **named)

    monkeypatch.setattr(Path, "open", open_file)
    yield disk
    disk.free.set()


def written(folder):
    return [json.loads(line) for path in folder.iterdir() for line in path.read_text().splitlines()]


def losses(caplog):
    (record,) = [record for record in caplog.records if "were lost" in record.getMessage()]
    causes = ("buffer_full", "write_failed", "unwritten", "lost_spans")
    return {cause: count for cause, count in vars(record).items() if cause in causes}


def test_a_flush_writes_every_draw(log, tmp_path, caplog):
    for _ in range(3):
        log.record(answered(1000))
    log.flush()
    log.close()
    assert [line["draw"] for line in written(tmp_path)] == [*range(1000)] * 3
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_numbers_are_written_exactly(log, tmp_path):
    record = {"row": [0.1 + 0.2, 5e-324, -1.7976931348623157e308, 1e22], "seed": 2**64 - 1}
    record["log_prob"] = float("-inf")
    log.record(answered(1, [record]))
    log.flush()
    log.close()
    assert record.items() <= written(tmp_path)[0].items()


def test_a_disk_that_hangs_does_not_hold_the_exit(log, disk, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(decision_log, "BUFFER_ROWS", 1000)
    log.record(answered(10))
    log.flush()
    disk.free.clear()
    log.record(answered(900))
    wait_for(lambda: disk.writes == 2)
    log.record(answered(200))
    assert "the buffer is full" in caplog.text
    log.close()
    assert (len(written(tmp_path)), losses(caplog)) == (10, {"buffer_full": 200, "unwritten": 900})
    assert "1,100 of 1,110 decisions were lost" in caplog.text


def test_a_disk_that_fills_leaves_whole_lines_and_a_count_of_the_rest(log, disk, tmp_path, caplog):
    disk.room = 100_000
    log.record(answered(5000))
    log.flush()
    log.close()
    lines = len(written(tmp_path))
    assert 0 < lines < 5000
    assert losses(caplog) == {"write_failed": 5000 - lines}


def test_a_draw_that_cannot_be_described_costs_no_other_call_its_lines(log, tmp_path, caplog):
    log.record(answered(5, ({"draw": 1 / number} for number in (2, 1, 0, 1, 2))))
    log.record(answered(4))
    log.flush()
    log.close()
    assert (len(written(tmp_path)), losses(caplog)) == (6, {"write_failed": 3})


@pytest.mark.parametrize("sampler", ["always_on", "always_off"])
def test_spans_that_the_collector_never_takes_are_counted(caplog, monkeypatch, sampler):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        traces = Traces(f"http://127.0.0.1:{silent.getsockname()[1]}", Metrics(Tally()))
        for _ in range(7):
            traces.record(answered(1))
        traces.close()
    if sampler == "always_on":
        assert losses(caplog) == {"lost_spans": 7}
    else:
        assert "lost" not in caplog.text


def test_each_draw_is_charged_for_the_observation_that_its_line_repeats(tmp_path):
    log = DecisionLog(tmp_path, 1 << 30, 0, metrics := Metrics(Tally()))
    for draws in (2, 5000):
        image = Call("m", SAMPLE, options={"n": draws}, size=84 * 84 * 4)
        log.record(answered(draws)._replace(call=image))
    log.flush()
    log.close()
    counted = partial(metrics.registry.get_sample_value, "probserve_decisions_total")
    assert (counted({"outcome": "written"}), counted({"outcome": "buffer_full"})) == (2, 5000)
