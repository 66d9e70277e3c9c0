from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import errors_of, real, rmse, simulated, spec_of, true_counts
from hypothesis import given
from hypothesis import strategies as st

import hushtab

EXACT = {"rho": 1e9}


@st.composite
def workloads(draw):
    sizes = draw(st.lists(st.integers(1, 5), min_size=1, max_size=5))
    names = st.lists(st.sampled_from([f"c{i}" for i in range(len(sizes))]), unique=True, max_size=4)
    return sizes, [{"by": by} for by in draw(st.lists(names, min_size=1, max_size=4))]


@pytest.mark.parametrize("mechanism", ["optimal", "gaussian"])
@given(workloads())
def test_with_almost_no_noise_every_implied_table_is_true(mechanism, workload):
    sizes, tables = workload
    spec, data = spec_of(sizes, tables, EXACT), simulated(sizes, 200)
    out = hushtab.release(spec, data, mechanism)
    for table in tables:
        for order in range(len(table["by"]) + 1):
            for by in combinations(table["by"][::-1], order):
                assert out.counts(*by) == pytest.approx(true_counts(spec, data, *by), abs=0.01)


@given(workloads())
def test_shared_margins_agree(workload):
    sizes, tables = workload
    out = hushtab.release(spec_of(sizes, tables, {"rho": 0.001}), simulated(sizes, 50), "optimal")
    for by in out.tables:
        for axis in range(len(by)):
            margin = out.counts(*by[:axis], *by[axis + 1 :])
            assert out.counts(*by).sum(axis) == pytest.approx(margin, abs=1e-9)


NESTED = {
    "c0": {"min": 0, "max": 8},
    "c1": {"min": 0, "max": 2},
    "band": {"from": "c0", "edges": [0, 1, 3, 6, 9]},
    "half": {"from": "band", "edges": [0, 3, 9]},
    "across": {"from": "c0", "edges": [0, 5, 9, 20]},
}


@pytest.mark.parametrize("mechanism", ["optimal", "gaussian"])
@pytest.mark.slow
def test_each_cell_is_unbiased_with_the_planned_error(mechanism, seeded_noise):
    tables = [["c0", "c1"], ["c1", "band"], ["half"], ["across", "c1"], ["half", "c1", "across"]]
    spec = spec_of(NESTED, [{"by": by} for by in tables])
    data, runs = simulated([9, 3], 300), 400
    outs = [hushtab.release(spec, data, mechanism) for _ in range(runs)]
    labelled = data.assign(
        **{
            name: pd.cut(data.c0, NESTED[name]["edges"], right=False, labels=spec.columns[name])
            for name in ("band", "half", "across")
        }
    )
    plan = hushtab.plan(spec, mechanism)
    for by in [*tables, ["c1"], []]:
        errors = np.array([out.counts(*by) for out in outs]) - true_counts(spec, labelled, *by)
        assert outs[0].stderr(*by) == pytest.approx(plan.stderr(*by), rel=1e-5)
        assert (abs(errors.mean(0)) <= 4.5 * plan.stderr(*by) / runs**0.5).all()
        assert errors.std(0) == pytest.approx(plan.stderr(*by), rel=0.15)


def test_a_table_that_is_not_implied_is_refused():
    spec = spec_of([2, 3, 4])
    for mechanism in ("optimal", "gaussian"):
        out = hushtab.release(spec, simulated([2, 3, 4], 10), mechanism)
        for read in (out.counts, out.stderr, out.table, hushtab.plan(spec, mechanism).stderr):
            with pytest.raises(hushtab.SpecError, match="not implied"):
                read("c0", "c1", "c2")


@pytest.mark.parametrize("mechanism", ["optimal", "gaussian"])
@pytest.mark.parametrize("name", ["adult-2way", "acs-office"])
@pytest.mark.slow
def test_error_and_coverage_on_real_data(name, mechanism, seeded_noise):
    spec, path, truth = real(name)
    errors, covered = [], []
    for _ in range(8 if "acs" in name else 2):
        out = hushtab.release(spec, path, mechanism)
        errors += errors_of(out, truth)
        for by in out.tables:
            table, true = out.table(*by), true_counts(spec, truth, *by).ravel()
            covered.append((table.low <= true) & (true <= table.high))
    assert rmse(errors) == pytest.approx(hushtab.plan(spec, mechanism).rmse, rel=0.02)
    assert 0.94 <= np.concatenate(covered).mean() <= 0.96
