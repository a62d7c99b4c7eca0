"""Whole tables, saved predictions, limits and damage."""

import contextlib
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smartcal import InputError, SmartCalWarning
from smartcal.files import FileOptions, _limits, read_predictions, read_rows, read_table
from smartcal.files._opening import open_table

FRAME = pd.DataFrame({"score": [0.9, 0.2, 0.6, 0.1], "label": [1, 0, 1, 0]})


def saved(suffix):
    buffer = io.BytesIO()
    writers = {
        "csv": lambda: FRAME.to_csv(buffer, index=False),
        "csv.gz": lambda: FRAME.to_csv(buffer, index=False, compression={"method": "gzip", "mtime": 0}),
        "jsonl": lambda: FRAME.to_json(buffer, orient="records", lines=True),
        "parquet": lambda: FRAME.to_parquet(buffer),
        "xlsx": lambda: FRAME.to_excel(buffer, index=False),
        "npz": lambda: np.savez(buffer, **FRAME),
    }
    writers[suffix]()
    return buffer.getvalue()


SAMPLES = {suffix: saved(suffix) for suffix in ("csv", "csv.gz", "jsonl", "parquet", "xlsx", "npz")}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_the_format_is_told_by_content(tmp_path, suffix):
    (tmp_path / "download").write_bytes(SAMPLES[suffix])
    pd.testing.assert_frame_equal(read_table(tmp_path / "download", target="label"), FRAME)


def test_columns_are_typed(tmp_path):
    (tmp_path / "a.csv").write_text(",age,town,zip, Class\n0,31,Oslo,0150,NA\n1,?,,5003,None\n")
    frame = read_table(tmp_path / "a.csv", target="class")
    expected = {"age": [31, np.nan], "town": ["Oslo", None], "zip": ["0150", "5003"], "class": ["NA", "None"]}
    pd.testing.assert_frame_equal(frame, pd.DataFrame(expected))


def test_parquet_keeps_its_own_types_and_letter_case(tmp_path):
    frame = pd.DataFrame({"image": [b"\x89PNG\0", b""], "text": [" 1 ", "2"], "target": ["a", "A"]})
    frame.set_axis([5, 3]).to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.parquet", target="target"), frame)


def test_targets_merged_by_case_are_reported(tmp_path):
    (tmp_path / "a.csv").write_text("x,target\n1,cat\n2,Cat\n3,cat\n4,dog\n")
    with pytest.warns(SmartCalWarning, match="'Cat' were merged"):
        assert read_table(tmp_path / "a.csv", target="target")["target"].tolist() == ["cat"] * 3 + ["dog"]


def test_an_empty_target_is_named_and_left_out_only_on_request(tmp_path):
    (tmp_path / "a.csv").write_text("Title\n\nx,target\n1,a\n2,\n3,b\n")
    with pytest.raises(InputError, match="line 5: no value for 'target'.*--skip-incomplete"):
        read_table(tmp_path / "a.csv", target="target")
    with pytest.warns(SmartCalWarning, match="line 5"):
        assert read_table(tmp_path / "a.csv", target="target", skip_incomplete=True)["x"].tolist() == [1, 3]


def test_sheets(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["by the risk team"]}).to_excel(book, sheet_name="notes", index=False)
        FRAME.to_excel(book, sheet_name="March", index=False)
    assert len(read_table(path)) == 4
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME.head(2).to_excel(book, sheet_name="April", index=False)
    with pytest.raises(InputError, match="--sheet one of: 'March', 'April'"):
        read_rows(path, FileOptions())
    assert len(read_rows(path, FileOptions(sheet="april")).y) == 2


def test_leading_zeros_that_a_workbook_only_displays(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "score"])
    book.active.append([7, 0.5])
    book.active["A2"].number_format = "0000"
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx")["id"].tolist() == ["0007"]


def test_another_encoding_on_request(tmp_path):
    (tmp_path / "a.csv").write_bytes("score,label\n0.9,да\n0.1,нет\n".encode("cp1251"))
    options = FileOptions(encoding="cp1251", positive="да")
    assert read_rows(tmp_path / "a.csv", options).classes == ["нет", "да"]


@pytest.mark.parametrize(
    "name", ["é".encode(), "Москва".encode("cp1251"), "Białystok".encode("cp1250"), "北京".encode("gbk")]
)
def test_text_in_another_encoding_is_not_garbled(tmp_path, name):
    (tmp_path / "a.csv").write_bytes(b"name,score,label\n" + name + ",0.9,1\né,0.2,0\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2 does not read as Windows-1252.*--encoding"):
        read_rows(tmp_path / "a.csv", FileOptions())
    with pytest.raises(InputError, match="utf-8 text throughout"):
        read_rows(tmp_path / "a.csv", FileOptions(encoding="utf-8"))
    with pytest.raises(InputError, match="not a text encoding"):
        read_rows(tmp_path / "a.csv", FileOptions(encoding="rot13"))


