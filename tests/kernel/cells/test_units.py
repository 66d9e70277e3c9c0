"""The loops that choose among a unit's rows, against plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hushtab.kernel.cells.units import (
    KEY_UNIT,
    first_cells,
    first_rows,
    in_random_order,
    key_weight,
)

ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.booleans()), max_size=40)


@given(ROWS, st.integers(1, 4))
def test_each_unit_keeps_its_first_rows_or_cells(rows, most):
    units, cells, passes = np.array(rows, np.int32).reshape(-1, 3).T.copy()
    taken = {unit: [] for unit in units}
    seen = {unit: [] for unit in units}
    by_row, by_cell = [], []
    for unit, cell, does in rows:
        by_row.append(does and len(taken[unit]) < most)
        by_cell.append(does and cell not in seen[unit] and len(seen[unit]) < most)
        taken[unit] += [cell] * by_row[-1]
        seen[unit] += [cell] * by_cell[-1]
    assert first_rows(units, most, passes > 0).tolist() == by_row
    assert first_cells(units, most, passes > 0, cells).tolist() == by_cell
    order = in_random_order(units)
    assert sorted(order) == list(range(len(rows)))
    assert units[order].tolist() == sorted(units)


def test_a_units_key_weights_have_length_at_most_one():
    assert all(0.999 < keys * key_weight(keys) ** 2 / KEY_UNIT**2 <= 1 for keys in range(1, 1001))
