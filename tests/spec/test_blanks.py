"""`blank` gives a column's blanks a level of their own, from reading to synthetic rows."""

import numpy as np
import pandas as pd
import pytest

import hushtab
from hushtab import SpecError

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")

NONE = "Not stated"
# For each kind of column: its keys, two values that it has, and one that it has not.
KINDS = {
    "values": ({"values": ["a", "b"]}, ["a", "b"], "z"),
    "codes": ({"values": [1, 2], "labels": ["One", "Two"], "missing": [-9]}, [1, 2], 7),
    "recode": ({"recode": {"A": ["a", "aa"], "B": ["b"]}}, ["aa", "b"], "z"),
    "range": ({"min": 1, "max": 20}, [1, 20], 70),
    "edges": ({"edges": [0, 5, 10], "shape": True}, [1.5, 7.0], 70.0),
    "bands": ({"min": 0, "max": 10, "bands": 2}, [1, 7], 70),
    "dates": ({"dates": "year", "min": 2020, "max": 2021}, ["2020-05-01", "2021-05-01"], "1999"),
}


def spec_of(columns, privacy=None, **sections):
    keys = {"privacy": {"epsilon": 1e4, "delta": 1e-6} | (privacy or {}), "columns": columns}
    return hushtab.Spec.from_dict(keys | {"tables": [{"by": [*columns]}]} | sections)


def counts(out, name="x"):
    table = out.table(name)
    return dict(zip(table[name].astype(str), table["count"].round().astype(int), strict=True))


def count(out, where):
    return round(out.query(f"SELECT COUNT(*) FROM data WHERE {where}")["count"][0])


@pytest.mark.parametrize("other", [{}, {"other": "Other"}])
@pytest.mark.parametrize("kind", KINDS)
def test_blanks_keep_their_level_through_saving_and_synthesis(kind, other, tmp_path):
    keys, values, stray = KINDS[kind]
    rows = pd.DataFrame({"x": values * 100 + [stray] * 30 + [None] * 50})
    spec = spec_of({"x": keys | other | {"blank": NONE}})
    hushtab.release(spec, rows).save(tmp_path / "out")
    out = hushtab.load(tmp_path / "out")
    last = [("Other", 30)] * len(other) + [(NONE, 50)]
    assert list(counts(out).items())[-len(last) :] == last
    assert count(out, "x IS NULL") == 50
    assert count(out, "x IS NOT NULL") == 200 + 30 * len(other)
    assert (out.synthesize(typed=False).x == NONE).sum() == 50
    has_no_number = other and "values" not in keys and "recode" not in keys
    assert out.synthesize(typed=True).x.isna().sum() == 50 + 30 * bool(has_no_number)


