"""Confidence bounds on rates, and the lower bounds on epsilon that follow from them."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from hushtab.audit.arguments import require_count
from hushtab.errors import HushtabError

_MOST = 10**9


def at_least(hits: Any, trials: int, alpha: float) -> Any:
    """The Clopper-Pearson lower bound on a rate, wrong with probability at most `alpha`."""
    return np.where(
        hits > 0, special.betaincinv(np.maximum(hits, 1), trials - hits + 1, alpha), 0.0
    )


def at_most(hits: Any, trials: int, alpha: float) -> Any:
    """The Clopper-Pearson upper bound on a rate, wrong with probability at most `alpha`."""
    return 1 - at_least(trials - hits, trials, alpha)


def interval(hits: int, trials: int) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval of a rate."""
    return float(at_least(hits, trials, 0.025)), float(at_most(hits, trials, 0.025))


def epsilon_from_rates(tpr: Any, fpr: Any, delta: float) -> Any:
    """The least epsilon that allows a test to have these true- and false-positive rates."""
    odds = np.maximum((tpr - delta) / fpr, (1 - fpr - delta) / (1 - tpr))
    return np.log(np.maximum(odds, 1))


def epsilon_clopper_pearson(
    tp: int, fn: int, fp: int, tn: int, delta: float = 0.0, confidence: float = 0.95
) -> float:
    """Bound epsilon from below, from independent trials of a test that was fixed in advance.

    Args:
        tp: Trials with the person in the data, in which the test said so.
        fn: Trials with the person, in which it did not.
        fp: Trials without the person, in which the test said that they were in.
        tn: Trials without the person, in which it did not.
        delta: The delta at which to bound epsilon.
        confidence: The probability with which the bound holds.

    Example:
        >>> round(hushtab.audit.epsilon_clopper_pearson(900, 100, 100, 900), 1)
        2.0
    """
    for name, count in {"tp": tp, "fn": fn, "fp": fp, "tn": tn}.items():
        require_count(name, count, 0, _MOST)
    require_levels(delta, confidence)
    alpha = (1 - confidence) / 2
    return float(
        epsilon_from_rates(at_least(tp, tp + fn, alpha), at_most(fp, fp + tn, alpha), delta)
    )


def epsilon_one_run(
    canaries: int, guesses: int, correct: int, delta: float = 0.0, confidence: float = 0.95
) -> float:
    """Bound epsilon from below, from guesses about one run (Steinke, Nasr and Jagielski).

    Args:
        canaries: The number of test records. Each must have been included by a fair coin.
        guesses: For how many of them the attack guessed, chosen without seeing the coins.
        correct: How many guesses were right.
        delta: The delta at which to bound epsilon.
        confidence: The probability with which the bound holds.

    Example:
        >>> round(hushtab.audit.epsilon_one_run(1000, 100, 90), 1)
        1.6
    """
    require_count("canaries", canaries, 1, _MOST)
    require_count("guesses", guesses, 0, canaries)
    require_count("correct", correct, 0, guesses)
    require_levels(delta, confidence)
    short = np.arange(1, correct + 1)

    def chance(epsilon: float) -> float:
        """Bound the chance of so many right guesses, if the run was (epsilon, delta)-DP."""
        right = guesses, special.expit(epsilon)
        near = (
            (np.cumsum(stats.binom.pmf(correct - short, *right)) / short).max(initial=0)
            if delta
            else 0
        )
        return stats.binom.sf(correct - 1, *right) + 2 * canaries * delta * near

    low, high = 0.0, math.log(guesses + 1) - math.log(min(confidence, 0.5)) + 2
    for _ in range(32):
        middle = (low + high) / 2
        if chance(middle) < 1 - confidence:
            low = middle
        else:
            high = middle
    return low


def require_levels(delta: float, confidence: float) -> None:
    """Refuse a delta or a confidence that is out of range."""
    if not 0 <= delta < 1 or not 0 < confidence < 1:
        raise HushtabError(
            f"delta is {delta} and confidence {confidence}, but they must be from 0 to below 1, "
            "such as 1e-9 and 0.95."
        )
