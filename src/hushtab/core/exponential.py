"""The exponential mechanism, exactly: by rejection, with integer trials alone."""

import math
from fractions import Fraction

import numpy as np

from hushtab.core.randomness import Stream

_MOST_UNITS = 64


def choose(stream: Stream, scores: np.ndarray, rate: Fraction) -> int:
    """Index i, with probability proportional to exp(rate * scores[i]).

    Propose uniformly, and accept with probability exp(-rate * gap), for the gap below the best
    score. Whole units of the exponent are tried for many proposals at once; the rest, one by one.
    """
    gaps = scores.max() - scores
    units = np.minimum(gaps // min(math.ceil(1 / rate), 2**62), _MOST_UNITS)
    while True:
        proposals = stream.each_below(len(scores), len(scores))
        for unit in range(_MOST_UNITS):
            facing = np.flatnonzero(units[proposals] > unit)
            if not facing.size:
                break
            proposals = np.delete(proposals, facing[~_one_over_e(stream, facing.size)])
        for at in proposals.tolist():
            if stream.bernoulli_exp(rate * int(gaps[at]) - int(units[at])):
                return at


def _one_over_e(stream: Stream, size: int) -> np.ndarray:
    """Stream.bernoulli_exp(1), many times. The first trial of a run always passes."""
    result, running, n = np.zeros(size, bool), np.arange(size), 2
    while running.size:
        running = running[stream.each_below(n, running.size) == 0]
        result[running] = n % 2 == 0
        n += 1
    return result
