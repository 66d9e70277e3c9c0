"""Spending some budget to give a model intervals, by measuring its error in cells of each size."""

import math
import random
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

import numpy as np

from hushtab.estimation.base import Estimate
from hushtab.estimation.models.calibration import (
    EDGES,
    Calibration,
    Requested,
    likely_ratios,
    usual_error,
)
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Layout, padded
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.distances import GRAIN, Guess, SizeDistanceRequest
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.workload import scored_tables

# The most tables and cells in each sample. More represent the rest better, and take longer.
_MOST_TABLES = 200
_MOST_CELLS = 1_500_000
# The share for tables that were not requested. It is less, since their errors are larger, and so
# easier to measure.
_FOR_OTHERS = Fraction(1, 4)


def require_affordable(problem: Problem, cost: Budget) -> None:
    """Refuse a budget whose share for intervals would need more noise than can be drawn."""
    problem.require_noise_fits(cost.share(_FOR_OTHERS), GRAIN * _MOST_TABLES)


def calibrated(
    problem: Problem,
    curator: Curator,
    counts: Estimate,
    cost: Budget,
    total_noise: float,
    noise: np.ndarray | None = None,
) -> Calibration:
    """Measure the errors in a sample of the requested tables, and in a sample of other tables.

    `total_noise` is the variance of the noise in the number of rows, and `noise` that in the count
    of each level of each column, if it is known.
    """
    requested = some_requested(problem, _MOST_CELLS)
    others = _sample(problem, _unrequested(problem), _MOST_CELLS // 3)
    for_others = cost.share(_FOR_OTHERS if len(others) else 0)
    in_requested = _ratios(curator, counts, requested, cost - for_others)
    in_others = (
        np.maximum(in_requested, _ratios(curator, counts, others, for_others))
        if len(others)
        else in_requested
    )
    noise = np.zeros(sum(problem.spec.sizes)) if noise is None else noise
    return Calibration(problem.spec, np.array([in_requested, in_others]), noise, total_noise)


def some_requested(problem: Problem, cells: int) -> Layout:
    """Give a fixed sample of the requested tables and their marginals, of about this many cells."""
    return _sample(problem, _with_marginals(scored_tables(problem.spec.with_query_tables)), cells)


def _with_marginals(tables: Layout) -> Iterator[tuple[int, ...]]:
    """Yield the tables in a random order. Every fourth comes with one of its marginals."""
    picker = random.Random(0)
    for place, table in enumerate(
        picker.sample(range(len(tables)), min(len(tables), _MOST_TABLES))
    ):
        yield (columns := tables.axes_of(table))
        if place % 4 == 0 and len(columns) > 1:
            yield tuple(picker.sample(columns, picker.randrange(1, len(columns))))


def _unrequested(problem: Problem) -> Iterator[tuple[int, ...]]:
    """Yield random tables that no requested one holds, with up to one more column than those."""
    spec = problem.spec
    picker = random.Random(1)
    columns = np.unique(spec.records.finest).tolist()
    widest = min(len(columns), max(spec.with_query_tables.order + 1, 3))
    drawn = {
        tuple(sorted(picker.sample(columns, picker.randint(1, widest)))): None
        for _ in range(2 * _MOST_TABLES)
    }
    for table, is_requested in zip(drawn, Requested(spec).among(padded(list(drawn))), strict=True):
        if not is_requested and math.prod(spec.sizes[at] for at in table) <= _MOST_CELLS // 10:
            yield table


def _sample(problem: Problem, tables: Iterator[tuple[int, ...]], most_cells: int) -> Layout:
    """Take the first of the tables, until they pass this many cells."""
    layout = problem.layout_of(*islice(tables, _MOST_TABLES))
    return layout.with_tables(layout.tables[layout.offsets[:-1] < most_cells])


def _ratios(curator: Curator, counts: Estimate, tables: Layout, cost: Budget) -> np.ndarray:
    return error_ratios(curator, tables, counts.read(tables), cost)


def error_ratios(curator: Curator, tables: Layout, guesses: np.ndarray, cost: Budget) -> np.ndarray:
    """Measure a model's error privately, as a multiple of a typical model's, by size of cell."""
    request = SizeDistanceRequest(Guess(tables, guesses), EDGES, cost)
    measured = curator.measure(request)
    usual = np.bincount(request.sizes, usual_error(request.guess.values), len(EDGES) + 1)
    return likely_ratios(measured.values / GRAIN, math.sqrt(measured.variances[0]) / GRAIN, usual)
