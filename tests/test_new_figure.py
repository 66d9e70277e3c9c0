"""A kind of figure from outside the package works in a table, in SQL and in a session."""

import numpy as np
import pandas as pd
import pytest

import hushtab
from hushtab.spec.statistics.figure_kinds import KINDS, Kind


class InterquartileRange(Kind):
    name = "iqr"
    sql = ("iqr",)
    parts = (0.75, 0.25)

    def formula(self, upper, lower):
        return upper - lower


class Variance(Kind):
    name = "variance"
    sql = ("variance",)
    parts = ("sd",)

    def formula(self, sd):
        return sd**2


RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"team": np.arange(4000) % 2, "pay": RNG.uniform(0, 50, 4000)})
ROWS["pay"] *= 1 + ROWS.team
PAY = ROWS.groupby("team").pay
TRUE = {"iqr": PAY.quantile(0.75) - PAY.quantile(0.25), "variance": PAY.var()}
KEYS = {
    "privacy": {"rho": 1e4},
    "columns": {"team": {"min": 0, "max": 1}},
    "measures": {"pay": {"min": 0, "max": 100}},
}
pytestmark = pytest.mark.usefixtures("seeded_noise")


@pytest.fixture(params=[InterquartileRange(), Variance()], ids=lambda kind: kind.name)
def name(request, monkeypatch):
    monkeypatch.setitem(KINDS, request.param.name, request.param)
    return request.param.name


def sql(name):
    return f"SELECT team, {name.upper()}(pay) FROM data GROUP BY team"


def check(name, frame, heading="count"):
    true = TRUE[name].to_numpy()
    assert frame[heading].to_numpy() == pytest.approx(true, rel=0.02)
    assert (np.abs(frame[heading] - true) <= frame.high - frame.low).all()  # four standard errors
    assert (frame.high - frame.low < true / 10).all()


def test_in_a_table(name, tmp_path):
    tables = [{"by": ["team"], "statistics": [f"{name}(pay)"]}]
    spec = hushtab.Spec.from_dict(KEYS | {"tables": tables})
    assert "pay" in str(hushtab.plan(spec).statistics())
    hushtab.release(spec, ROWS).save(tmp_path / "out")
    out = hushtab.load(tmp_path / "out")
    check(name, out.estimates(f"{name}(pay)", "team"), "estimate")
    check(name, out.query(sql(name)))
    errors = hushtab.rehearse(spec, ROWS, runs=1)[f"rmse of {name}(pay) by team"]
    assert errors[0] < TRUE[name].min() / 50


def test_in_a_listed_query(name):
    spec = hushtab.Spec.from_dict(KEYS | {"queries": [{"sql": sql(name)}]})
    check(name, hushtab.release(spec, ROWS).answers())


def test_in_a_session(name, tmp_path):
    spec = hushtab.Spec.from_dict(KEYS | {"tables": [{"all": 1}]})
    hushtab.create_ledger(tmp_path / "books", **KEYS["privacy"])
    with hushtab.Session(spec, ROWS, tmp_path / "books", questions=2) as session:
        check(name, session.ask(sql(name)))
