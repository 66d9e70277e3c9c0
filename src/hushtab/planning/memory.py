"""The peak memory of a release, estimated from the spec.

Each size below is in bytes, and is rounded up from the arrays that the step holds.
benchmarks/memory.py checks the sum against measured peaks.
"""

import math

import numpy as np

from hushtab import limits
from hushtab.estimation.models.histogram.joint_counts import domain_size
from hushtab.estimation.records.whole import tables_to_fit
from hushtab.kernel.cells.layout import PAD
from hushtab.mechanisms.common.forecast import Effort
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.checked import CheckedSpec
from hushtab.support import threads

_MOST_FOR_GROUPING = 5e8  # the bundles that are being sorted by unit
_MOST_REPORTED_MARGINALS = 3_000_000


def peak_gigabytes(
    problem: Problem, effort: Effort, is_projected: bool, needs_records: bool, rows: int | None
) -> float:
    """Estimate the most memory that releasing and saving will take, erring on the high side.

    Without `rows`, the data itself is left out. Raises SpecError if whole counts cannot be fitted.
    """
    steps = [effort.working_bytes, _writing(problem, effort, is_projected), _exploring(problem)]
    if needs_records:
        steps.append(_making_whole(problem.tabled, rows))
    held = limits.MEMORY_FOR_PROGRAM + _data(problem.spec, rows or 0) + _listing(problem, effort)
    return (held + max(steps)) / 1e9


def _data(spec: CheckedSpec, rows: int) -> float:
    if spec.has_frequency:  # a line stands for many rows, and few lines are alike
        rows = min(rows, 10 * spec.read_combinations)
    row = len(spec.sizes) * np.min_scalar_type(max(spec.sizes)).itemsize
    row += 8 * len(spec.amounts)
    if spec.privacy.unit is None:
        return min(rows * row, limits.MEMORY_FOR_ROWS)
    held = min(rows * (row + 24), limits.MEMORY_FOR_ROWS)
    return held + min(rows * (50 + 4 * row), _MOST_FOR_GROUPING)


def _listing(problem: Problem, effort: Effort) -> float:
    """Estimate the bytes in the lists of tables, of their marginals, and of query weights."""
    layout = problem.workload.layout
    marginals = float((2.0 ** (layout.tables != PAD).sum(axis=1)).sum())
    if not effort.lists_marginals:  # only the report lists the marginals
        marginals = min(marginals, _MOST_REPORTED_MARGINALS)
    return 100 * marginals + 200 * sum(problem.spec.sizes) + effort.query_bytes


def _making_whole(problem: Problem, rows: int | None) -> float:

    layout, _ = tables_to_fit(problem.domain, problem.workload)
    records = min(
        max(layout.cells, limits.DRAWN_RECORDS), domain_size(problem.spec), rows or math.inf
    )
    return 90 * layout.cells + (60 + 24 * len(problem.spec.columns)) * records


def _writing(problem: Problem, effort: Effort, is_projected: bool) -> float:
    """Estimate the bytes used in saving: the stored counts, and the tables being written."""
    layout = problem.workload.layout
    is_adjusted = is_projected or problem.spec.release.whole
    per_cell = 40 if is_adjusted or problem.domain.has_families else 16
    at_once = np.sort(layout.table_cells)[-threads.cores() :]
    piece = limits.WRITTEN_CELLS_AT_ONCE
    pieces = max(np.minimum(at_once, piece).sum(), min(layout.cells, piece))
    stored = (16 if is_adjusted else 8) * effort.stored_cells
    return float(stored + per_cell * at_once.sum() + (140 + 20 * layout.tables.shape[1]) * pieces)


def _exploring(problem: Problem) -> float:
    """Estimate the bytes used in making explore.html, from the tables that fit in it."""
    most_tables, most_figures = limits.EXPLORER
    smallest = np.sort(problem.workload.layout.cells_with_totals())[:most_tables]
    taken = smallest[smallest.cumsum() <= most_figures]
    return float(45 * taken.sum() + 70 * taken.max(initial=0))
