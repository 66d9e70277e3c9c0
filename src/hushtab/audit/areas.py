"""Solving for the records of one area, from the cells that count them."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hushtab.audit.inputs import imported
from hushtab.audit.published import Published
from hushtab.errors import DataError

_MOST_CANDIDATES, _FEWEST_NOISY = 200_000, 3_000
_MOST_FOR_SOLVER, _MOST_NOISY_FOR_SOLVER = 5_000, 200
_MOST_PEOPLE_FOR_SOLVER = 1_000
_STEPS = 120


@dataclass(frozen=True, eq=False)
class Guess:
    """For each candidate record: copies in the best solution, and copies in every solution."""

    codes: np.ndarray
    copies: np.ndarray
    certain: np.ndarray
    confidence: np.ndarray
    by_solver: bool = False
    timed_out: bool = False


class Area:
    def __init__(self, seen: Published, tables: list[int], column: int | None, level: int) -> None:
        self._seen, self._tables, self._is_noisy = seen, tables, bool(seen.noise.any())
        self.name = (
            "the data" if column is None else f'area "{seen.terms.columns[column].levels[level]}"'
        )
        self._first = np.zeros((len(seen.terms.sizes), 1), np.int32)
        self._column, parts = column, []
        for table in tables:
            axes, start = seen.layout.axes_of(table), seen.layout.offsets[table]
            cells = np.arange(start, seen.layout.offsets[table + 1]).reshape(
                seen.layout.sizes[list(axes)]
            )
            parts.append(
                (cells if column is None else cells.take(level, axes.index(column))).ravel()
            )
        if column is not None:
            self._first[column] = level
        self._cells = np.concatenate(parts)
        sums = np.array(
            [
                (seen.low[p] + np.where(seen.high[p] < np.inf, seen.high[p], seen.low[p])).sum() / 2
                for p in parts
            ]
        )
        doubts = np.array(
            [
                (seen.noise[p] + np.minimum(seen.high[p] - seen.low[p], 10) ** 2).sum() + 1e-9
                for p in parts
            ]
        )
        self._people = max(1, round(float(np.average(sums, weights=1 / doubts**2))))

    def _candidates(self) -> tuple[np.ndarray, bool]:
        """Records in no empty cell, built column by column; and whether none had to be dropped."""
        seen, sizes = self._seen, self._seen.terms.sizes
        most = (
            min(_MOST_CANDIDATES, max(_FEWEST_NOISY, 30 * self._people))
            if self._is_noisy
            else _MOST_CANDIDATES
        )
        axes = {table: set(seen.layout.axes_of(table)) - {self._column} for table in self._tables}
        codes, scores, done, is_whole = self._first, np.zeros(1), set[int](), True
        for column in sorted(set().union(*axes.values()), key=sizes.__getitem__):
            if codes.shape[1] * sizes[column] > 20 * _MOST_CANDIDATES:
                kept = np.argsort(-scores)[: max(1, 20 * _MOST_CANDIDATES // sizes[column])]
                codes, scores, is_whole = codes[:, kept], scores[kept], False
            codes, scores = codes.repeat(sizes[column], 1), scores.repeat(sizes[column])
            codes[column] = np.arange(codes.shape[1]) % sizes[column]
            done.add(column)
            for table in (t for t in self._tables if column in axes[t] and axes[t] <= done):
                cells = seen.cells_of(codes, table)
                room = np.clip(seen.high[cells], 0, self._people) + np.sqrt(seen.noise[cells])
                codes, scores = codes[:, room > 0], scores[room > 0] + np.log(room[room > 0])
            if codes.shape[1] > most:
                kept = np.argsort(-scores)[:most]
                codes, scores, is_whole = codes[:, kept], scores[kept], False
        return codes, is_whole

    def solved(self, seconds: float) -> Guess:
        codes, is_whole = self._candidates()
        count = codes.shape[1]
        cells = np.searchsorted(self._cells, [self._seen.cells_of(codes, t) for t in self._tables])
        entries = np.ones(cells.size), (cells.ravel(), np.tile(np.arange(count), len(cells)))
        matrix = sparse.csr_array(entries, shape=(len(self._cells), count))
        soft, timed_out = self._convex_fit(matrix), False
        most = _MOST_NOISY_FOR_SOLVER if self._is_noisy else _MOST_FOR_SOLVER
        if is_whole and count <= most and self._people <= _MOST_PEOPLE_FOR_SOLVER:
            solver = _Solver(self, matrix, time.monotonic() + seconds)
            if (copies := solver.best(soft)) is not None:
                certain, solutions = solver.certain(copies)
                agreed = (np.array(solutions) > 0).mean(axis=0)
                confidence = np.where(certain > 0, 1, 0.495 * (agreed + np.minimum(soft, 1)))
                return Guess(codes, copies, certain, confidence, True, solver.timed_out)
            timed_out = True
        copies = np.floor(soft + 1e-3).astype(np.int64)
        short = max(self._people - copies.sum(), 0)
        copies[np.argsort(copies - soft, kind="stable")[:short]] += 1
        return Guess(
            codes, copies, 0 * copies, 0.99 * np.clip(-np.expm1(-soft), 0, 1), False, timed_out
        )

    def _convex_fit(self, matrix: sparse.csr_array) -> np.ndarray:
        """Least squares to each cell's range, over non-negative copies, with momentum."""
        low, high, noise = (
            own[self._cells] for own in (self._seen.low, self._seen.high, self._seen.noise)
        )
        sizes, back = matrix.sum(axis=1), matrix.T.tocsr()
        # Exact tables are met in any metric, so they take the one that converges fastest.
        weights = 1 / noise if self._is_noisy else 1 / np.maximum(sizes, 1)
        step = 1 / (back @ (weights * sizes))
        copies = ahead = np.full(matrix.shape[1], self._people / max(matrix.shape[1], 1))
        for at in range(_STEPS):
            counts = matrix @ ahead
            moved = np.maximum(
                ahead - step * (back @ (weights * (counts - counts.clip(low, high)))), 0
            )
            copies, ahead = moved, moved + at / (at + 3) * (moved - copies)
        return copies


