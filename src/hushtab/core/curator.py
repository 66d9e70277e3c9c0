"""The Curator: the only holder of private data.

It works out each request's sensitivity, charges the budget, and only then touches the data.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Protocol

import numpy as np

from hushtab.cells.layout import Layout
from hushtab.core.noise.exponential import choose
from hushtab.core.noise.gaussian import discrete_gaussian
from hushtab.core.noise.laplace import discrete_laplace, one_laplace
from hushtab.core.noise.randomness import Stream
from hushtab.core.requests.distances import DistanceRequest, Selection
from hushtab.core.requests.linear import Comparison, LinearRequest, Quantile, WorstAnswer
from hushtab.core.requests.tables import Noise, TableRequest
from hushtab.errors import BudgetError
from hushtab.support import progress, threads

if TYPE_CHECKING:
    from hushtab.ledger.journal import Journal

Measurable = TableRequest | DistanceRequest | LinearRequest
Selectable = Selection | WorstAnswer | Quantile

_PIECE = 1 << 19


class PrivateRows(Protocol):
    """Rows of level codes, of which one unit has at most `max_rows`."""

    max_rows: int

    def count(self, layout: Layout) -> np.ndarray:
        """A new int64 array in which each row adds one to one cell of each table."""
        ...


@dataclass(frozen=True, eq=False)
class Measurement:
    """Noisy answers, flat as in the query's layout, and each table's noise variance."""

    values: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class ThresholdRun:
    """An open run of comparisons. Its threshold noise is secret: never show or publish it."""

    epsilon: Fraction
    secret: int = field(repr=False)


class Curator:
    """The budget is in rho, or in epsilon if `pure`. It takes only requests of that kind."""

    def __init__(
        self,
        rows: PrivateRows,
        budget: Fraction,
        pure: bool = False,
        journal: "Journal | None" = None,
        run: ThresholdRun | None = None,
    ) -> None:
        self._rows, self._remaining, self._pure = rows, budget, pure
        self._journal, self._run = journal, run
        self._candidates: tuple[Layout, np.ndarray] | None = None

    @property
    def remaining(self) -> Fraction:
        return self._remaining

    @property
    def replays_format_1(self) -> bool:
        """Whether a ledger of format 1 made the charge, so that its requests must be repeated."""
        return self._journal is not None and self._journal.format_1

    @property
    def run(self) -> ThresholdRun | None:
        """For the ledger alone, so that a run can outlive its process."""
        return self._run

    def measure(self, query: Measurable) -> Measurement:
        """Answer a query with exact noise."""
        noises = query.noise(self._rows.max_rows)
        self._charge(query.cost, query.pure)
        variances = np.empty(len(query.layout))
        for noise in noises:
            variances[noise.tables] = noise.variance
        values = self._once(query, lambda: self._noisy(self._exact(query), query.layout, noises))
        return Measurement(values, variances)

    def select(self, selection: Selectable) -> int:
        """Choose a candidate by the exponential mechanism."""
        rate, layout = selection.rate(self._rows.max_rows), selection.counted
        self._charge(selection.cost, selection.pure)

        def draw() -> np.ndarray:
            if self._candidates is None or self._candidates[0] is not layout:
                self._candidates = layout, self._rows.count(layout)
            return np.array([self._chosen(selection.scores(self._candidates[1]), rate)], float)

        return int(selection.eligible[int(self._once(selection, draw)[0])])

    def exceeds(self, comparison: Comparison) -> bool:
        """Test an error against a threshold. A run is charged once, and ends at its first yes."""
        scale, epsilon = comparison.scale(self._rows.max_rows), comparison.epsilon
        if self._run is None or self._run.epsilon != epsilon:
            self._charge(epsilon if self._pure else epsilon**2 / 2, self._pure)
            self._run = ThresholdRun(epsilon, one_laplace(Stream(), scale))
        excess = comparison.excess(self._rows.count(comparison.linear.counted))
        above = self._compared(excess, scale, self._run)
        self._run = None if above else self._run
        return above

    def _compared(self, excess: int, scale: int, run: ThresholdRun) -> bool:
        return excess + one_laplace(Stream(), 2 * scale) >= run.secret

    def _chosen(self, scores: np.ndarray, rate: Fraction) -> int:
        return choose(Stream(), scores, rate)

    def _once(self, request: object, draw: Callable[[], np.ndarray]) -> np.ndarray:
        return draw() if self._journal is None else self._journal.once(request, draw)

    def _charge(self, cost: Fraction, pure: bool) -> None:
        if pure != self._pure:
            raise ValueError("the request and the budget are in different units")
        if not 0 < cost <= self._remaining:
            raise BudgetError(
                f"The request costs {float(cost):.6g}, and {float(self._remaining):.6g} remains."
            )
        self._remaining -= cost

    def _exact(self, query: Measurable) -> np.ndarray:
        return query.answers(self._rows.count(query.counted))

    def _noisy(self, exact: np.ndarray, layout: Layout, noises: list[Noise]) -> np.ndarray:
        """Overwrite the exact answers with noisy ones.

        The sum is taken modulo 2^64. That is a function of the true sum, so even past the limit
        on rows an overflow could cost accuracy, but never privacy. Only then is it made a float.
        """
        noisy = exact.view(np.float64)

        def add(piece: tuple[Noise, slice | np.ndarray]) -> None:
            noise, cells = piece
            answers = exact[cells] * noise.multiplier
            if noise.pure:
                answers += discrete_laplace(Stream(), int(noise.scale), answers.size)
            else:
                answers += discrete_gaussian(Stream(), noise.scale, answers.size)
            noisy[cells] = answers / noise.multiplier
            advance(answers.size)

        pieces = [(noise, cells) for noise in noises for cells in _pieces(layout, noise.tables)]
        with progress.step("Drawing noise", layout.cells) as advance:
            if layout.cells > _PIECE:
                threads.each(add, pieces)
            else:
                for piece in pieces:
                    add(piece)
        return noisy


def _pieces(layout: Layout, tables: np.ndarray) -> list[slice | np.ndarray]:
    """Cover these tables' cells once each: large tables in slices, small ones gathered."""
    starts, stops = layout.offsets[tables], layout.offsets[tables + 1]
    large = stops - starts >= 4096
    pieces: list[slice | np.ndarray] = [
        slice(at, min(at + _PIECE, stop))
        for start, stop in zip(starts[large].tolist(), stops[large].tolist(), strict=True)
        for at in range(start, stop, _PIECE)
    ]
    small = layout.cells_of(tables[~large])
    return pieces + [small[at : at + _PIECE] for at in range(0, small.size, _PIECE)]
