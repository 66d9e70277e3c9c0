"""A row marked Total is never counted as a person, nor a person dropped in silence."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from helpers import engine_counts, spec_of

from hushtab import DataError, check

SEX = {"sex": {"values": ["F", "M"], "other": "?"}}
FORMS = ["csv", "title.csv", "xlsx", "parquet", "jsonl", "sav", "dta", "dat", "sqlite", "duckdb"]
FORMS += ["alchemy.db", "pandas", "categories", "index", "polars", "arrow"]


def given(frame, form, folder):
    """The frame as data of this form, and any keys of [input] that it needs."""
    path = folder / f"d.{form}"
    texts = dict.fromkeys(frame.select_dtypes(exclude="number"), "category")
    in_memory = {
        "pandas": lambda: frame,
        "categories": lambda: frame.astype(texts),
        "index": lambda: frame.set_index(frame.columns[0]),
        "polars": lambda: pl.from_pandas(frame.astype(texts)),
        "arrow": lambda: pa.Table.from_pandas(frame),
    }
    if form in in_memory:
        return in_memory[form](), {}
    if form in ("sqlite", "alchemy.db"):
        with closing(sqlite3.connect(path)) as connection:
            frame.to_sql("t", connection, index=False)
        return path if form == "sqlite" else f"sqlite+pysqlite:///{path}", {"table": "t"}
    if form == "duckdb":
        with duckdb.connect(path) as connection:
            connection.from_arrow(pa.Table.from_pandas(frame)).create("t")
        return path, {"table": "t"}
    if form == "dat":
        rows = [frame.columns, *frame.to_numpy()]
        path.write_text("".join("".join(f"{cell:<15}" for cell in row) + "\n" for row in rows))
        return path, {"widths": [15] * frame.shape[1]}
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "title.csv": lambda: path.write_text("A title\n" + frame.to_csv(index=False)),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "sav": lambda: pyreadstat.write_sav(frame, str(path)),
        "dta": lambda: frame.to_stata(path, write_index=False),
    }[form]()
    return path, {}


def count(data, columns=SEX, privacy=None, **options):
    (found,), reading = engine_counts(spec_of(columns, privacy=privacy, input=options), data, ())
    return found.item(), reading.left_out


@pytest.mark.parametrize("form", FORMS)
def test_a_marked_row_that_could_be_a_person_stops_until_the_spec_says(form, tmp_path):
    frame = pd.DataFrame(
        {"sex": [*"FFFM"], "ward": ["A", "Total", "B", "Total loss"], "n": [2, 5, 3, 1]}
    )
    data, options = given(frame, form, tmp_path)
    with pytest.raises(DataError, match=r"'Total' in column \"ward\".*totals = true"):
        count(data, frequency="n", **options)
    people = frame.n[frame.ward != "Total"].sum()
    assert count(data, frequency="n", totals=True, **options) == (people, 1)
    assert count(data, frequency="n", totals=False, **options) == (frame.n.sum(), 0)
    wards = {"ward": {"values": ["A", "B", "Total"], "other": "?"}}
    assert count(data, SEX | wards, **options) == (4, 0)


@pytest.mark.parametrize("form", FORMS)
def test_a_plain_total_is_left_out(form, tmp_path):
    frame = pd.DataFrame(
        {"id": ["1", "1 Total", "2", "GRAND TOTAL"], "sex": ["F", "", "M", ""], "n": [2, 2, 3, 5]}
    )
    data, options = given(frame, form, tmp_path)
    assert count(data, **options) == (2, 2)
    assert count(data, privacy={"rho": 1, "unit": "id", "max_rows": 1}, **options) == (2, 2)


@pytest.mark.parametrize("column", [{"discover": True}, {"values": ["A"], "other": "?"}])
def test_a_column_that_takes_any_value_does_not_take_totals(column):
    frame = pd.DataFrame({"sex": "F", "ward": ["A", "Subtotal"]})
    with pytest.raises(DataError, match="totals = true"):
        count(frame, SEX | {"ward": column}, {"epsilon": 1, "delta": 1e-6})


def test_a_marked_row_that_has_no_level_anyway_stops_nothing():
    frame = pd.DataFrame({"sex": "F", "ward": ["A", "Total"]})
    assert count(frame, SEX | {"ward": {"values": ["A"]}}) == (1, 1)


def test_a_value_label_marks_a_row_and_missing_codes_stay_with_theirs(tmp_path):
    frame = pd.DataFrame({"ward": [9.0, 1, 1], "owns": [1.0, 8, 1]})
    labels = {"ward": {1: "North", 9: "Total"}}
    path = tmp_path / "d.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"owns": [8]})
    owns = {"owns": {"values": [1, 8]}}
    for more in ({}, {"ward": {"values": ["North"], "other": "?"}}):
        (counts,), _ = engine_counts(spec_of(owns | more, input={"totals": True}), path, ("owns",))
        assert counts.tolist() == [1, 1]
    assert count(path, {"ward": {"values": [1, 9]}}) == (3, 0)


@pytest.mark.parametrize("distinct", [3, 40_000])
@pytest.mark.parametrize(
    "writing",
    [{}, {"row_group_size": 9000}, {"use_dictionary": False}, {"dictionary_pagesize_limit": 8}],
)
def test_a_last_total_is_found_however_parquet_stores_it(distinct, writing, tmp_path):
    wards = [*(f"w{at % distinct}" for at in range(40_000)), "Total"]
    table = pa.table({"sex": np.full(len(wards), "F"), "ward": wards})
    pq.write_table(table, tmp_path / "d.parquet", **writing)
    assert count(tmp_path / "d.parquet", totals=True) == (40_000, 1)


@pytest.mark.parametrize(
    "label", ["Total North", "Total - North", "Total: North", "Subtotal North", "Total 2024"]
)
def test_a_subtotal_that_names_its_group_is_never_a_person(label):
    spec = spec_of({"area": {"values": ["North"]}})
    rows = pd.DataFrame({"name": ["Al", "Total knee replacement", label], "area": "North"})
    assert check(spec, rows[:2])["rows"] == 2
    with pytest.raises(DataError, match="totals = true"):
        check(spec, rows)
