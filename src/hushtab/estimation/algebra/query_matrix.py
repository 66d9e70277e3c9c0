"""Many queries as one sparse matrix of integers, so that they can be measured in one request."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.query_weights import QueryWeights, table_statement, weights_for
from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.kernel.requests.linear import Linear
from hushtab.spec.sql.statements import Statement
from hushtab.support import progress

# A matrix's largest weight is scaled to this integer. Raising it rounds less, but overflows sooner.
_FINEST_STEP = 2**20


@dataclass(frozen=True, eq=False)
class QueryMatrix:
    """A matrix from cells to answers: each query's totals by group, any given rows, then tables.

    Answer i is multiplied by `scales[i]`, so that a count and a sum of incomes can share one scale
    of noise fairly.
    """

    linear: Linear
    scales: np.ndarray


def query_matrix_of(
    domain: Domain,
    statements: Sequence[Statement],
    matrix: Any = None,
    explicit: bool = False,
    tables: Sequence[Sequence[int]] = (),
) -> QueryMatrix:
    """Stack SQL statements, a user's matrix of queries and some tables into one matrix.

    With `explicit`, it reads only tables of the finest columns, with no levels merged, as a
    histogram over all possible records needs.
    """
    blocks = _statement_blocks(domain, statements, explicit)
    if matrix is not None:
        blocks.append(_matrix_block(domain, matrix))
    for table in tables:
        blocks += _blocks(weights_for(domain, table_statement(table), explicit, not explicit))
    return _stacked(blocks, *_layout_of(domain, blocks))


@dataclass(frozen=True, eq=False)
class _Block:
    """`count` answers from one table. Entry i adds weights[i] of cells[i] to answers[i]."""

    axes: tuple[Axis, ...]
    count: int
    answers: np.ndarray
    cells: np.ndarray
    weights: np.ndarray
    scale: float = 1.0


def _statement_blocks(
    domain: Domain, statements: Sequence[Statement], explicit: bool
) -> list[_Block]:
    """Make the matrix blocks of each statement, working out a repeated one only once."""
    blocks = []
    known = {}
    entries = 0
    with progress.step("Preparing queries", len(statements)) as advance:
        for statement in statements:
            if statement not in known:
                known[statement] = _blocks(weights_for(domain, statement, explicit, not explicit))
            blocks += known[statement]
            entries += sum(len(block.cells) for block in known[statement])
            _require_few(entries)
            advance(1)
    return blocks


def _layout_of(domain: Domain, blocks: list[_Block]) -> tuple[Layout, list[int]]:
    """List the distinct tables that the blocks read, and the index of each block's table."""
    axes = list(domain.columns)
    numbers: dict[object, int] = {}

    def number_of(axis: Axis) -> int:
        if axis.view is None:
            return axis.column
        key = (axis.column, axis.view.tobytes())
        if key not in numbers:
            numbers[key] = len(axes)
            axes.append(axis)
        return numbers[key]

    listed: dict[tuple[int, ...], int] = {}
    table_of = [listed.setdefault(tuple(map(number_of, b.axes)), len(listed)) for b in blocks]
    layout = Layout(tuple(axes), padded(list(listed)))
    _require_few(layout.cells)
    return layout, table_of


def _stacked(blocks: list[_Block], layout: Layout, table_of: list[int]) -> QueryMatrix:
    """Stack the blocks into one matrix, stretching each to about the weight of the heaviest."""
    heaviest = np.array([max(1, np.abs(block.weights).max(initial=0)) for block in blocks])
    stretch = heaviest.max() // heaviest
    sizes = [len(block.cells) for block in blocks]
    counts = np.array([block.count for block in blocks])
    first_answers = np.cumsum(counts) - counts
    answers = np.concatenate([b.answers for b in blocks]) + np.repeat(first_answers, sizes)
    cells = np.concatenate([b.cells for b in blocks]) + np.repeat(layout.offsets[table_of], sizes)
    weights = np.concatenate([b.weights for b in blocks]) * np.repeat(stretch, sizes)
    joined = scipy.sparse.csr_array((weights, (answers, cells)), shape=(counts.sum(), layout.cells))
    scales = np.repeat(stretch * [b.scale for b in blocks], counts)
    return QueryMatrix(Linear(layout, joined), scales)


def _blocks(table: QueryWeights) -> list[_Block]:
    return [
        _Block(table.axes, table.groups, table.group_of[cells], cells, weights[cells])
        for weights in table.weights
        for cells in [np.flatnonzero(weights)]
    ]


def _matrix_block(domain: Domain, matrix: Any) -> _Block:
    records = math.prod(domain.spec.sizes)
    try:
        entries = scipy.sparse.coo_array(
            matrix if scipy.sparse.issparse(matrix) else np.asarray(matrix, float)
        )
    except (ValueError, TypeError):
        raise SpecError(
            "queries must be a matrix of numbers. Put SQL in the spec's [[queries]]."
        ) from None
    if (
        entries.ndim != 2
        or entries.shape[1] != records
        or not entries.shape[0]
        or domain.has_families
    ):
        raise SpecError(
            f"queries has shape {entries.shape}. It needs a row for each query and a column for "
            f"each of the {records:,} possible records, and no nested columns."
        )
    entries.sum_duplicates()
    values = entries.data.astype(float)
    if not np.isfinite(values).all():
        raise SpecError("queries holds NaN or infinity. Every weight must be finite.")
    _require_few(len(values))
    largest = np.abs(values).max(initial=0)
    scale = _FINEST_STEP / largest if (values % 1).any() or largest > limits.SUMMED_VALUE else 1.0
    weights = np.rint(values * scale).astype(np.int64)
    return _Block(domain.columns, entries.shape[0], entries.row, entries.col, weights, scale)


def _require_few(entries: int) -> None:
    if entries > limits.QUERY_WEIGHTS:
        raise SpecError(
            f"The queries cover more cells than the limit of {limits.QUERY_WEIGHTS:,}. Ask fewer, "
            "or use `hushtab ask`."
        )
