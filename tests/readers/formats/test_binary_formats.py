"""In survey files, Parquet and frames, one record never changes how another is read."""

import datetime
import enum
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from helpers import engine_counts, shared, spec_of

import hushtab
from hushtab import DataError

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")


def read(keys, data, **options):
    (counts,), reading = engine_counts(spec_of({"x": keys}, input=options), data, ("x",))
    return counts.tolist(), reading


def labelled(path, codes, labels):
    pyreadstat.write_sav(pd.DataFrame({"x": codes}), str(path), variable_value_labels={"x": labels})
    return path


@pytest.mark.parametrize("added", ["Refused", "0", "4", "(none)"])
def test_a_label_made_from_one_row_moves_no_other(added, tmp_path):
    keys = {"values": [1, 2, 3], "other": "?"}
    path = tmp_path / "d.dta"
    grades = ["1"] * 7 + ["2"] * 2 + ["3"]
    pd.DataFrame({"x": pd.Categorical(grades)}).to_stata(path)
    counts, reading = read(keys, path)
    assert (counts, reading.is_lossy) == ([7, 2, 1, 0], False)
    pd.DataFrame({"x": pd.Categorical([*grades, added])}).to_stata(path)
    if added in ("Refused", "4"):  # a label that sorts last gets the code 3, which the spec lists
        with pytest.raises(DataError, match="labelled ="):
            read(keys, path)
    else:
        assert read(keys, path)[0] == [7, 2, 1, 1]
    counts, reading = read(keys, path, labelled="labels")
    assert (counts, reading.is_lossy) == ([7, 2, 1, 1], False)


WORDS = {1: "Yes", 2: "No", 3: "Other"}
CHILDREN = {1: "0", 2: "1", 3: "2+"}


@pytest.mark.parametrize(
    ("labels", "keys", "options", "counts"),
    [
        (WORDS, {"values": [1, 2, 3], "other": "Other"}, {}, [1, 2, 3, 0]),
        (WORDS, {"values": ["No", "Yes"], "other": "Other"}, {}, [2, 1, 3]),
        (WORDS, {"recode": {"Yes": [1, 2], "No": [3]}}, {}, [3, 3]),
        (WORDS, {"min": 1, "max": 3}, {}, [1, 2, 3]),
        ({3: "Refused"}, {"values": [1, 2, "Refused"]}, {}, [1, 2, 3]),
        (CHILDREN, {"values": [1, 2, 3], "labels": ["0", "1", "2+"]}, {}, [1, 2, 3]),
        (CHILDREN, {"values": [1, 2, 3]}, {"labelled": "codes"}, [1, 2, 3]),
        (CHILDREN, {"values": ["0", "1", "2+"]}, {}, [1, 2, 3]),
        ({1: "false", 2: "true"}, {"values": [False, True], "other": "?"}, {}, [1, 2, 3]),
    ],
)
def test_a_spec_may_list_codes_or_labels(labels, keys, options, counts, tmp_path):
    found, reading = read(keys, labelled(tmp_path / "d.sav", [1, 2, 2, 3, 3, 3], labels), **options)
    assert (found, reading.is_lossy) == (counts, False)


def stata(version, **options):
    return lambda frame, path: frame.to_stata(path, version=version, **options)


WRITERS = {
    "114.dta": stata(114),
    "117.dta": stata(117),
    "118.dta": stata(118),
    "strl.dta": stata(118, convert_strl=["x"]),
    "d.sav": lambda frame, path: pyreadstat.write_sav(frame, str(path)),
    "packed.sav": lambda frame, path: pyreadstat.write_sav(frame, str(path), row_compress=True),
    "d.xpt": lambda frame, path: pyreadstat.write_xport(frame, str(path)),
    "d.parquet": lambda frame, path: frame.to_parquet(path, compression=None),
    "categories.parquet": lambda frame, path: frame.astype("category").to_parquet(
        path, compression=None
    ),
}
TOWNS = {"values": ["Évry", "Oslo"], "other": "?"}


