"""A figure's error does not depend on its spelling, and listed queries take margins and ratios."""

import numpy as np
import pandas as pd
import pytest

import hushtab
from hushtab.spec.model import checked_spec_of

pytestmark = pytest.mark.usefixtures("seeded_noise")

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "team": np.arange(6000) % 20,
        "hours": RNG.poisson(35, 6000),
        "rent": RNG.uniform(0, 40, 6000),
        "pay": RNG.uniform(20, 100, 6000),
    }
)
ROWS.loc[::50, "rent"] = 900  # a few far values, which the estimate discounts
TEAMS = ROWS.groupby("team")
PRIVACY = {"rho": 0.5}
KEYS = {
    "privacy": PRIVACY,
    "columns": {"team": {"min": 0, "max": 19}, "hours": {"min": 0, "max": 2000}},
    "measures": {"rent": {"min": 0, "max": 1000}, "pay": {"min": 0, "max": 100}},
}


def spec_with(**sections):
    return hushtab.Spec.from_dict(KEYS | sections)


def by_team(figure):
    return f"SELECT team, {figure} FROM data GROUP BY team"


def listed(figure, **keys):
    return spec_with(queries=[{"sql": by_team(figure), **keys}])


def releases(spec, runs):
    return [hushtab.release(spec, ROWS) for _ in range(runs)]


@pytest.mark.parametrize(("kind", "function"), [("mean", "AVG"), ("sum", "SUM")])
def test_every_spelling_has_about_the_same_error(kind, function, tmp_path):
    """Each error is of 100 groups, so chance seldom doubles one. Counts would err tenfold."""
    figure, statistic = f"{function}(hours)", f"{kind}(hours)"
    table = spec_with(tables=[{"by": ["team"], "statistics": [statistic]}])
    one_by_one = [{"sql": f"SELECT {figure} FROM data WHERE team = {at}"} for at in range(20)]

    def asked(run):
        hushtab.create_ledger(tmp_path / str(run), **PRIVACY)
        with hushtab.Session(table, ROWS, tmp_path / str(run), questions=1) as session:
            return session.ask(by_team(figure))["count"]

    spellings = [
        [out.estimates(statistic, "team").estimate for out in releases(table, 5)],
        [out.answers()["count"] for out in releases(listed(figure), 5)],
        [out.answers()["count"] for out in releases(spec_with(queries=one_by_one), 5)],
        [asked(run) for run in range(5)],
    ]
    errors = np.abs(np.array(spellings) - TEAMS.hours.agg(kind).to_numpy())
    typical = np.median(errors, axis=(1, 2))
    assert typical.max() < 2 * typical.min()


@pytest.mark.parametrize(
    ("queries", "measurements"),
    [
        ([f"SELECT SUM(hours) FROM data WHERE team <= {team}" for team in range(20)], 0),
        ([f"SELECT AVG(hours) FROM data WHERE team <= {team}" for team in range(12)], 0),
        ([f"SELECT AVG(hours) FROM data WHERE team = {team}" for team in range(20)], 1),
        ([by_team("SUM(hours)"), "SELECT SUM(hours) FROM data"], 2),
        ([by_team("SUM(hours) / COUNT(*)")], 2),
        (["SELECT SUM(hours) / SUM(team) FROM data"], 0),
    ],
)
def test_overlapping_figures_and_narrow_columns_are_read_from_counts(queries, measurements):
    spec = spec_with(queries=[{"sql": sql} for sql in queries])
    assert len(checked_spec_of(spec).tabulations) == measurements


def test_a_folder_keeps_its_routes(tmp_path, monkeypatch):
    queries = [{"sql": by_team("AVG(hours)")}, {"sql": by_team("COUNT(*)")}]
    out = hushtab.release(spec_with(queries=queries), ROWS, "gaussian")
    out.save(tmp_path / "out")
    monkeypatch.setattr("hushtab.limits.TABULATIONS", 1)  # which would choose the other route
    pd.testing.assert_frame_equal(hushtab.load(tmp_path / "out").answers(), out.answers())


@pytest.mark.parametrize(
    ("figure", "margin"),
    [
        ("COUNT(*)", 4),
        ("COUNT(*) FILTER (WHERE hours > 35)", 4),
        ("SUM(hours) / 1000", 3),
        ("AVG(pay)", 2),
        ("100 * COUNT(*) FILTER (WHERE hours > 35) / COUNT(*)", 2),
    ],
)
def test_a_margin_finds_the_budget_and_is_met(figure, margin):
    queries = [{"sql": by_team(figure), "margin": margin}]
    spec = spec_with(privacy={"delta": 1e-9}, queries=queries, release={"rows": len(ROWS)})
    answers = hushtab.release(spec, ROWS).answers()
    assert margin / 2 < ((answers.high - answers.low) / 2).mean() <= margin


def test_margins_that_cannot_be_promised_are_refused():
    with pytest.raises(hushtab.SpecError, match="would miss its margin"):
        hushtab.release(listed("SUM(pay)", margin=1), "absent.csv")
    with pytest.raises(hushtab.SpecError, match=r"margin = \{ n = ..., sum_pay = ... \}"):
        listed("COUNT(*) AS n, SUM(pay)", margin=5)
    with pytest.raises(hushtab.SpecError, match="depends on the data"):
        listed("SUM(rent) / SUM(pay)", margin=1)
    answers = hushtab.release(listed("COUNT(*) AS n, SUM(pay)", margin={"n": 3}), ROWS).answers()
    assert (answers.high - answers.low)[:20].max() <= 6


@pytest.mark.parametrize(
    ("figure", "true"),
    [
        ("SUM(rent) / SUM(pay)", TEAMS.rent.sum() / TEAMS.pay.sum()),
        ("100 * SUM(pay) / SUM(hours)", 100 * TEAMS.pay.sum() / TEAMS.hours.sum()),
        ("SUM(pay) / COUNT(*)", TEAMS.pay.mean()),
    ],
)
def test_a_ratio_of_measures_covers(figure, true, tmp_path):
    """Of 200 intervals at 95%, fewer than 180 cover about once in a thousand runs."""
    true = true.to_numpy()
    answers = pd.concat(out.answers() for out in releases(listed(figure), 10))
    assert ((answers.low <= np.tile(true, 10)) & (np.tile(true, 10) <= answers.high)).sum() >= 180
    assert np.median(np.abs(answers["count"] / np.tile(true, 10) - 1)) < 0.2
    hushtab.create_ledger(tmp_path / "books", rho=1e6)
    exact = spec_with(privacy={"rho": 1e6}, tables=[{"all": 0}])
    with hushtab.Session(exact, ROWS, tmp_path / "books", questions=1) as session:
        assert session.ask(by_team(figure))["count"].to_numpy() == pytest.approx(true, rel=0.01)


def test_a_ratio_that_was_not_listed_is_read_from_its_totals():
    tables = [{"by": ["team"], "statistics": ["count", "sum(pay)"]}]
    out = hushtab.release(spec_with(tables=tables), ROWS)
    sums = out.estimates("sum(pay)", "team").estimate
    each = out.query(by_team("SUM(pay) / COUNT(*)"))
    assert each["count"].to_numpy() == pytest.approx(sums / out.table("team")["count"])
    whole = out.query("SELECT SUM(pay) FILTER (WHERE team >= 0) / SUM(pay) FROM data")
    assert whole.iloc[0].tolist() == pytest.approx([1, 1, 1])  # the two sides share their noise
