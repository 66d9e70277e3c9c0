"""The workload as a sum of Kronecker products, from which a strategy of measurements is chosen.

Each table or query is a `Term`: a product of one `Demand` for each part (column, or group of
columns) that it uses. A query that is no product, such as an OR of two columns, is approximated by
the product of its margins. That only guides the design: the errors that are reported are exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.strategies.basis import Classes
from hushtab.estimation.strategies.parts import Parts, View, labels_along
from hushtab.kernel.cells.layout import Axis, distinct_rows

_FEW_LEVELS = 128  # up to this many, the cells of a table get contrasts; past it, plain counts
_AT_ONCE = 2**22
_MOST_EFFORT = 3 * 10**8


@dataclass(frozen=True, eq=False)
class Demand(ABC):
    """One factor of a query: some linear answers about a single column, or group of columns."""

    view: View

    @property
    def tells_apart(self) -> bool:
        """Whether the strategy should keep each of the view's positions in a separate class."""
        return True

    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """Sum the squared weights on each position: the diagonal of the answers' Gram matrix."""

    @abstractmethod
    def factor(self, classes: Classes) -> np.ndarray:
        """Return a matrix over the classes of levels with the same Gram matrix as the answers."""


@dataclass(frozen=True, eq=False)
class ListedAnswers(Demand):
    """Answers that are listed one by one, as the rows of a matrix."""

    rows: "scipy.sparse.csr_array"

    @property
    def tells_apart(self) -> bool:
        is_cells = self.rows.shape[0] >= self.rows.nnz > _FEW_LEVELS
        return not is_cells or self.view.size < min(len(self.view.positions), limits.CLASSES)

    def diagonal(self) -> np.ndarray:
        return np.bincount(self.rows.indices, self.rows.data**2, self.view.size)

    def factor(self, classes: Classes) -> np.ndarray:
        rows = self.rows @ classes.spread(self.view)
        return rows.toarray() if rows.shape[0] <= len(classes) else _root((rows.T @ rows).toarray())


@dataclass(frozen=True, eq=False)
class AllRanges(Demand):
    """Every range of an axis's first `lengths[axis]` levels, and each later level by itself."""

    lengths: tuple[int, ...]

    def diagonal(self) -> np.ndarray:
        result = np.ones(1)
        for size, length in zip(self.view.shape, self.lengths, strict=True):
            result = np.kron(result, ranges_holding(size, length))
        return result

    def factor(self, classes: Classes) -> np.ndarray:
        if self.view.size * len(classes) > _MOST_EFFORT:
            raise SpecError("A column has too many levels for all its ranges. Use bands.")
        spread = classes.spread(self.view).tocsc()
        step = max(1, _AT_ONCE // self.view.size)
        blocks = []
        for start in range(0, len(classes), step):
            block = spread[:, start : start + step].toarray().reshape(*self.view.shape, -1)
            for place, length in enumerate(self.lengths):
                _times_gram_of_ranges(np.moveaxis(block, place, -1)[..., :length])
            blocks.append(spread.T @ block.reshape(self.view.size, -1))
        return _root(np.hstack(blocks))


def ranges_holding(size: int, length: int) -> np.ndarray:
    """Count the ranges of the first `length` levels that hold each level. Later levels get 1."""
    at = np.arange(1.0, size + 1)
    return np.where(at <= length, at * (length + 1 - at), 1)


def _times_gram_of_ranges(values: np.ndarray) -> None:
    """Multiply in place by the Gram matrix of all ranges, along the last axis.

    Levels i <= j, counted from 1, are together in i (n + 1 - j) ranges.
    """
    rising = np.arange(1.0, values.shape[-1] + 1)
    falling = rising[::-1]
    up_to = np.cumsum(values * rising, axis=-1)
    beyond = np.cumsum(values * falling, axis=-1)
    values[...] = falling * up_to + rising * (beyond[..., -1:] - beyond)


def _root(gram: np.ndarray) -> np.ndarray:
    """Find a matrix of few rows with this Gram matrix, by pivoted Cholesky factorisation."""
    upper, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=1e-13 * np.diag(gram).max())
    return np.triu(upper)[:rank, np.argsort(pivots)]