def test_a_letter_past_the_judged_bytes_is_utf_8_or_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "ENCODING_BYTES", 12)
    (tmp_path / "a.csv").write_bytes("name,score\na,0.5\nZoë,0.5\n".encode())
    assert read_table(tmp_path / "a.csv")["name"].tolist() == ["a", "Zoë"]
    (tmp_path / "a.csv").write_bytes("name,score\na,0.5\nZoë,0.5\n".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        read_table(tmp_path / "a.csv")


def test_saved_predictions(tmp_path):
    np.savez(tmp_path / "a.npz", labels=[0, 1], logits=[[2.0, 1.0], [0.0, 3.0]])
    found = read_predictions(tmp_path / "a.npz")
    assert (found.input_kind, found.labels.tolist(), found.scores[1, 1]) == ("logits", [0, 1], 3)
    np.savez(tmp_path / "b.npz", y=[0, 1], probs=[0.5, 0.5])
    with pytest.raises(InputError, match="holds the arrays 'y', 'probs'; expected 'labels'"):
        read_predictions(tmp_path / "b.npz")


def test_nothing_is_unpickled(tmp_path):
    class LeavesATrace:
        def __reduce__(self):
            return open, (str(tmp_path / "trace"), "w")

    np.savez(tmp_path / "a.npz", labels=np.array([LeavesATrace()]), probs=[0.5])
    for read in (read_predictions, read_table):
        with pytest.raises(InputError, match="'labels' cannot be read.*pickles"):
            read(tmp_path / "a.npz")
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"score,label\n", "a header but no rows"),
        (b"0.9,1\n0.2,0\n", "line 1: expected column names"),
        (b"score,label\n0.9,1\n0,2,0\n0.5,1\n0.5,1\n", "line 3: there are more cells than the header's 2"),
        (b'score,label\n0.9,"a\n0.2,b\n0.3,a\n', "line 2: a quoted cell does not end"),
        (b'{"a": 1}\n{"a": \n', "line 2: expected one JSON object"),
        (b'{"a": 1, "a": 2}\n', "a key is repeated"),
        (b'{"a": "\\ud800"}\n', "surrogates"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "Save it as plain .xlsx"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0 ", "is not a table"),
        (SAMPLES["parquet"][:-20], "damaged"),
        (SAMPLES["xlsx"][:-200], "damaged"),
        (SAMPLES["csv.gz"][:-6], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "a")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "none.csv")
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("limit", "value", "suffix", "message"),
    [
        *(("MAX_COLUMNS", 1, suffix, "2 columns; the limit is 1") for suffix in SAMPLES),
        ("MAX_LINE_CHARACTERS", 5, "csv", "a line of over 5 characters"),
        ("MAX_LOADED_BYTES", 10, "csv", "a sample of its rows"),
        ("MAX_LOADED_BYTES", 10, "npz", "Save it as Parquet or CSV"),
        ("MAX_LOADED_CELLS", 7, "jsonl", "over 7 cells"),
        ("MAX_WORKBOOK_CELLS", 7, "xlsx", "over 7 cells"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, value, suffix, message):
    monkeypatch.setattr(_limits, limit, value)
    (tmp_path / f"a.{suffix}").write_bytes(SAMPLES[suffix])
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / f"a.{suffix}")


def test_small_files_that_unpack_past_the_limits(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<worksheet/>")
        archive.infolist()[0].file_size = 2**30
    with pytest.raises(InputError, match="holds 1,024 MiB of data; the limit is 256 MiB"):
        read_table(tmp_path / "a.xlsx")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0" * 2**20) * 70)
    with pytest.raises(InputError, match="over 200 times its size"):
        read_table(tmp_path / "a.csv.gz")


def test_limits_are_checked_before_a_row_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *_, **__: pytest.fail("Rows were read."))
    monkeypatch.setattr(openpyxl, "load_workbook", lambda *_, **__: pytest.fail("Rows were read."))
    pd.DataFrame({"label": [0, 1], "scores": list(np.zeros((2, 300_001)))}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="each row of 'scores' holds about 300,001 values"):
        read_rows(tmp_path / "a.parquet", FileOptions())
    for suffix, limit in (("parquet", "MAX_LOADED_CELLS"), ("xlsx", "MAX_WORKBOOK_CELLS")):
        monkeypatch.setattr(_limits, limit, 7)
        (tmp_path / f"a.{suffix}").write_bytes(SAMPLES[suffix])
        with pytest.raises(InputError, match="over 7 cells"):
            read_table(tmp_path / f"a.{suffix}")


