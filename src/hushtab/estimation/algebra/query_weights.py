"""Queries as weights on the cells of tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra.domain import Domain
from hushtab.kernel.cells.conditions import Condition
from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.spec.sql.statements import Statement, Total


@dataclass(frozen=True, eq=False)
class QueryWeights:
    """A SQL statement as weighted sums of one table's cells.

    Cell i belongs to the result's group `group_of[i]`, and adds `weights[t][i]` times its count to
    that group's total t.
    """

    axes: tuple[Axis, ...]
    groups: int
    group_of: np.ndarray
    weights: list[np.ndarray]

    @property
    def layout(self) -> Layout:
        """A layout that holds just this table."""
        return Layout(self.axes or (Axis(0, 1),), padded([range(len(self.axes))]))

    def plain_layout(self, domain: Domain) -> Layout:
        """Lay out the same table on the spec's columns. No levels may have been merged."""
        return Layout(domain.columns, padded([[axis.column for axis in self.axes]]))

    def totals(self, cells: np.ndarray) -> np.ndarray:
        """Compute the totals as [total, group], from the counts in the table's cells."""
        return np.array([np.bincount(self.group_of, w * cells, self.groups) for w in self.weights])


def weights_for(
    domain: Domain, statement: Statement, finest: bool = False, merge: bool = False
) -> QueryWeights:
    """Express a SQL statement as weights on the cells of one table.

    Of nested columns, the table has the coarsest that will do, or with `finest` the finest. With
    `merge`, levels that the statement treats alike share a position, which keeps the table small.
    """
    sizes = domain.spec.sizes
    functions = [pair for total in statement.totals for pair in total.by_level()]
    functions += [(column, np.arange(sizes[column])) for column in statement.groups]
    factors = [domain.factors[number] for number in domain.factors_of(statement.columns)]
    axes = []
    levels = {}
    for place, factor in enumerate(factors):
        source = (
            int(domain.finest[factor.columns[0]]) if finest else domain.axes[factor.axis].column
        )
        up = {column: domain.level_map(source, column) for column in factor.columns}
        axis = domain.columns[source]
        examples = np.arange(sizes[source])
        if merge and sizes[source] > 2:
            axis, examples = _merged_axis(sizes, source, up, functions)
        axes.append(axis)
        for column in factor.columns:
            levels[column] = up[column][examples].reshape(-1, *[1] * (len(factors) - place - 1))
    shape = [axis.size for axis in axes]
    group_of = np.zeros((), np.int64)
    groups = math.prod(sizes[c] for c in statement.groups)
    if max(math.prod(shape), groups) > limits.QUERY_CELLS:
        raise SpecError(
            f"The query needs a table of {max(math.prod(shape), groups):,} cells, and the limit is "
            f"{limits.QUERY_CELLS:,}. Use fewer columns."
        )
    for column in statement.groups:
        group_of = group_of * sizes[column] + levels[column]
    weights = [np.broadcast_to(total.weights(levels), shape).ravel() for total in statement.totals]
    return QueryWeights(tuple(axes), groups, np.broadcast_to(group_of, shape).ravel(), weights)


def _merged_axis(
    sizes: Sequence[int],
    source: int,
    up: dict[int, np.ndarray],
    functions: list[tuple[int, np.ndarray]],
) -> tuple[Axis, np.ndarray]:
    """Merge the levels of column `source` that none of the `functions` of levels tells apart.

    `up` maps its levels to those of each coarser column. Returns the merged axis, and one example
    level for each of its positions.
    """
    examples = np.arange(sizes[source])
    view = np.zeros(sizes[source], np.int64)
    for column, values in functions:
        if column in up:
            seen = np.unique(values, return_inverse=True)[1][up[column]]
            _, examples, view = np.unique(view * sizes[column] + seen, True, True)
    return Axis(source, len(examples), view), examples


def table_statement(table: Sequence[int]) -> Statement:
    """Build the statement that counts the rows in each cell of a table."""
    return Statement("", tuple(table), (Total(Condition()),))
