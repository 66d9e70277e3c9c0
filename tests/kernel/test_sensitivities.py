"""Each request's sensitivity, against every unit that could be added to some small tables."""

from fractions import Fraction
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
import scipy

from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Layout, padded, plain_axes
from hushtab.kernel.requests.distances import DistanceRequest, Guess, Selection, SizeDistanceRequest
from hushtab.kernel.requests.linear import Linear, LinearRequest, QuantileRequest, WorstAnswer
from hushtab.kernel.requests.products import ProductRequest

MAX_ROWS = 2
TABLES = Layout(plain_axes([3, 2]), padded([[0], [0, 1]]))
ONE_TABLE = TABLES.with_tables(TABLES.tables[:1])
COSTS = [Budget(Fraction(1, 3)), Budget(Fraction(1, 3), "epsilon")]


def counts_of(rows, layout):
    cells = np.zeros((3, 2), np.int64)
    for row in rows:
        cells[row] += 1
    return np.concatenate([cells.sum(axis=1), cells.ravel()])[: layout.cells]


def neighbours(layout, rng):
    """Yield counts without and with each unit of up to MAX_ROWS rows."""
    records = list(product(range(3), range(2)))
    others = [records[at] for at in rng.integers(6, size=7)]
    for size in range(1, MAX_ROWS + 1):
        for unit in combinations_with_replacement(records, size):
            yield counts_of(others, layout), counts_of([*others, *unit], layout)


def random_queries(rng):
    blocks = [rng.integers(-4, 5, (2, 3)), rng.integers(-4, 5, (3, 6))]
    return Linear(TABLES, scipy.sparse.csr_array(scipy.linalg.block_diag(*blocks), dtype=np.int64))


@pytest.mark.parametrize("cost", COSTS, ids=["rho", "epsilon"])
@pytest.mark.parametrize("seed", range(5))
def test_no_unit_moves_a_measurement_by_more_than_was_paid_for(cost, seed):
    rng = np.random.default_rng(seed)
    guess = Guess(TABLES, rng.uniform(0, 4, TABLES.cells))
    requests = [
        LinearRequest(random_queries(rng), cost),
        DistanceRequest(guess, cost),
        SizeDistanceRequest(guess, np.array([2]), cost),
    ]
    if not cost.is_pure:
        matrices = (rng.integers(-4, 5, (4, 3)), 2)
        requests.append(ProductRequest(TABLES, matrices, TABLES.tables, cost, np.array([1, 3])))
    for request, (before, after) in product(requests, neighbours(TABLES, rng)):
        moves = np.abs(request.answers(after.copy()) - request.answers(before.copy())).astype(
            object
        )
        moved = np.add.reduceat(moves ** (1 if cost.is_pure else 2), request.layout.offsets[:-1])
        loss = Fraction(0)
        for noise in request.noise(MAX_ROWS):
            rate = noise.multiplier / noise.scale
            loss += moved[noise.tables].sum() * (rate if cost.is_pure else rate**2 / 2)
        assert loss <= cost.amount


@pytest.mark.parametrize("cost", COSTS, ids=["rho", "epsilon"])
@pytest.mark.parametrize("seed", range(5))
def test_no_unit_moves_a_choice_by_more_than_was_paid_for(cost, seed):
    rng = np.random.default_rng(seed)
    guess = Guess(TABLES, rng.uniform(0, 4, TABLES.cells))
    for request in [
        WorstAnswer(random_queries(rng), rng.uniform(-9, 9, 5), cost),
        QuantileRequest(ONE_TABLE, 3, Fraction(seed, 4), cost),
        Selection(guess, np.zeros(2), np.array([3, 1]), cost),
    ]:
        for before, after in neighbours(request.counted, rng):
            moved = int(np.abs(request.scores(after) - request.scores(before)).max())
            epsilon = 2 * request.rate(MAX_ROWS) * moved
            assert (epsilon if cost.is_pure else epsilon**2 / 8) <= cost.amount
