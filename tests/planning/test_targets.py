import json
from functools import reduce

import cvxpy as cp
import numpy as np
import pytest
from helpers import command, simulated, spec_of
from hypothesis import given
from hypothesis import strategies as st

import hushtab

Z = 1.959963984540054
NESTED = {
    "c0": {"min": 0, "max": 6},
    "c1": {"min": 0, "max": 2},
    "c2": {"min": 0, "max": 1},
    "band": {"from": "c0", "edges": [0, 2, 7]},
}
TABLES = [["c0", "c1"], ["band", "c2"], ["c1"], [], ["c2", "c1"]]
DATA = simulated([7, 3, 2], 50)


@given(
    st.lists(st.floats(0.5, 500), min_size=5, max_size=5),
    st.sampled_from([None, "projection", "gaussian", "laplace"]),
)
@pytest.mark.slow
def test_a_release_meets_its_targets_and_one_percent_less_would_not(margins, mechanism):
    tables = [{"by": by, "margin": margin} for by, margin in zip(TABLES, margins, strict=True)]
    spec = spec_of(NESTED, tables, {"delta": 1e-6})
    plan, out = hushtab.plan(spec, mechanism), hushtab.release(spec, DATA, mechanism).unbiased
    ratios = [(out.table(*t["by"]).eval("high - count") / t["margin"]).max() for t in tables]
    assert 0.999 < max(ratios) <= 1
    assert out.rho == plan.rho == plan.needed_rho
    poorer = spec_of(NESTED, tables, {"rho": 0.99 * plan.rho})
    assert "met." not in hushtab.plan(poorer, mechanism).verdict
    with pytest.raises(hushtab.SpecError, match=r"The table by \[.*would miss its margin"):
        hushtab.release(poorer, "absent.csv", mechanism)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("margins", [(3, 5, 4), (2, 30, 9), (4, None, None), (3, 2.9, None)])
def test_agreement_with_cvxpy(margins):
    sizes, tables = [2, 3, 2], [(0, 1), (1, 2), (0,)]
    keys = [
        {"by": [f"c{i}" for i in by]} | ({"margin": margin} if margin else {})
        for by, margin in zip(tables, margins, strict=True)
    ]
    plan = hushtab.plan(spec_of(sizes, keys, {"rho": 0.4}))
    precision, rho, totals, met = cp.Variable((12, 12), PSD=True), cp.Variable(), [], []
    for by, margin in zip(tables, margins, strict=True):
        w = reduce(
            np.kron, [np.eye(n) if i in by else np.ones((1, n)) for i, n in enumerate(sizes)]
        )
        totals.append(cp.matrix_frac(w.T, precision))
        met += [totals[-1] <= len(w) * (margin / Z) ** 2] if margin else []
    least = cp.Problem(cp.Minimize(rho), [*met, cp.diag(precision) <= 2 * rho]).solve(cp.CLARABEL)
    assert plan.needed_rho == pytest.approx(least, rel=2e-3)
    if None in margins:
        rest = sum(total for total, margin in zip(totals, margins, strict=True) if not margin)
        best = cp.Problem(cp.Minimize(rest), [*met, cp.diag(precision) <= 0.8]).solve(cp.CLARABEL)
        free = plan.tables().query("target != target")
        assert free.cells @ free.rmse**2 == pytest.approx(best, rel=5e-3)


def test_by_overrides_all():
    tables = [{"all": 1, "margin": 5}, {"by": ["c1"], "margin": 50}, {"by": ["c2"], "weight": 2}]
    planned = hushtab.plan(spec_of([2, 3, 4], tables)).tables()
    assert dict(zip(planned.by, planned.target, strict=True)) == {
        ("c0",): 5,
        ("c1",): 50,
        ("c2",): 5,
    }


@pytest.mark.parametrize(
    ("margin", "said"),
    [(1000, "Every target is met"), (100, "No unbiased method"), (1, "No private method")],
)
def test_verdicts(margin, said):
    spec = spec_of([2] * 500, [{"all": 1, "margin": margin}], {"epsilon": 1, "delta": 1e-9})
    assert hushtab.plan(spec, rows=10_000).verdict.startswith(said)


def test_rows_for_a_relative_error():
    plan = hushtab.plan(spec_of([10], [{"all": 1}]), "gaussian")
    assert plan.rows_needed(0.05) == np.ceil(Z * 10 / 0.05)


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ('by = ["a"]\nmargin = 0', "table 1 (by ['a']) has margin 0"),
        ("all = 1\nmargin = -2", "table 1 has margin -2"),
        ("all = 1\nmargin = nan", "table 1 has margin nan"),
        ('by = ["a"]\nmargin = 1\n[[tables]]\nby = ["a"]\nmargin = 2', "table 2 (by ['a']) has"),
        ('by = ["a"]\nmargin = 1\n[[tables]]\nall = 0', "table 2 has no margin"),
        ('by = ["a"]\nmargin = 1\n[release]\nmechanism = "adaptive"', "table 1 has a target"),
    ],
)
@pytest.mark.slow
def test_bad_targets_name_the_table(tables, said, tmp_path):
    text = f"[privacy]\n[columns]\na = {{ min = 0, max = 3 }}\n[[tables]]\n{tables}\n"
    (tmp_path / "s.toml").write_text(text)
    run = command("plan", tmp_path / "s.toml")
    assert (run.returncode, said in run.stderr) == (2, True)


@pytest.mark.slow
def test_the_command_compares_and_simulates(tmp_path):
    text = "[privacy]\nrho = 0.1\n[columns]\na = { min = 0, max = 99 }\nb = { min = 0, max = 49 }\n"
    (tmp_path / "s.toml").write_text(text + "[[tables]]\nall = 2\n")
    run = command("plan", tmp_path / "s.toml", "--rows", 100, "--simulate", "--json")
    bases = {each["mechanism"]: each["basis"] for each in json.loads(run.stdout)["mechanisms"]}
    assert bases == {
        "adaptive": "simulation",
        "gaussian": "exact",
        "mwem": "simulation",
        "optimal": "exact",
        "projection": "bound, by Gaussian width",
    }
