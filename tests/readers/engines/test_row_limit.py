import numpy as np
import pandas as pd
import pytest
from helpers import engine_counts, shared, simulated, spec_of
from scipy import stats

import hushtab


def people(sizes, max_rows):
    return spec_of(sizes, privacy={"rho": 1, "unit": "id", "max_rows": max_rows})


def test_the_limit_holds_across_groups_batches_and_files(tmp_path):
    rows = pd.DataFrame({"c0": range(100), "id": 7})
    rows.to_parquet(tmp_path / "a.parquet")
    rows.assign(id="007").to_csv(tmp_path / "b.csv")
    rows.assign(id=7.0).to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    (counts,), reading = engine_counts(people([100], 3), tmp_path / "*", ("c0",))
    assert (counts.sum(), reading.over_limit) == (3, 297)


def test_every_row_is_as_likely_to_be_kept():
    rows = pd.DataFrame({"c0": np.tile(np.arange(5), 20_000), "id": np.arange(100_000) // 5})
    (counts,), _ = engine_counts(people([5], 2), rows, ("c0",))
    assert counts.sum() == 40_000
    assert stats.chisquare(counts).pvalue > 1e-9  # a false alarm less than once in a billion


def test_units_under_the_limit_keep_their_rows_whole():
    rows = simulated([300, 3], 999).assign(id=np.arange(999) // 3)
    limited, _ = engine_counts(people([300, 3], 3), rows, ("c0", "c1"))
    assert (limited[0] == engine_counts(spec_of([300, 3]), rows, ("c0", "c1"))[0][0]).all()


def test_rows_with_a_blank_id_are_left_out():
    rows = pd.DataFrame({"c0": 0, "id": ["a", None, "", " ", "NaN", np.nan]})
    (counts,), reading = engine_counts(people([1], 9), rows, ())
    assert (counts, reading.without_unit) == (1, 5)


@pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
@pytest.mark.parametrize("file", ["PUMS_dup.csv", "PUMS_null.csv"])
def test_a_person_with_1000_rows_adds_at_most_max_rows(file, tmp_path):
    spec, path = hushtab.Spec.load(shared("specs/pums-people.toml")), shared(f"data/pums/{file}")
    (tmp_path / "more.csv").write_text(path.read_text().rstrip() + "\n40,1,9,1,0,1,99999" * 1000)
    before = hushtab.check(spec, path)["rows"]
    assert before == pd.read_csv(path).pid.value_counts().clip(upper=2).sum()
    assert hushtab.check(spec, tmp_path / "more.csv")["rows"] == before + 2
    by_row = hushtab.Spec.from_dict(spec.to_dict() | {"privacy": {"epsilon": 1.0, "delta": 1e-6}})
    errors = [hushtab.release(s, path, "optimal").stderr("sex") for s in (spec, by_row)]
    assert errors[0] == pytest.approx(2 * errors[1], rel=1e-5)


@pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
def test_an_id_in_a_spreadsheets_quotes_is_the_same_person():
    spec = spec_of([2], privacy={"rho": 1, "unit": "id", "max_rows": 1})
    rows = pd.DataFrame({"id": ['="001"', "'001", "001", "2"], "c0": 0})
    assert hushtab.check(spec, rows)["rows"] == 2
