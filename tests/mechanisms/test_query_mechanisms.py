import cvxpy as cp
import numpy as np
import pytest
from helpers import conjunctions, planted, simulated, spec_of, true_counts

import hushtab

pytestmark = pytest.mark.usefixtures("seeded_noise")


@pytest.mark.slow
@pytest.mark.long
def test_mwem_beats_gaussian_on_many_conjunctions():
    data = planted(10, 20_000)
    queries, true = conjunctions(data, 8000)
    spec = spec_of([2] * 10, [{"all": 0}], {"epsilon": 1, "delta": 1e-9}, queries=queries)
    worst = {
        m: np.abs(hushtab.release(spec, data, m).answers()["count"] - true).max()
        for m in ("mwem", "gaussian")
    }
    assert worst["mwem"] < worst["gaussian"] / 2


def test_query_projection_agrees_with_cvxpy():
    data, matrix = simulated([3, 4], 20), np.random.default_rng(0).integers(0, 2, (30, 12))
    out = hushtab.release(spec_of([3, 4], [{"all": 0}]), data, "projection", queries=matrix)
    noisy, histogram = out.unbiased.answers(), cp.Variable(12, nonneg=True)
    misses = (matrix @ histogram - noisy["count"].to_numpy()) / noisy.stderr.to_numpy()
    total_miss = (cp.sum(histogram) - out.unbiased.counts()) / out.unbiased.stderr()
    cp.Problem(cp.Minimize(cp.sum_squares(misses) + total_miss**2)).solve(cp.CLARABEL)
    assert out.answers()["count"].to_numpy() == pytest.approx(matrix @ histogram.value, abs=0.01)


def test_laplace_tables_have_the_textbook_error():
    spec, data = (
        spec_of([100, 100, 2], privacy={"epsilon": 1, "delta": 0}),
        simulated([100, 100, 2], 99),
    )
    table = hushtab.release(spec, data, "laplace").table("c0", "c1")
    true = true_counts(spec, data, "c0", "c1").ravel()
    assert hushtab.plan(spec, "laplace").rmse == pytest.approx(3 * 2**0.5)
    assert np.abs(table["count"] - true).mean() == pytest.approx(3, rel=0.03)
    assert 0.94 < ((table.low <= true) & (true <= table.high)).mean() < 0.96


def test_refusals_point_to_what_would_serve():
    with pytest.raises(hushtab.SpecError, match="`adaptive`"):
        hushtab.release(spec_of([2] * 21), "absent.csv", "mwem")
    with pytest.raises(hushtab.SpecError, match="`laplace` or `mwem`"):
        hushtab.plan(spec_of([2], privacy={"epsilon": 1, "delta": 0}), "optimal")
