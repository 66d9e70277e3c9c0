"""Dates in many spellings, against the dates that Python's strftime spelt."""

import datetime

import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from helpers import counts_read, spec_of
from hypothesis import given, settings
from hypothesis import strategies as st

import hushtab
from hushtab.readers.spellings import dates
from hushtab.spec.columns import calendar
from hushtab.spec.text import fold

YEARS = range(1930, 2030)
TIMES = st.datetimes(datetime.datetime(1930, 1, 1), datetime.datetime(2029, 12, 31))
SPELLINGS = {
    None: [
        "%Y%m%d",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%d%b%Y",
        "%d%b%y:%H:%M:%S",
        "%d-%b-%y",
        "%b %d, '%y",
        "%A, %B %d, %Y",
        "%A the %dth of %B %Y at %I:%M %p",
        "%a %b %d %H:%M:%S UTC %Y",
        "%a, %d %b %Y %H:%M:%S +0100",
        "%Y/%m/%d %I:%M:%S %p GMT+2",
        "%d %B %Y %I%p",
        "%Y\u5e74%m\u6708%d\u65e5",
    ],
    "day-first": ["%d/%m/%y", "%d.%m.%y %H:%M", "%d%m%Y"],
    "month-first": ["%m/%d/%y %H:%M", "%m%d%Y"],
}


@settings(derandomize=True, deadline=None)
@given(TIMES)
def test_every_spelling_gives_its_day_and_no_other(time):
    day = calendar.day_of(time)
    for order, forms in SPELLINGS.items():
        for form in forms:
            text = fold(time.strftime(form))
            assert set(dates.spans(text, order, YEARS)) == {(day, day)}, text
            assert (day, day) in dates.spans(text, None, YEARS), text
    for form in ("%y%m%d", "%d%m%y", "%Y%j", "day %d of %m in %Y"):
        text = time.strftime(form)
        assert dates.spans_as_declared(text.lstrip("0"), form, YEARS) == [(day, day)]


def read(cells, **keys):
    column = {"dates": "month", "min": 2000, "max": 2025, "other": "?"} | keys
    return counts_read({"d": column}, pd.DataFrame({"d": cells}))["d"]


def test_periods():
    assert read(["Mar-24", "2024m3", "March 2024", "202403"]) == {"2024-03": 4}
    assert read(["Q1 2024", "2024q1", "2024w9"], dates="quarter") == {"2024-Q1": 3}
    assert read(["2024-H2", "24-Mar", "Mar 24", "2024-00", "Monday"], dates="year") == {
        "2024": 1,
        "?": 4,
    }


def test_a_two_digit_year_is_never_guessed():
    assert read(["13/03/24"], min=2020) == {"2024-03": 1}
    with pytest.raises(hushtab.DataError, match="order of its day, month and year"):
        read(["13/03/24"])  # it could be 2013-03-24
    assert read(["13/03/24", "28/03/24"]) == {"2024-03": 2}
    assert read(["13/03/24", "2024/04/01"], format="%y/%m/%d") == {"2013-03": 1, "?": 1}
    assert read(["26/03/24"], min=2025) == {"?": 1}
    assert read(["2-Apr-98"]) == {"?": 1}
    with pytest.raises(hushtab.DataError, match="within one century"):
        read(["2-Apr-24"], min=1900)
    assert read(["2-Apr-54"], min=1900) == {"1954-04": 1}


def test_a_declared_format():
    assert read([50324, "050324", "2024-03-05", "x"], format="%d%m%y") == {"2024-03": 3, "?": 1}
    assert read(["03/24"], format="%m/%y") == {"2024-03": 1}
    assert read([45356, "45356,5", 5], format="excel") == {"2024-03": 2, "?": 1}
    seconds = pd.Timestamp("2024-03-31 23:59:59").value // 10**9
    for form, ticks in (("%s", 1), ("unix", 1), ("unix-ms", 10**3), ("unix-ns", 10**9)):
        cells = [(seconds + 1) * ticks - 1, str((seconds + 1) * ticks), 10**19]
        assert read(cells, format=form) == {"2024-03": 1, "2024-04": 1, "?": 1}
    for form in ("dd/mm/yyyy", "%d/%m", "%Q", "%Y%Y"):
        with pytest.raises(hushtab.SpecError, match="has the format"):
            read([], format=form)


@pytest.mark.parametrize(
    ("cells", "period", "level"),
    [
        (pd.to_datetime(["2023-12-31 22:00"]).tz_localize("America/Lima"), "year", "2023"),
        (pd.CategoricalIndex([pd.Timestamp("2024-01-01 02:00", tz="Asia/Tokyo")]), "year", "2024"),
        (pd.PeriodIndex(["2021-07"], freq="M"), "month", "2021-07"),
        (pd.PeriodIndex(["2021-07-07"], freq="W"), "week", "2021-W27"),
        (pd.PeriodIndex(["2022Q1"], freq="Q-MAR"), "quarter", "2021-Q2"),
    ],
)
def test_a_date_keeps_its_zone_and_its_period(cells, period, level, tmp_path):
    frame = pd.DataFrame({"d": cells})
    frame.to_parquet(tmp_path / "d.parquet")
    for data in (frame, pa.table(frame), tmp_path / "d.parquet"):
        found = counts_read({"d": {"dates": period, "min": 2020, "max": 2025}}, data)["d"]
        assert found == {level: 1}


@pytest.mark.parametrize("from_1904", [False, True])
def test_a_number_of_days_counts_from_its_workbook_s_start(from_1904, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "d.xlsx", {"date_1904": from_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "d")
        sheet.write("A2", datetime.date(2021, 7, 7), book.add_format({"num_format": "0"}))
    column = {"dates": "year", "min": 2010, "max": 2030, "format": "excel"}
    assert counts_read({"d": column}, tmp_path / "d.xlsx")["d"] == {"2021": 1}


def test_too_many_levels_in_all_are_refused_before_any_is_made():
    for keys in ({"min": 1, "max": 2_000_000}, {"values": range(2_000_000)}):
        with pytest.raises(hushtab.SpecError, match="4,000,000,000 levels between them"):
            spec_of({f"c{at}": keys for at in range(2000)})
