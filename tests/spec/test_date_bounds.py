"""A column of dates keeps to its declared bounds, even inside a period."""

import json

import numpy as np
import pandas as pd
import pytest

import hushtab
from hushtab.errors import SpecError

pytestmark = pytest.mark.filterwarnings("ignore")
DAYS = pd.Series(pd.date_range("2022-12-01", "2025-01-31"))
FREQUENCIES = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D"}


def spec_of(period, low, high, **columns):
    return hushtab.Spec.from_dict(
        {
            "privacy": {"rho": 1e6},
            "columns": {"seen": {"dates": period, "min": low, "max": high}, **columns},
            "tables": [{"by": ["seen"]}],
        }
    )


@pytest.mark.parametrize("period", FREQUENCIES)
@pytest.mark.parametrize("as_text", [False, True])
def test_only_days_inside_count_and_are_made_up(period, as_text):
    rng = np.random.default_rng([len(period), as_text])
    low, high = sorted(DAYS[rng.choice(len(DAYS), 2, replace=False)])
    rows = pd.DataFrame({"seen": DAYS.dt.strftime("%d %b %Y") if as_text else DAYS})
    out = hushtab.release(spec_of(period, str(low.date()), str(high.date())), rows)
    inside = DAYS[DAYS.between(low, high)]
    expected = inside.groupby(inside.dt.to_period(FREQUENCIES[period])).size()
    assert out.counts("seen").round().tolist() == expected.tolist()
    assert pd.to_datetime(out.synthesize(typed=True).seen).between(low, high).all()


def test_sql_compares_with_the_bounds_and_pages_name_them(tmp_path):
    spec = spec_of("year", "2023-04-01", "2024-03-31")
    hushtab.release(spec, pd.DataFrame({"seen": DAYS})).save(tmp_path / "out")
    out = hushtab.load(tmp_path / "out")
    for test, days in [
        (">= '2023-04-01'", 366),
        ("< '2023-04-01'", 0),
        ("<= '2024-03-31'", 366),
        (">= '2024-01-01'", 91),
    ]:
        assert round(out.query(f"SELECT COUNT(*) FROM data WHERE seen {test}")["count"][0]) == days
    with pytest.raises(SpecError, match="splits"):
        out.query("SELECT COUNT(*) FROM data WHERE seen >= '2023-04-02'")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "2023 (from 2023-04-01); 2024 (to 2024-03-31)" in page


def test_a_value_with_no_day_counts_if_part_of_it_is_inside():
    rows = pd.DataFrame({"seen": ["2023", "2023-03", "2023-04", "2024-Q2", "2024"]})
    out = hushtab.release(spec_of("year", "2023-04-15", "2024-03-31"), rows)
    assert out.counts("seen").round().tolist() == [2, 1]


def test_a_coarser_column_keeps_to_its_own_bounds():
    year = {"from": "seen", "dates": "year", "min": "2023-04", "max": 2023, "other": "Before"}
    out = hushtab.release(spec_of("month", 2023, 2023, year=year), pd.DataFrame({"seen": DAYS}))
    assert out.counts("year").round().tolist() == [275, 90]
    with pytest.raises(SpecError, match="splits"):
        spec_of("month", 2023, 2023, year=year | {"min": "2023-04-15"})


def test_bounds_the_wrong_way_round_in_one_period_are_refused():
    with pytest.raises(SpecError, match="min above its max"):
        spec_of("year", "2023-09-01", "2023-02-01")


def test_a_folder_that_counted_whole_periods_opens_with_those_as_its_bounds(tmp_path):
    hushtab.release(spec_of("year", 2023, 2024), pd.DataFrame({"seen": DAYS})).save(tmp_path / "a")
    file = tmp_path / "a" / "release.json"
    manifest = json.loads(file.read_text())
    del manifest["exact_dates"]
    manifest["spec"]["columns"]["seen"] |= {"min": "2023-04-01", "max": "2024-02-31"}
    file.write_text(json.dumps(manifest))
    out = hushtab.load(tmp_path / "a")
    assert out.spec.to_dict()["columns"]["seen"] == {"dates": "year", "min": 2023, "max": 2024}
    with pytest.raises(SpecError, match="splits"):
        out.query("SELECT COUNT(*) FROM data WHERE seen >= '2023-04-01'")
