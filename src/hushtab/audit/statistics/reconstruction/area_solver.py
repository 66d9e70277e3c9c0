"""Reconstructing one area's records by integer programming, with OR-Tools."""

import time
from typing import Any

import numpy as np
from scipy import sparse

from hushtab.audit.arguments import imported
from hushtab.errors import DataError

_MOST_COPIES = 10_000


class Solver:
    """Finds how many copies of each candidate record would produce the published counts.

    `matrix[cell, candidate]` is 1 where the cell counts the candidate. Each cell's total must lie
    from `low` to `high`; if the counts are noisy, the weighted absolute error is minimised instead.
    """

    def __init__(
        self,
        matrix: sparse.csr_array,
        low: np.ndarray,
        high: np.ndarray,
        noise: np.ndarray,
        seconds: float,
    ) -> None:
        self._sat = imported("ortools.sat.python.cp_model", "audit")
        self._deadline = time.monotonic() + seconds
        self.timed_out = False
        self._model = self._sat.CpModel()
        self._misfit = []
        is_noisy = noise.any()
        self._copies = [
            self._model.new_int_var(0, _MOST_COPIES, "") for _ in range(matrix.shape[1])
        ]
        for cell in range(len(low)):
            holders = matrix.indices[matrix.indptr[cell] : matrix.indptr[cell + 1]].tolist()
            least, most = (round(min(bound[cell], 10**9)) for bound in (low, high))
            if not holders and (least <= 0 or is_noisy):
                continue
            total = self._sat.LinearExpr.sum([self._copies[at] for at in holders])
            if is_noisy:
                slack = self._model.new_int_var(0, 10**10, "")
                self._model.add(total + slack >= least)
                self._model.add(total - slack <= most)
                self._misfit.append(slack * max(1, round(10 * (noise.min() / noise[cell]) ** 0.5)))
            else:
                self._model.add_linear_constraint(total, least, most)

    def _solution(self, share: float = 1) -> tuple[Any, np.ndarray | None]:
        solver = self._sat.CpSolver()
        solver.parameters.max_time_in_seconds = share * max(self._deadline - time.monotonic(), 0)
        solver.parameters.num_workers = 1
        status = solver.solve(self._model)
        self.timed_out |= status not in (self._sat.OPTIMAL, self._sat.INFEASIBLE)
        if status not in (self._sat.OPTIMAL, self._sat.FEASIBLE):
            return status, None
        return status, np.array([solver.value(x) for x in self._copies], np.int64)

    def best(self, fractional: np.ndarray, name: str) -> np.ndarray | None:
        """Find the solution most like the `fractional` one, or None if time runs out first."""
        if self._misfit:
            self._model.minimize(sum(self._misfit))
        else:
            costs = np.rint(-20 * np.log(np.clip(fractional, 0.01, 1))).astype(int).tolist()
            self._model.minimize(self._sat.LinearExpr.weighted_sum(self._copies, costs))
        status, copies = self._solution(0.5)
        if status == self._sat.INFEASIBLE:
            raise DataError(
                f"The tables contradict each other for {name}: no records give them "
                "all. If they are rounded or noisy, say so with `rounded` or `noise`."
            )
        return copies

    def certain(self, best: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Find the copies that every solution is proven to have, and list the solutions seen.

        It asks again and again for a solution that lacks something common to all earlier ones,
        until there is none.
        """
        common = np.zeros_like(best) if self._misfit else best
        solutions = [best]
        self._model.clear_objective()
        while common.any():
            lacks = [self._model.new_bool_var("") for _ in range(np.count_nonzero(common))]
            for flag, at in zip(lacks, np.flatnonzero(common).tolist(), strict=True):
                self._model.add(self._copies[at] < int(common[at])).only_enforce_if(flag)
            self._model.add_bool_or(lacks)
            status, other = self._solution()
            if other is None:
                is_proven = status == self._sat.INFEASIBLE
                return common if is_proven else np.zeros_like(common), solutions
            common = np.minimum(common, other)
            solutions.append(other)
        return common, solutions
