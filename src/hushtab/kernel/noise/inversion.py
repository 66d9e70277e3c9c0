"""Exact draws of k = 0, 1, 2, ... with probability proportional to exp(-k^2 / (2 scale^2)).

Lay the weights end to end along [0, Z), for a whole Z above their sum. A uniform point lands on
weight k, or past them all, and is then rejected. The ends are irrational, so they are held as
whole-number bounds. The point's digits are drawn until those bounds leave no doubt, and so no
rounding ever decides a draw, and no tail is cut off.
"""

from bisect import bisect_right
from fractions import Fraction
from functools import lru_cache

import numpy as np

from hushtab.kernel.noise.randomness import Stream

PAST_THE_END = -1
_IN_DOUBT = -2
_GUARD_BITS = 64


def _exp_bounds(x: Fraction, bits: int) -> tuple[int, int]:
    """Give whole numbers around exp(-x) 2^bits, for x > 0."""
    halvings = int(x).bit_length()
    small = x / 2**halvings
    total = Fraction(0)
    term = Fraction(1)
    n = 0
    while abs(term) * 2**bits >= 1:  # the series alternates, so it errs by under its next term
        total = total + term
        n = n + 1
        term *= -small / n
    low, high = int(total * 2**bits) - 1, int(total * 2**bits) + 2
    for _ in range(halvings):
        low, high = (low * low) >> bits, ((high * high) >> bits) + 1
    return low, high


@lru_cache(maxsize=256)
def _ends(scale: Fraction, bits: int) -> tuple[list[int], list[int], int]:
    """Return lower and upper bounds on the weights' running sums, and a bound on their total.

    All are in units of Z / 2^bits.
    """
    precision = bits + _GUARD_BITS
    one = 1 << precision
    span = int(Fraction(1254, 1000) * scale) + 2  # the sum is below 1 + scale sqrt(pi / 2)
    low_base, high_base = _exp_bounds(1 / (2 * scale * scale), precision)
    low_ratio = low_base
    high_ratio = high_base
    low_weight = one
    high_weight = one
    low_sum = high_sum = 0
    lows, highs = [], []
    while high_weight > one >> (bits + 8):
        low_sum, high_sum = low_sum + low_weight, high_sum + high_weight
        lows.append(low_sum // (span << _GUARD_BITS))
        highs.append(high_sum // (span << _GUARD_BITS) + 1)
        # Weight k + 1 is weight k times base^(2k + 1).
        low_weight = (low_weight * low_ratio) >> precision
        high_weight = ((high_weight * high_ratio) >> precision) + 1
        low_ratio = (low_ratio * low_base * low_base) >> (2 * precision)
        high_ratio = ((high_ratio * high_base * high_base) >> (2 * precision)) + 1
    tail = high_weight * one // (one - high_ratio) + 1  # the ratios only fall from here on
    return lows, highs, (high_sum + tail) // (span << _GUARD_BITS) + 1


def _landing(scale: Fraction, point: int, bits: int) -> int:
    """Return the k that a uniform point selects, given only its leading `bits`.

    The result is PAST_THE_END if it selects none, or _IN_DOUBT if that turns on later bits.
    """
    lows, highs, end = _ends(scale, bits)
    if point >= end:
        return PAST_THE_END
    k = bisect_right(highs, point)
    return k if k < len(lows) and point < lows[k] else _IN_DOUBT


@lru_cache(maxsize=256)
def _tables(scale: Fraction, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate `_landing`: give the points where it changes, and its value from each."""
    lows, highs, end = _ends(scale, bits)
    starts = sorted(start for start in {0, *lows, *highs, end} if start < 1 << bits)
    return np.array(starts), np.array([_landing(scale, start, bits) for start in starts])


@lru_cache(maxsize=256)
def _first_look(scale: Fraction) -> np.ndarray:
    """Tabulate the draw for each value of a point's first 16 bits, which nearly always suffice."""
    starts, landings = _tables(scale, 16)
    return np.repeat(landings, np.diff(starts, append=1 << 16)).astype(np.int32)


def half_gaussian(stream: Stream, scale: Fraction, size: int) -> np.ndarray:
    """Give independent draws, each some k or PAST_THE_END."""
    leading = stream.words(size, 16)
    draws = _first_look(scale).take(leading)
    doubtful = np.flatnonzero(draws == _IN_DOUBT)
    if not doubtful.size:
        return draws
    points = (leading[doubtful].astype(np.int64) << 16) + stream.words(doubtful.size, 16)
    starts, landings = _tables(scale, 32)
    draws[doubtful] = landings[np.searchsorted(starts, points, side="right") - 1]
    for at in np.flatnonzero(draws[doubtful] == _IN_DOUBT):
        point = int(points[at])
        bits = 32
        while (landing := _landing(scale, point, bits)) == _IN_DOUBT:
            point = (point << 32) + stream.below(1 << 32)
            bits = bits + 32
        draws[doubtful[at]] = landing
    return draws