class _Solver:
    """The area as an integer programme. With noise it minimises the cells' absolute error."""

    def __init__(self, area: Area, matrix: sparse.csr_array, deadline: float) -> None:
        self._sat, seen = imported("ortools.sat.python.cp_model", "audit"), area._seen
        self._area, self._deadline, self.timed_out = area, deadline, False
        self._model, most = self._sat.CpModel(), 10 * _MOST_PEOPLE_FOR_SOLVER
        self._copies = [self._model.new_int_var(0, most, "") for _ in range(matrix.shape[1])]
        self._misfit, least_noise = [], seen.noise[area._cells].min()
        for row, cell in enumerate(area._cells.tolist()):
            holders = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist()
            low, high = (round(min(own[cell], 10**9)) for own in (seen.low, seen.high))
            if not holders and (low <= 0 or area._is_noisy):
                continue
            total = self._sat.LinearExpr.sum([self._copies[at] for at in holders])
            if area._is_noisy:
                slack = self._model.new_int_var(0, 10**10, "")
                self._model.add(total + slack >= low)
                self._model.add(total - slack <= high)
                self._misfit.append(
                    slack * max(1, round(10 * (least_noise / seen.noise[cell]) ** 0.5))
                )
            else:
                self._model.add_linear_constraint(total, low, high)

    def _solution(self, share: float = 1) -> tuple[Any, np.ndarray | None]:
        solver = self._sat.CpSolver()
        solver.parameters.max_time_in_seconds = share * max(self._deadline - time.monotonic(), 0)
        solver.parameters.num_workers = 1
        status = solver.solve(self._model)
        self.timed_out |= status not in (self._sat.OPTIMAL, self._sat.INFEASIBLE)
        found = status in (self._sat.OPTIMAL, self._sat.FEASIBLE)
        return status, np.array(
            [solver.value(x) for x in self._copies], np.int64
        ) if found else None

    def best(self, soft: np.ndarray) -> np.ndarray | None:
        """Of the solutions, the one most like the convex fit."""
        if self._misfit:
            self._model.minimize(sum(self._misfit))
        else:
            costs = np.rint(-20 * np.log(np.clip(soft, 0.01, 1))).astype(int).tolist()
            self._model.minimize(self._sat.LinearExpr.weighted_sum(self._copies, costs))
        status, copies = self._solution(0.5)
        if status == self._sat.INFEASIBLE:
            raise DataError(
                f"The tables contradict each other for {self._area.name}: no records give them "
                "all. If they are rounded or noisy, say so with `rounded` or `noise`."
            )
        return copies

    def certain(self, best: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Ask for a solution that lacks something all earlier ones had, until there is none."""
        common, solutions = best * (not self._misfit), [best]
        self._model.clear_objective()
        while common.any():
            lacks = [self._model.new_bool_var("") for _ in range(np.count_nonzero(common))]
            for flag, at in zip(lacks, np.flatnonzero(common).tolist(), strict=True):
                self._model.add(self._copies[at] < int(common[at])).only_enforce_if(flag)
            self._model.add_bool_or(lacks)
            status, other = self._solution()
            if other is None:
                return common * (status == self._sat.INFEASIBLE), solutions
            common = np.minimum(common, other)
            solutions.append(other)
        return common, solutions
