"""The peak memory of a release, estimated from the spec.

Each size below is in bytes, and is rounded up from the arrays that the step holds.
benchmarks/memory.py checks the sum against measured peaks.
"""

import math

import numpy as np

from hushtab.cells.layout import PAD
from hushtab.inference.algebra.parities import count_up_to
from hushtab.inference.models.histogram.model import domain_size
from hushtab.mechanisms.adaptive import Adaptive
from hushtab.mechanisms.common.base import Problem, Mechanism
from hushtab.mechanisms.completion import Completion
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.mwem import Mwem
from hushtab.mechanisms.polynomial import Polynomial
from hushtab.mechanisms.projection import Projection
from hushtab.mechanisms.query_projection import QueryProjection
from hushtab.spec.model import CheckedSpec
from hushtab.support import threads

_PROGRAM = 0.5e9  # Python, its libraries, the compiler and the readers' buffers
_MOST_FOR_CODES = 2**29  # the rows' levels go to disk beyond this
_MOST_FOR_ROW_LIMIT = 1e9  # so do the rows that wait to be limited
_PIECE = 2**20  # cells written at a time
_MOST_REPORTED_MARGINS = 3_000_000
_MOST_DRAWN_RECORDS = 2_000_000  # from a model, as a start for whole counts
_MOST_MWEM_ENTRIES = 60_000_000
_MOST_MWEM_ROUNDS = 120


def peak_gigabytes(mechanism: Mechanism, rows: int | None) -> float:
    """Estimate the most memory that releasing and saving will take, erring on the high side.

    Without `rows`, the data itself is left out. Raises SpecError if whole counts cannot be fitted.
    """
    problem = mechanism.problem
    steps = [_answering(mechanism, rows), _writing(mechanism)]
    if problem.spec.release.whole:
        steps.append(_making_whole(problem.tabled, rows))
    held = _PROGRAM + _data(problem.spec, rows or 0) + _listing(mechanism)
    return (held + max(steps)) / 1e9


def _data(spec: CheckedSpec, rows: int) -> float:
    row = len(spec.sizes) * np.min_scalar_type(max(spec.sizes)).itemsize
    codes = min(rows * row, _MOST_FOR_CODES)
    if spec.privacy.unit is None:
        return codes
    return codes + min(rows * (100 + 2 * row), _MOST_FOR_ROW_LIMIT)


def _listing(mechanism: Mechanism) -> float:
    """The lists of tables, of their margins, and of the weights of queries."""
    problem = mechanism.problem
    layout = problem.workload.layout
    margins = float((2.0 ** (layout.tables != PAD).sum(axis=1)).sum())
    if isinstance(mechanism, Gaussian | Mwem):  # only their report lists the margins
        margins = min(margins, _MOST_REPORTED_MARGINS)
    size = 100 * margins + 200 * sum(problem.spec.sizes)
    if isinstance(mechanism, Mwem | QueryProjection):
        size += 40 * problem.explicit_matrix.linear.matrix.nnz + 24 * problem.answerer.size
    elif isinstance(mechanism, Gaussian) and problem.has_queries:
        size += 40 * problem.batch.linear.matrix.nnz + 24 * problem.batch.linear.counted.cells
    return size


def _stored_cells(mechanism: Mechanism) -> int:
    """How many numbers the mechanism measures and keeps."""
    problem = mechanism.problem
    if isinstance(mechanism, Gaussian):
        return problem.workload.layout.cells
    if isinstance(mechanism, Polynomial):
        return count_up_to(len(problem.spec.columns), mechanism.degree) * 2**mechanism.degree
    if isinstance(mechanism, Adaptive):
        return 0 if mechanism.direct_tables() is None else problem.loads.residuals.cells
    if isinstance(mechanism, Completion | Mwem):
        return 0
    return problem.loads.residuals.cells


def _answering(mechanism: Mechanism, rows: int | None) -> float:
    problem = mechanism.problem
    cells = _stored_cells(mechanism)
    if isinstance(mechanism, QueryProjection):
        return 600 * domain_size(problem.spec) + 150 * cells
    if isinstance(mechanism, Projection):
        return 170 * cells
    if isinstance(mechanism, Adaptive):
        model = min(2**23, 2048 * sum(problem.spec.sizes))
        return 1e8 + 60 * model + 170 * cells + 60 * int(problem.workload.layout.table_cells.max())
    if isinstance(mechanism, Mwem):
        records = domain_size(problem.spec)
        signal = math.inf if rows is None else rows / math.sqrt(problem.unit_noise)
        rounds = min(math.sqrt(signal), _MOST_MWEM_ROUNDS)
        return 100 * records + 24 * min(rounds * records, _MOST_MWEM_ENTRIES)
    if isinstance(mechanism, Completion):
        return 1e6 * len(problem.spec.columns)
    return (40 if isinstance(mechanism, Polynomial) else 24) * cells


def _making_whole(problem: Problem, rows: int | None) -> float:
    from hushtab.inference.records.whole import tables_to_fit

    layout, _ = tables_to_fit(problem.domain, problem.workload)
    records = min(
        max(layout.cells, _MOST_DRAWN_RECORDS), domain_size(problem.spec), rows or math.inf
    )
    return 90 * layout.cells + (60 + 24 * len(problem.spec.columns)) * records


def _writing(mechanism: Mechanism) -> float:
    """What is stored, and for each table being written, its figures and one piece of its file."""
    problem = mechanism.problem
    layout = problem.workload.layout
    is_adjusted = isinstance(mechanism, Projection | QueryProjection) or problem.spec.release.whole
    per_cell = 40 if is_adjusted or problem.domain.has_families else 16
    at_once = np.sort(layout.table_cells)[-threads.cores() :]
    pieces = max(np.minimum(at_once, _PIECE).sum(), min(layout.cells, _PIECE))
    stored = (16 if is_adjusted else 8) * _stored_cells(mechanism)
    return float(stored + per_cell * at_once.sum() + (140 + 20 * layout.tables.shape[1]) * pieces)