def spoil(path):
    assert b"QQQ" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"QQQ", b"Q\x81Q"))


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize("name", WRITERS)
def test_an_odd_byte_blanks_its_own_cell_alone(name, at, tmp_path):
    towns = ["Évry", "Oslo", "Évry", ""]
    path = tmp_path / name
    WRITERS[name](pd.DataFrame({"x": [*towns[:at], "QQQ", *towns[at:]]}), path)
    assert not read(TOWNS, path)[1].is_lossy
    spoil(path)
    counts, reading = read(TOWNS, path)
    assert (counts, reading.undecodable) == ([2, 1, 2], 1)
    with pytest.raises(DataError, match=r"strict mode.*CONFIDENTIAL.*not text: 1"):
        hushtab.release(spec_of({"x": TOWNS}), path, strict=True)


@pytest.mark.parametrize("name", ["117.dta", "118.dta", "d.sav"])
def test_an_odd_byte_in_a_label_spoils_no_other(name, tmp_path):
    path = tmp_path / name
    if name == "d.sav":
        labelled(path, [1, 1, 2, 3], {1: "Évry", 2: "Oslo", 3: "QQQ"})
    else:
        WRITERS[name](pd.DataFrame({"x": pd.Categorical(["Évry", "Évry", "Oslo", "QQQ"])}), path)
    spoil(path)
    counts, reading = read(TOWNS, path)
    assert (counts, reading.is_lossy) == ([2, 1, 1], True)


def test_an_odd_byte_in_a_sas_data_set(tmp_path):
    content = shared("data/formats/pyreadstat/sample.sas7bdat").read_bytes()
    cell = np.float64(1.1).tobytes()  # the first row's number; its text, "a", is further on
    at = content.index(b"a", content.index(cell) + 48)
    (tmp_path / "d.sas7bdat").write_bytes(content[:at] + b"\x81" + content[at + 1 :])
    keys = {"from": "mychar", "values": ["a", "b", "c", "d", "e"], "other": "?"}
    counts, reading = read(keys, tmp_path / "d.sas7bdat")
    assert (counts, reading.undecodable) == ([0, 1, 1, 1, 1, 1], 1)


def test_long_text_and_names_keep_their_accents(tmp_path):
    long = "é" * 1000
    pd.DataFrame({"année": [long, "é"]}).to_stata(tmp_path / "d.dta", version=118)
    keys = {"from": "année", "values": [long, "é"]}
    assert read(keys, tmp_path / "d.dta")[0] == [1, 1]


def test_the_spec_may_name_a_survey_files_encoding(tmp_path):
    path = tmp_path / "d.dta"
    pd.DataFrame({"x": ["Évry".encode().decode("latin-1")]}).to_stata(path, version=117)
    assert read(TOWNS, path, encoding="utf-8")[0] == [1, 0, 0]
    assert read(TOWNS, path)[0] == [0, 0, 1]


def test_parquet_types(tmp_path):
    path = tmp_path / "d.parquet"
    name = str(uuid.UUID(int=65))
    duckdb.sql(f"SELECT '{name}'::UUID AS x UNION ALL SELECT NULL").write_parquet(str(path))
    assert read({"values": [name], "other": "?"}, path)[0] == [1, 1]
    pd.DataFrame({"x": [pd.Timestamp("2021-01-01 01:00", tz="Asia/Tokyo")]}).to_parquet(path)
    assert read({"dates": "year", "min": 2020, "max": 2021}, path)[0] == [0, 1]
    old = pa.table({"x": [datetime.datetime(1500, 1, 1)]})
    pq.write_table(old, path, use_deprecated_int96_timestamps=True)
    assert read({"dates": "year", "min": 1500, "max": 1501}, path)[0] == [1, 0]
    table = pa.table({"x": ["Oslo", "Oslo", None], "y": [1, 2, 3]})
    pq.write_to_dataset(table, tmp_path / "set", partition_cols=["x"])
    assert read(TOWNS, tmp_path / "set")[0] == [0, 2, 1]


