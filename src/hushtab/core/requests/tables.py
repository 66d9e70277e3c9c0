"""What a mechanism may ask to have measured, and the noise that each request needs.

Nothing here sees data: sensitivity follows from the shape of the request alone.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hushtab import limits
from hushtab.cells.layout import PAD, Layout, distinct_rows
from hushtab.core.noise.gaussian import LARGEST_SCALE, scale_at_least
from hushtab.core.requests.contrasts import Contrast, contrast_of
from hushtab.errors import SpecError

_HEADROOM = 2**62 // limits.ROWS
_FINE_SCALE = 2**32


@dataclass(frozen=True, eq=False)
class Noise:
    """Noise of this scale goes on `multiplier` times the exact answers of these tables."""

    tables: np.ndarray
    multiplier: int
    scale: Fraction
    cost: Fraction  # of each of the tables, at most
    pure: bool  # Laplace noise and a cost in epsilon, not Gaussian noise and a cost in rho

    @property
    def variance(self) -> float:
        """In the units of the answers. The discrete noise has no more than this."""
        return (2 if self.pure else 1) * float(self.scale / self.multiplier) ** 2


@dataclass(frozen=True, eq=False)
class TableRequest:
    """The tables of a layout, as they are or centred, sharing `cost` in proportion to `shares`."""

    layout: Layout
    cost: Fraction
    shares: np.ndarray
    centred: bool = False
    pure: bool = False

    @property
    def counted(self) -> Layout:
        return self.layout

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return [contrast_of(axis) for axis in self.layout.axes]

    def answers(self, counts: np.ndarray) -> np.ndarray:
        """Turn true counts into the exact answers, in place and modulo 2^64."""
        if self.centred:
            from hushtab.cells.centring import centre

            gain = np.concatenate([c.gain for c in self.contrasts]).astype(np.uint64)
            stretch = np.concatenate([c.stretch for c in self.contrasts]).astype(np.uint64)
            centre(self.layout, counts.view(np.uint64), gain, stretch)
        return counts

    def noise(self, max_rows: int) -> list[Noise]:
        """The noise for units of up to `max_rows` rows, with tables that are alike together."""
        if self.cost <= 0 or not np.all((self.shares > 0) & np.isfinite(self.shares)):
            raise ValueError("every table needs a positive share of a positive budget")
        if self.pure and self.centred:
            raise ValueError("centred tables take only Gaussian noise")
        parts = np.ceil(self.shares / self.shares.sum() * 2**52).astype(np.int64)
        cost_per_part = self.cost / int(parts.sum())
        # Per axis: its squared sensitivity, and the most it can multiply a count by.
        factors = [(1, 1)] * len(self.layout.axes)
        if self.centred:
            factors = [(c.squared_sensitivity, int(c.gain.max())) for c in self.contrasts]
        kinds = {factor: kind for kind, factor in enumerate(set(factors))}
        kind_of = np.array([*(kinds[factor] for factor in factors), PAD])
        part_rank = np.unique(parts, return_inverse=True)[1]
        alike = np.column_stack([np.sort(kind_of[self.layout.tables], axis=1), part_rank])
        _, rank = distinct_rows(alike)
        noises = []
        for tables in np.split(np.argsort(rank, kind="stable"), np.cumsum(np.bincount(rank))[:-1]):
            own = [factors[axis] for axis in self.layout.axes_of(tables[0])]
            length = max(1, math.prod(length for length, _ in own))
            sensitivity = Fraction(max_rows if self.pure else max_rows**2 * length)
            cost, gain = cost_per_part * int(parts[tables[0]]), math.prod(gain for _, gain in own)
            noises.append(noise_for(tables, sensitivity, gain, cost, self.pure))
        return noises


def noise_for(
    tables: np.ndarray, sensitivity: Fraction, gain: int, cost: Fraction, pure: bool
) -> Noise:
    """`sensitivity` is L1 if pure, and otherwise squared L2. An answer is at most gain * rows.

    The answers are multiplied up, as far as 64 bits allow, so that the scale rounds for free.
    """
    if cost <= 0:
        raise ValueError("a request needs a positive budget")
    if gain > _HEADROOM:
        raise SpecError("A table of nested columns is too large for 64 bits. Use coarser levels.")
    squared_scale = (sensitivity / cost) ** 2 if pure else sensitivity / (2 * cost)
    multiplier = max(1, min(_HEADROOM // gain, math.ceil(_FINE_SCALE / math.sqrt(squared_scale))))
    scale = scale_at_least(squared_scale * multiplier**2)
    if scale > LARGEST_SCALE:
        raise SpecError(
            "The budget is spread so thin that the noise would not fit in 64 bits. Raise the "
            "budget, lower max_rows, or ask for fewer tables with more even weights."
        )
    return Noise(tables, multiplier, Fraction(math.ceil(scale)) if pure else scale, cost, pure)
