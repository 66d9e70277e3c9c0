import itertools

import cvxpy as cp
import numpy as np
import pytest
from helpers import planted, simulated, spec_of
from hypothesis import given, settings
from hypothesis import strategies as st

import hushtab
from hushtab.estimation.algebra import parities
from hushtab.estimation.algebra.residuals import Residuals
from hushtab.estimation.projection import nearest as projection
from hushtab.readers.engines.registry import opened

pytestmark = pytest.mark.usefixtures("seeded_noise")


class Case:
    def __init__(self, spec, data):
        contents = hushtab.release(spec, data, "optimal")._contents
        unbiased = contents.outcome.counts
        self.layout = unbiased.layout
        self.noisy = unbiased.values
        self.result = projection.project(unbiased, contents.outcome.errors, contents.workload)
        self.ours = self.result.tables.values
        self.squared = self.result.squared_distance
        with opened(contents.spec, data) as (rows, _):
            self.true = rows.totals(self.layout)

    def by_cvxpy(self, constraints):
        """The nearest point, over a signed table of all columns that meets the constraints."""
        sizes = [axis.size for axis in self.layout.axes]
        records = np.array(list(itertools.product(*map(range, sizes))), np.uint8)
        cells = np.zeros((self.layout.cells, len(records)))
        for table in range(len(self.layout)):
            axes = list(self.layout.axes_of(table))
            at = np.ravel_multi_index(records[:, axes].T, [sizes[a] for a in axes]) if axes else 0
            cells[self.layout.offsets[table] + at, np.arange(len(records))] = 1
        # The metric is known only as a function, so its matrix is found by polarisation.
        basis = np.linalg.svd(cells)[0][:, : np.linalg.matrix_rank(cells)].T
        gram = (
            np.array([[self.squared(a + b) - self.squared(a - b) for a in basis] for b in basis])
            / 4
        )
        root = np.linalg.cholesky(gram).T @ basis
        x = cp.Variable(len(records))
        objective = cp.Minimize(cp.norm(root @ (cells @ x - self.noisy)))
        cp.Problem(objective, constraints(x, cells, records)).solve(cp.CLARABEL)
        return cells @ x.value


def relaxation(x, cells, records):
    features = np.column_stack(
        [np.ones(len(records)), *(c == v for c in records.T for v in range(1, c.max() + 1))]
    )
    return [cells @ x >= 0, features.T @ cp.diag(x) @ features >> 0]


def test_exact_projection_agrees_with_cvxpy():
    case = Case(spec_of([3, 2, 2, 3], privacy={"rho": 0.02}), simulated([3, 2, 2, 3], 25))
    assert case.result.facts["set"] == "exact"
    assert case.noisy.min() < -5
    assert case.ours == pytest.approx(case.by_cvxpy(lambda x, *_: [x >= 0]), abs=0.02)


def test_the_relaxation_agrees_with_cvxpy(monkeypatch):
    monkeypatch.setattr("hushtab.limits.SMALL_DOMAIN", 0)
    case = Case(spec_of([3, 2, 2, 3, 2], privacy={"rho": 0.02}), simulated([3, 2, 2, 3, 2], 30))
    assert case.result.facts["set"] == "non-negative and semidefinite"
    assert case.ours == pytest.approx(case.by_cvxpy(relaxation), abs=0.02)
    without_cone = case.by_cvxpy(lambda x, cells, _: [cells @ x >= 0])
    assert np.abs(case.ours - without_cone).max() > 0.2


def test_the_yes_no_path_agrees_with_cvxpy(monkeypatch):
    monkeypatch.setitem(parities.SOLVER_COLUMNS, 2, range(2, 100))
    case = Case(spec_of([2] * 6, privacy={"rho": 0.02}), planted(6, 40))
    assert case.noisy.min() < -5
    assert case.ours == pytest.approx(case.by_cvxpy(relaxation), abs=0.1)


@pytest.mark.parametrize("small_domain", [0, 10_000])
@settings(max_examples=15)
@given(
    st.lists(st.integers(1, 4), min_size=3, max_size=5),
    st.integers(1, 3),
    st.integers(0, 200),
    st.booleans(),
)
def test_projection_never_moves_away_from_the_truth(
    monkeypatch, small_domain, sizes, order, rows, nested
):
    monkeypatch.setattr("hushtab.limits.SMALL_DOMAIN", small_domain)
    columns = {f"c{at}": {"min": 0, "max": size - 1} for at, size in enumerate(sizes)}
    columns |= {"band": {"from": "c0", "edges": [0, 1, 9]}} if nested else {}
    case = Case(spec_of(columns, [{"all": order}], {"rho": 0.05}), simulated(sizes, rows + 1))
    before, after = case.squared(case.noisy - case.true), case.squared(case.ours - case.true)
    assert after + case.squared(case.noisy - case.ours) <= before * (1 + 1e-3)
    assert case.ours.min() >= 0
    algebra = Residuals(case.layout)
    assert algebra.to_tables(algebra.centre(case.ours.copy())) == pytest.approx(case.ours, abs=1e-4)


@settings(max_examples=5)
@given(st.integers(1, 3000))
@pytest.mark.slow
@pytest.mark.long
def test_nor_does_the_yes_no_path(rows):
    case = Case(spec_of([2] * 50, privacy={"rho": 0.05}), planted(50, rows))
    assert case.squared(case.ours - case.true) <= case.squared(case.noisy - case.true)


def test_a_solver_that_stops_short_says_so_and_keeps_the_measurements(monkeypatch, tmp_path):
    monkeypatch.setattr("hushtab.limits.PROJECTION_ITERATIONS", (3, 3))
    with pytest.warns(RuntimeWarning, match="did not converge"):
        out = hushtab.release(spec_of([9] * 6), simulated([9] * 6, 50), "projection")
    out.save(tmp_path / "r")
    loaded = hushtab.load(tmp_path / "r")
    assert not loaded.facts["projection"]["converged"]
    assert "did not converge" in (tmp_path / "r/report.html").read_text()
    assert loaded.unbiased.counts("c0", "c1").min() < 0 <= loaded.counts("c0", "c1").min()
