"""Sharing out counts, against a general solver, and shrinking them, against the known best."""

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from hushtab.estimation.areas.shrinking import NoisyCells, Prior
from hushtab.estimation.areas.splitting import Split, Sums


def split_of(true, allowed=None):
    rows, columns = np.indices(true.shape).reshape(2, -1)
    allowed = np.ones(true.size, bool) if allowed is None else allowed.ravel()
    return Split(Sums(columns, true.sum(axis=0)), Sums(rows, true.sum(axis=1)), [], allowed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_counts_are_the_nearest_that_meet_the_sums(seed):
    import cvxpy

    rng = np.random.default_rng(seed)
    true = rng.poisson(rng.lognormal(0, 1.5, (12, 7)))
    variances = rng.uniform(0.5, 20, true.shape)
    targets = rng.normal(true, np.sqrt(variances))
    best = cvxpy.Variable(true.shape, nonneg=True)
    sums = [cvxpy.sum(best, axis=axis) == true.sum(axis=axis) for axis in (0, 1)]
    distance = cvxpy.sum_squares(cvxpy.multiply(best - targets, variances**-0.5))
    cvxpy.Problem(cvxpy.Minimize(distance), sums).solve()
    found = split_of(true).nearest(targets.ravel(), variances.ravel())
    np.testing.assert_allclose(found.reshape(true.shape), best.value, atol=0.05)


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.1, 3, 1e9]))
def test_any_targets_give_whole_counts_with_exact_sums(seed, rows, columns, size):
    rng = np.random.default_rng(seed)
    true = rng.poisson(size * rng.random((rows, columns)))
    split = split_of(true)
    targets = rng.normal(0, 10.0 ** rng.integers(-2, 9), true.size)
    counts = split.nearest(targets, 10.0 ** rng.uniform(-12, 6, true.size))
    whole = split.rounded(counts).reshape(true.shape)
    assert whole.min() >= 0
    for axis in (0, 1):
        assert (whole.sum(axis=axis) == true.sum(axis=axis)).all()
    assert np.abs(whole.ravel() - counts).max() < 3


def test_a_forbidden_cell_stays_empty_even_if_a_row_must_give_way():
    split = split_of(np.array([[5, 0], [0, 1]]), np.array([[False, True], [True, True]]))
    whole = split.rounded(split.nearest(np.ones(4), np.ones(4)))
    assert whole[0] == 0
    assert whole.reshape(2, 2).sum(axis=0).tolist() == [5, 1]


def test_shrinking_comes_near_the_estimate_that_knows_the_prior():
    rng = np.random.default_rng(0)
    counts = np.arange(400)
    chances = 0.6 * scipy.stats.nbinom.pmf(counts, 2, 0.1) + 0.4 * (counts == 0)
    true = rng.choice(counts, 20_000, p=chances / chances.sum())
    cells = NoisyCells(rng.normal(true, 5), *np.full((20_000, 2), [25, true.mean()]).T)
    posterior = np.cumsum(chances * scipy.stats.norm.pdf(cells.counts[:, None], counts, 5), axis=1)
    medians = (posterior < posterior[:, -1:] / 2).sum(axis=1)
    shrunk, _ = Prior.learned(cells).shrunk(cells)
    assert np.abs(shrunk - true).mean() < 1.03 * np.abs(medians - true).mean()


def test_a_count_far_from_what_is_expected_stays_as_it_is():
    counts = np.append(np.random.default_rng(0).normal(0, 5, 5000), 1e6)
    cells = NoisyCells(counts, np.full(5001, 25.0), np.full(5001, 0.01))
    shrunk, _ = Prior.learned(cells).shrunk(cells)
    assert shrunk[-1] == pytest.approx(1e6, abs=0.01)
    assert np.mean(shrunk == 0) > 0.99