@dataclass(frozen=True)
class Term:
    """One table or query: its weight, and what it asks of each column (or group) that it uses."""

    weight: float
    demands: tuple[Demand, ...]

    @property
    def table(self) -> tuple[int, ...]:
        return tuple(demand.view.part for demand in self.demands)


class TermCollector:
    """Collects a workload's tables and queries as terms. Equal demands are stored once."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.listed: list[Term] = []
        self._demands: dict[object, Demand] = {}

    @property
    def tables(self) -> set[tuple[int, ...]]:
        """Each set of parts that some term uses together."""
        return {term.table for term in self.listed}

    def add_table(self, axes: Sequence[Axis], lengths: Sequence[int], weight: float) -> None:
        """Add a table's cells and, on each axis, all ranges of its first `lengths` levels."""
        order, views = self.parts.views(axes)
        in_order = iter(order)
        demands = []
        for view in views:
            ranged = tuple(lengths[next(in_order)] for _ in view.shape)
            if (view, ranged) not in self._demands:
                cells = scipy.sparse.eye_array(view.size, format="csr")
                self._demands[view, ranged] = (
                    AllRanges(view, ranged) if any(ranged) else ListedAnswers(view, cells)
                )
            demands.append(self._demands[view, ranged])
        self.listed.append(Term(weight, tuple(demands)))

    def add_answers(
        self, axes: Sequence[Axis], group_of: np.ndarray, weights: np.ndarray, weight: float
    ) -> None:
        """Add a query: each group's total of a table's cells, under each row of `weights`."""
        shaped = self.parts.by_parts(axes, weights.astype(float))
        groups = self.parts.by_parts(axes, group_of)
        squares = float(np.vdot(shaped, shaped))
        demands = []
        for place, view in enumerate(self.parts.views(axes)[1]):
            rows = np.moveaxis(shaped, place + 1, -1).reshape(-1, view.size) / (squares**0.5 or 1)
            rows = rows[rows.any(axis=1)]
            rows = _root(rows.T @ rows) if len(rows) > view.size else rows
            demands.append(self._rows(view, rows, labels_along(groups, place)))
        self.listed.append(Term(weight * squares, tuple(demands)))

    def _rows(self, view: View, rows: np.ndarray, labels: np.ndarray) -> Demand:
        key = view, rows.round(12).tobytes(), labels.tobytes()
        if key not in self._demands:
            row, position = np.nonzero(rows)
            used, answer = np.unique(labels[position] * len(rows) + row, return_inverse=True)
            entries = rows[row, position], (answer, position)
            self._demands[key] = ListedAnswers(
                view, scipy.sparse.csr_array(entries, (len(used), view.size))
            )
        return self._demands[key]

    def by_part(self) -> Iterator[tuple[int, list[Demand], Classes]]:
        """Yield each part that is used, its demands, and classes that suit them."""
        demands: dict[int, list[Demand]] = {}
        for demand in self._demands.values():
            demands.setdefault(demand.view.part, []).append(demand)
        for part, of_part in sorted(demands.items()):
            yield part, of_part, _classes(self.parts.size(part), of_part)


def _classes(levels: int, demands: list[Demand]) -> Classes:
    """Merge levels that no demand tells apart, and then neighbours if there are still too many."""
    of_level = np.zeros(levels, np.int64)
    for view in dict.fromkeys(demand.view for demand in demands if demand.tells_apart):
        of_level = distinct_rows(np.column_stack([of_level, view.positions]))[1]
    first = np.unique(of_level, return_index=True)[1]
    in_order = np.argsort(np.argsort(first))[of_level]
    return Classes(in_order * min(len(first), limits.CLASSES) // len(first))
