"""The exponential mechanism, exactly: by rejection, with integer trials alone."""

import math
from fractions import Fraction

import numpy as np

from hushtab.kernel.noise.randomness import Stream

_MOST_UNITS = 64


def choose(stream: Stream, scores: np.ndarray, rate: Fraction) -> int:
    """Choose index i with probability proportional to exp(rate * scores[i]).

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
            passed = stream.each_bernoulli_exp(np.ones(facing.size, np.int64), 1)
            proposals = np.delete(proposals, facing[~passed])
        for at in proposals.tolist():
            if stream.bernoulli_exp(rate * int(gaps[at]) - int(units[at])):
                return at
