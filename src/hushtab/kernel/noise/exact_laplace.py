"""The exact discrete Laplace: P(x) is proportional to exp(-|x| / scale) on the integers.

Write |x| = k * scale + j. Then k counts trials of chance 1/e until one fails, and a uniform j is
kept with probability exp(-j / scale) (Canonne, Kamath and Steinke 2020). Adding it to an integer
query of L1 sensitivity D is (D / scale)-DP.
"""

from fractions import Fraction

import numpy as np

from hushtab.kernel.noise.randomness import Stream


def discrete_laplace(stream: Stream, scale: int, size: int) -> np.ndarray:
    """Give this many independent draws, as int64."""
    draws = np.empty(0, np.int64)
    while len(draws) < size:
        x = stream.each_below(scale, 2 * (size - len(draws)) + 8)
        x = x[stream.each_bernoulli_exp(x, scale)]
        running = np.arange(len(x))
        while running.size:
            running = running[stream.each_bernoulli_exp(np.ones(running.size, np.int64), 1)]
            x[running] += scale
        negative = stream.each_below(2, len(x)) == 1
        draws = np.append(draws, np.where(negative, -x, x)[(x != 0) | ~negative])
    return draws[:size]


def one_laplace(stream: Stream, scale: int) -> int:
    """Give a single draw, without the cost of arrays."""
    while True:
        x = stream.below(scale)
        negative = stream.below(2)
        if stream.bernoulli_exp(Fraction(x, scale)):
            while stream.bernoulli_exp(Fraction(1)):
                x += scale
            if x or not negative:
                return -x if negative else x
