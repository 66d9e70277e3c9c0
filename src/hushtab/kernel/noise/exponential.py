"""The exponential mechanism, exactly: by rejection, with integer trials alone."""

import math
from fractions import Fraction

import numpy as np

from hushtab.kernel.noise.randomness import Stream

# the most factors of exp(-1) that are tried for all the proposals at once
_MOST_UNITS = 64


def choose(stream: Stream, scores: np.ndarray, rate: Fraction) -> int:
    """Choose index i with probability proportional to exp(rate * scores[i]).

    Propose uniformly, and accept with probability exp(-rate * gap), for the gap below the best
    score. The whole-number part of that exponent is tried for many proposals at once, as a run of
    exp(-1) trials. The rest is tried for one proposal at a time.
    """
    gaps = scores.max() - scores
    whole_parts = np.minimum(gaps // min(math.ceil(1 / rate), 2**62), _MOST_UNITS)
    while True:
        proposals = stream.each_below(len(scores), len(scores))
        for trial in range(_MOST_UNITS):
            on_trial = np.flatnonzero(whole_parts[proposals] > trial)
            if not on_trial.size:
                break
            passed = stream.each_bernoulli_exp(np.ones(on_trial.size, np.int64), 1)
            proposals = np.delete(proposals, on_trial[~passed])
        for at in proposals.tolist():
            if stream.bernoulli_exp(rate * int(gaps[at]) - int(whole_parts[at])):
                return at
