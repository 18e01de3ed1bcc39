"""Users' text stays text, in a spreadsheet and on a terminal."""

import csv
import io
import json
import logging
import unicodedata

import pytest

from probserve_server.cli.output import Records, note
from probserve_server.models.base import ColumnShape
from probserve_server.telemetry.logs import TextFormatter
from tests.support.server import cli

TEXTS = ["a\r=1+1", "a\nb", "\x1b[31mred", "\x9b2J\x7f", "a\u2028b", "\u202egpj.exe", "a\x00"]
FORMULAS = ["=1", "+1", "-a", "@a", " =1", "\t=1", "\r=1", "\u00a0=1", "\ufeff=1", "\uff1d1"]


def controls(text):
    is_control = lambda c: unicodedata.category(c) in ("Cc", "Zl") or c == "\u202e"  # noqa: E731
    return [c for c in text if is_control(c)]


@pytest.mark.parametrize("form", ["table", "csv", "jsonl"])
def test_a_record_is_one_line_with_no_control_character(capsys, form):
    Records(form).write({"name\r\x1b": TEXTS})
    lines = len(TEXTS) + (form != "jsonl")
    assert controls(capsys.readouterr().out) == ["\n"] * lines


def test_json_lines_keep_the_text_exactly(capsys):
    Records("jsonl").write({"text": TEXTS})
    assert [json.loads(line)["text"] for line in capsys.readouterr().out.splitlines()] == TEXTS


def test_a_label_is_known_again_from_a_csv(capsys):
    Records("csv").write({"label": TEXTS})
    column = ColumnShape("label", len(TEXTS), tuple(TEXTS))
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [column.code(row["label"]) for row in rows] == list(range(len(TEXTS)))


def test_no_cell_is_a_formula(capsys):
    Records("csv").write({"=name": FORMULAS, "number": [-1.5] * len(FORMULAS)})
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["'=name", "number"]
    assert [(text[0], number) for text, number in rows] == [("'", "-1.5")] * len(FORMULAS)


def test_notes_logs_and_errors_are_plain(capsys, tmp_path):
    note(odd := "".join(TEXTS))
    assert controls(capsys.readouterr().err) == ["\n"]
    assert not controls(TextFormatter().format(logging.makeLogRecord({"msg": odd})))
    command, row = ("import", "table", "-", "--to", tmp_path / "t"), json.dumps({odd: 1.5})
    refused = cli(*command, "--key", "other", stdin=row, ok=False)
    assert controls(refused.stderr) == ["\n"]
    assert r"\x1b[31mred" in refused.stderr
