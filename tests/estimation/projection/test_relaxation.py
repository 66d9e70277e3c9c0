from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from helpers import planted

from hushtab.estimation.algebra import parities
from hushtab.estimation.projection.relaxation import SPREAD_WEIGHT, Relaxation


@pytest.mark.parametrize(("columns", "order"), [(4, 3), (5, 3), (5, 4)])
def test_the_low_rank_solver_agrees_with_cvxpy(columns, order):
    sets = [frozenset(row[row >= 0].tolist()) for row in parities.subsets_up_to(columns, order)]
    signs = 1 - 2 * planted(columns, 50).to_numpy(int)
    true = np.array([signs[:, sorted(s)].prod(axis=1).mean() for s in sets])
    noisy = true + np.random.default_rng(0).normal(0, 0.5, len(sets))
    short = [s for s in sets if len(s) <= 2]
    gram = cp.Variable((len(short), len(short)), PSD=True)
    loss = 0
    means = []
    for s, value in zip(sets, noisy, strict=True):
        pairs = [(i, j) for i, a in enumerate(short) for j, b in enumerate(short) if a ^ b == s]
        copies = cp.hstack([gram[i, j] for i, j in pairs if len(short[i]) <= order // 2])
        means.append(cp.mean(copies))
        weight = sum(s <= set(table) for table in combinations(range(columns), order))
        spread = cp.sum_squares(copies - means[-1]) / copies.size
        loss += weight * (cp.square(means[-1] - value) + SPREAD_WEIGHT * spread)
    cp.Problem(cp.Minimize(loss), [cp.diag(gram) == 1]).solve(cp.CLARABEL)
    relaxation = Relaxation(columns, order)
    found = relaxation.nearest(noisy, 1e-7).means
    assert found == pytest.approx(np.array([mean.value for mean in means]), abs=2e-3)
    assert relaxation.weights @ (found - true) ** 2 < relaxation.weights @ (noisy - true) ** 2