def test_an_unused_column_that_expands_without_end_is_left_alone(tmp_path):
    rng, n = np.random.default_rng(0), 3_000
    note = pa.DictionaryArray.from_arrays(np.zeros(n, "int32"), ["x" * 1_000_000])
    table = pa.table({"score": (score := rng.random(n)), "label": rng.random(n) < score, "note": note})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, dictionary_pagesize_limit=2**22)
    assert len(read_rows(tmp_path / "a.parquet", FileOptions()).y) == n
    assert next(open_table(tmp_path / "a.parquet").batches())["note"].nbytes < 20_000_000


def test_a_lack_of_memory_is_not_blamed_on_the_file(tmp_path, monkeypatch, command):
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *_, **__: pa.allocate_buffer(2**60))
    (tmp_path / "a.parquet").write_bytes(SAMPLES["parquet"])
    assert command("check", tmp_path / "a.parquet", code=2).err.startswith("error: Memory ran out.")


def test_accents_far_into_a_file_show_its_encoding(tmp_path):
    rows = "name,score\n" + "a,0.5\n" * 30_000
    (tmp_path / "a.csv").write_bytes(f"{rows}Zoë Müller,0.5\n".encode("cp1252"))
    assert read_table(tmp_path / "a.csv")["name"].iloc[-1] == "Zoë Müller"
    (tmp_path / "a.csv").write_bytes(f"{rows}Москва,0.5\n".encode("cp1251"))
    with pytest.raises(InputError, match="line 30002 does not read as Windows-1252"):
        read_table(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", SAMPLES)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=4))
def test_damage_gives_valid_rows_or_an_input_error(tmp_path_factory, suffix, where, cut, inserted):
    sample, path = SAMPLES[suffix], tmp_path_factory.getbasetemp() / f"damaged.{suffix}"
    start = int(where * len(sample))
    path.write_bytes(sample[:start] + inserted + sample[start + (cut if cut < 5 else len(inserted)) :])
    with contextlib.suppress(InputError):
        rows = read_rows(path, FileOptions())
        scores = np.asarray(rows.scores)
        assert len(scores) == len(rows.y) and ((scores >= 0) & (scores <= 1)).all()


def test_one_word_in_a_column_of_numbers_is_pointed_out(tmp_path):
    (tmp_path / "a.csv").write_text("x\n" + "1.5\n" * 20 + "about 2\n")
    with pytest.warns(SmartCalWarning, match="line 22: 'about 2'.*read as text"):
        assert read_table(tmp_path / "a.csv")["x"][0] == "1.5"


def test_saved_tensors_are_pointed_to_npz(tmp_path):
    (tmp_path / "val.pt").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"numpy\.savez"):
        read_table(tmp_path / "val.pt")


@pytest.mark.parametrize(
    ("name", "kind"), [("a.dta", "Stata"), ("a.sav", "SPSS"), ("a.RDS", "R data"), ("a.pkl", "pickle")]
)
def test_another_program_s_format_is_named(tmp_path, name, kind):
    FRAME.to_stata(tmp_path / name)
    with pytest.raises(InputError, match=f"{kind}.*Save it as CSV or Parquet"):
        read_table(tmp_path / name)


def test_quotes_as_spark_writes_them(tmp_path):
    (tmp_path / "a.csv").write_text(
        'note,score\n"say \\"hi\\", then go",0.5\n"5\\"",0.25\nC:\\dir,0.125\n"a,\\\\",0.75\n'
    )
    assert read_table(tmp_path / "a.csv")["note"].tolist() == ['say "hi", then go', '5"', "C:\\dir", "a,\\"]
    (tmp_path / "a.csv").write_text("note,score\n" + "a,0.5\n" * 300 + '"say \\"hi\\"",0.5\n')
    with pytest.raises(InputError, match="line 302.*Spark"):
        read_table(tmp_path / "a.csv")


@pytest.mark.parametrize("cell", ["#DIV/0!", "#VALUE!", "#NAME?"])
@pytest.mark.parametrize("header", ["score", "score,town"])
def test_a_failed_formula_in_the_first_row_is_named(tmp_path, header, cell):
    town = ",Oslo" * ("," in header)
    (tmp_path / "a.csv").write_text(f"{header}\n{cell}{town}\n" + f"0.5{town}\n" * 5)
    with pytest.raises(InputError, match="line 2: .* in column 'score' is not a number"):
        read_table(tmp_path / "a.csv")


def test_a_word_in_the_first_row_does_not_make_it_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("score,town\nunknown,Oslo\n" + "0.5,Oslo\n" * 5)
    assert list(read_table(tmp_path / "a.csv")) == ["score", "town"]
