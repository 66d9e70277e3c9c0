"""Whole counts stay close to the noisy counts, however many distinct records that takes."""

import numpy as np
import pandas as pd
import pytest
from helpers import errors_of, made_whole, rmse, spec_of, true_counts

import hushtab
from hushtab.estimation.records import local_search as row_fitting
from hushtab.estimation.records import starting_records as row_starts
from hushtab.estimation.records import whole
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.model import checked_spec_of

pytestmark = pytest.mark.usefixtures("seeded_noise")


def uniform(sizes, rows):
    codes = np.random.default_rng(0).integers(sizes, size=(rows, len(sizes)), dtype=np.int16)
    return pd.DataFrame(codes).add_prefix("c")


@pytest.mark.slow
@pytest.mark.long
def test_a_dense_table_of_half_a_million_cells_keeps_its_accuracy():
    """The noise is 1, and rounding alone makes that 1.04. Too few records once gave 7.6."""
    data = uniform([80] * 3, 5_000_000)
    out = hushtab.release(made_whole(spec_of([80] * 3, [{"all": 3}])), data, "optimal")
    counts = out.counts("c0", "c1", "c2")
    assert counts.dtype.kind == "i"
    assert np.count_nonzero(counts) > 500_000
    assert rmse(errors_of(out, data)) < 1.15


@pytest.fixture
def little_room(monkeypatch):
    """Shrink every size that fitting starts from, so that a small job must outgrow them."""
    monkeypatch.setattr("hushtab.limits.ROOM_FOR_RECORDS", 100)
    monkeypatch.setattr("hushtab.limits.SINGLE_ROW_RECORDS", 100)
    monkeypatch.setattr("hushtab.limits.STARTING_RECORDS", 50)
    monkeypatch.setattr("hushtab.limits.DRAWN_RECORDS", 50)


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize("mechanism", ["gaussian", "optimal", "projection", "adaptive", "mwem"])
@pytest.mark.slow
def test_synthetic_rows_outgrow_their_start(mechanism):
    spec = spec_of([12] * 3, [{"all": 3}], {"rho": 1e-4 if mechanism == "mwem" else 0.5})
    out = hushtab.release(spec, uniform([12] * 3, 30_000), mechanism)
    frame = out.synthesize(90_000)
    wanted = out.counts("c0", "c1", "c2") * len(frame) / out.counts()
    assert rmse([true_counts(spec, frame, "c0", "c1", "c2") - wanted]) < 0.6


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize("sizes", [[6] * 5, [300, 20, 20]])
@pytest.mark.slow
def test_tables_that_form_loops_outgrow_their_start(sizes):
    spec = spec_of(sizes, [{"all": len(sizes) // 2 + 1}], {"rho": 1000})
    data = uniform(sizes, 100_000)
    assert rmse(errors_of(hushtab.release(made_whole(spec), data, "optimal"), data)) < 0.6


@pytest.mark.usefixtures("little_room")
@pytest.mark.filterwarnings("error")
def test_a_fit_that_is_cut_short_warns():
    spec = spec_of([12] * 3, [{"all": 3}])
    problem = Problem.of(checked_spec_of(spec))
    layout, weights = whole.tables_to_fit(problem.domain, problem.workload)
    data = uniform([12] * 3, 30_000)
    tables = [problem.spec.names(layout.axes_of(table)) for table in range(len(layout))]
    targets = np.concatenate([true_counts(spec, data, *by).ravel() for by in tables]).astype(float)
    start = row_starts.independent_rows(problem.spec, layout, targets, len(data))
    row_fitting.fitted_rows(problem.spec, layout, targets, weights, start)
    with pytest.warns(RuntimeWarning, match="limit of work"):
        row_fitting.fitted_rows(problem.spec, layout, targets, weights, start, effort=1)
