"""Whole counts: the tables of records fitted to a mechanism's answers."""

import dataclasses
from contextlib import suppress
from itertools import product

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.possible import interior
from hushtab.estimation.algebra.variance import Variance
from hushtab.estimation.areas.descent import Descent, Guide
from hushtab.estimation.areas.ladder import MANY_AREAS, Ladder, ladder_of, with_rings_closed
from hushtab.estimation.base import Estimate, Outcome, WeightedRecords
from hushtab.estimation.measured.consistent import WholeTables
from hushtab.estimation.records import invariants
from hushtab.estimation.records.dealing import dealt
from hushtab.estimation.records.fitting import EFFORT, fitted_rows, loss_of, without_repeats
from hushtab.estimation.records.starts import first_weights, independent_rows, joined_rows
from hushtab.estimation.records.zeros import ZeroFinder
from hushtab.kernel.cells.layout import (
    Layout,
    apportioned,
    ascending,
    distinct_rows,
    padded,
    widened,
)
from hushtab.spec.workload import Workload

# A requested table weighs at least 1. More fits unrequested marginals closer, at its expense.
_MARGINAL_WEIGHT = 0.5
_POLISH = 1.5e9  # a model's own rows start close, and need less effort
# The records that whole tables are joined in. Fewer would tie unrelated columns together in lumps.
_GRAINS = 3_000_000
_SECONDS_A_RECORD = 3e-5  # in the search
SECONDS_A_CELL = 4e-7  # down a ladder
_SMALL_TABLE = 256  # cells; the search mends such tables from any start


def total_of(domain: Domain, counts: Estimate) -> int:
    """Give the estimated number of rows, as a whole number that is not negative."""
    return max(0, round(float(counts.read(Layout(domain.columns, padded([[]])))[0])))


def total_to_publish(domain: Domain, counts: Estimate) -> int:
    """Give the total of the invariants, or else the estimated one."""
    declared = domain.spec.invariants
    return sum(declared[0].counts) if declared else total_of(domain, counts)


def rows_like(
    domain: Domain,
    workload: Workload,
    counts: Estimate,
    total: int,
    zeros: ZeroFinder | None = None,
) -> WeightedRecords:
    """Give `total` records whose requested tables and marginals are in proportion to `counts`.

    They meet the invariants if that is their total. Many areas are first made whole one by one.
    Otherwise, cells that `zeros` marks are left as empty as the search can make them.
    """
    closed = with_rings_closed(domain, workload)
    if len(closed) > len(workload) and counts.supports(closed.layout).all():
        with suppress(SpecError):  # it is only a short cut, so it gives way to the limit
            require_searchable(domain, closed, isinstance(counts, WholeTables))
            workload = closed
    ladder = ladder_of(domain, workload) if _on_axes(domain, workload, counts).all() else None
    if ladder is None or not (isinstance(counts, WholeTables) or _has_many_areas(ladder)):
        return searched_rows(domain, workload, counts, total, zeros)
    own = total_to_publish(domain, counts)
    if not (counts.is_whole and total == own):
        top = None if ladder.top is None else searched_rows(domain, ladder.top, counts, total)
        guide = Guide(counts, None, total / own if own else 1, keeps_invariants=total == own)
        layout = Variance(domain).loads(workload.layout).residuals
        counts = WholeTables(domain, layout, Descent(ladder, guide, top, total, True).read(layout))
    if ladder.dealt and total and not _has_rules_on_areas(ladder):
        rows = searched_rows(domain, ladder.joined, counts, total)
        return _meeting(domain, workload, dealt(ladder, rows, counts))
    return searched_rows(domain, workload, counts, total)


def require_searchable(domain: Domain, workload: Workload, is_whole: bool) -> None:
    """Refuse tables that are too large for `rows_like`. Whole ones are dealt to any areas."""
    if workload.layout.cells_with_totals().sum() <= limits.FITTED_CELLS:
        return
    ladder = ladder_of(domain, workload) or ladder_of(domain, with_rings_closed(domain, workload))
    if ladder and ladder.dealt and not _has_rules_on_areas(ladder):
        workload = ladder.joined if is_whole or _has_many_areas(ladder) else workload
    tables_to_fit(domain, workload)


def _has_many_areas(ladder: Ladder) -> bool:
    return len(ladder.levels[-1].parents) >= MANY_AREAS


def _has_rules_on_areas(ladder: Ladder) -> bool:
    family = ladder.domain.finest[ladder.levels[-1].area[0]]
    return any(family in masks for masks in ladder.domain.spec.records.masks)


def seconds_for_rows(domain: Domain, workload: Workload, rows: int | None) -> float:
    """Estimate the time of `rows_like`."""
    ladder = ladder_of(domain, workload)
    if ladder is None or not _has_many_areas(ladder):
        return seconds_to_search(workload.layout.cells, rows)
    top = 0 if ladder.top is None else 2 * seconds_to_search(ladder.top.layout.cells, rows)
    return 5 * SECONDS_A_CELL * workload.layout.cells + top


def searched_rows(
    domain: Domain,
    workload: Workload,
    counts: Estimate,
    total: int,
    zeros: ZeroFinder | None = None,
) -> WeightedRecords:
    """Give such records by a search over all the tables at once."""
    return _meeting(domain, workload, _searched(domain, workload, counts, total, zeros))