@pytest.mark.parametrize("keys", [{"values": ["a"], "other": "Other"}, {"discover": True}])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "xlsx"])
def test_every_way_to_write_a_blank(keys, suffix, tmp_path):
    cells = ["a"] * 60 + [None, "", "NA", "-9", "not stated"] + ["Other", "z" * 300]
    rows, path = pd.DataFrame({"x": cells, "n": 1}), tmp_path / f"rows.{suffix}"
    if suffix == "jsonl":
        rows.to_json(path, orient="records", lines=True)
    else:
        getattr(rows, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    out = hushtab.release(spec_of({"x": keys | {"blank": NONE, "missing": [-9]}}), path)
    assert list(counts(out).values()) == [60, 2, 5]


@pytest.fixture(scope="module")
def codes():
    rare = [f"R{number}" for number in range(40)]
    return pd.DataFrame({"x": ["A1"] * 300 + ["B1"] * 200 + rare + [None] * 70})


def test_rare_codes_are_values_and_blanks_are_null(codes):
    columns = {
        "x": {"discover": True, "other": "Rare", "blank": NONE},
        "letter": {"from": "x", "prefix": 1},
        "known": {"from": "x", "recode": {"Yes": ["A1", "B1", "Rare"], "No": [NONE]}},
    }
    out = hushtab.release(spec_of(columns, tables=[{"by": ["x"]}]), codes)
    assert counts(out, "letter") == {"A": 300, "B": 200, "Rare": 40, NONE: 70}
    assert counts(out, "known") == {"Yes": 540, "No": 70, "Rare": 0}
    assert count(out, "x <> 'A1'") == count(out, "letter NOT IN ('A')") == 240
    assert count(out, "x IS NULL") == count(out, "letter IS NULL") == 70
    assert counts(hushtab.release(out.spec, codes)) == counts(out)
    assert out.synthesize(typed=True).x.value_counts().to_dict() == {
        "A1": 300,
        "B1": 200,
        "Rare": 40,
    }


def test_rare_codes_are_values_without_a_level_for_blanks(codes):
    columns = {"x": {"discover": True}, "kind": {"from": "x", "recode": {"First": ["A1"]}}}
    out = hushtab.release(spec_of(columns, tables=[{"by": ["x"]}]), codes.dropna())
    assert count(out, "x <> 'A1'") == count(out, "NOT kind = 'First'") == 240
    with pytest.raises(SpecError, match="blank ="):
        count(out, "x IS NULL")


def test_the_rest_of_a_coarser_column_is_a_value():
    columns = {"x": {"values": [1, 2, 3]}, "y": {"from": "x", "values": [1], "other": "Rest"}}
    out = hushtab.release(spec_of(columns, tables=[{"by": ["x"]}]), pd.DataFrame({"x": [1, 2, 3]}))
    assert (count(out, "y <> 1"), count(out, "y IS NULL")) == (2, 0)


@pytest.mark.parametrize(
    ("keys", "sql", "cause"),
    [
        ({"discover": True}, "COUNT(x) FROM data", "cannot tell which are NULL"),
        ({"values": ["1"], "other": "Rare", "found": True}, "AVG(x) FROM data", "pooled"),
        (
            {"values": ["1"], "other": "Rare", "found": True},
            "COUNT(*) FROM data WHERE x > 0",
            "pooled",
        ),
        ({"recode": {"A": ["a1", "a2"]}}, "COUNT(*) FROM data WHERE x = 'a1'", "only part"),
        ({"values": ["A"], "prefix": 1}, "COUNT(*) FROM data WHERE x <> 'A1'", "only part"),
        (
            {"min": 0, "max": 3, "other": "Other", "blank": NONE},
            "COUNT(*) FROM data WHERE x = 9",
            "not a level",
        ),
    ],
)
def test_sql_that_levels_cannot_answer_is_refused_before_the_charge(keys, sql, cause):
    spec = spec_of({"x": keys}, queries=[{"sql": f"SELECT {sql}"}])  # a stored one must still open
    with pytest.raises(SpecError, match=cause):
        hushtab.plan(spec)
    with pytest.raises(SpecError, match=cause):
        hushtab.release(spec, "no such file.csv")


@pytest.mark.parametrize("keys", [{"values": ["A", "B"]}, {"discover": True}])
def test_a_parent_fills_its_blanks_from_its_rows_and_an_orphan_is_blank(keys):
    people = pd.DataFrame({"id": [*range(90), *range(60)], "x": [None] * 90 + ["A"] * 60})
    visits = pd.DataFrame({"id": range(100), "ward": "w"})
    columns = {
        "x": keys | {"entity": "people", "blank": NONE},
        "ward": {"entity": "visits", "values": ["w"]},
    }
    entities = {"people": {"max_rows": 1}, "visits": {"max_rows": 2}}
    tables = [{"by": ["x"]}, {"by": ["x", "ward"]}]
    spec = spec_of(columns, {"unit": "id"}, entities=entities, tables=tables)
    out = hushtab.release(spec, {"people": people, "visits": visits})
    assert (counts(out)["A"], counts(out)[NONE]) == (60, 30)
    assert out.table("x", "ward")["count"].round().tolist()[-1] == 40


@pytest.mark.parametrize(
    ("keys", "rows"),
    [({}, {"q": ["a", "b", None]}), ({"from": "q_{}"}, {"q_a": [1, 0, None], "q_b": [0, 1, None]})],
)
def test_no_answer_to_a_question_of_ticks(keys, rows):
    spec = spec_of({"q": keys | {"ticks": ["a", "b"], "blank": NONE}})
    assert counts(hushtab.release(spec, pd.DataFrame(rows)), "q_a") == {"No": 1, "Yes": 1, NONE: 1}


def test_a_model_with_rules_and_coarser_columns_keeps_the_blanks():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice([*range(20), 99, None], 4000) for name in "xy"})
    rows["pay"] = rng.random(4000)
    last = {"other": "Other", "blank": NONE}
    columns = {name: {"min": 0, "max": 19} | last for name in "xy"}
    columns["half"] = {"from": "x", "edges": [0, 10, 20], "other": "Other"}
    spec = spec_of(
        columns,
        {"epsilon": 50},
        tables=[{"by": ["half", "y"]}, {"by": ["x"], "ranges": ["x"]}],
        measures={"pay": {"min": 0, "max": 1, "shape": True}},
        impossible=[{"sql": "x > y + 18"}],
    )
    out = hushtab.release(spec, rows, mechanism="adaptive")
    assert counts(out, "half")[NONE] == pytest.approx(rows.x.isna().sum(), abs=15)
    assert len(out.synthesize(typed=True)) == pytest.approx(4000, abs=50)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"x": {"values": ["a"], "other": NONE, "blank": NONE}}, "twice"),
        ({"x": {"values": ["a"], "blank": " "}}, "blank level"),
        ({"x": {"recode": {"No": [""]}, "blank": NONE}}, "Keep one"),
        ({"x": {"values": [1]}, "y": {"from": "x", "values": [1], "blank": NONE}}, "Put blank on"),
    ],
)
def test_a_blank_level_that_could_be_misread_is_refused(columns, cause):
    with pytest.raises(SpecError, match=cause):
        spec_of(columns)
