import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hushtab.estimation.algebra.query_weights import QueryWeights
from hushtab.estimation.measured.pooled import PooledTables
from hushtab.kernel.cells.layout import Axis

AXES = Axis(0, 2), Axis(1, 3), Axis(2, 2)
TABLES = st.lists(
    st.sampled_from([(0,), (0, 1), (1, 2), (0, 2), (0, 1, 2)]), min_size=1, max_size=5
)


@given(TABLES, st.integers(0, 99))
def test_pooling_is_weighted_least_squares(tables, seed):
    rng = np.random.default_rng(seed)
    pool, rows, values = PooledTables(), [], []
    for table in tables:
        summing = np.ones((1, 1))
        for at, axis in enumerate(AXES):
            summing = np.kron(summing, np.eye(axis.size) if at in table else np.ones(axis.size))
        noisy, variance = rng.normal(size=len(summing)), rng.uniform(1, 5)
        pool.add([AXES[at] for at in table], noisy, variance)
        rows.append(summing / variance**0.5)
        values.append(noisy / variance**0.5)
    weights = rng.integers(0, 3, len(summing))
    query = QueryWeights(tuple(AXES[at] for at in table), 1, 0 * weights, [weights])
    reading = weights @ summing @ np.linalg.pinv(np.vstack(rows))
    total, variance = pool.totals(query)
    np.testing.assert_allclose(total.item(), reading @ np.concatenate(values), atol=1e-9)
    np.testing.assert_allclose(variance.item(), reading @ reading, atol=1e-9)