def _meeting(domain: Domain, workload: Workload, rows: WeightedRecords) -> WeightedRecords:
    for invariant in invariants.within(domain, workload):
        if sum(invariant.counts) == rows.weights.sum():
            rows = invariants.meeting(domain, rows, invariant)
    return rows


def seconds_to_search(cells: int, rows: int | None) -> float:
    """Estimate the time of that search."""
    return _SECONDS_A_RECORD * min(cells, rows or cells)


def _searched(
    domain: Domain, workload: Workload, counts: Estimate, total: int, zeros: ZeroFinder | None
) -> WeightedRecords:
    layout, weights = tables_to_fit(domain, workload)
    on_axes = _on_axes(domain, workload, counts)
    if not on_axes.all():
        layout, weights = _as_measured(domain, workload, counts, np.flatnonzero(~on_axes))
    targets = counts.read(layout).astype(float)
    empty = None if zeros is None else zeros(layout, targets)
    targets = targets if targets[0] > 0 else interior(domain.spec, layout)
    targets *= total / targets[0]
    if total and isinstance(counts, WholeTables):  # joining may well meet them all
        joined = joined_rows(
            domain, layout, targets, apportioned(np.ones(min(total, _GRAINS)), total)
        )
        is_exact = (joined.read(layout) == targets).all()
        if is_exact and not any(map(np.any, domain.spec.records.broken(joined.codes))):
            return without_repeats(domain.spec, joined)
    start, effort = _own_start(domain, layout, targets, counts, total)
    if total and on_axes.all() and layout.table_cells.max() > _SMALL_TABLE:
        joined = joined_rows(domain, layout, targets, first_weights(total))
        own_loss, joined_loss = (
            loss_of(layout, rows.read(layout) - targets, weights) for rows in (start, joined)
        )
        if joined_loss < own_loss:
            start = joined
            effort = EFFORT
    return fitted_rows(domain.spec, layout, targets, weights, start, effort, empty)


def _on_axes(domain: Domain, workload: Workload, counts: Estimate) -> np.ndarray:
    """Say, for each table, whether the counts give the axes that it is added up from.

    Weighted counts of a second hierarchy's areas do not: they are measured as they were asked.
    """
    layout = workload.layout
    if not domain.has_families:
        return np.ones(len(layout), bool)
    return counts.supports(layout.with_tables(domain.column_of[domain.carriers(layout)]))


def _as_measured(
    domain: Domain, workload: Workload, counts: Estimate, off_axes: np.ndarray
) -> tuple[Layout, np.ndarray]:
    """Give the `tables_to_fit` that can be read, and those `off_axes` by their own columns."""
    layout, weights = tables_to_fit(domain, workload)
    readable = np.flatnonzero(counts.supports(layout))
    weight_of = {layout.axes_of(at): weights[at] for at in readable}
    for at in off_axes:
        table = workload.layout.axes_of(at)
        families = [domain.factors[number].columns for number in domain.factors_of(table)]
        for columns in product(*families):  # the search takes one column of a family at a time
            weight_of[tuple(sorted(columns))] = np.sqrt(
                workload.weights[at] / workload.weights.min()
            )
    return layout.with_tables(padded(list(weight_of))), np.array(list(weight_of.values()))


def _own_start(
    domain: Domain, layout: Layout, targets: np.ndarray, counts: Estimate, total: int
) -> tuple[WeightedRecords, float]:
    """Return the records that `counts` itself suggests, and the effort that they need."""
    start = counts.starting_records(total)
    if start is None:
        return independent_rows(domain.spec, layout, targets, total), EFFORT
    return start, EFFORT if counts.is_whole else _POLISH


def made_whole(domain: Domain, workload: Workload, outcome: Outcome) -> Outcome:
    """Give the outcome with whole counts: those of records fitted to its own, if need be."""
    if outcome.counts.is_whole:
        return outcome
    rows = rows_like(domain, workload, outcome.counts, total_to_publish(domain, outcome.counts))
    return dataclasses.replace(outcome, counts=rows, unbiased=outcome.unbiased or outcome.counts)


def tables_to_fit(domain: Domain, workload: Workload) -> tuple[Layout, np.ndarray]:
    """Give the requested tables and their marginals, grand total first, and a weight for each."""
    marginals = domain.column_of[Variance(domain).loads(workload.layout).residuals.tables]
    requested = domain.column_of[domain.carriers(workload.layout)]
    width = max(marginals.shape[1], requested.shape[1])
    tables = ascending(np.vstack([widened(marginals, width), widened(requested, width)]))
    example, rank = distinct_rows(tables)
    weights = np.full(len(example), _MARGINAL_WEIGHT)
    requested_weights = np.sqrt(workload.weights / workload.weights.min())
    np.maximum.at(weights, rank[len(marginals) :], requested_weights)
    layout = Layout(domain.columns, tables[example])
    if layout.cells > limits.FITTED_CELLS:
        raise SpecError(
            f"The tables and their marginals have {layout.cells:,} cells, and the limit for whole "
            f"counts and synthetic rows is {limits.FITTED_CELLS:,}. Ask for less."
        )
    return layout, weights
