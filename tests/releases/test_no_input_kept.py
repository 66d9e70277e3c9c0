"""A release in memory holds no more of [input] than its folder does."""

import pickle
import sqlite3
from contextlib import closing

import pytest
from helpers import simulated

import hushtab

SECRET = "opted-out-417"
READING = {"sql": f"SELECT * FROM people WHERE id <> '{SECRET}'", "missing": [SECRET]}
PRIVACY = {"epsilon": 8, "delta": 1e-6}
LEVELS = {"min": 0, "max": 2}
STATISTICS = {"by": ["c0"], "statistics": ["count", "mean(x)", "median(x)"]}
SPECS = {
    "model": {"input": READING, "release": {"mechanism": "adaptive"}},
    "found": {
        "privacy": PRIVACY | {"unit": "id", "max_rows": "auto"},
        "input": READING,
        "columns": {"c0": {"discover": True, "other": "Rare"}, "c1": LEVELS},
        "measures": {"x": {"min": 0, "max": 50}},
        "tables": [STATISTICS],
        "queries": [{"sql": "SELECT SUM(x) FROM data WHERE c1 = 1"}],
    },
    "entities": {
        "privacy": PRIVACY | {"unit": "id"},
        "entities": {
            "people": {"max_rows": 1} | READING,
            "visits": {"max_rows": 2, "unit": "person"} | READING,
        },
        "columns": {"c0": LEVELS | {"entity": "people"}, "c1": LEVELS | {"entity": "visits"}},
        "tables": [{"by": ["c0"]}, {"by": ["c0", "c1"], "statistics": ["count", "units"]}],
    },
}


@pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
@pytest.mark.parametrize("name", SPECS)
def test_nothing_of_input_stays(name, tmp_path):
    rows = simulated([3, 3], 400).assign(x=7.5, id=range(400), person=range(400))
    with closing(sqlite3.connect(path := tmp_path / "private-name.sqlite")) as database:
        rows.to_sql("people", database)
    plain = {"privacy": PRIVACY, "columns": {"c0": LEVELS, "c1": LEVELS}, "tables": [{"all": 2}]}
    hushtab.create_ledger(books := tmp_path / "books", epsilon=10, delta=1e-5)
    out = hushtab.release(hushtab.Spec.from_dict(plain | SPECS[name]), path, ledger=books)
    assert out.counts("c0").sum() == pytest.approx(400, abs=60)
    out.save(tmp_path / "out")
    assert out.spec == hushtab.load(tmp_path / "out").spec
    held = pickle.dumps(out)
    assert not [text for text in (SECRET, path.name, str(tmp_path)) if text.encode() in held]
