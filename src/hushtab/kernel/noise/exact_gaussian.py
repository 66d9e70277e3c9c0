"""The exact discrete Gaussian: P(x) is proportional to exp(-x^2 / (2 scale^2)) on the integers.

Write scale = BLOCKS * width and |x| = k * width + j, with 0 <= j < width. Then

    x^2 / (2 scale^2) = k^2 / (2 BLOCKS^2) + j (2 k width + j) / (2 scale^2).

So draw k exactly from the first term, draw j uniformly, and keep the pair with probability
exp(-second term). Give it a random sign, and reject -0, which would count zero twice. This is
Karney's decomposition with finer blocks, so that about 97% of tries are kept.

Adding this noise to an integer query of L2 sensitivity D is (D^2 / (2 scale^2))-zCDP (Canonne,
Kamath and Steinke 2020). Every step is on integers.
"""

import math
from fractions import Fraction

import numpy as np

from hushtab.kernel.noise.inversion import PAST_THE_END, half_gaussian
from hushtab.kernel.noise.randomness import Stream

BLOCKS = 64
LARGEST_SCALE = 2**50
# the denominator of the first trial in `_accepted`
_GATE = 2 * BLOCKS**2
_BATCH = 1 << 17


def scale_at_least(variance: Fraction) -> Fraction:
    """Give the least scale that the sampler takes whose square is at least `variance`."""
    step = Fraction(BLOCKS) if variance > BLOCKS**2 else Fraction(1, 2**20)
    return step * (math.isqrt(math.ceil(variance / step**2) - 1) + 1)


def discrete_gaussian(stream: Stream, scale: Fraction, size: int) -> np.ndarray:
    """Give independent draws as int64. A scale above BLOCKS must be a multiple of it."""
    if not 0 < scale <= LARGEST_SCALE or (scale > BLOCKS and scale % BLOCKS):
        raise ValueError(f"no sampler for scale {scale}")
    width = math.ceil(scale / BLOCKS)
    draws = np.empty(size, np.int64)
    filled = 0
    while filled < size:
        tries = min(_BATCH, (size - filled) * 17 // 16 + 16)
        accepted = _tries(stream, scale / width, width, tries)[: size - filled]
        draws[filled : filled + accepted.size] = accepted
        filled += accepted.size
    return draws


def _tries(stream: Stream, block_scale: Fraction, width: int, size: int) -> np.ndarray:
    k = half_gaussian(stream, block_scale, size)
    keep = k != PAST_THE_END
    x = k.astype(np.int64)
    if width > 1:
        j = stream.each_below(width, size)
        keep &= _accepted(stream, k, j, width)
        x *= width
        x += j
    sign = (stream.words(size, 8).view(np.int8) >> 7) | 1
    keep &= (x != 0) | (sign > 0)
    x *= sign
    return x[keep]


def _accepted(stream: Stream, k: np.ndarray, j: np.ndarray, width: int) -> np.ndarray:
    """Give True with probability exp(-y), y = j (2 k width + j) / (2 scale^2).

    As in Stream.bernoulli_exp, with a trial of chance y / n split into four that cannot overflow:
    (2k + 1) / GATE, then j / width, then (2k + j / width) / (2k + 1), then 1 / n. The first
    nearly always fails, which ends the run.
    """
    accepted = np.ones(k.size, bool)
    running = np.flatnonzero((stream.words(k.size, 16) & (_GATE - 1)) <= 2 * k)
    for at in running[2 * k[running] >= _GATE]:  # 64 deviations out, the first factor exceeds 1
        block = int(k[at])
        offset = int(j[at])
        y = Fraction(offset * (2 * block * width + offset), _GATE * width**2)
        accepted[at] = stream.bernoulli_exp(y)
    running = running[2 * k[running] < _GATE]
    n = 1
    while running.size:
        size = running.size
        offsets = j[running]
        blocks = k[running]
        passed = stream.each_below(width, size) < offsets
        passed &= ~_one_in(stream, 2 * blocks + 1) | (stream.each_below(width, size) < offsets)
        if n > 1:
            passed &= stream.each_below(_GATE * n, size) <= 2 * blocks
        running = running[passed]
        accepted[running] = n % 2 == 0
        n += 1
    return accepted


def _one_in(stream: Stream, odds: np.ndarray) -> np.ndarray:
    """Give True with probability 1 / odds, for odds below 2^32."""
    draws = stream.words(odds.size, 32) // ((2**32 - 1) // odds.astype(np.int64))
    over = np.flatnonzero(draws >= odds)
    hits = draws == 0
    if over.size:
        hits[over] = _one_in(stream, odds[over])
    return hits
