"""Solving for the records of one area, from the cells that count them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hushtab import limits
from hushtab.audit.readers.published_tables import PublishedTables
from hushtab.audit.statistics.reconstruction.area_solver import Solver

_MOST_CANDIDATES = 200_000
_FEWEST_NOISY = 3_000
_MOST_NOISY_FOR_SOLVER = 200
_MOST_PEOPLE_FOR_SOLVER = 1_000
_STEPS = 120
_WIDEST_GUESS = 5  # a suppressed count is taken to be small


@dataclass(frozen=True, eq=False)
class AreaSolution:
    """One area's reconstruction, as arrays over the candidate records in `codes`.

    `copies` is how often each occurs in the best solution, and `certain` how often in every
    possible one. `confidence` ranks the candidates, from 0 to 1.
    """

    codes: np.ndarray
    copies: np.ndarray
    certain: np.ndarray
    confidence: np.ndarray
    by_solver: bool = False
    timed_out: bool = False


def _size(seen: PublishedTables, parts: list[np.ndarray]) -> int:
    """Estimate an area's population from each table's total, trusting the most precise most."""
    sums = []
    variances = []
    for cells in parts:
        width = np.minimum(seen.high[cells] - seen.low[cells], _WIDEST_GUESS)
        sums.append((seen.low[cells] + width / 2).sum())
        variances.append((seen.noise[cells] + width**2).sum() + 1e-9)
    return max(1, round(float(np.average(sums, weights=np.array(variances) ** -2))))


class Area:
    """The reconstruction of one `level` of the area `column`, or of all the data if it is None."""

    def __init__(
        self, seen: PublishedTables, tables: list[int], column: int | None, level: int
    ) -> None:
        self._seen = seen
        self._tables = tables
        self._is_noisy = bool(seen.noise.any())
        self._name = (
            "the data" if column is None else f'area "{seen.spec.columns[column].levels[level]}"'
        )
        self._first = np.zeros((len(seen.spec.sizes), 1), np.int32)
        self._column = column
        parts = []
        for table in tables:
            axes = seen.layout.axes_of(table)
            start = seen.layout.offsets[table]
            cells = np.arange(start, seen.layout.offsets[table + 1]).reshape(
                seen.layout.sizes[list(axes)]
            )
            parts.append(
                (cells if column is None else cells.take(level, axes.index(column))).ravel()
            )
        if column is not None:
            self._first[column] = level
        self._cells = np.concatenate(parts)
        self._published = seen.low[self._cells], seen.high[self._cells], seen.noise[self._cells]
        self._people = _size(seen, parts)

    def _candidates(self) -> tuple[np.ndarray, bool]:
        """List the records that could exist: those that fall in no cell known to be empty.

        They are built a column at a time, keeping only the likeliest if there are too many. The
        flag says whether all were kept.
        """
        seen = self._seen
        sizes = self._seen.spec.sizes
        most = (
            min(_MOST_CANDIDATES, max(_FEWEST_NOISY, 30 * self._people))
            if self._is_noisy
            else _MOST_CANDIDATES
        )
        axes = {table: set(seen.layout.axes_of(table)) - {self._column} for table in self._tables}
        codes = self._first
        scores = np.zeros(1)
        done = set[int]()
        is_whole = True
        for column in sorted(set().union(*axes.values()), key=sizes.__getitem__):
            if codes.shape[1] * sizes[column] > 20 * _MOST_CANDIDATES:
                likeliest = np.argsort(-scores)[: max(1, 20 * _MOST_CANDIDATES // sizes[column])]
                codes = codes[:, likeliest]
                scores = scores[likeliest]
                is_whole = False
            codes = codes.repeat(sizes[column], 1)
            scores = scores.repeat(sizes[column])
            codes[column] = np.arange(codes.shape[1]) % sizes[column]
            done.add(column)
            for nesting in (n for n in seen.spec.nestings if {n.fine, n.coarse} <= done):
                agrees = np.take(nesting.parents, codes[nesting.fine]) == codes[nesting.coarse]
                codes = codes[:, agrees]
                scores = scores[agrees]
            for table in (t for t in self._tables if column in axes[t] and axes[t] <= done):
                cells = seen.cells_of(codes, table)
                room = np.clip(seen.high[cells], 0, self._people) + np.sqrt(seen.noise[cells])
                codes = codes[:, room > 0]
                scores = scores[room > 0] + np.log(room[room > 0])
            if codes.shape[1] > most:
                likeliest = np.argsort(-scores)[:most]
                codes = codes[:, likeliest]
                scores = scores[likeliest]
                is_whole = False
        return codes, is_whole

    def solved(self, seconds: float) -> AreaSolution:
        """Find the records by integer programming if there are few, or else round a convex fit."""
        codes, is_whole = self._candidates()
        count = codes.shape[1]
        cells = np.searchsorted(self._cells, [self._seen.cells_of(codes, t) for t in self._tables])
        entries = np.ones(cells.size), (cells.ravel(), np.tile(np.arange(count), len(cells)))
        matrix = sparse.csr_array(entries, shape=(len(self._cells), count))
        fractional = self._convex_fit(matrix)
        timed_out = False
        most = _MOST_NOISY_FOR_SOLVER if self._is_noisy else limits.SOLVER_CANDIDATES
        if is_whole and count <= most and self._people <= _MOST_PEOPLE_FOR_SOLVER:
            solver = Solver(matrix, *self._published, seconds)
            if (copies := solver.best(fractional, self._name)) is not None:
                certain, solutions = solver.certain(copies)
                agreed = (np.array(solutions) > 0).mean(axis=0)
                confidence = np.where(certain > 0, 1, 0.495 * (agreed + np.minimum(fractional, 1)))
                return AreaSolution(codes, copies, certain, confidence, True, solver.timed_out)
            timed_out = True
        copies = np.floor(fractional + 1e-3).astype(np.int64)
        short = max(self._people - copies.sum(), 0)
        copies[np.argsort(copies - fractional, kind="stable")[:short]] += 1
        return AreaSolution(
            codes,
            copies,
            0 * copies,
            0.99 * np.clip(-np.expm1(-fractional), 0, 1),
            False,
            timed_out,
        )

    def _convex_fit(self, matrix: sparse.csr_array) -> np.ndarray:
        """Fit non-negative copies to each cell's range, by least squares with momentum."""
        low, high, noise = self._published
        sizes = matrix.sum(axis=1)
        back = matrix.T.tocsr()
        # Exact tables can be matched under any weights, so use those that converge fastest.
        weights = 1 / noise if self._is_noisy else 1 / np.maximum(sizes, 1)
        step = 1 / (back @ (weights * sizes))
        copies = ahead = np.full(matrix.shape[1], self._people / max(matrix.shape[1], 1))
        for at in range(_STEPS):
            counts = matrix @ ahead
            moved = np.maximum(
                ahead - step * (back @ (weights * (counts - counts.clip(low, high)))), 0
            )
            copies, ahead = moved, moved + at / (at + 3) * (moved - copies)
        # Noise in many empty cells would add up to far more people than there are.
        return copies * min(1, self._people / max(copies.sum(), 1e-9))