@pytest.mark.parametrize("named", ["", "t", "t/data", "t/data/y=1", "t/data/*/*.parquet", "link"])
@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_versioned_tables_are_refused(mark, kind, named, tmp_path):
    (tmp_path / "t/data/y=1").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "t/data/y=1")
    pd.DataFrame({"x": ["Oslo"]}).to_parquet(tmp_path / "t/data/y=1/0.parquet")
    (tmp_path / "t/metadata").mkdir()
    (tmp_path / "t/metadata/codebook.json").touch()
    assert read(TOWNS, tmp_path / "t")[0] == [0, 1, 0]
    (tmp_path / "t" / mark).parent.mkdir(exist_ok=True)
    (tmp_path / "t" / mark).touch()
    with pytest.raises(DataError, match=f"{kind} table.*frame"):
        read(TOWNS, tmp_path / named)


def test_a_long_missing_code_reads_the_same_beside_any_number():
    keys = {"edges": [0, 1000, np.inf], "other": "?", "missing": [9999999999999999]}
    codes = [9999999999999999] * 50
    assert read(keys, pd.DataFrame({"x": codes}))[0] == [0, 0, 50]
    assert read(keys, pd.DataFrame({"x": [*codes, 1]}))[0] == [1, 0, 50]
    assert read(keys, pd.DataFrame({"x": [*codes, "?"]}))[0] == [0, 0, 51]


ODD = [1, 2.5, b"\xff", "\ud800", [1], Decimal("sNaN"), 10**400, pd.NaT, datetime.date.max]


@pytest.mark.parametrize("odd", ODD, ids=lambda odd: type(odd).__name__)
@pytest.mark.parametrize("cell", ["a", b"a", bytearray(b"a"), memoryview(b"a"), pd.NA, np.nan])
def test_an_object_reads_the_same_beside_any_other(cell, odd):
    keys = {"values": ["a", "<NA>"], "other": "?"}
    alone = read(keys, pd.DataFrame({"x": pd.Series([cell, "a"], dtype=object)}))[0]
    beside = read(keys, pd.DataFrame({"x": pd.Series([cell, "a", odd], dtype=object)}))[0]
    assert np.subtract(beside, alone).tolist() == [0, 0, 1]


PEOPLE = spec_of([1], privacy={"rho": 1, "unit": "id", "max_rows": 1})


def with_ids(ids, dtype):
    return pd.DataFrame({"c0": 0, "id": pd.Series(ids, dtype=dtype)})


@pytest.mark.parametrize(("dtype", "limit"), [("float64", 2**53), ("float32", 2**24)])
@pytest.mark.parametrize("form", ["frame", "d.parquet", "118.dta"])
def test_float_ids_warn_and_are_refused_once_inexact(dtype, limit, form, tmp_path):
    def saved(ids):
        if form == "frame":
            return with_ids(ids, dtype)
        WRITERS[form](with_ids(ids, dtype), tmp_path / form)
        return tmp_path / form

    with pytest.warns(hushtab.ConfidentialWarning, match="unit id is a float"):
        hushtab.release(PEOPLE, saved([limit - 2, limit - 1]), strict=True)
    assert hushtab.check(PEOPLE, saved([limit - 2, limit - 1, None]))["rows"] == 2
    assert hushtab.check(PEOPLE, saved([1, limit]))["rows"] == 1
    with pytest.raises(DataError, match="too long for a float") as refusal:
        hushtab.release(PEOPLE, saved([1, limit, limit + 2]))
    assert str(limit) not in str(refusal.value)
    with pytest.raises(DataError, match="too long for a float"):  # the blank may have made floats
        hushtab.release(PEOPLE, saved([1, 2, 3, limit, None]))


def test_a_lone_inexact_id_among_cells_of_any_type_is_only_left_out():
    member = enum.Enum("Ids", {"A": "a"}, type=str).A
    frame = with_ids([2**60, 2**60 + 1, "a", member, 2.0**60], object)
    (count,), reading = engine_counts(PEOPLE, frame, ())
    assert (count, reading.without_unit, reading.over_limit) == (3, 1, 1)
