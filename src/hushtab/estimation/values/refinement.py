"""Learning a distribution from a few noisy histograms, each finer where the last one found rows.

Every edge comes from the bounds and from earlier noisy counts, never from a row's own value.
"""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import pairwise

import numpy as np
import scipy

from hushtab.estimation.amounts.noise import SlotNoise
from hushtab.estimation.values.shape import ValueShape, steps_from, values_at

_ROUND_NUMBERS = np.outer(10.0 ** np.arange(16), [1, 2, 5]).ravel()
# A bin is split further if it has this many standard errors' worth of rows, this share of all the
# rows, and this many people. So even with no noise, no histogram shows a lone value.
_WORTH_SPLITTING = (4, 0.002, 20)
_FEWEST_SEEN = 3  # units
_USUAL_PIECES = 10
_PIECES_IF_DENSE = 100  # for a piece that is much denser than its neighbours, and may hold a spike
# The chances of taking noise for a slope, and for a spike or lump.
_FALSE_SLOPE = 0.025
_FALSE_LUMP = 3e-5
# A bin with this many standard errors' worth of rows, and this share of all, is halved even if it
# looks uniform.
_LARGE = (12, 0.03)
# Beyond the last rows that are seen, the share above x is expected to fall as x to this power.
_TAIL = 2.5


@dataclass(frozen=True)
class _Piece:
    start: float
    end: float
    rows: float
    variance: float

    @property
    def density(self) -> float:
        return max(self.rows, 0) / (self.end - self.start)


class Refinement:
    """Chooses the edges of each histogram to measure, from the noisy counts of the earlier ones."""

    def __init__(self, low: float, high: float, digits: int) -> None:
        self._digits = digits
        # A bin is believed if its rows exceed `_sure` standard errors plus `_fewest`.
        self._sure = self._fewest = 0.0
        first, last = steps_from(np.array([low, math.nextafter(high, math.inf)]), digits)
        last = max(last, first + 1)
        edges = {first, first + 1, last - 1, last, 0, 1, *_ROUND_NUMBERS, *-_ROUND_NUMBERS}
        if sum(first < edge < last for edge in edges) < _USUAL_PIECES:
            edges |= {*_evenly(first, last, _USUAL_PIECES)}
        self._edges = np.array(sorted(edge for edge in edges if first <= edge <= last))
        self._first_edges = self._edges
        self._measured: list[_Piece] = []  # each histogram, summed over the pieces that were kept
        self._pieces = [_Piece(a, b, 0, math.inf) for a, b in pairwise(self._edges)]

    @property
    def edges(self) -> np.ndarray:
        """The edges of the next histogram to measure."""
        return values_at(self._edges, self._digits)

    def add(self, noisy: np.ndarray, noise: SlotNoise) -> None:
        """Take that histogram's noisy counts, keep the detail that they show, and plan the next."""
        total = self._total or max(noisy.sum(), 0)
        pieces: list[_Piece] = []
        for piece in self._pieces:
            first, last = np.searchsorted(self._edges, [piece.start, piece.end])
            edges, counts = self._edges[first : last + 1], noisy[first:last]
            large = max(_LARGE[0] * math.sqrt(noise.variance), _LARGE[1] * total, _floor(noise))
            cuts = [0, *_cuts(edges, counts, noise, large), len(counts)]
            self._measured += [
                _Piece(edges[a], edges[b], counts[a:b].sum(), (b - a) * noise.variance)
                for a, b in pairwise(cuts)
            ]
            pieces += _shared_out(piece, edges, counts, cuts, noise.variance)
        self._pieces = pieces
        self._sure = noise.reach(_FALSE_LUMP) / math.sqrt(noise.variance)
        self._fewest = _FEWEST_SEEN * noise.max_rows
        self._edges = np.unique([*self._next_edges(noise)])

    @property
    def _total(self) -> float:
        return sum(max(piece.rows, 0) for piece in self._pieces)

    def _next_edges(self, noise: SlotNoise) -> Iterator[float]:
        stderr = math.sqrt(noise.variance)
        least = max(_WORTH_SPLITTING[0] * stderr, _WORTH_SPLITTING[1] * self._total, _floor(noise))
        wide = [piece for piece in self._pieces if piece.end - piece.start > 1]
        for at, piece in enumerate(wide):
            if piece.rows > least:
                beside = [
                    other.density for other in wide[max(at - 1, 0) : at + 2] if other is not piece
                ]
                count = np.clip(piece.rows / least, 3, _USUAL_PIECES)
                is_dense = piece.density > 2 * max(beside, default=0)
                yield from _evenly(piece.start, piece.end, _PIECES_IF_DENSE if is_dense else count)
                yield from (piece.start + 1, piece.end - 1)  # such as 30,000 and 99,999
        yield from (end for piece in self._pieces for end in (piece.start, piece.end))

    def shape(self) -> ValueShape:
        """Return the distribution. A bin whose rows the noise hides gets what a tail would have."""
        edges = np.array([self._pieces[0].start, *(piece.end for piece in self._pieces)])
        rows = np.array([piece.rows for piece in self._pieces])
        errors = np.sqrt([piece.variance for piece in self._pieces])
        # What is seen is judged on the first histogram's pieces, whose totals are the surest.
        whole = np.searchsorted(self._first_edges, edges[:-1], side="right") - 1
        is_seen = (np.bincount(whole, rows > errors * self._sure + self._fewest) > 0)[whole]
        is_seen |= np.bincount(whole)[whole] > 1
        rows = np.where(is_seen, self._fitted(edges), rows)
        if not is_seen.any():
            return ValueShape(
                edges, np.maximum(rows - errors, 0) * (np.diff(edges) > 1), self._digits
            )
        upwards = _tail(edges, rows, errors, is_seen)
        downwards = _tail(-edges[::-1], rows[::-1], errors[::-1], is_seen[::-1])[::-1]
        return ValueShape(edges, np.maximum(upwards, downwards).round(2), self._digits)

    def _fitted(self, edges: np.ndarray) -> np.ndarray:
        """Find the non-negative counts of the final bins that best fit every histogram."""
        starts, ends, rows, variances = np.array([astuple(piece) for piece in self._measured]).T
        holds = (starts[:, None] <= edges[:-1]) & (edges[1:] <= ends[:, None])
        weights = np.sqrt(variances.min() / variances)
        return scipy.optimize.nnls(holds * weights[:, None], rows * weights, maxiter=10**6)[0]


