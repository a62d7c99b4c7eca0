"""A file saved in another way gives exactly the rows that the clean one gives."""

import gzip
import json
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smartcal import InputError
from smartcal.files import FileOptions, _limits, read_rows, read_table

HEADER = ["id", "name", "score", "label"]
ROWS = [
    ["007", "Zoë", "0.87", "yes"],
    ["008", "Lee, Ann", "0.087", "no"],
    ["009", 'the "B" team', "0.5", "no"],
    ["010", "José", "1", "yes"],
    ["011", "two\nlines; here", "0.125", "no"],
]
SCORES = [0.87, 0.087, 0.5, 1.0, 0.125]
LABELS = ["yes", "no", "no", "yes", "no"]


def in_column(position, change):
    return lambda rows: [
        rows[0],
        *([*r[:position], change(r[position]), *r[position + 1 :]] for r in rows[1:]),
    ]


CHANGES = {
    "decimal commas": in_column(2, lambda cell: cell.replace(".", ",")),
    "percentages": in_column(2, lambda cell: f"{round(float(cell) * 100, 6):g}%"),
    "spaced percentages with commas": in_column(
        2, lambda c: f"{round(float(c) * 100, 6):g}\xa0%".replace(".", ",")
    ),
    "exponents": in_column(2, lambda cell: f"{float(cell):.3E}"),
    "stray spaces": lambda rows: [[f" {cell} " for cell in row] for row in rows],
    "header case": lambda rows: [[cell.upper() for cell in rows[0]], *rows[1:]],
    "label case": lambda rows: [*rows[:-1], [*rows[-1][:3], "NO"]],
    "title": lambda rows: [["Scores, March; final"], [], *rows],
    "padded title": lambda rows: [["Scores", "", "", ""], ["", "", "", ""], *rows],
    "title as wide as the table": lambda rows: [["Run", "March", "by", "team"], *rows],
    "export details": lambda rows: [["Exported", "2024-03-01"], ["Rows", "5"], *rows],
    "blank rows": lambda rows: [[], *rows[:3], [], ["", "", "", ""], *rows[3:], []],
    "pandas index": lambda rows: [["", *rows[0]], *([str(i), *row] for i, row in enumerate(rows[1:]))],
    "pandas index twice": lambda rows: [
        ["", "Unnamed: 0", *rows[0]],
        *([str(i), str(i), *r] for i, r in enumerate(rows[1:])),
    ],
    "empty margins": lambda rows: [["", *row, ""] for row in rows],
    "repeated header": lambda rows: [*rows[:3], rows[0], *rows[3:]],
    "reversed columns": lambda rows: [row[::-1] for row in rows],
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def as_csv(rows, delimiter=",", end="\n", gap=""):
    def quoted(cell):
        special = any(character in cell for character in f'{delimiter}"\r\n')
        return '"' + cell.replace('"', '""') + '"' if special else cell

    return "".join((delimiter + gap).join(map(quoted, row)) + end for row in rows)


def write_sheet(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([cell or None for cell in row])
    book.save(path)


def assert_clean(path):
    rows = read_rows(path, FileOptions(label="label"))
    assert np.asarray(rows.scores).ravel().tolist() == SCORES
    assert rows.y.tolist() == LABELS
    assert rows.classes == ["no", "yes"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("change", CHANGES)
def test_each_change_to_a_text_file(tmp_path, change, delimiter):
    path = tmp_path / "scores.csv"
    path.write_bytes(as_csv(CHANGES[change]([HEADER, *ROWS]), delimiter).encode())
    assert_clean(path)


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_to_a_workbook(tmp_path, change):
    write_sheet(tmp_path / "scores.xlsx", CHANGES[change]([HEADER, *ROWS]))
    assert_clean(tmp_path / "scores.xlsx")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "npz"])
@pytest.mark.parametrize("change", list(CHANGES)[:7])
def test_each_change_to_the_cells_of_other_formats(tmp_path, change, suffix):
    header, *rows = CHANGES[change]([HEADER, *ROWS])
    frame, path = pd.DataFrame(rows, columns=header), tmp_path / f"scores.{suffix}"
    if suffix == "npz":
        np.savez(path, **{name: frame[name].to_numpy(dtype=str) for name in frame})
    else:
        frame.to_parquet(path) if suffix == "parquet" else frame.to_json(path, orient="records", lines=True)
    assert_clean(path)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    number=st.sampled_from([None, *list(CHANGES)[:4]]),
    cells=st.sets(st.sampled_from(list(CHANGES)[4:7])),
    shape=st.sampled_from([None, *list(CHANGES)[12:]]),
    top=st.sampled_from([None, *list(CHANGES)[7:12]]),
    delimiter=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    gap=st.sampled_from(["", " "]),
    encoding=st.sampled_from(ENCODINGS),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_changes_combine(tmp_path_factory, number, cells, shape, top, delimiter, end, gap, encoding, pack):
    rows = [HEADER, *ROWS]
    for change in filter(None, [number, *sorted(cells), shape, top]):
        rows = CHANGES[change](rows)
    path = tmp_path_factory.getbasetemp() / "combined.csv"
    path.write_bytes(pack(as_csv(rows, delimiter, end, gap).encode(encoding)))
    assert_clean(path)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_and_leading_zeros_survive_every_encoding(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(as_csv([HEADER, *ROWS]).encode(encoding))
    frame = read_table(tmp_path / "a.csv")
    assert frame[["id", "name"]].to_numpy().tolist() == [row[:2] for row in ROWS]
    assert frame["score"].tolist() == SCORES


def test_an_accent_far_into_a_windows_file(tmp_path):
    text = "name,score\n" + ("a" * 1000 + ",0.5\n") * 1200 + "Zoë,0.5\n"
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    assert read_table(tmp_path / "a.csv")["name"].iloc[-1] == "Zoë"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_json_lines_in_every_encoding(tmp_path, encoding):
    records = [{"score": s, "label": y, "name": "Zoë"} for s, y in zip(SCORES, LABELS, strict=True)]
    text = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    (tmp_path / "a.jsonl").write_bytes(text.encode(encoding))
    assert_clean(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n0,5\n0,25\n", [0.5, 0.25]),
        ("Scores\n\nx\n0.5\n0.25\n", [0.5, 0.25]),
        ('x\n0.5\n""\n0.25\n', [0.5, np.nan, 0.25]),
        ("sep=;\nx;y\n1,234;a\n", [1.234]),
        ("x;y\n1.234;0,5\n2.345;0,5\n", [1234, 2345]),
        ("x;y\n1.234;0.5\n2.345;0.5\n", [1.234, 2.345]),
        ("x;y\n1.234;a\n2.345;b\n", [1.234, 2.345]),
        ("x;y\n1.234,5;a\n1.234;b\n", [1234.5, 1234]),
        ('x,y\n"1,234",0.5\n12,0.5\n', [1234, 12]),
        ("x;y\n1\xa0234,5;a\n−2,5;b\n(3,5);c\n4,5-;d\n", [1234.5, -2.5, -3.5, -4.5]),
        ("x,y\n-inf,a\nNA,b\n?,c\n", [-np.inf, np.nan, np.nan]),
        ("x,tags\n0.5,a;b\n0.25,c;d\n", [0.5, 0.25]),
        ('x\ty\n0.5\t"Hello" he said\n0.25\t"open\n', [0.5, 0.25]),
        ("x,at\n0.5,2024-03-01 10:00\n0.25,2024-03-02 11:00\n", [0.5, 0.25]),
        ("Made on 1 March, by us\nFor you, the team\nx;y\n0,5;a b\n0,25;c d\n", [0.5, 0.25]),
        ("x,agent\n0.5,Mozilla (X11; Linux)\n0.25,a|b; c\n", [0.5, 0.25]),
        ("x,y,z\n0.5,a,b\n0.25\n0.125,a\n0.75\n", [0.5, 0.25, 0.125, 0.75]),
        ("x,y\n1,0\n0,1\n", [1, 0]),
        ("x\n1 234\n2 345\n", [1234, 2345]),
        ('{"0": {"x": 0.5, "y": 1}}', [0.5]),
        ('{"x": {"0": 0.5}, "y": {"0": 1}}', [0.5]),
        ("x,y,z\n0.5,a\n0.25,b,c\n", [0.5, 0.25]),
    ],
)
def test_numbers(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(read_table(tmp_path / "a.csv")["x"], expected)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=8), st.sampled_from(".,"))
def test_every_float_is_read_back_exactly(tmp_path_factory, values, mark):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    path.write_text("x;y\n" + "".join(f"{value!r};0.5\n".replace(".", mark) for value in values))
    assert read_table(path)["x"].tolist() == values


