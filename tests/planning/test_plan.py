from functools import reduce

import cvxpy as cp
import numpy as np
import pytest
from helpers import shared, spec_of

import hushtab

ADULT = [100, 100, 100, 99, 85, 42, 16, 15, 9, 7, 6, 5, 2, 2]
CPS = [50, 100, 7, 4, 2]
ORDERS = [[1], [2], [3], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("sizes", "published"),
    [(ADULT, [3.047, 6.359, 10.515, 10.665]), (CPS, [1.744, 2.035, 2.048, 2.276])],
)
def test_published_rmse(sizes, published):
    """ResidualPlanner's figures at rho = 0.5."""
    plans = [hushtab.plan(spec_of(sizes, [{"all": k} for k in ks]), "optimal") for ks in ORDERS]
    assert [round(plan.rmse, 3) for plan in plans] == published


def best_matrix_mechanism(matrices, costs, worst):
    """Over every Gaussian mechanism on the full domain at rho = 0.5, the least weighted error."""
    size = matrices[0].shape[1]
    precision = cp.Variable((size, size), PSD=True)
    errors = [
        cost * cp.matrix_frac(w.T, precision) for w, cost in zip(matrices, costs, strict=True)
    ]
    total = cp.max(cp.hstack(errors)) if worst else cp.sum(errors)
    return cp.Problem(cp.Minimize(total), [cp.diag(precision) <= 1]).solve(cp.CLARABEL)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("objective", ["cells", "tables", "worst"])
@pytest.mark.parametrize(
    ("sizes", "tables"),
    [
        ([2, 3, 2], {(0, 1): 1, (1, 2): 1, (0, 2): 1}),
        ([4, 3], {(0,): 5, (0, 1): 1, (): 0.3}),
        ([2, 1, 5], {(0, 1): 2, (2,): 1, (1,): 1}),
    ],
)
def test_no_matrix_mechanism_does_better(sizes, tables, objective):
    keys = [{"by": [f"c{i}" for i in by], "weight": weight} for by, weight in tables.items()]
    planned = hushtab.plan(
        spec_of(sizes, keys, release={"objective": objective}), "optimal"
    ).tables()
    matrices = [
        reduce(np.kron, [np.eye(n) if i in by else np.ones((1, n)) for i, n in enumerate(sizes)])
        for by in tables
    ]
    costs = planned.weight / (1 if objective == "cells" else planned.cells)
    ours = costs * planned.cells * planned.rmse**2
    best = best_matrix_mechanism(matrices, costs, objective == "worst")
    assert (ours.max() if objective == "worst" else ours.sum()) == pytest.approx(best, rel=1e-3)


def test_adult_rmse_and_floor():
    spec = hushtab.Spec.load(shared("specs/adult-2way.toml"))
    plan = hushtab.plan(spec, "optimal")
    assert (round(plan.rmse, 3), round(plan.floor_rmse, 2)) == (36.745, 36.47)
    assert round(hushtab.plan(spec, "gaussian").rmse, 1) == 55.1


def test_noise_scales_with_max_rows():
    one = hushtab.plan(spec_of([3, 4]), "optimal")
    five = hushtab.plan(spec_of([3, 4], None, {"rho": 0.5, "unit": "id", "max_rows": 5}), "optimal")
    assert (five.rmse, five.floor_rmse) == pytest.approx((5 * one.rmse, 5 * one.floor_rmse))


@pytest.mark.slow
def test_sizes_never_overflow_with_1100_columns():
    plan = hushtab.plan(spec_of([2] * 1100), "optimal")
    pairs, singles = 1100 * 1099 / 2, 1100
    by_hand = (pairs * 0.5 + singles * (1099 / 4) ** 0.5 + (pairs / 4) ** 0.5) / (4 * pairs) ** 0.5
    assert plan.rmse == pytest.approx(by_hand)


def test_a_named_table_overrides_the_weight_of_all():
    tables = [{"all": 2, "weight": 2}, {"by": ["c1", "c0"], "weight": 0.5}]
    planned = hushtab.plan(spec_of([2, 3, 4], tables), "optimal").tables()
    assert dict(zip(planned.by, planned.weight, strict=True)) == {
        ("c0", "c2"): 2,
        ("c1", "c2"): 2,
        ("c1", "c0"): 0.5,
    }
