"""What the tables, ranges and queries ask of each part.

Each is a term: a product of one Gram matrix for each of its parts. A query that is no product, such
as an OR of two columns, is taken as the product of its own margins. That guides the design only:
the errors that are reported are exact.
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
    """Some answers from one view of a part."""

    view: View

    @property
    def tells_apart(self) -> bool:
        """Say whether each of the view's positions had better be a class of its own."""
        return True

    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """Give each position's sum of squared weights."""

    @abstractmethod
    def factor(self, classes: Classes) -> np.ndarray:
        """Give rows that have the same Gram matrix, over the classes, as the answers."""


@dataclass(frozen=True, eq=False)
class Rows(Demand):
    """Listed answers, one a row."""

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
class Ranges(Demand):
    """On each axis of the view, every range of its first `lengths` levels, and each later level."""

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
    """Count the ranges of the first `length` levels that hold each level. A later one has one."""
    at = np.arange(1.0, size + 1)
    return np.where(at <= length, at * (length + 1 - at), 1)


def _times_gram_of_ranges(values: np.ndarray) -> None:
    """Multiply in place. Levels i <= j, counted from 1, are together in i (n + 1 - j) ranges."""
    rising = np.arange(1.0, values.shape[-1] + 1)
    falling = rising[::-1]
    up_to = np.cumsum(values * rising, axis=-1)
    beyond = np.cumsum(values * falling, axis=-1)
    values[...] = falling * up_to + rising * (beyond[..., -1:] - beyond)


def _root(gram: np.ndarray) -> np.ndarray:
    """Give few rows with this Gram matrix, by Cholesky's method with pivots."""
    upper, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=1e-13 * np.diag(gram).max())
    return np.triu(upper)[:rank, np.argsort(pivots)]


@dataclass(frozen=True)
class Term:
    """The product of some demands, in the order of their parts."""

    weight: float
    demands: tuple[Demand, ...]

    @property
    def table(self) -> tuple[int, ...]:
        return tuple(own.view.part for own in self.demands)


class Terms:
    """Gathers terms. Equal demands are made once."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.listed: list[Term] = []
        self._demands: dict[object, Demand] = {}

    @property
    def tables(self) -> set[tuple[int, ...]]:
        """Give each set of parts that a term crosses."""
        return {term.table for term in self.listed}

    def add_table(self, axes: Sequence[Axis], lengths: Sequence[int], weight: float) -> None:
        """Ask for a table's cells and, on each axis, all ranges of its first `lengths` levels."""
        order, views = self.parts.views(axes)
        in_order = iter(order)
        demands = []
        for view in views:
            own = tuple(lengths[next(in_order)] for _ in view.shape)
            if (view, own) not in self._demands:
                cells = scipy.sparse.eye_array(view.size, format="csr")
                self._demands[view, own] = Ranges(view, own) if any(own) else Rows(view, cells)
            demands.append(self._demands[view, own])
        self.listed.append(Term(weight, tuple(demands)))

    def add_answers(
        self, axes: Sequence[Axis], group_of: np.ndarray, weights: np.ndarray, weight: float
    ) -> None:
        """Ask for each group's total of a table's cells, under each row of `weights`."""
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
            self._demands[key] = Rows(view, scipy.sparse.csr_array(entries, (len(used), view.size)))
        return self._demands[key]

    def by_part(self) -> Iterator[tuple[int, list[Demand], Classes]]:
        """Yield each part that is used, its demands, and classes that suit them."""
        demands: dict[int, list[Demand]] = {}
        for demand in self._demands.values():
            demands.setdefault(demand.view.part, []).append(demand)
        for part, own in sorted(demands.items()):
            yield part, own, _classes(self.parts.size(part), own)


def _classes(levels: int, demands: list[Demand]) -> Classes:
    """Join the levels that nothing tells apart, and then neighbours if there are still too many."""
    of_level = np.zeros(levels, np.int64)
    for view in dict.fromkeys(own.view for own in demands if own.tells_apart):
        of_level = distinct_rows(np.column_stack([of_level, view.positions]))[1]
    first = np.unique(of_level, return_index=True)[1]
    in_order = np.argsort(np.argsort(first))[of_level]
    return Classes(in_order * min(len(first), limits.CLASSES) // len(first))
