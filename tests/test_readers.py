"""Tables and text as people save them. pandas, NumPy and Python's `csv` write the files."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers import delimited
from probserve_server.readers.columns import Choice, read_columns
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.rows import read_rows
from probserve_server.readers.text import read_lines

FRAME = pd.DataFrame({"length": [1.5, np.nan, 20.25], "mass": [7, 8, -3], "kind": ["b", "a", "b"]})
MODEL = [ColumnShape("mass"), ColumnShape("length"), ColumnShape("kind", 2, ("a", "b"))]
CELLS = [[7, 1.5, 1], [8, np.nan, 0], [-3, 20.25, 1]]
CSV = FRAME.to_csv(index=False).encode()
NAMELESS = [ColumnShape()] * 2


@pytest.fixture
def save(tmp_path):
    def saved(content):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "table"

    return saved


def rows(path, model=MODEL, **options):
    return np.concatenate([cells for _, cells in read_rows(path, model, ReadOptions(**options))])


def columns(path, text=(), **options):
    with open_sheet(path, ReadOptions(**options)) as sheet:
        return {c.name: c.cells.to_pylist() for c in read_columns(sheet, Choice(text=text))}


def written(write, *arguments, **options):
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**frames):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as book:
        for name, frame in frames.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


SAVED = {
    "index": FRAME.set_axis([5, 2, 9]).to_csv(),
    "quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "german": FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r"),
    "dump": FRAME.to_csv(index=False, sep="\t", na_rep="\\N"),
    "aligned": FRAME.to_string(index=False),
    "printed": FRAME.to_string(),
    "R": FRAME.to_csv(sep=" ", na_rep="NA", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "savetxt": written(
        np.savetxt, FRAME, "%s", header="made today\nlength mass kind", footer="end"
    ),
    "savetxt-commas": written(np.savetxt, FRAME, "%s", ",", header="length,mass,kind"),
    "ragged-tabs": "length\tmass\tkind\n1.5\t\t7\tb\nNA\t8\ta\n20.25\t-3\tb\n",
    "trailing": CSV.replace(b"\n", b",\n").replace(b"kind,", b"kind"),
    "hint": b"sep=,\n" + CSV,
    "utf-16": CSV.decode().encode("utf-16-be"),
    "gzip": gzip.compress(CSV),
    "bz2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zip": zipped(**{"a/table.csv": CSV, "__MACOSX/a/._table.csv": b"\0"}),
    "xlsx": workbook(empty=pd.DataFrame(), notes=pd.DataFrame({"about": ["rods"]}), data=FRAME),
    "feather": written(FRAME.astype({"kind": "category", "length": "float16"}).to_feather),
    "parquet": gzip.compress(FRAME.set_axis([5, 2, 9]).to_parquet()),
    **{form: FRAME.to_json(orient=form) for form in ("records", "columns", "split")},
    "table": FRAME.to_json(orient="table", index=False),
    "indented": FRAME.to_json(orient="records", indent=2),
    "wrapped": f'{{"count": 3, "items": {FRAME.to_json(orient="records")}}}',
    "lists": '{"length": [1.5, NaN, 20.25], "mass": [7, 8, -3], "kind": ["b", "a", "b"]}',
    "arrays": '[["length","mass","kind"],\n[1.5,7,"b"],\n[null,8,"a"],\n[20.25,-3,"b"]]',
    "lines": '{"length": 1.5, "mass": 7, "kind": "b"}\n{"kind": "a", "Mass": 8}\n\n'
    '{"length": "20.25", "mass": -3, "kind": "b"}',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_saved_any_way_is_the_same_table(save, form):
    assert_array_equal(rows(path := save(SAVED[form])), CELLS)
    found = columns(path)
    found.pop("column_1", None)
    assert found == {"length": [1.5, None, 20.25], "mass": [7, 8, -3], "kind": ["b", "a", "b"]}


def test_a_parquet_folder_keeps_its_order_and_its_partitions(tmp_path):
    for kind, part, cell in (("a", 2, None), ("a", 10, 1.5), ("b", 0, 2.5)):
        (tmp_path / f"kind={kind}").mkdir(exist_ok=True)
        frame = pd.DataFrame({"mass": [part], "length": [cell]})
        frame.to_parquet(tmp_path / f"kind={kind}/part.{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_array_equal(rows(tmp_path), [[2, np.nan, 0], [10, 1.5, 0], [0, 2.5, 1]])
    frame[["mass"]].to_parquet(tmp_path / "kind=b/part.1.parquet")
    with pytest.raises(FileError, match=r"part\.1\.parquet has other columns"):
        rows(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Москва и Новосибирск"),
        ("cp1252", "Größe der Bäume"),
        ("cp1252", "café,thé"),
        ("cp932", "これは日本語です"),
        ("gb18030", "北京和上海的城市"),
    ],
)
def test_a_guessed_encoding_is_named(save, caplog, encoding, text):
    lines = ["plain"] * 20_000 + [text]
    assert list(read_lines(save("\n".join(lines).encode(encoding)))) == lines
    assert f"read as {encoding}; --encoding" in caplog.text


def test_options_settle_what_cannot_be_guessed(save):
    assert columns(save("x\nŁódź\n".encode("cp1250")), encoding="cp1250") == {"x": ["Łódź"]}
    assert columns(save("x\n1,5\n-99,00\n-9,9e1\n"), missing=["-99"]) == {"x": [1.5, None, None]}
    assert columns(save("x\nNA\n?\nFR\n"), missing=["?"]) == {"x": ["NA", None, "FR"]}
    assert columns(save('"2023" "2024"\n"a" 1 2\n"b" 3 4\n'), header=True)["2024"] == [2, 4]
    assert columns(save(FRAME.to_parquet()), missing=["-3"])["mass"] == [7, 8, None]
    assert_array_equal(rows(save(workbook(a=FRAME[:1], b=FRAME)), sheet="b"), CELLS)
    assert rows(save("0,1\n2.5,3.5\n"), NAMELESS, header=False).tolist() == [[0, 1], [2.5, 3.5]]
    assert rows(save("0,1\n2.5,3.5\n"), MODEL[:2], header=True).tolist() == [[2.5, 3.5]]


@pytest.mark.parametrize(
    "content",
    [
        "0,1\n2.5,3.5\n1.5,4.5\n",
        ",0,1\n0,2,3\n1,1,4\n",
        "0\n2.5\n3.5\n",
        "2022,2023\n14,19\n6,8\n",
        "2024,2023\n14,19\n6,8\n",
        ",10,20\n" + "".join(f"{name},12,{len(name)}\n" for name in ("a", "b", "c", "d", "ee")),
        "400.5,401.0,401.5,402.0\n" + "0.5,0.25,0.75,0.5\n" * 5,
        "n.a.,2.5\n1.5,3.5\n2.5,4.5\n",
        "0,1,2\n1,0,2\n0,1,1\n",
        "2022,2023\n1500,2600\n900,4100\n",
        "0.1,0.5,0.9\n" + "120,300,950\n900,100,500\n" * 3,
        "3,0,2\n" + "0.5,0.25,0.75\n" * 5,
        "0\n" + "61\n71\n" * 3,
    ],
    ids=itertools.count(),
)
def test_a_first_row_that_may_be_a_header_is_asked_about(save, content):
    for read in (columns, lambda path: rows(path, NAMELESS)):
        with pytest.raises(FileError, match=r"line 1 .* add --header or --no-header"):
            read(save(content))


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("0,1\n1,1\n0,0\n", [0, 1]),
        ("1,2\n2.5,3.5\n", [1, 2]),
        ("1990,1995\n1985,2001\n2003,2004\n", [1990, 1995]),
        ("1,\n2,\n", [1, np.nan]),
        ("# seed 7\n# two columns of numbers\n1.5 2\n3 4\n", [1.5, 2]),
        ("[0, 1]\n[2.5, 3.5]\n", [0, 1]),
        ("% x y\n1.5 2\n# end\n", [1.5, 2]),
        ("# note\n" * 300 + "x,y\n1.5,2\n", [1.5, 2]),
        (",x,y\n7,1.5,2\n", [1.5, 2]),
        ("[null, null]\n[1, 2]\n", [np.nan, np.nan]),
    ],
)
def test_the_first_row_for_a_model_without_names(save, content, first):
    assert_array_equal(rows(save(content), NAMELESS)[0], first)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("length mass kind n\n1 2 a 7\n1   a 7\n1 2 a 8\n", "line 3 has 3 cells; expected 4"),
        ("length,mass,kind,n\n1,2,a\n1,2,a,7\n1,2,a,8\n", "line 2 has 3 cells; expected 4"),
        ("1,2\n1,2,a\n3,4,b\n5,6,b\n", "line 1 has 2 cells; expected 3"),
        ('length,mass,kind\n1,2,a\n1,2,"a\n', "line 3: a quote opens and is not closed"),
        ('length,mass,kind,n\n1,2,a,"x\ny"\n\n1,x,a,\n', "line 5, column mass is 'x'"),
        ("length,mass,kind\n1,1e999,a\n", "line 2, column mass is '1e999'"),
        ('{"length": 1, "mass": "NA", "kind": "a"}', "row 1, column mass is 'NA'"),
        ('{"length": 1, "mass": 1, "kind": "none"}', "row 1, column kind is 'none'"),
        ('{"a": {"x": 1}, "b": {"x": 2}}', "save a list of records"),
        ('[\n{"mass": 1}\n{"mass": 2}]', "line 3, character 1 is not valid JSON"),
        ('{"mass": 1}\n[2]\n', "line 2 is not an object"),
        ("\ufeffa\n".encode() + b"b\n" * 40_000 + b"\xe9\n", "line 40002 is not utf-8"),
        (CSV + b"1,2,a\0\n", "line 5 holds a zero byte"),
        (gzip.compress(CSV)[:-12], "cannot read"),
        (zipped(a=CSV, b=CSV), "a zip of one table"),
        (workbook(a=FRAME, b=FRAME), "has the sheets a, b; choose one with --sheet"),
        (workbook(a=FRAME.assign(mass=[1, "x", 2])), "row 5, column mass is 'x'"),
        (FRAME.to_parquet()[:-9], "not readable as Parquet"),
        ("kind\tlength\tmass\nb 7\t1.5\na\t2\t3\nb\t4\t5\n", "line 2 has 2 cells; expected 3"),
        ("length,mass,kind\n12,1.5,a,1\n7,2.5,b,1\n", "line 2 has 4 cells; expected 3"),
        ("1.5,x\n1,2,a\n3,4,b\n", "line 1 has 2 cells; expected 3"),
        (FRAME.to_json(orient="index"), "save a list of records"),
        (FRAME["mass"].to_json(), "save a list of records"),
    ],
    ids=itertools.count(),
)
def test_a_refusal_names_the_line_and_the_cause(save, content, cause):
    with pytest.raises(FileError, match=re.escape(cause)):
        rows(save(content))


@pytest.mark.parametrize(
    "cells",
    [
        ["03.02.2024", "17.02.2024"],
        ["1 min", "15 min"],
        ["1.2.3", "10.0.1"],
        ["192.168.100.200", "172.160.100.201"],
        ["030 1234 567", "040 98 76 54"],
        ["1", "007"],
        ["1", "12345678901234567890"],
    ],
)
def test_text_that_is_much_like_a_number(save, cells):
    assert columns(save(pd.DataFrame({"a": cells, "b": 1.5}).to_csv(index=False)))["a"] == cells


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("wait\n1 min\n15 min\n", {"wait": ["1 min", "15 min"]}),
        ("My data\n\nbody mass\n1.5\n2.5\n", {"body mass": [1.5, 2.5]}),
        ("name\nAnn Lee\nBob Ray\n", {"name": ["Ann Lee", "Bob Ray"]}),
        ("Towns\n\nk,g\nRome,f\nOslo,f\n", {"k": ["Rome", "Oslo"], "g": ["f", "f"]}),
        ("#,n\n#12,1.5\n13x,2.5\n", {"#": ["#12", "13x"], "n": [1.5, 2.5]}),
        ('"a"\n"4" 1.5\n"4.1" 2\n"2" 3\n', {"column_1": [4, 4.1, 2], "a": [1.5, 2, 3]}),
        ('{"a": 1.5, "tags": ["x"]}', {"a": [1.5], "tags": ['["x"]']}),
    ],
)
def test_a_table_that_could_be_taken_for_another(save, content, wanted):
    assert columns(save(content)) == wanted


def test_a_decimal_comma_shows_wherever_it_first_comes(save):
    assert rows(save("x\n1,5\n2,25\n"), [ColumnShape("x")]).tolist() == [[1.5], [2.25]]
    body = "x;y\n" + "1;2\n" * 40_000
    assert rows(save(body + "1;2,5\n"), NAMELESS)[-1].tolist() == [1, 2.5]
    assert columns(save(body + "1;2,5\n"))["y"][-1] == 2.5
    with pytest.raises(FileError, match="could mark decimals or thousands"):
        rows(save(body + "1;2.125\n" * 600_000 + "1;2,5\n"), NAMELESS)


def test_partitions_are_typed_as_cells_are(tmp_path):
    for folder in ("zip=02134/rate=0.5/at=20240101120000", "zip=10115/rate=2/at=7"):
        (tmp_path / folder).mkdir(parents=True)
        pd.DataFrame({"x": [1]}).to_parquet(tmp_path / folder / "part.parquet")
    wanted = {"x": [1, 1], "zip": ["02134", "10115"], "rate": [0.5, 2], "at": [20240101120000, 7]}
    assert columns(tmp_path) == wanted


def test_a_wrong_encoding_is_refused(save):
    for encoding, cause in (("utf-16", "is not utf-16 text"), ("runes", "got 'runes'")):
        with pytest.raises(FileError, match=cause):
            rows(save(CSV), encoding=encoding)


def test_a_type_is_that_of_the_whole_column(save):
    body = "1,1,NA,true\n" * 5000
    found = columns(save(f"a,b,c,d\n{body}1.5,01,word,maybe\n{body}"))
    assert [cells[5000] for cells in found.values()] == [1.5, "01", "word", "maybe"]
    with pytest.raises(FileError, match="line 5002, column a is '0x10'"):
        columns(save(f"a,b,c,d\n{body}0x10,1,a,true\n"))


@pytest.mark.parametrize(("mark", "separator"), [(".", ","), (",", ";"), (".", " ")])
def test_numbers_far_down_a_file_are_read_as_the_first_are(save, monkeypatch, mark, separator):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 64_000)
    lines = ["x y", *["0.25 2.5"] * 9000]
    odd = {400: "NA NA", 8000: "\N{MINUS SIGN}1.5 +2", 8500: "1e-3 null"}
    wanted = np.tile([0.25, 2.5], (9000, 1))
    wanted[[399, 7999, 8499]] = [[np.nan, np.nan], [-1.5, 2], [0.001, np.nan]]

    def saved(changes):
        text = "\n".join(changes.get(index, line) for index, line in enumerate(lines))
        return save(text.replace(".", mark).replace(" ", separator))

    assert_array_equal(rows(saved(odd), NAMELESS), wanted)
    assert_array_equal(pd.DataFrame(columns(saved(odd))), wanted)
    for cell in ("inf", "1e999", "0x1", "1.5.2"):
        for read in (columns, lambda path: rows(path, NAMELESS)):
            with pytest.raises(FileError, match=f"line 8001, column . is '{cell}'"):
                read(saved({8000: f"1 {cell}"}))


def test_text_that_was_asked_for_or_typed_is_no_gap(save):
    path = save('code,n\nFR,1\n"NA",2\nNone,3\n\\N,4\n')
    assert columns(path, text=["code"])["code"] == ["FR", "NA", "None", None]
    assert columns(save('[{"code": "NA"}, {"code": "null"}, {}]')) == {"code": ["NA", "null", None]}
    assert columns(save('{"a": 1}\n{"a": 2, "late": 3}\n')) == {"a": [1, 2], "late": [None, 3]}
    model = [ColumnShape("x"), ColumnShape("ion", 2, ("K", "Na"))]
    assert_array_equal(rows(save("x,ion\n1,Na\n1,NA\n1,k\n"), model)[:, 1], [1, np.nan, 0])


def test_a_nested_cell_is_text_with_a_note(save, caplog):
    caplog.set_level("INFO")
    assert columns(save('{"a": [1, 2.5]}\n{"a": {"b": null}}')) == {
        "a": ["[1, 2.5]", '{"b": null}']
    }
    assert "line 1: 'a' is nested" in caplog.text


def test_formulas_that_were_never_worked_out_are_not_silent(save, caplog):
    assert np.isnan(rows(save(workbook(a=FRAME.assign(mass="=1+1"))))[:, 0]).all()
    assert "all of mass is missing" in caplog.text


SHOPS = ["a,1.5,10", "b,2.25,30", "c,4,20", "d,1,5"]


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        ([*SHOPS, ",8.75,65"], 6),
        (["All shops,8.8,65", *SHOPS], 2),
        ([*SHOPS[:2], "Subtotal:,3.75,40", *SHOPS[2:]], 4),
        ([*SHOPS, "MEAN,2.19,16.25"], 6),
        ([*SHOPS, "e,8,60"], None),
    ],
)
def test_a_row_of_totals_is_named(save, caplog, lines, line):
    path = save("\n".join(["shop,sales,returns", *lines]))
    assert len(columns(path)["sales"]) == 5
    assert len(rows(path, [ColumnShape("sales"), ColumnShape("returns")])) == 5
    named = re.findall(r"line (\d+) looks like a total", caplog.text)
    assert named == ([str(line)] * 2 if line else [])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.text('ab é\u00a0,;"\n\t', max_size=4)] * 2), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 9, 40, 64, 1000]),
)
def test_any_cut_into_blocks_gives_the_cells_and_lines(tmp_path_factory, table, mark, how, size):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=mark, quoting=how, lineterminator="\n")
    for cells in [("x", "y"), *table]:
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow(["n", *cells])
    (path := tmp_path_factory.getbasetemp() / "blocks").write_text(text.getvalue())
    with (
        pytest.MonkeyPatch.context() as patch,
        open_sheet(path, ReadOptions(separator=mark, header=True)) as sheet,
    ):
        patch.setattr(delimited, "BLOCK_CHARACTERS", size)
        found = [
            (line, x.as_py() or "", y.as_py() or "")
            for chunk in sheet.read([1, 2])
            for line, x, y in zip(chunk.lines, *chunk.columns, strict=True)
        ]
    assert found == [(n, x.strip(), y.strip()) for n, (x, y) in zip(lines[1:], table, strict=True)]
