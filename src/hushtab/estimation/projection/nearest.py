"""Projecting unbiased tables onto a convex set that holds every possible true answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra import parities
from hushtab.estimation.algebra.parities import yes_no_order
from hushtab.estimation.algebra.possible import interior
from hushtab.estimation.algebra.residuals import Residuals
from hushtab.estimation.algebra.variance import Variance
from hushtab.estimation.measured.consistent import ConsistentTables, ResidualErrors
from hushtab.estimation.projection import admm, correlation
from hushtab.estimation.projection.metric import Metric, metric_for
from hushtab.estimation.projection.moment_matrix import moments_of
from hushtab.estimation.projection.relaxation import Relaxation
from hushtab.kernel.cells.layout import PAD, Layout, padded
from hushtab.spec.workload import Workload

# More removes negative cells sooner, but is slower to reach the nearest tables.
_PENALTY = 15
_TOLERANCE = 1e-8  # of the noise; the solver stops there, or when its effort is spent
# The largest gap, as a share of the noise, that counts as converged. Less warns more often.
_CONVERGED = 1e-2
# A relaxation with a larger gap, as a share of the noise, is dropped: it could add error.
_USABLE_GAP = 0.2
# The largest shift, as a share of the noise, that is accepted to keep the tables consistent.
_HARMLESS_SHIFT = 0.03


@dataclass(frozen=True, eq=False)
class Projected:
    """The projected tables, the metric in which they are nearest, and the solver's facts."""

    tables: ConsistentTables
    squared_distance: Callable[[np.ndarray], float]  # of a difference of flat tables
    facts: dict[str, Any]


def project(unbiased: ConsistentTables, errors: ResidualErrors, workload: Workload) -> Projected:
    """Find the nearest tables that real data could have, or nearly, by the solver that suits."""
    domain = unbiased.domain
    layout = unbiased.layout
    noisy = unbiased.values
    algebra = Residuals(layout)
    inside = interior(domain.spec, layout)
    stderr = np.sqrt(errors.variances(Layout(domain.columns, domain.column_of[layout.tables])))
    unit = float(np.sqrt(np.mean(stderr**2)))
    order = yes_no_order(layout) if inside.all() and not domain.has_families else 0
    relaxed: dict[str, Any] = {}
    if order > 2:
        noisy, relaxed = _relaxed(algebra, noisy, unit)
        unbiased = ConsistentTables(domain, layout, noisy)
    if order == 2:
        fast = correlation.Correlations(algebra, noisy, errors.noise)
        name = "non-negative and semidefinite"
        solved = fast.nearest()
        distance = fast.squared
    else:
        requested = layout.find_all(domain.carriers(workload.layout))
        metric = metric_for(algebra, noisy, stderr, requested, workload.weights)
        name, solved = _solve(
            unbiased, algebra, metric, inside > 0, errors.variance, _TOLERANCE * unit
        )
        distance = partial(metric.squared, algebra)
    values, disagreement = _tidied(solved.values, inside, unit)
    facts = {
        "set": name,
        "iterations": solved.iterations,
        "gap": float(f"{solved.gap:.3g}"),
        "largest_clip": float(f"{disagreement:.3g}"),
        "converged": bool(solved.gap <= _CONVERGED * unit and disagreement <= 1e-4 * unit),
        **relaxed,
    }
    return Projected(ConsistentTables(domain, layout, values), distance, facts)


def _relaxed(
    algebra: Residuals, noisy: np.ndarray, unit: float
) -> tuple[np.ndarray, dict[str, Any]]:
    """Move tables of yes/no columns to the nearest in the semidefinite relaxation of real data."""
    layout = algebra.layout
    rows = max(float(noisy[0]), unit)
    axes = np.unique(layout.tables[layout.tables != PAD])
    subsets = np.where(layout.tables == PAD, PAD, np.searchsorted(axes, layout.tables))
    number = parities.numbered(subsets, len(axes))
    means = np.empty(len(layout))
    means[number] = parities.of_tables(layout, noisy) / rows
    found = Relaxation(len(axes), subsets.shape[1]).nearest(means, _CONVERGED * unit / rows)
    if found.gap * rows > _USABLE_GAP * unit:  # with very many rows, its error exceeds the noise
        return noisy, {}
    tables = algebra.to_tables(parities.as_residuals(layout, rows * found.means[number]))
    return tables, {
        "relaxation": {"iterations": found.steps, "gap": float(f"{found.gap * rows:.3g}")}
    }


