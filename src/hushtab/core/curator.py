"""The Curator: the only holder of private data.

It works out each request's sensitivity, charges the budget, and only then touches the data.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from hushtab import progress, threads
from hushtab.core.distances import DistanceQuery, Selection
from hushtab.core.exponential import choose
from hushtab.core.gaussian import discrete_gaussian
from hushtab.core.queries import Noise, Query
from hushtab.core.randomness import Stream
from hushtab.errors import BudgetError
from hushtab.spec.layout import Layout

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


class Curator:
    def __init__(self, rows: PrivateRows, budget: Fraction) -> None:
        self._rows = rows
        self._remaining = budget
        self._candidates: tuple[Layout, np.ndarray] | None = None

    @property
    def remaining(self) -> Fraction:
        return self._remaining

    def measure(self, query: Query | DistanceQuery) -> Measurement:
        """Answer a query with exact discrete Gaussian noise, at a cost of `query.rho`."""
        noises = query.noise(self._rows.max_rows)
        self._charge(query.rho)
        variances = np.empty(len(query.layout))
        for noise in noises:
            variances[noise.tables] = float(noise.scale / noise.multiplier) ** 2
        return Measurement(self._noisy(self._exact(query), query.layout, noises), variances)

    def select(self, selection: Selection) -> int:
        """Choose a table by the exponential mechanism, at a cost of `selection.rho`."""
        rate, layout = selection.rate(self._rows.max_rows), selection.guess.layout
        self._charge(selection.rho)
        if self._candidates is None or self._candidates[0] is not layout:
            self._candidates = layout, self._rows.count(layout)
        return int(selection.eligible[self._chosen(selection.scores(self._candidates[1]), rate)])

    def _chosen(self, scores: np.ndarray, rate: Fraction) -> int:
        return choose(Stream(), scores, rate)

    def _charge(self, rho: Fraction) -> None:
        if not 0 < rho <= self._remaining:
            raise BudgetError(
                f"The request costs rho {float(rho):.6g}, and {float(self._remaining):.6g} remains."
            )
        self._remaining -= rho

    def _exact(self, query: Query | DistanceQuery) -> np.ndarray:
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
