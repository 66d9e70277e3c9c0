import datetime
import gzip
import json
import random

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from helpers import engine_counts, shared, spec_of

import hushtab
from hushtab import DataError
from hushtab.readers.formats import files
from hushtab.readers.formats.batch import NeedsCareError
from hushtab.readers.formats.text import delimited
from hushtab.spec.schema import InputKeys

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")

COLUMNS = {"town": {"values": ["Évry", "Oslo"]}, "pay": {"edges": [0, 10.5, 99], "other": "?"}}
CLEAN = "town,pay\nÉvry,10.5\nOslo,3\nOslo,\n"
COUNTS = [[0, 1, 0], [1, 0, 1]]
VARIANTS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16, no mark": CLEAN.encode("utf-16-be"),
    "european": "sep=;\ntown;pay\nÉvry;10,5\nOslo;3\nOslo;\n".encode("cp1252"),
    "padded quotes": '"town" , "pay"\n  "Évry" , "10.5" \nOslo,3\nOslo,""\n',
    "titles and gaps": 'A "survey\n\n,\n' + CLEAN.replace("3\n", "3\n \n,\n") + "\n\x1a",
    "joined files": CLEAN.replace("3\n", "3\ntown,pay\n"),
    "trailing separators": "town,pay\nÉvry,10.5,\nOslo,3,\nOslo,,\n",
    "a short row": CLEAN.replace("Oslo,\n", "Oslo"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
}