def _solve(
    unbiased: ConsistentTables,
    algebra: Residuals,
    metric: Metric,
    possible: np.ndarray,
    variance: Variance,
    tolerance: float,
) -> tuple[str, admm.Solution]:
    """Project on to the tightest affordable set. Return the set's name, and the solution."""
    layout = unbiased.layout
    domain = unbiased.domain
    mean_weight = np.add.reduceat(metric.cell_weights, layout.offsets[:-1]) / layout.table_cells
    penalty = _PENALTY * (mean_weight + 0.02)
    used = np.unique(domain.column_of[layout.tables[layout.tables >= 0]])
    finest = np.unique(domain.finest[used]).tolist()
    if math.prod(domain.spec.sizes[column] + 1 for column in finest) <= limits.SMALL_DOMAIN:
        whole = variance.loads(Layout(domain.columns, padded([finest]))).residuals
        return "exact", _solve_exactly(unbiased, algebra, metric, penalty, whole, tolerance)
    moments = moments_of(layout)
    solved = admm.nearest(algebra, unbiased.values, metric, penalty, possible, moments, tolerance)
    if (algebra.depths == 0).sum() == 1 and not domain.spec.rules:
        return "exact", solved  # one table holds all the rest
    return "non-negative" + ("" if moments is None else " and semidefinite"), solved


def _solve_exactly(
    unbiased: ConsistentTables,
    algebra: Residuals,
    metric: Metric,
    penalty: np.ndarray,
    whole: Layout,
    tolerance: float,
) -> admm.Solution:
    """Project within `whole`, the layout of the table of all columns and its marginals.

    Any non-negative table of all the columns is a mixture of records, so this projection is exact.
    That table gets no weight in the distance.
    """
    wider = Residuals(whole)
    at = whole.find_all(unbiased.layout.tables)
    cells = whole.cells_of(at)

    def widened(values: np.ndarray) -> np.ndarray:
        result = np.zeros(whole.cells)
        result[cells] = values
        return result

    noisy = wider.to_tables(widened(algebra.centre(unbiased.values.copy())))
    penalties = np.zeros(len(whole))
    joint = int(np.argmin(wider.depths))
    penalties[joint] = penalty.mean()
    penalties[at] = penalty
    wide_metric = Metric(widened(metric.cell_weights), widened(metric.residual_weights))
    allowed = interior(unbiased.domain.spec, whole) > 0
    solved = admm.nearest(wider, noisy, wide_metric, penalties, allowed, None, tolerance)
    mixture = np.zeros(whole.cells)
    whole.cut(mixture, joint)[...] = whole.cut(np.maximum(solved.values, 0) * allowed, joint)
    return admm.Solution(wider.marginals(mixture)[cells], solved.iterations, solved.gap)


def _tidied(values: np.ndarray, inside: np.ndarray, unit: float) -> tuple[np.ndarray, float]:
    """Remove the solver's last traces of negative and impossible counts.

    Adding a little of a strictly positive set of tables keeps them consistent. If that would take
    a noticeable amount, the cells are clipped instead. Also returns the largest clip.
    """
    possible = inside > 0
    needed = max(0.0, float((-values[possible] / inside[possible]).max()))
    total = max(float(values[0]), 0.0)
    if needed > 0:
        lifted = (values + needed * inside) * (total / (total + needed))
        if np.sqrt(np.mean((lifted - values) ** 2)) <= _HARMLESS_SHIFT * unit:
            values = lifted
    tidy = np.maximum(values, 0) * possible
    return tidy, float(np.abs(tidy - values).max())
