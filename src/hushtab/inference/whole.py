"""Whole counts: the tables of records fitted to a mechanism's answers."""

import dataclasses

import numpy as np

from hushtab.inference.answers import Answers, Counts
from hushtab.inference.domain import Domain
from hushtab.inference.row_fitting import fitted_rows, independent_rows
from hushtab.inference.rows import Rows
from hushtab.inference.variance import Variance
from hushtab.spec.layout import PAD, Layout, ascending, distinct_rows, padded, widened
from hushtab.spec.workload import Workload

_MARGIN_WEIGHT = 0.5


def total_of(domain: Domain, counts: Counts) -> int:
    return max(0, round(float(counts.read(Layout(domain.columns, padded([[]])))[0])))


def rows_like(domain: Domain, workload: Workload, counts: Counts, total: int) -> Rows:
    """`total` records whose requested tables, and their margins, are in proportion to `counts`."""
    layout, weights = _tables_to_fit(domain, workload)
    targets = counts.read(layout).astype(float)
    targets *= total / targets[0] if targets[0] > 0 else 0
    start = independent_rows(domain.terms, layout, targets, total)
    return fitted_rows(domain.terms, layout, targets, weights, start)


def made_whole(domain: Domain, workload: Workload, answers: Answers) -> Answers:
    rows = rows_like(domain, workload, answers.counts, total_of(domain, answers.counts))
    return dataclasses.replace(answers, counts=rows, unbiased=answers.unbiased or answers.counts)


def _tables_to_fit(domain: Domain, workload: Workload) -> tuple[Layout, np.ndarray]:
    margins = domain.column_of[Variance(domain).loads(workload.layout).residuals.tables]
    requested = domain.column_of[domain.carriers(workload.layout)]
    width = max(margins.shape[1], requested.shape[1])
    tables = ascending(np.vstack([widened(margins, width), widened(requested, width)]))
    example, rank = distinct_rows(tables)
    weights = np.full(len(example), _MARGIN_WEIGHT)
    np.maximum.at(weights, rank[len(margins) :], np.sqrt(workload.weights / workload.weights.min()))
    assert (tables[example[0]] == PAD).all()
    return Layout(domain.columns, tables[example]), weights
