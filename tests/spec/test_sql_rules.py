"""Rules in SQL rule out just what DuckDB finds, and calendar periods are those of pandas."""

import itertools

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import engine_counts, spec_of
from hypothesis import given
from hypothesis import strategies as st

import hushtab
from hushtab import SpecError
from hushtab.spec.model import checked_spec_of

COLUMNS = {
    "a": {"min": 0, "max": 4, "other": "N"},
    "b": {"min": 2, "max": 5, "other": "N"},
    "c": {"values": ["x", "y", "z"], "other": "N"},
    "d": {"values": ["z", "y"]},
}
VALUES = [[0, 1, 2, 3, 4, None], [2, 3, 4, 5, None], ["x", "y", "z", None], ["z", "y"]]
EVERY = pd.DataFrame(itertools.product(*VALUES), columns=list(COLUMNS))
CODES = np.array(list(itertools.product(*(range(len(levels)) for levels in VALUES)))).T
SUMS = st.sampled_from(["a", "b", "a + b", "b - 2 * a", "-a", "a + 1"])
LEAVES = st.one_of(
    st.builds(
        "{} {} {}".format,
        SUMS,
        st.sampled_from(["<", "<=", "=", "<>", ">", ">="]),
        SUMS | st.just("3"),
    ),
    st.sampled_from(
        ["c = d", "c <> d", "c IN ('x', 'y')", "a IS NULL", "a BETWEEN 1 AND b", "b IN (a, 5)"]
    ),
)
CONDITIONS = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR"]), inner)
        | st.builds("NOT ({})".format, inner)
    ),
    max_leaves=4,
)


@given(CONDITIONS)
def test_a_rule_rules_out_the_rows_that_duckdb_selects(sql):
    expected = duckdb.from_df(EVERY).select(f"coalesce({sql}, false) AS x").df().x.to_numpy()
    try:
        spec = checked_spec_of(spec_of(COLUMNS, impossible=[{"sql": sql}]))
    except SpecError:
        assert expected.all()
        return
    assert (np.any([expected & False, *spec.records.broken(CODES)], axis=0) == expected).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sql": "a * b > 3"}, "sums of columns"),
        ({"sql": "a > c"}, "text, not numbers"),
        ({"sql": "c < d"}, "ordered"),
        ({"sql": "a > bb"}, "not in .columns"),
        ({"sql": "a > 1; DROP TABLE data"}, "one plain SELECT"),
        ({"sql": "TRUE"}, "every row"),
        ({"sql": "a > 1", "where": {"a": 1}}, "both"),
        ({}, "empty"),
    ],
)
def test_bad_rules_are_named(keys, message):
    with pytest.raises(SpecError, match=message):
        spec_of(COLUMNS, impossible=[keys])


DAYS = pd.Series(pd.date_range("2019-12-30", "2021-01-03"))
PERIODS = {
    "day": DAYS.dt.strftime("%Y-%m-%d"),
    "week": DAYS.dt.strftime("%G-W%V"),
    "quarter": DAYS.dt.to_period("Q").dt.strftime("%Y-Q%q"),
}


@pytest.mark.parametrize("period", PERIODS)
def test_dates_fall_in_the_periods_that_pandas_gives(period):
    spec = spec_of({"d": {"dates": period, "min": "2019-12-30", "max": "2021-01-03"}})
    expected = PERIODS[period].value_counts(sort=False)
    assert spec.columns["d"] == tuple(expected.index)
    for cells in (DAYS, DAYS.dt.date, DAYS.dt.strftime("%d %B %Y"), PERIODS[period]):
        (counts,), _ = engine_counts(spec, pd.DataFrame({"d": cells}), ["d"])
        assert counts.tolist() == expected.tolist()


def test_a_date_that_is_coarser_than_its_column_has_no_level():
    spec = spec_of({"d": {"dates": "week", "min": 2020, "max": 2020, "other": "?"}})
    (counts,), _ = engine_counts(spec, pd.DataFrame({"d": ["2020-03", "2020"]}), ["d"])
    assert counts[-1] == 2
    weeks = {"dates": "week", "min": 2020, "max": 2020}
    with pytest.raises(SpecError, match="splits"):
        spec_of({"d": weeks, "m": {"from": "d", "dates": "month", "min": 2019, "max": 2021}})


@pytest.mark.parametrize("period", ["day", "month", "quarter"])
def test_a_query_compares_dates_as_pandas_does(period):
    data = pd.DataFrame({"d": pd.date_range("2020-01-01", "2020-12-31")})
    spec = spec_of({"d": {"dates": period, "min": 2020, "max": 2020}}, privacy={"rho": 1e6})
    out = hushtab.release(spec, data, "optimal")
    for low, high in [("2020-04-01", "2021-01-01"), ("1999-02-03", "2020-07-01")]:
        sql = f"SELECT COUNT(*) FROM data WHERE d >= DATE '{low}' AND d < '{high}'"
        true = ((data.d >= low) & (data.d < high)).sum()
        assert out.query(sql)["count"][0] == pytest.approx(true, abs=0.1)
    if period != "day":
        with pytest.raises(hushtab.SpecError, match=f"splits a {period}"):
            out.query("SELECT COUNT(*) FROM data WHERE d <= '2020-04-01'")
