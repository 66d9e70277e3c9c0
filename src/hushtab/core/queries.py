"""What a mechanism may ask to have measured, and the noise that each request needs.

Nothing here sees data: sensitivity follows from the shape of the request alone.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hushtab import limits
from hushtab.core.contrasts import Contrast, contrast_of
from hushtab.core.gaussian import LARGEST_SCALE, scale_at_least
from hushtab.errors import SpecError
from hushtab.spec.layout import PAD, Layout, distinct_rows

_HEADROOM = 2**62 // limits.ROWS
_FINE_SCALE = 2**32


@dataclass(frozen=True, eq=False)
class Noise:
    """Noise of this scale goes on `multiplier` times the exact answers of these tables."""

    tables: np.ndarray
    multiplier: int
    scale: Fraction
    rho: Fraction  # what each of the tables costs at most


@dataclass(frozen=True, eq=False)
class Query:
    """The tables of a layout, as they are or centred, sharing `rho` in proportion to `shares`."""

    layout: Layout
    rho: Fraction
    shares: np.ndarray
    centred: bool = False

    @property
    def counted(self) -> Layout:
        return self.layout

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return [contrast_of(axis) for axis in self.layout.axes]

    def answers(self, counts: np.ndarray) -> np.ndarray:
        """Turn true counts into the exact answers, in place and modulo 2^64."""
        if self.centred:
            from hushtab.core.centring import centre

            gain = np.concatenate([c.gain for c in self.contrasts]).astype(np.uint64)
            stretch = np.concatenate([c.stretch for c in self.contrasts]).astype(np.uint64)
            centre(self.layout, counts.view(np.uint64), gain, stretch)
        return counts

    def noise(self, max_rows: int) -> list[Noise]:
        """The noise for units of up to `max_rows` rows, with tables that are alike together."""
        if self.rho <= 0 or not np.all((self.shares > 0) & np.isfinite(self.shares)):
            raise ValueError("every table needs a positive share of a positive budget")
        parts = np.ceil(self.shares / self.shares.sum() * 2**52).astype(np.int64)
        rho_per_part = self.rho / int(parts.sum())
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
            squared_sensitivity = max_rows**2 * max(1, math.prod(length for length, _ in own))
            rho = rho_per_part * int(parts[tables[0]])
            gain = math.prod(gain for _, gain in own)
            noises.append(Noise(tables, *calibrated(squared_sensitivity / (2 * rho), gain), rho))
        return noises


def calibrated(variance: Fraction, gain: int) -> tuple[int, Fraction]:
    """Multiply the answers up, as far as 64 bits allow, so that the scale rounds for free."""
    multiplier = max(1, min(_HEADROOM // gain, math.ceil(_FINE_SCALE / math.sqrt(variance))))
    scale = scale_at_least(variance * multiplier**2)
    if gain > _HEADROOM:
        raise SpecError(
            "A table of nested columns is too large to measure in 64 bits. Use coarser levels."
        )
    if scale > LARGEST_SCALE:
        raise SpecError(
            "The budget is spread so thin that the noise would not fit in 64 bits. Raise the "
            "budget, lower max_rows, or ask for fewer tables with more even weights."
        )
    return multiplier, scale
