"""A listed model is fitted from the release, or else it is refused before the charge."""

import numpy as np
import pandas as pd
import pytest
from helpers import simulated, spec_of

import hushtab
import hushtab.audit
from hushtab import limits

pytestmark = pytest.mark.filterwarnings("ignore")

COLUMNS = {
    "y": {"values": [0, 1]},
    "n": {"min": 0, "max": 29},
    "half": {"from": "n", "edges": [0, 15, 30]},
    "tint": {"values": ["red", "green", "blue"]},
    "pay": {"min": 0, "max": 1000, "bands": 4},
    "code": {"discover": True},
}


def listing(formula, family="gaussian"):
    models = [{"formula": formula, "family": family}]
    return spec_of(COLUMNS, [{"by": ["y"]}], {"epsilon": 1e3, "delta": 1e-6}, models=models)


def people(codes):
    rng = np.random.default_rng(0)
    sizes = {"y": 2, "n": 30, "pay": 120, "code": codes}
    rows = pd.DataFrame({name: rng.integers(size, size=3000) for name, size in sizes.items()})
    return rows.assign(tint=rng.choice(COLUMNS["tint"]["values"], 3000))


@pytest.mark.parametrize(
    ("formula", "family", "cause"),
    [
        ("tint ~ pay", "gaussian", "3 categories"),
        ("n ~ y + code", "binomial", "just two values"),
        ("y ~ log(n)", "gaussian", "log1p"),
        ("y ~ I(tint == 'pink')", "gaussian", "not a level"),
        ("y ~ C(n) + half", "gaussian", "singular"),
        ("y ~ C(n) * tint * C(pay) * code", "gaussian", "500 terms"),
        ("code ~ y", "gaussian", "still to be found"),
    ],
)
def test_a_model_that_no_data_could_fit_costs_nothing(formula, family, cause, tmp_path):
    spec = listing(formula, family)
    hushtab.create_ledger(tmp_path / "books", epsilon=1e4, delta=1e-4)
    with pytest.raises(hushtab.SpecError, match=f"model 1: .*{cause}"):
        hushtab.plan(spec)
    with pytest.raises(hushtab.SpecError, match=cause):
        hushtab.release(spec, people(2), ledger=tmp_path / "books")
    assert not hushtab.read_ledger(tmp_path / "books")["charges"]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("I(pay > 50) ~ y", "binomial"),
        ("log(pay) ~ n + code", "gaussian"),
        ("y ~ I(code == '1') + pay", "binomial"),
        ("y ~ " + " + ".join(["n * tint"] * 14), "gaussian"),
    ],
)
def test_a_model_of_levels_that_are_still_open_is_planned(formula, family):
    hushtab.plan(listing(formula, family))


def test_no_more_levels_are_kept_than_a_listed_model_can_take(monkeypatch):
    monkeypatch.setattr(limits, "MODEL_TERMS", 20)
    out = hushtab.release(listing("y ~ code"), people(40), "gaussian")
    assert 10 < len(out.regress("y ~ code")) <= 20


@pytest.mark.slow
def test_a_release_that_found_no_level_for_its_model_is_reviewed(tmp_path):
    columns = {name: COLUMNS[name] for name in ("y", "code")}
    spec = spec_of(columns, None, {"epsilon": 1, "delta": 1e-6}, models=[{"formula": "y ~ code"}])
    rows = people(10**9)
    out = hushtab.release(spec, rows, "gaussian")
    assert hushtab.audit.review(out, rows, tmp_path / "review")["people"] == len(rows)


@pytest.mark.slow
def test_an_invariant_that_counts_rows_past_the_limit_is_reviewed(tmp_path):
    privacy = {"rho": 1, "unit": "id", "max_rows": 1}
    spec = spec_of([2, 2], None, privacy, invariants=[{"by": [], "count": 600}])
    rows = simulated([2, 2], 600).assign(id=np.arange(600) // 3)
    out = hushtab.release(spec, rows, "gaussian")
    assert hushtab.audit.review(out, rows, tmp_path / "review")["people"] == 200


def test_a_formula_is_measured_before_it_is_expanded():
    with pytest.raises(hushtab.SpecError, match="too many interactions"):
        spec_of([2] * 90, models=[{"formula": f"c0 ~ ({'+'.join(f'c{n}' for n in range(90))})^4"}])


@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize("mechanism", ["mwem", "completion", "polynomial"])
def test_a_listed_model_is_fitted_after_any_mechanism(mechanism):
    rows = simulated([2] * 4, 2000)
    spec = spec_of([2] * 4, privacy={"rho": 1e4}, models=[{"formula": "c0 ~ c1"}])
    out = hushtab.release(spec, rows, mechanism)
    true = np.polyfit(rows.c1.astype(float), rows.c0.astype(float), 1)[::-1]
    assert out.regress("c0 ~ c1").estimate.to_numpy() == pytest.approx(true, abs=1e-3)
    with pytest.raises(hushtab.HushtabError, match=r"\[\[models\]\]"):
        out.regress("c2 ~ c3")


@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize("whole", [False, True])
def test_every_figure_after_a_polynomial_has_an_interval_that_covers(whole):
    rows = simulated([2] * 4, 5000).astype(int)
    release = {"mechanism": "polynomial", "degree": 2, "whole": whole}
    out = hushtab.release(spec_of([2] * 4, [{"all": 3}], release=release), rows)
    by = ["c0", "c1", "c2"]
    every = pd.MultiIndex.from_product([[0, 1]] * 3)
    counts = rows.groupby(by).size().reindex(every, fill_value=0)
    sums = rows[rows.c1 == 1].groupby("c0").c2
    for found, true in [
        (out.table(*by), counts),
        (out.query("SELECT c0, SUM(c2) FROM data WHERE c1 = 1 GROUP BY c0"), sums.sum()),
        (out.query("SELECT c0, AVG(c2) FROM data WHERE c1 = 1 GROUP BY c0"), sums.mean()),
    ]:
        assert ((found.low <= true.to_numpy()) & (true.to_numpy() <= found.high)).all()


def test_a_plan_says_when_there_will_be_no_synthetic_rows(monkeypatch):
    spec = spec_of([5] * 3, release={"mechanism": "optimal"})
    assert "no synthetic rows" not in hushtab.plan(spec)._repr_html_()
    monkeypatch.setattr(limits, "FITTED_CELLS", 50)
    assert "no synthetic rows" in hushtab.plan(spec)._repr_html_()
