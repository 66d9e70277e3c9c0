from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushtab import BudgetError, limits
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Axis, Layout, padded, plain_axes
from hushtab.kernel.curator import Account, Curator
from hushtab.kernel.noise.draws import Draws, _pieces
from hushtab.kernel.requests.tables import TableRequest


class Fixed:
    def max_rows(self):
        return 1

    def __init__(self, count=0):
        self.calls, self.value = 0, count

    def totals(self, layout, tally):
        self.calls += 1
        return np.where(np.arange(layout.cells) == 0, self.value, 0).astype(np.int64)


def query(sizes, rho, centred=False):
    layout = Layout(plain_axes(sizes), padded([range(len(sizes))]))
    return TableRequest(layout, Budget(Fraction(rho)), np.ones(1), centred)


@pytest.mark.parametrize("parts", [["1/10", "9/10"], ["1/30"] * 30])
def test_the_last_request_runs_and_the_next_is_refused(parts):
    rows = Fixed()
    curator = Curator(rows, Account(Budget(Fraction(1))), Draws())
    for part in parts:
        curator.measure(query([2], part))
    with pytest.raises(BudgetError):
        curator.measure(query([2], "1/1000000000000"))
    assert (curator.remaining.amount, rows.calls) == (0, len(parts))


@pytest.mark.parametrize("rho", [0, -1])
def test_nothing_is_free_or_refunded(rho):
    curator = Curator(Fixed(), Account(Budget(Fraction(1))), Draws())
    with pytest.raises(ValueError, match="positive"):
        curator.measure(query([2], rho))
    assert curator.remaining.amount == 1


groupings = st.lists(st.integers(1, 4), min_size=1, max_size=3)


@given(st.lists(groupings, min_size=1, max_size=3), st.integers(1, 5), st.booleans())
def test_noise_covers_the_largest_change_any_unit_can_make(groups, max_rows, centred):
    axes = tuple(
        Axis(at, sum(sizes), groups=np.repeat(np.arange(len(sizes)), sizes))
        for at, sizes in enumerate(groups)
    )
    layout = Layout(axes, padded([range(len(axes))]))
    asked = TableRequest(layout, Budget(Fraction(3, 7)), np.ones(1), centred)
    changes = [asked.answers(max_rows * row) for row in np.eye(layout.cells, dtype=np.int64)]
    largest = max(int(change @ change) for change in changes)
    (noise,) = asked.noise(max_rows)
    cost = largest * noise.multiplier**2 / (2 * noise.scale**2)
    assert cost <= noise.cost.amount <= Fraction(3, 7)
    assert largest == 0 or cost > Fraction(3, 7) * (1 - 1e-5)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 99))
def test_centring_equals_the_kronecker_product(sizes, seed):
    counts = np.random.default_rng(seed).integers(0, 50, np.prod(sizes))
    matrix = reduce(np.kron, [n * np.eye(n, dtype=int) - 1 for n in sizes])
    assert (query(sizes, 1, centred=True).answers(counts.copy()) == matrix @ counts).all()


@given(st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=30))
def test_shares_never_add_to_more_than_the_charge(shares):
    layout = Layout(plain_axes([3] * len(shares)), padded([[at] for at in range(len(shares))]))
    noises = TableRequest(layout, Budget(Fraction(1, 3)), np.array(shares)).noise(1)
    assert sorted(t for noise in noises for t in noise.tables) == list(range(len(shares)))
    assert sum(len(n.tables) * n.multiplier**2 / (2 * n.scale**2) for n in noises) <= Fraction(1, 3)


def test_every_cell_gets_noise_exactly_once():
    layout = Layout(plain_axes([3, 1000, 700]), padded([[0], [1, 2], [1], [0, 1, 2], []]))
    hits = np.zeros(layout.cells, int)
    for cells in _pieces(layout, np.arange(5)):
        hits[cells] += 1
    assert (hits == 1).all()


@pytest.mark.parametrize("rho", [1e-6, 1, 1e9])
def test_no_overflow_at_the_limit_on_rows(rho):
    asked = query([100, 100], rho, centred=True)
    measured = Curator(Fixed(limits.ROWS), Account(Budget(Fraction(rho))), Draws()).measure(asked)
    assert abs(measured.values[0] - 99 * 99 * limits.ROWS) < 8 * np.sqrt(measured.variances[0])


def test_a_request_in_the_other_unit_is_refused():
    curator = Curator(Fixed(), Account(Budget(Fraction(1), "epsilon")), Draws())
    with pytest.raises(ValueError, match="different units"):
        curator.measure(query([2], "1/10"))