def _floor(noise: SlotNoise) -> float:
    return _WORTH_SPLITTING[2] * noise.max_rows


def _evenly(start: float, end: float, most: float) -> np.ndarray:
    """Cut a range into at most about this many pieces, at multiples of a round number."""
    step = _ROUND_NUMBERS[np.searchsorted(_ROUND_NUMBERS[:-1], (end - start) / most)]
    return step * np.arange(start // step + 1, math.ceil(end / step))


def _cuts(edges: np.ndarray, counts: np.ndarray, noise: SlotNoise, large: float) -> list[int]:
    """Choose which edges to keep: around the run of bins furthest from uniform, recursively."""
    size = len(counts)
    if size < 2:
        return []
    first, last = np.triu_indices(size + 1, 1)
    running = np.cumsum([0, *counts])
    share = (edges[last] - edges[first]) / (edges[-1] - edges[0])
    excess = running[last] - running[first] - share * running[-1]
    inside = last - first
    variance = noise.variance * (inside * (1 - share) ** 2 + (size - inside) * share**2)
    variance += noise.max_rows * (max(running[-1], 0) * share * (1 - share) + 4 * noise.max_rows)
    is_slope = (first == 0) & (abs(share - 0.5) < 0.35)
    slope, lump = (noise.reach(p) / math.sqrt(noise.variance) for p in (_FALSE_SLOPE, _FALSE_LUMP))
    merits = np.where(is_slope, abs(excess), excess) / np.sqrt(variance)
    merits -= np.where(is_slope, slope, lump)
    best = int(merits.argmax())
    if merits[best] <= 0:
        if running[-1] < large or not is_slope.any():
            return []
        best = int(np.where(is_slope, abs(share - 0.5), 1).argmin())
    found = []
    for start, end in pairwise(sorted({0, int(first[best]), int(last[best]), size})):
        within = _cuts(edges[start : end + 1], counts[start:end], noise, large)
        found += [start, *(start + cut for cut in within)]
    return found[1:]


def _shared_out(
    piece: _Piece, edges: np.ndarray, counts: np.ndarray, cuts: list[int], noise: float
) -> Iterator[_Piece]:
    """Split a bin at `cuts`, combining its earlier total with the new `counts` by precision."""
    variance = 1 / (1 / piece.variance + 1 / (noise * len(counts)))
    rows = variance * (piece.rows / piece.variance + counts.sum() / (noise * len(counts)))
    for first, last in pairwise(cuts):
        part = (last - first) / len(counts)
        part_rows = counts[first:last].sum() + part * (rows - counts.sum())
        part_variance = noise * (last - first) * (1 - part) + variance * part**2
        yield _Piece(edges[first], edges[last], part_rows, part_variance)


def _tail(edges: np.ndarray, rows: np.ndarray, errors: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Estimate the bins that noise hides, from the bottom up, with a power-law tail as prior."""
    found = np.where(seen, rows, 0)
    widths = np.diff(edges)
    for at in np.flatnonzero(~seen):
        start, end = edges[at : at + 2]
        below = np.cumsum([0, *(found * (widths > 1))])
        reach = start / 2 if start > 1 else widths[at]
        before = below[at] - np.interp(start - reach, edges, below)
        thinning = (1 - (start / end) ** _TAIL) / (2**_TAIL - 1) if start > 1 else 0.5
        expected = before * thinning
        spread = math.hypot(expected, errors[at])
        if_so = expected + (expected / spread) ** 2 * (rows[at] - expected)
        # The values may also have ended before this bin, with a prior probability of a half.
        log_odds = ((rows[at] / errors[at]) ** 2 - ((rows[at] - expected) / spread) ** 2) / 2
        if_so *= widths[at] > 1  # a spike must be seen to be believed
        found[at] = max(if_so, 0) * scipy.special.expit(log_odds - math.log(spread / errors[at]))
    return found
