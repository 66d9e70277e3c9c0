import numpy as np
import pandas as pd
import pytest
from helpers import (
    EVERY_MECHANISM,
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
from hushtab.kernel.curator import Curator
from hushtab.mechanisms.adaptive.emphasis import heavy_tables
from hushtab.spec.workload import Workload

pytestmark = pytest.mark.usefixtures("seeded_noise")

SIZES = [30, 4, 2, 6, 3, 5]


@pytest.mark.parametrize(("name", "most"), [("adult-3way", 0.131), ("acs-3way", 0.121)])
@pytest.mark.slow
@pytest.mark.long
def test_error_and_bounds_on_real_data(name, most):
    spec, path, truth = real(name)
    out = hushtab.release(spec, path)
    assert out.mechanism == "adaptive"
    errors = errors_of(out, truth)
    assert mean_l1(errors, len(truth)) <= most
    cells = pd.concat(
        out.table(*by).iloc[:, 3:].assign(true=true_counts(spec, truth, *by).ravel())
        for by in out.tables[::10]
    )
    covered = cells.true.between(cells.low, cells.high)
    assert covered.mean() >= 0.95
    assert covered.groupby(np.digitize(cells["count"], [10, 100])).mean().min() >= 0.9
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


def test_the_model_answers_any_table_and_invents_no_standard_error():
    data = simulated(SIZES, 20_000)
    out = hushtab.release(spec_of(SIZES), data, "adaptive")
    by = ("c5", "c1", "c2", "c4")
    assert out.counts(*by).sum((1, 2)) == pytest.approx(out.counts("c5", "c4"))
    assert mean_l1([out.counts(*by) - true_counts(out.spec, data, *by)], 20_000) < 0.15
    assert "stderr" not in out.table("c1", "c2")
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


def test_a_heavy_table_is_always_measured_and_its_measurement_is_unbiased(tmp_path):
    data = simulated(SIZES, 5000)
    spec = spec_of(SIZES, [{"all": 2}, {"by": ["c1", "c2", "c4"], "weight": 20}], {"rho": 0.01})
    hushtab.release(spec, data, "adaptive").save(tmp_path / "r")
    tables = hushtab.load(tmp_path / "r").measurements()
    assert set(tables[len(SIZES)]) == {"c1", "c2", "c4", "count", "stderr"}
    squares, freedom = [], 0
    for table in tables:
        by = list(table)[:-2]
        inside = ([data[name].isin(cell[name]) for name in by] for _, cell in table.iterrows())
        true = np.array([np.all(conditions, axis=0).sum() for conditions in inside], float)
        shape = [table[name].nunique() for name in by]
        true = true.reshape(shape)
        for axis in range(2) if table.attrs["centred"] else ():
            true -= true.mean(axis, keepdims=True)
        squares += list(((table["count"] - true.ravel()) / table.stderr) ** 2)
        freedom += np.prod(np.array(shape) - table.attrs["centred"])
    assert any(table.attrs["centred"] for table in tables)
    assert sum(squares) / freedom == pytest.approx(1, abs=4 * (2 / freedom) ** 0.5)


@pytest.mark.parametrize(
    ("weights", "heavy"),
    [([1, 1, 1], []), ([1, 1, 3], []), ([1, 9, 1, 4], [1, 3]), ([100, 1], [0]), ([5], [])],
)
def test_which_tables_are_heavy(weights, heavy):
    workload = Workload(None, np.array(weights, float), None)
    assert sorted(heavy_tables(workload)) == heavy


@pytest.mark.slow
@pytest.mark.long
def test_the_objective_of_tables_favours_the_small_ones():
    sizes = [2, 2, 3, 3, 25, 25, 25, 25]
    data = simulated(sizes, 20_000, classes=30)

    def error(objective):
        spec = spec_of(sizes, privacy={"rho": 0.003}, release={"objective": objective})
        outs = [hushtab.release(spec, data, "adaptive") for _ in range(16)]
        return np.mean([(e**2).mean() for out in outs for e in errors_of(out, data) if e.size < 10])

    assert error("tables") < 0.7 * error("cells")


def test_auto_is_as_good_as_projection_on_pairs_of_yes_no_columns():
    spec = spec_of([2] * 20, privacy={"rho": 0.001})
    assert hushtab.plan(spec, rows=500).mechanism == "projection"


def test_refined_tables_agree_and_keep_to_rules_and_nesting():
    columns = {"c0": {"min": 0, "max": 11}, "c1": {"min": 0, "max": 9}, "c2": {"min": 0, "max": 7}}
    columns["band"] = {"from": "c0", "edges": [0, 3, 12]}
    rule = {"where": {"band": "[0, 3)", "c2": 0}}
    data = simulated([12, 10, 8], 6000, classes=500).query("c0 >= 3 or c2 > 0")
    tables = [{"all": 2}, {"by": ["c0", "c1", "c2"]}]
    out = hushtab.release(spec_of(columns, tables, {"rho": 5}, impossible=[rule]), data, "adaptive")
    assert out.facts["adaptive"]["direct"]
    full = out.counts("c0", "c1", "c2")
    assert full.min() == full[:3, :, 0].max() == 0
    assert full.sum(1) == pytest.approx(out.counts("c0", "c2"), abs=0.05)
    assert full[3:].sum((0, 2)) == pytest.approx(out.counts("band", "c1")[1], abs=0.05)
    assert abs(full - true_counts(out.spec, data, "c0", "c1", "c2")).mean() < 0.6


@pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
@pytest.mark.parametrize("mechanism", ["adaptive", "auto"])
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(("rows", "rho"), [(0, 1), (1, 1), (1, 1e9), (300, 1e-12), (300, 1e9)])
@pytest.mark.slow
def test_extremes_still_give_a_valid_release(mechanism, order, rows, rho):
    data = simulated([1, 20, 3], rows).assign(c2=1)
    out = hushtab.release(spec_of([1, 20, 3], [{"all": order}], {"rho": rho}), data, mechanism)
    for by in out.tables:
        assert out.counts(*by).min() >= 0
        assert out.counts(*by).sum() == pytest.approx(out.counts(), abs=1e-3, rel=1e-6)
    assert rho < 1e9 or mean_l1(errors_of(out, data), rows) < 0.02
    assert len(out.synthesize(7)) == 7


@pytest.mark.slow
@pytest.mark.long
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


@pytest.mark.parametrize("mechanism", EVERY_MECHANISM)
@pytest.mark.slow
def test_exactly_the_budget_is_spent(mechanism, monkeypatch):
    curators = []

    def remembered(*arguments):
        curators.append(Curator(*arguments))
        return curators[-1]

    monkeypatch.setattr("hushtab.api.access.Curator", remembered)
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
