"""The requested tables as orthogonal components, from which lower bounds are computed.

A lower bound needs only some hard data sets, so it may leave out levels and tables. This keeps the
levels that can break no rule, and the tables that use no derived column.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.variance import Variance
from hushtab.kernel.cells.layout import PAD
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.checked import CheckedSpec


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The requested tables, split into orthogonal interaction terms, as in ANOVA.

    Entry i stands for `copies[i]` terms, each with `dimensions[i]` degrees of freedom. One record
    adds a vector of squared length `lengths[i]` to each. Were every column cut to two levels, an
    error e in the difference of column j's two counts would force a squared error of `columns[j]`
    e^2.
    """

    lengths: np.ndarray
    dimensions: np.ndarray
    copies: np.ndarray
    columns: np.ndarray


def spectrum_of(problem: Problem, weights: np.ndarray | None = None) -> Spectrum:
    """Split the requested tables into components. `weights` multiply their squared errors."""
    if problem.is_summary:
        return _of_largest_request(problem.spec)
    layout = problem.workload.layout
    sizes = np.append(_free_sizes(problem.spec), 1)
    weights = np.ones(len(layout)) if weights is None else weights
    kept = np.append(problem.domain.finest == np.arange(len(sizes) - 1), True)[layout.tables].all(1)
    if not kept.any() or not sizes.all():
        return Spectrum(*np.empty((4, 0)))
    tables = layout.tables[kept]
    weights = weights[kept]
    loads = problem.loads
    if problem.domain.has_families:
        loads = Variance(Domain(problem.spec, nested=False)).loads(layout.with_tables(tables))
    spare = np.append(sizes[:-1] - 1.0, 1)[loads.residuals.tables].prod(axis=1)
    per_cell = weights / sizes[tables].prod(axis=1)
    lengths = np.bincount(loads.residual, per_cell[loads.table]) * spare
    halved = weights / np.minimum(sizes, 2)[tables].prod(axis=1)
    table, place = np.nonzero((tables != PAD) & (sizes[tables] > 1))
    columns = np.bincount(tables[table, place], halved[table])
    real = lengths > 0
    return Spectrum(lengths[real], spare[real], np.ones(real.sum()), columns[columns > 0])


def _of_largest_request(spec: CheckedSpec) -> Spectrum:
    request = max(spec.requests, key=lambda request: request.count * 2**request.order)
    d = len(request.columns)
    m = request.order
    lengths = np.array([math.comb(d - k, m - k) / 2**m for k in range(m + 1)])
    copies = np.array([float(math.comb(d, k)) for k in range(m + 1)])
    return Spectrum(lengths, np.ones(m + 1), copies, np.full(d, lengths[1]))


def _free_sizes(spec: CheckedSpec) -> np.ndarray:
    """Count each column's levels, after dropping enough that no rule can be broken.

    For each rule, the column that would lose the smallest share gives up the levels that it names.
    """
    allowed = [np.ones(size, bool) for size in spec.sizes]
    for masks in spec.records.masks:
        lost = {
            c: (mask & allowed[c]).sum() / max(allowed[c].sum(), 1) for c, mask in masks.items()
        }
        column = min(lost, key=lost.__getitem__)
        allowed[column] &= ~masks[column]
    return np.array([levels.sum() for levels in allowed])
