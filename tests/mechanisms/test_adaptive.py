import numpy as np
import pandas as pd
import pytest
from helpers import (
    FOR_YES_NO,
    errors_of,
    made_whole,
    mean_l1,
    real,
    simulated,
    spec_of,
    suited_to,
    true_counts,
)

import hushtab
from hushtab.core.curator import Curator
from hushtab.mechanisms import REGISTRY

pytestmark = pytest.mark.usefixtures("seeded_noise")

SIZES = [30, 4, 2, 6, 3, 5]


@pytest.mark.parametrize(("name", "most"), [("adult-3way", 0.140), ("acs-3way", 0.130)])
@pytest.mark.slow
def test_error_and_bounds_on_real_data(name, most):
    spec, path, truth = real(name)
    out = hushtab.release(spec, path)
    assert out.mechanism == "adaptive"
    errors = errors_of(out, truth)
    assert mean_l1(errors, len(truth)) <= most
    ratios = np.array(
        [out.error_bound(*by) / abs(e).sum() for by, e in zip(out.tables, errors, strict=True)]
    )
    assert np.mean(ratios >= 1) >= 0.95
    assert np.median(ratios) <= 3


@pytest.mark.slow
def test_error_keeps_falling_as_the_budget_grows():
    data = simulated(SIZES, 4000, classes=20)
    specs = [spec_of(SIZES, [{"all": 3}], {"rho": rho}) for rho in (0.001, 0.1, 10, 1000)]
    errors = [mean_l1(errors_of(hushtab.release(s, data, "adaptive"), data), 4000) for s in specs]
    assert (np.diff(np.log(errors)) < -0.4).all()


def test_the_model_answers_any_table_and_invents_no_interval():
    data = simulated(SIZES, 20_000)
    out = hushtab.release(spec_of(SIZES), data, "adaptive")
    by = ("c5", "c1", "c2", "c4")
    assert out.counts(*by).sum((1, 2)) == pytest.approx(out.counts("c5", "c4"))
    assert mean_l1([out.counts(*by) - true_counts(out.spec, data, *by)], 20_000) < 0.15
    assert out.table("c1", "c2")[["low", "high"]].isna().all(axis=None)
    assert out.error_bound("c2", "c1") == out.error_bound("c1", "c2")
    for refused in (lambda: out.error_bound(*by), lambda: out.stderr("c1"), lambda: out.unbiased):
        with pytest.raises(hushtab.HushtabError):
            refused()


@pytest.mark.slow
def test_weights_steer_the_budget():
    sizes, data = [6] * 14, simulated([6] * 14, 5000, classes=12)

    def error(weight):
        spec = spec_of(sizes, [{"all": 2}, {"by": ["c0", "c1"], "weight": weight}], {"rho": 0.02})
        return np.mean(
            [
                abs(errors_of(hushtab.release(spec, data, "adaptive"), data)[-1]).sum()
                for _ in range(3)
            ]
        )

    assert error(100) < 0.6 * error(0.01)


@pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
@pytest.mark.parametrize("mechanism", ["adaptive", "auto"])
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(("rows", "rho"), [(0, 1), (1, 1), (1, 1e9), (300, 1e-12), (300, 1e9)])
def test_extremes_still_give_a_valid_release(mechanism, order, rows, rho):
    data = simulated([1, 20, 3], rows).assign(c2=1)
    out = hushtab.release(spec_of([1, 20, 3], [{"all": order}], {"rho": rho}), data, mechanism)
    for by in out.tables:
        assert out.counts(*by).min() >= 0
        assert out.counts(*by).sum() == pytest.approx(out.counts(), abs=1e-3, rel=1e-6)
    assert rho < 1e9 or mean_l1(errors_of(out, data), rows) < 0.02
    assert len(out.synthesize(7)) == 7


@pytest.mark.slow
def test_the_model_puts_no_floor_under_the_error(tmp_path, seeded_noise):
    sizes, found = [30] * 4, []
    data = simulated(sizes, 3000, classes=3000)
    for rho in (0.1, 10, 1e5):
        out = hushtab.release(spec_of(sizes, [{"all": 3}], {"rho": rho}), data, "adaptive")
        found.append(mean_l1(errors_of(out, data), len(data)))
    assert found[0] > found[1] > 0.02 > found[2]
    out.save(tmp_path / "r")
    out = hushtab.load(tmp_path / "r")
    assert out.counts(*data).sum() == pytest.approx(len(data), abs=1)
    for where, slack in [("c0 < 9 and c1 > 3", 1), ("c0 < 9 and c1 > 3 and c2 > 3 and c3 > 3", 30)]:
        answer = out.query(f"SELECT COUNT(*) FROM data WHERE {where}")["count"][0]
        assert answer == pytest.approx(len(data.query(where)), abs=slack)


@pytest.mark.parametrize("mechanism", REGISTRY)
@pytest.mark.slow
def test_exactly_the_budget_is_spent(mechanism, monkeypatch):
    curators = []

    def remembered(*arguments):
        curators.append(Curator(*arguments))
        return curators[-1]

    monkeypatch.setattr("hushtab.workflows.access.Curator", remembered)
    sizes = [2] * 5 if mechanism in FOR_YES_NO else SIZES
    spec = suited_to(mechanism, spec_of(sizes, privacy={"rho": 0.01}))
    hushtab.release(spec, simulated(sizes, 500), mechanism)
    assert [curator.remaining.amount for curator in curators] == [0]


def test_a_job_too_large_is_refused_before_the_data_is_read():
    with pytest.raises(hushtab.SpecError, match="500,000"):
        hushtab.release(spec_of([10**6], [{"all": 1}]), "absent.csv", "adaptive")
    with pytest.raises(hushtab.SpecError, match="whole counts"):
        hushtab.release(made_whole(spec_of([300] * 4, [{"all": 3}])), "absent.csv")


@pytest.mark.parametrize(("rows", "expected"), [(200, "adaptive"), (50_000, "projection")])
@pytest.mark.parametrize("stated", [False, True])
def test_auto_chooses_by_the_number_of_rows_and_says_why(rows, expected, stated):
    spec = spec_of(SIZES, release={"rows": rows} if stated else {})
    out = hushtab.release(spec, simulated(SIZES, 5 if stated else rows))
    assert out.mechanism == out.facts["auto"]["mechanism"] == expected
    assert "L1 error" in out.facts["auto"]["reason"]
    assert hushtab.plan(spec).mechanism == (expected if stated else "auto")
    assert hushtab.plan(spec, rows=rows).mechanism == expected


def test_columns_independent_given_a_third_stay_so():
    rng = np.random.default_rng(0)
    hub = rng.integers(3, size=30_000)
    a, b = (np.where(rng.random(30_000) < 0.6, hub, rng.integers(3, size=30_000)) for _ in "ab")
    spec = spec_of([3, 3, 3], [{"all": 3}], {"epsilon": 1, "delta": 1e-9})
    rows = hushtab.release(
        spec, pd.DataFrame({"c0": hub, "c1": a, "c2": b}), "adaptive"
    ).synthesize()

    def information(table):
        joint = table / table.sum()
        return (joint * np.log(joint / np.outer(joint.sum(1), joint.sum(0)))).sum()

    tables = true_counts(spec, rows, "c0", "c1", "c2")
    assert information(tables.sum(0)) > 0.1
    assert np.mean([information(table) for table in tables]) < 0.003
