"""Linked tables against pandas."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import command, hospital, hospital_spec, shared, spec_of

import hushtab
from hushtab import audit

pytestmark = pytest.mark.filterwarnings(
    "ignore::hushtab.ConfidentialWarning", "ignore:The limit on"
)

DATA = hospital(2000)
JOINED = DATA["visits"].merge(DATA["patients"])
EXACT = {"rho": 1e9}
TABLES = [
    {"by": ["sex", "age"]},
    {"by": ["sex", "ward"], "statistics": ["count", "units", "mean(days)"]},
]


def assert_matches_pandas(out):
    by = JOINED.groupby(["sex", "ward"])
    assert out.counts("sex").round().tolist() == DATA["patients"].groupby("sex").size().tolist()
    for statistic, true in [
        ("count", by.size()),
        ("units", by.id.nunique()),
        ("mean(days)", by.days.mean()),
    ]:
        found = out.estimates(statistic, "sex", "ward").estimate
        assert found.tolist() == pytest.approx(true.tolist(), abs=0.1), statistic


@pytest.mark.parametrize("form", ["frames", "files", "wide", "baseline rows", "buckets"])
def test_each_table_counts_its_own_entity(form, tmp_path, monkeypatch):
    data = DATA
    if form == "files":
        DATA["patients"].assign(id=DATA["patients"].id.map("{:06}".format)).to_csv(
            tmp_path / "p.csv"
        )
        DATA["visits"].to_parquet(tmp_path / "v.parquet")
        data = [f"patients={tmp_path}/p.csv", f"visits={tmp_path}/v.parquet"]
    elif form == "wide":
        data = DATA["patients"].merge(DATA["visits"], how="left")
    elif form == "baseline rows":
        patients = DATA["patients"]
        data = pd.concat([patients[["id", "sex"]], DATA["visits"], patients[["id", "age"]]])
    elif form == "buckets":
        monkeypatch.setattr("hushtab.limits.GROUPED_ROWS_AT_ONCE", 100)
        monkeypatch.setattr("hushtab.limits.MEMORY_FOR_ROWS", 5000)
        data = DATA | {"patients": DATA["patients"].astype({"id": str})}
    spec = hospital_spec(TABLES, EXACT, max_rows=50)
    assert_matches_pandas(hushtab.release(spec, data, "optimal", strict=True))


def test_a_folder_keeps_every_entity(tmp_path):
    queries = [{"sql": "SELECT sex, COUNT(DISTINCT id) FROM visits GROUP BY sex"}]
    entities = {"patients": {"max_rows": 1}, "visits": {"max_rows": 50, "sheet": "secret"}}
    spec = hospital_spec(TABLES, EXACT, queries=queries, entities=entities)
    hushtab.release(spec, DATA).save(tmp_path / "out")
    out = hushtab.load(tmp_path / "out")
    assert_matches_pandas(out)
    assert out.rho == 1e9
    assert out.answers()["count"].round().tolist() == JOINED.groupby("sex").id.nunique().tolist()
    assert out.query("SELECT COUNT(*) FROM visits")["count"][0] == pytest.approx(len(JOINED), abs=1)
    assert out.query("SELECT COUNT(*) FROM data")["count"][0] == pytest.approx(2000, abs=1)
    assert "secret" not in (tmp_path / "out/release.json").read_text()
    visits = openpyxl.load_workbook(tmp_path / "out/tables.xlsx").worksheets[2]
    assert visits["E7"].value == pytest.approx(len(JOINED), abs=1)  # its total is not of patients
    rows = out.synthesize()
    assert [len(frame) for frame in rows.values()] == [2000, len(JOINED)]


def test_distinct_units_are_never_added_up():
    out = hushtab.release(hospital_spec(TABLES), DATA)
    with pytest.raises(hushtab.HushtabError, match="did not measure"):
        out.estimates("units", "ward")
    with pytest.raises(hushtab.HushtabError, match="FROM visits"):
        hushtab.release(hospital_spec(TABLES[1:]), DATA).counts("sex")


def test_a_table_gets_only_the_noise_of_its_entity(seeded_noise):
    tables = [{"by": ["age"]}, {"by": ["ward"]}]
    plans = [hushtab.plan(hospital_spec(tables, {"rho": 1}, k), "optimal") for k in (2, 20)]
    assert plans[0].stderr("age") == pytest.approx(plans[1].stderr("age"))
    assert 10 * plans[0].stderr("ward") == pytest.approx(plans[1].stderr("ward"))
    spec = hospital_spec(TABLES, {"rho": 0.1}, 30)
    outs = [hushtab.release(spec, DATA, "optimal") for _ in range(60)]
    assert outs[0].stderr("sex", "age") == pytest.approx(
        hushtab.plan(spec, "optimal").stderr("sex", "age"), rel=1e-4
    )
    true = JOINED.groupby(["sex", "ward"]).id.nunique().to_numpy()
    found = [out.estimates("units", "sex", "ward") for out in outs]
    assert 0.92 < np.mean([(table.low <= true) & (true <= table.high) for table in found]) < 0.98


def test_orphans_and_repeats_are_reported_and_multiply_nobody():
    patients = pd.concat([DATA["patients"][1:], *[DATA["patients"][1:3]] * 5])
    visits = pd.concat([DATA["visits"][DATA["visits"].id > 0], DATA["visits"][:2].assign(id=0)])
    data = {"patients": patients, "visits": visits}
    with pytest.warns(
        hushtab.ConfidentialWarning, match="10 rows repeated an id(.|\n)*2 rows had no"
    ):
        found = hushtab.check(hospital_spec(TABLES, max_rows=50), data)["entities"]
    assert (found["patients"]["rows"], found["visits"]["rows"]) == (1999, len(visits) - 2)
    with pytest.raises(hushtab.DataError, match="orphans"):
        hushtab.release(hospital_spec(TABLES, max_rows=50), data, strict=True)


def test_the_limit_applies_after_a_filter_and_after_repeats_in_a_cell():
    rows = pd.DataFrame({"id": np.arange(100).repeat(20), "c0": ([0] * 19 + [1]) * 100})
    tables = [{"by": ["c0"], "statistics": ["units"]}, {"by": [], "where": "c0 = 1"}]
    out = hushtab.release(spec_of([2], tables, EXACT | {"unit": "id", "max_rows": 2}), rows)
    assert out.estimates("units", "c0").estimate.round().tolist() == [100, 100]
    assert out.estimates("count").estimate.round().tolist() == [100]


def test_one_row_a_unit_is_made_from_all_its_rows():
    rows = pd.DataFrame(
        {"id": np.arange(20).repeat(3), "c0": [1, None, None] * 20, "c1": [None, 2, 2] * 20}
    )
    spec = spec_of([2, 3], privacy={"rho": 1, "unit": "id", "max_rows": 1})
    with pytest.warns(hushtab.ConfidentialWarning, match="40 rows repeated an id.*are of units"):
        found = hushtab.check(spec, rows)["columns"]
    assert found == {"c0": {"0": 0, "1": 20}, "c1": {"0": 0, "1": 0, "2": 20}}


def test_rows_of_a_wide_table_that_are_no_visits_are_reported():
    wide = pd.concat([DATA["patients"], DATA["visits"]])
    with pytest.warns(hushtab.ConfidentialWarning, match="visits: 2,000 rows had all this entity"):
        hushtab.check(hospital_spec(TABLES, max_rows=50), wide)


@pytest.mark.parametrize("column", ["code", "family"])
def test_a_rule_cannot_name_the_level_of_what_is_not_found(column):
    keys = hospital_spec(TABLES, discover=True).to_dict()
    keys["columns"]["family"] = {"from": "code", "prefix": 3}
    keys["impossible"] = [{"where": {column: ["Rare"], "ward": ["A"]}}]
    with pytest.raises(hushtab.SpecError, match="depend on the levels that are found"):
        hushtab.Spec.from_dict(keys)


def test_a_unit_of_two_columns():
    rows = pd.DataFrame({"a": ["1", "1", "11", "2", "2", ""], "b": [11, 11, 1, 1, 2, 2], "c0": 0})
    spec = spec_of([1], privacy={"rho": 1, "unit": ["a", "b"], "max_rows": 1})
    assert hushtab.check(spec, rows)["rows"] == 4


def test_the_dropped_share_is_told_and_covered(seeded_noise):
    visits = hospital(20_000)["visits"]
    spec = spec_of(
        {"ward": {"values": [*"ABC"]}}, privacy={"rho": 0.02, "unit": "id", "max_rows": 2}
    )
    true = 1 - visits.groupby("id").size().clip(upper=2).sum() / len(visits)
    assert hushtab.check(spec, visits)["dropped_share"] == pytest.approx(true)
    with pytest.warns(RuntimeWarning, match="drops about 3.% of them"):
        found = [hushtab.release(spec, visits).facts["limits"][""] for _ in range(40)]
    assert np.mean([figure["low"] <= true <= figure["high"] for figure in found]) >= 0.9
    # No high end can be close, since noise could hide one unit with thousands of rows.
    assert np.median([true - figure["low"] for figure in found]) < 0.075


def test_a_chosen_limit_is_nearly_as_good_as_the_best(seeded_noise):
    visits = hospital(20_000)["visits"]
    true = visits.groupby("days").size().to_numpy()

    def rmse(max_rows):
        privacy = {"rho": 0.02, "unit": "id", "max_rows": max_rows}
        spec = spec_of({"days": {"min": 1, "max": 14}}, privacy=privacy)
        return np.sqrt(
            np.mean([(hushtab.release(spec, visits).counts("days") - true) ** 2 for _ in range(10)])
        )

    assert rmse("auto") < 1.5 * min(map(rmse, (4, 6, 8, 12))) < rmse(100) / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tables": [{"by": ["ward"], "entity": "patients"}]}, 'joins "patients" with "visits"'),
        ({"tables": [{"by": ["ward"], "entity": "visit"}]}, 'Did you mean "visits"'),
        ({"entities": {"patients": {"max_rows": 2}, "visits": {"max_rows": 2}}}, "joins"),
        ({"entities": {"patients": {"max_rows": 1}, "visits": {}}}, "needs max_rows"),
        (
            {"entities": {"patients": {"max_rows": 1}, "visits": {"max_rows": 0}}},
            '"visits", max_rows',
        ),
        ({"measures": {"days": {"min": 0, "max": 14}}}, "needs an entity"),
        ({"privacy": {"rho": 1}}, "names the id"),
    ],
)
def test_bad_specs_are_refused(change, message):
    with pytest.raises(hushtab.SpecError, match=message):
        hushtab.Spec.from_dict(hospital_spec(TABLES).to_dict() | change)


def test_bad_data_is_refused():
    with pytest.raises(hushtab.DataError, match='No data is given for "visits"'):
        hushtab.release(hospital_spec(TABLES), {"patients": DATA["patients"]})
    with pytest.raises(hushtab.DataError, match='Did you mean "visits"'):
        hushtab.release(hospital_spec(TABLES), DATA | {"vists": DATA["visits"]})


def test_targets_are_met_for_each_entity():
    tables = [{"by": ["sex"], "margin": 5}, {"by": ["ward"], "margin": 50}]
    for privacy in ({"delta": 1e-9}, {"rho": 0.12}):
        out = hushtab.release(hospital_spec(tables, privacy), DATA)
        assert 1.96 * out.stderr("sex").max() <= 5.001
        assert 1.96 * out.stderr("ward").max() <= 50.01
        assert out.rho == pytest.approx(
            privacy.get("rho", 1.96**2 / 2 * (1 / 25 + 16 / 2500)), rel=0.01
        )


@pytest.mark.slow
def test_a_rehearsal_and_a_review(tmp_path):
    spec = hospital_spec([*TABLES, {"by": ["code"]}], None, "auto", discover=True)
    runs = hushtab.rehearse(spec, DATA, runs=2)
    assert runs.filter(like="rmse of units").max(axis=None) < 100
    out = hushtab.release(spec, DATA)
    reviewed = audit.review(out, DATA, tmp_path / "review", spec=spec, seconds=1)
    assert reviewed["coverage"] > 0.8
    assert len(pd.read_csv(tmp_path / "review/errors.csv")) == 3
    assert {entry["statistic"] for entry in reviewed["statistics"]} == {"units", "mean(days)"}


@pytest.mark.slow
def test_the_hospital_job(tmp_path):
    spec = shared("jobs/hospital.toml")
    paths = {name: shared(f"data/diabetes/{name}.csv.gz") for name in ("patients", "visits")}
    given = [f"{name}={path}" for name, path in paths.items()]
    assert json.loads(command("plan", spec, "--json").stdout)["people_needed"]["diag_1"] < 30
    done = command("release", spec, *given, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    out = hushtab.load(tmp_path / "out")
    visits = pd.read_csv(paths["visits"], dtype=str).merge(
        pd.read_csv(paths["patients"], dtype=str)
    )
    *found, other = out.spec.columns["diag_1"]
    assert (len(found) >= 200, other) == (True, "Rare")
    assert set(found) <= set(visits.diag_1)
    true = (
        visits.groupby(["age", "readmitted"])
        .patient.nunique()
        .unstack(fill_value=0)
        .to_numpy()
        .ravel()
    )
    assert np.std(out.estimates("units", "age", "readmitted").estimate - true) < 20
