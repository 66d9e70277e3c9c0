"""Queries as weights on the cells of tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hushtab import limits
from hushtab.cells.layout import Axis, Layout, padded
from hushtab.core.requests.linear import Linear
from hushtab.errors import SpecError
from hushtab.inference.algebra.domain import Domain
from hushtab.spec.sql.statements import Condition, Statement, Total
from hushtab.support import progress

_FINEST_STEP = 2**20


@dataclass(frozen=True, eq=False)
class QueryWeights:
    """One statement on one table: each cell's group, and its weight in each of the totals."""

    axes: tuple[Axis, ...]
    groups: int
    group_of: np.ndarray
    weights: list[np.ndarray]

    @property
    def layout(self) -> Layout:
        return Layout(self.axes or (Axis(0, 1),), padded([range(len(self.axes))]))

    def totals(self, cells: np.ndarray) -> np.ndarray:
        """[total, group], given the table's counts."""
        return np.array([np.bincount(self.group_of, w * cells, self.groups) for w in self.weights])


def weights_for(
    domain: Domain, statement: Statement, finest: bool = False, merge: bool = False
) -> QueryWeights:
    """Use each family's `finest` column, or else the coarsest that will do.

    With `merge`, levels that the statement treats alike share a position, which keeps tables small.
    """
    sizes = domain.spec.sizes
    functions = [pair for total in statement.totals for pair in total.by_level()]
    functions += [(column, np.arange(sizes[column])) for column in statement.groups]
    factors = [domain.factors[number] for number in domain.factors_of(statement.columns)]
    axes, levels = [], {}
    for place, factor in enumerate(factors):
        own = int(domain.finest[factor.columns[0]]) if finest else domain.axes[factor.axis].column
        up = {column: domain.level_map(own, column) for column in factor.columns}
        axis, examples = domain.columns[own], np.arange(sizes[own])
        if merge and sizes[own] > 2:
            view = np.zeros(sizes[own], np.int64)
            for column, values in functions:
                if column in up:
                    seen = np.unique(values, return_inverse=True)[1][up[column]]
                    _, examples, view = np.unique(view * sizes[column] + seen, True, True)
            axis = Axis(own, len(examples), view)
        axes.append(axis)
        for column in factor.columns:
            levels[column] = up[column][examples].reshape(-1, *[1] * (len(factors) - place - 1))
    shape = [axis.size for axis in axes]
    group_of, groups = np.zeros((), np.int64), math.prod(sizes[c] for c in statement.groups)
    if max(math.prod(shape), groups) > limits.QUERY_CELLS:
        raise SpecError(
            f"The query needs a table of {max(math.prod(shape), groups):,} cells, and the limit is "
            f"{limits.QUERY_CELLS:,}. Use fewer columns."
        )
    for column in statement.groups:
        group_of = group_of * sizes[column] + levels[column]
    weights = [np.broadcast_to(total.weights(levels), shape).ravel() for total in statement.totals]
    return QueryWeights(tuple(axes), groups, np.broadcast_to(group_of, shape).ravel(), weights)


def table_statement(table: Sequence[int]) -> Statement:
    return Statement("", tuple(table), (Total(Condition()),))


@dataclass(frozen=True, eq=False)
class QueryMatrix:
    """Many answers: each statement's totals by group, then the matrix's rows, then any tables.

    Answer i is multiplied by scales[i], so that a count and a sum of incomes get their fair share
    of one noise.
    """

    linear: Linear
    scales: np.ndarray


def query_matrix_of(
    domain: Domain, matrix: Any, explicit: bool, tables: Sequence[Sequence[int]] = ()
) -> QueryMatrix:
    """An `explicit` batch uses only plain tables of finest columns."""
    spec, blocks, known, entries = domain.spec, [], {}, 0
    with progress.step("Preparing queries", len(spec.statements)) as advance:
        for statement in spec.statements:
            if statement not in known:
                known[statement] = _blocks(weights_for(domain, statement, explicit, not explicit))
            blocks += known[statement]
            entries += sum(len(block.cells) for block in known[statement])
            _require_few(entries)
            advance(1)
    if matrix is not None:
        blocks.append(_matrix_block(domain, matrix))
    for table in tables:
        blocks += _blocks(weights_for(domain, table_statement(table), explicit, not explicit))
    axes, numbers = list(domain.columns), dict[object, int]()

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
    heaviest = np.array([max(1, np.abs(block.weights).max(initial=0)) for block in blocks])
    stretch, sizes = heaviest.max() // heaviest, [len(block.cells) for block in blocks]
    counts = np.array([block.count for block in blocks])
    answers = np.concatenate([b.answers for b in blocks]) + np.repeat(
        np.cumsum(counts) - counts, sizes
    )
    cells = np.concatenate([b.cells for b in blocks]) + np.repeat(layout.offsets[table_of], sizes)
    weights = np.concatenate([b.weights for b in blocks]) * np.repeat(stretch, sizes)
    joined = sparse.csr_array((weights, (answers, cells)), shape=(counts.sum(), layout.cells))
    return QueryMatrix(
        Linear(layout, joined), np.repeat(stretch * [b.scale for b in blocks], counts)
    )


@dataclass(frozen=True, eq=False)
class _Block:
    axes: tuple[Axis, ...]
    count: int
    answers: np.ndarray
    cells: np.ndarray
    weights: np.ndarray
    scale: float = 1.0


def _blocks(table: QueryWeights) -> list[_Block]:
    return [
        _Block(table.axes, table.groups, table.group_of[cells], cells, weights[cells])
        for weights in table.weights
        for cells in [np.flatnonzero(weights)]
    ]


def _matrix_block(domain: Domain, matrix: Any) -> _Block:
    records = math.prod(domain.spec.sizes)
    try:
        entries = sparse.coo_array(matrix if sparse.issparse(matrix) else np.asarray(matrix, float))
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