def test_a_number_that_reads_two_ways_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text('logit,label\n"1,234",1\n"-2,345",0\n')
    with pytest.raises(InputError, match="line 2: '1,234' .* decimal comma or a thousands separator"):
        read_rows(tmp_path / "a.csv", FileOptions(scores=["logit"], logits=True))


def test_labels_that_look_missing_or_differ_invisibly(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    labels = ["NA", "None", "null", "nan", composed, decomposed, "NA\xa0", "01", "1", "1.0"]
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"1,{label}\n" for label in labels), encoding="utf-8")
    expected = ["NA", "None", "null", "nan", composed, composed, "NA", "01", "1", "1"]
    assert read_table(tmp_path / "a.csv", target="y")["y"].tolist() == expected


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_lists_need_no_quotes_where_commas_do_not_separate(tmp_path, delimiter):
    (tmp_path / "a.csv").write_text(f"label{delimiter}probs\n" + f"0{delimiter}[0.5, 0.3, 0.2]\n" * 5)
    assert read_rows(tmp_path / "a.csv", FileOptions()).scores.tolist() == [[0.5, 0.3, 0.2]] * 5


@pytest.mark.parametrize("odd", ["", ",", "id,score", '"two\nlines",0.5', '5" disk,0.5'])
def test_lines_keep_their_numbers_past_an_odd_row(tmp_path, monkeypatch, odd):
    monkeypatch.setattr(_limits, "_BATCH_CELLS", 20)
    text = "id,score\n" + '"a",0.5\n' * 150 + f"{odd}\n" + "b,0.5\n" * 50 + "z,high\n"
    (tmp_path / "a.csv").write_text(text)
    frame = read_table(tmp_path / "a.csv", text=True)
    assert (len(frame), frame.index[-1]) == (201 + ("0.5" in odd), text.count("\n"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.sampled_from(["a", "", "x,y", 'say "b"', "1\n\n2"]), max_size=3), max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_rows_of_any_length_keep_their_cells_and_their_lines(tmp_path_factory, odd, end):
    rows = [["x", "y", "z"], *[["0.5", "b", "c"]] * 9, *odd, ["0.5", "b", "c", "", ""]]
    path = tmp_path_factory.getbasetemp() / "ragged.csv"
    path.write_bytes(as_csv(rows, end=end).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_limits, "_BATCH_CELLS", 3)
        frame = read_table(path, text=True)
    lines = np.cumsum([1, *(1 + "".join(row).count("\n") for row in rows)])
    expected = {line: [*row, "", ""][:3] for line, row in zip(lines[1:], rows[1:], strict=False) if any(row)}
    assert list(zip(frame.index, frame.to_numpy().tolist(), strict=True)) == list(expected.items())
