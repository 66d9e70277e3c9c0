import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushtab.estimation.models.mixture.loops import gradient_of, tables_of
from hushtab.kernel.cells.layout import Layout, padded, plain_axes


def plainly(layout, chances):
    parts = np.split(chances, layout.axis_offsets[1:-1])
    tables = []
    for table in range(len(layout)):
        axes = layout.axes_of(table)
        operands = [item for axis in axes for item in (parts[axis], [axis, 9])]
        tables.append(np.einsum(*operands, axes).ravel() / chances.shape[1])
    return np.concatenate(tables)


@given(
    st.lists(st.integers(1, 4), min_size=4, max_size=4),
    st.lists(st.lists(st.integers(0, 3), unique=True, min_size=1), min_size=1, max_size=3),
)
def test_the_loops_match_einsum_and_finite_differences(sizes, tables):
    layout = Layout(plain_axes(sizes), padded(tables))
    rng = np.random.default_rng(0)
    chances, direction = rng.random((2, sum(sizes), 19))
    slopes = rng.normal(size=layout.cells)
    single = chances.astype(np.float32)
    assert tables_of(layout, single) == pytest.approx(plainly(layout, chances), rel=1e-4)
    change = plainly(layout, chances + 1e-6 * direction) - plainly(
        layout, chances - 1e-6 * direction
    )
    predicted = (gradient_of(layout, single, slopes) * direction).sum() / 19
    assert predicted == pytest.approx(slopes @ change / 2e-6, rel=1e-3, abs=1e-4)