def counted(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    (counts,), reading = engine_counts(spec_of(COLUMNS, input=options), path, ("town", "pay"))
    return counts.tolist(), reading.left_out


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_equal_the_clean_file(variant, tmp_path):
    assert counted(tmp_path / "d.csv", VARIANTS[variant]) == (COUNTS, 0)


@pytest.mark.parametrize(
    "odd", [b"\xff\xfe,1", b"\0,1", b'a"b,1', b"x", b"x;y;z;w", b"x" * 3_000_000 + b",1"], ids=len
)
@pytest.mark.slow
def test_one_odd_row_changes_no_other(odd, tmp_path):
    content = CLEAN.encode().replace(b"\n", b"\n" + odd + b"\n", 1)
    assert counted(tmp_path / "d.csv", content) == (COUNTS, 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "town,pay,Town\n", '"town" twice'),
        ("d.csv", "Oslo,3\n", "names = "),
        ("d.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ("d.png", b"\x89PNG\0\0\n", "not text"),
        ("d.xlsx", b"PK\x03\x04", "workbook"),
        ("d.sav", b"nonsense", "cannot be read"),
        ("d.json", '[{"town": 1, "pay": 1},\n{"town"', "line 2: not valid JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(name, content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        counted(tmp_path / name, content)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("d.csv", "Oslo,1,2", "more fields than the header, left out.*line 3"),
        ("d.csv", 'Oslo,"1\n2\n3",4', "more fields than the header, left out.*line 3"),
        ("d.csv", 'Oslo,"1', "stray quote, left out.*line 3"),
        ("d.csv", '"Os" lo,1', "stray quote, left out.*line 3"),
        ("d.csv", "x" * 10_000_001 + ",1", "limit of 10,000,000.*line 3"),
        ("d.jsonl", '{"town"', "no valid JSON object, left out.*line 2"),
        ("d.jsonl", "[" * 100_000, "no valid JSON object, left out.*line 2"),
        ("d.jsonl", '{"town": "Oslo", "pay": 1, "Pay": 2}', "keys twice, left out.*line 2"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.slow
def test_a_malformed_record_is_left_out_and_its_line_is_named(name, line, message, tmp_path):
    records = [{"town": "Évry", "pay": 10.5}, {"town": "Oslo", "pay": 3}, {"town": "Oslo"}]
    lines = CLEAN.splitlines() if name == "d.csv" else list(map(json.dumps, records))
    lines.insert(-2, line)
    assert counted(tmp_path / name, "\n".join(lines)) == (COUNTS, 1)
    with pytest.raises(DataError, match=f"strict mode.*{message}.*1 of 4 rows left out"):
        hushtab.release(spec_of(COLUMNS), tmp_path / name, strict=True)


def test_lines_are_numbered_through_titles_line_breaks_and_stray_quotes(tmp_path):
    path = tmp_path / "d.csv"
    path.write_text('Title\ntown,pay\n"two\nlines",1\nOslo,"1\nOslo,1\nOslo,1,2\n')
    _, reading = engine_counts(spec_of(COLUMNS), path, ("town",))
    assert list(reading.fault_places.values()) == [[f"{path}, line 5"], [f"{path}, line 7"]]


@pytest.mark.parametrize("note", ["1 High St\nLeeds, UK", "Yes, well.\r\n\r\nNo.", "a\n", "\nb"])
def test_quoted_line_breaks_are_not_lossy(note, tmp_path):
    frame = pd.DataFrame({"town": ["Oslo"] * 2, "note": [note, ""], "pay": 3, "zip": 1})
    frame.to_csv(tmp_path / "d.csv", index=False)
    (counts,), reading = engine_counts(spec_of(COLUMNS), tmp_path / "d.csv", ("town",))
    assert (counts.tolist(), reading.is_lossy, reading.warnings()) == ([0, 2], False, [])


def test_a_json_key_that_nobody_has_is_blank_and_lossy(tmp_path):
    path = tmp_path / "d.jsonl"
    assert counted(path, '{"town": "Oslo", "pai": 1}\n') == ([[0, 0, 0], [0, 0, 1]], 0)
    with pytest.raises(DataError, match=r'strict mode.*no key "pay".*Did you mean "pai"'):
        hushtab.release(spec_of(COLUMNS), path, strict=True)


def test_a_header_guarded_against_spreadsheets_is_found(tmp_path):
    (tmp_path / "d.csv").write_text("Title\n'+/- change,x\n'-5 to 0,1\n")
    found = hushtab.check(spec_of({"+/- change": {"values": ["-5 to 0"]}}), tmp_path / "d.csv")
    assert found["columns"] == {"+/- change": {"-5 to 0": 1}}


def test_a_declared_encoding_outranks_a_first_record_that_looks_like_a_mark(tmp_path):
    rows = CLEAN.partition("\n")[2]
    path = tmp_path / "d.csv"
    names = ["town", "pay"]
    assert counted(path, rows.encode("utf-16"), names=names) == (COUNTS, 0)
    odd = f"ÿþ,1\n{rows}".encode("cp1252")
    assert counted(path, odd, names=names, encoding="cp1252") == (COUNTS, 1)


WELL_FORMED = [
    "",
    "a",
    " a",
    "b",
    '"a"',
    '""',
    '"a,b"',
    '"a\nb"',
    '"a""b"',
    'a"b',
    '" a"',
    "\xa0",
    "#",
]
MALFORMED = ['"', '"a', 'a"', '"a"b', '"a"b"', "a,b", '"a,\n,b"']


@pytest.mark.parametrize("line_breaks", [None, True, False])
@pytest.mark.slow
def test_both_readers_give_the_same_rows(line_breaks, tmp_path):
    path = tmp_path / "d.csv"
    rng = random.Random(0)

    def read(reader):
        dialect = delimited.dialect_of(path, ["a"], InputKeys(line_breaks=line_breaks))
        blocks = list(reader(dialect, [0, 1]))
        columns = [
            [cell or "" for b in blocks for cell in b.columns[at].to_pylist()] for at in (0, 1)
        ]
        return columns, [finding for block in blocks for finding in block.findings]

    for trial in range(40):
        rows = [rng.choices(WELL_FORMED, k=2) for _ in range(3)]
        if trial % 2:
            rng.choice(rows)[rng.randrange(2)] = rng.choice(MALFORMED)
        path.write_bytes(
            rng.choice(["\n", "\r\n"]).join(map(",".join, [["a", "b"], *rows])).encode()
        )
        careful = read(delimited.careful_columns)
        try:
            assert read(delimited.quick_columns) == careful
        except NeedsCareError:
            # Giving up on a well-formed file would hide any difference, and be slow.
            assert trial % 2 or any('"a\nb"' in row for row in rows)


def test_several_files_with_columns_in_any_order(tmp_path):
    (tmp_path / "1.csv").write_text("town,pay\nÉvry,10.5\n")
    (tmp_path / "2.csv").write_text("x;pay;town\n0;3;Oslo\n")
    (tmp_path / "3.jsonl").write_text('{"Town": "Oslo", "pay": [1]}')
    assert counted(tmp_path / "*.*") == (COUNTS, 0)


def test_json(tmp_path):
    records = [{"town": "Évry", "pay": 10.5}, {"pay": "3", "town": "Oslo"}, {"town": "Oslo"}]
    assert counted(tmp_path / "d.jsonl", "\n\n".join(map(json.dumps, records))) == (COUNTS, 0)
    assert counted(tmp_path / "d.json", json.dumps(records, indent=1)) == (COUNTS, 0)


def test_partitioned_parquet_and_repeated_names(tmp_path):
    table = pa.table({"town": ["Évry", "Oslo", "Oslo"], "pay": [10.5, 3, None]})
    pq.write_to_dataset(table, tmp_path / "set", partition_cols=["town"])
    assert counted(tmp_path / "set") == (COUNTS, 0)
    pq.write_table(table.append_column("Pay", table["pay"]), tmp_path / "twice.parquet")
    with pytest.raises(DataError, match="twice"):
        counted(tmp_path / "twice.parquet")


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    path = tmp_path / "d.xlsx"
    book.active.append(["Notes come first"])
    sheet = book.create_sheet("Data")
    for row in (["Title"], [], ["town", "pay"], ["Évry", 10.5], ["Oslo", "3"], [None, "n/a"]):
        sheet.append([None, *row])
    sheet.merge_cells("B5:B6")
    book.save(path)
    assert counted(path) == (COUNTS, 0)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(DataError, match='"Data", "Data Copy" all have'):
        counted(path)
    assert counted(path, sheet="Data") == (COUNTS, 0)


@pytest.mark.parametrize("writer", ["sav", "dta", "xport"])
def test_survey_dates_and_long_files(writer, tmp_path, monkeypatch):
    monkeypatch.setattr("hushtab.limits.BATCH_ROWS", (2, 2))
    path = tmp_path / f"d.{writer.replace('xport', 'xpt')}"
    days = [datetime.date(2020, 1, 31), datetime.date(2020, 2, 1)] * 4
    getattr(pyreadstat, f"write_{writer}")(pd.DataFrame({"day": days}), str(path))
    spec = spec_of({"day": {"dates": "month", "min": "2020-01", "max": "2020-02"}})
    assert hushtab.check(spec, path)["columns"]["day"] == {"2020-01": 4, "2020-02": 4}


def test_shared_inputs():
    spec = hushtab.Spec.load(shared("inputs/spec.toml"))
    expected = json.loads(shared("inputs/expected.json").read_text())
    assert [hushtab.check(spec, path) for path in shared("inputs").glob("*.csv")] == [expected] * 6


def test_csv_spectrum():
    paths = list(shared("data/formats/csv-spectrum/csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = json.loads(
            shared(f"data/formats/csv-spectrum/json/{path.stem}.json").read_text()
        )
        for careful in (False, True):
            (batch,) = files.read([path], list(expected[0]), InputKeys(), careful, [])
            rows = pa.table(dict(batch.cells)).to_pylist()
            assert [{k: v or "" for k, v in row.items()} for row in rows] == expected


SEX = {"values": ["Male", "Female"], "other": "?"}


@pytest.mark.parametrize(
    ("file", "name", "keys", "catalog", "counts"),
    [
        *[
            (f"pyreadstat/sample.{kind}", "mylabl", SEX, None, [3, 2, 0])
            for kind in ("sav", "zsav", "por", "dta")
        ],
        *[
            (
                f"pyreadstat/sample.{kind}",
                "mydate",
                {"dates": "year", "min": 1960, "max": 1960, "other": "?"},
                None,
                [1, 4],
            )
            for kind in ("sav", "por", "dta", "xpt", "sas7bdat")
        ],
        ("pyreadstat/sample.xpt", "mylabl", {"values": [1, 2]}, None, [3, 2]),
        (
            "pyreadstat/sample_missing.sav",
            "mylabl",
            {"min": -1, "max": 2, "other": "?"},
            None,
            [0, 0, 3, 2, 2],
        ),
        ("pyreadstat/test_data_win.sas7bdat", "SEXA", SEX, "test_formats_win.sas7bcat", [2, 1, 0]),
        ("haven/hadley.sas7bdat", "gender", SEX, "formats.sas7bcat", [4, 3, 1]),
        ("haven/tagged-na-int.dta", "x", {"edges": [0, 1e9], "other": "?"}, None, [5, 3]),
        ("haven/types.dta", "vfloat", {"values": [3.14, 7]}, None, [1, 1]),
        ("haven/umlauts.sav", "var1", {"values": ["the ä umlaut"], "other": "?"}, None, [2, 2]),
        ("xlsx/penguins_labelled.xlsx", "species", {"values": [1, 2, 3]}, None, [152, 68, 124]),
    ],
)
def test_survey_files(file, name, keys, catalog, counts):
    spec = spec_of({name: keys}, input={"catalog": catalog})
    assert (
        list(hushtab.check(spec, shared(f"data/formats/{file}"))["columns"][name].values())
        == counts
    )


def test_raw_adult_files():
    names = ["age", *"abcdefgh", "sex", *"ijkl", "income"]
    columns = {
        "sex": {"values": ["Female", "Male"]},
        "age": {"min": 17, "max": 90},
        "income": {"recode": {"low": ["<=50K", "<=50K."], "high": [">50K", ">50K."]}},
    }
    paths = [shared("data/adult/adult.data"), shared("data/adult/adult.test")]
    found = hushtab.check(spec_of(columns, input={"names": names}), paths)
    coded = pd.read_csv(shared("data/adult/adult-coded.csv"))
    assert (found["rows"], found["left_out"]) == (len(coded), 1)  # the test file's comment line
    assert found["columns"]["sex"]["Male"] == coded.sex.sum()
    assert found["columns"]["income"]["high"] == coded["income>50K"].sum()
