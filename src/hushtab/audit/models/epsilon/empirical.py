"""Lower bounds on the epsilon of any mechanism that can be called as a function."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hushtab.audit.arguments import StatedBudget, guarantee_from, numbers, require_count
from hushtab.audit.results import confidence_bounds
from hushtab.audit.results.risk import Risk
from hushtab.audit.seeds import generator
from hushtab.errors import DataError
from hushtab.support import progress

_GUESSED_SHARES = (0.04, 0.15, 0.4, 1.0)


def epsilon_by_trials(
    mechanism: Callable[[Any], Any],
    data: Any,
    neighbour: Any,
    *,
    trials: int = 1000,
    budget: StatedBudget = None,
    confidence: float = 0.95,
) -> Risk:
    """Bound a mechanism's epsilon from below, by telling apart its outputs on two data sets.

    The test is learned on a third of the runs, and judged on the rest.

    Args:
        mechanism: A function from a data set to numbers, in any shape.
        data: A data set.
        neighbour: The same, with one person added or removed.
        trials: The number of runs on each.
        budget: The claim to test, such as `{"epsilon": 1}`.
        confidence: The probability with which the bound holds.

    Example:
        >>> hushtab.audit.epsilon_by_trials(sum, [1, 1], [1], budget={"epsilon": 1}).verdict
        'budget refuted'
    """
    require_count("trials", trials, 12, 10**8)
    delta = _delta(budget, confidence)
    learned = trials // 3
    members, control = _scores(_outputs(mechanism, data, neighbour, trials), learned)
    epsilon = _held_out_epsilon(members, control, learned, delta, confidence)
    judged = trials - learned
    most = confidence_bounds.epsilon_clopper_pearson(judged, 0, 0, judged, delta, confidence)
    return Risk(
        members[learned:],
        control[learned:],
        test="Epsilon, by repeated trials",
        budget=budget,
        facts={"epsilon": epsilon, "confidence": confidence, "most_provable": most},
        _powerless=_powerless(most, budget, "trials"),
    )


def _outputs(mechanism: Callable[[Any], Any], data: Any, neighbour: Any, trials: int) -> np.ndarray:
    """Run the mechanism on each data set in turn. Return a row for each run, padded with NaN."""
    outputs = []
    with progress.shown(), progress.step("Running the mechanism", trials) as advance:
        for _ in range(trials):
            outputs += [_flat(mechanism(data)), _flat(mechanism(neighbour))]
            advance(1)
    table = np.full((2 * trials, max(map(len, outputs))), np.nan)
    for row, output in zip(table, outputs, strict=True):
        row[: len(output)] = output
    return table


def _scores(table: np.ndarray, learned: int) -> tuple[np.ndarray, np.ndarray]:
    """Score each data set's runs by a linear test, fitted to the first `learned` of each."""
    features = np.hstack([np.nan_to_num(table, posinf=0, neginf=0), ~np.isfinite(table)])
    first = features[::2]
    second = features[1::2]
    gap = first[:learned].mean(axis=0) - second[:learned].mean(axis=0)
    spread = first[:learned].var(axis=0) + second[:learned].var(axis=0)
    weights = gap / (spread + 1e-6 * gap**2 + 1e-300)
    # A squared z-score; weak features are likely chance, and are dropped.
    strength = gap * weights * learned
    weights *= strength >= min(strength.max(), 2 * np.log(table.shape[1]))
    return first @ weights, second @ weights


def _held_out_epsilon(
    members: np.ndarray, control: np.ndarray, learned: int, delta: float, confidence: float
) -> float:
    """Choose a threshold on the first `learned` scores, and bound epsilon on the rest."""
    thresholds = np.unique(
        np.quantile(np.append(members[:learned], control[:learned]), np.linspace(0, 1, 201))
    )

    def bound(runs: slice, at: np.ndarray, alpha: float) -> np.ndarray:
        hits, false = (
            len(x[runs]) - np.searchsorted(np.sort(x[runs]), at, "right")
            for x in (members, control)
        )
        count = len(members[runs])
        return confidence_bounds.epsilon_from_rates(
            confidence_bounds.at_least(hits, count, alpha),
            confidence_bounds.at_most(false, count, alpha),
            delta,
        )

    best = thresholds[[bound(slice(learned), thresholds, 0.005).argmax()]]
    return float(bound(slice(learned, None), best, (1 - confidence) / 2)[0])


def epsilon_by_canaries(
    run: Callable[[np.ndarray], Any],
    canaries: int,
    *,
    budget: StatedBudget = None,
    confidence: float = 0.95,
    seed: int | None = None,
) -> Risk:
    """Bound a mechanism's epsilon from below in one run, by guessing which test records it used.

    Args:
        run: Takes a boolean array of fair coins, runs the mechanism with the test records
            (canaries) that they select, and returns a score for each canary, higher if it seems
            to be in. The scores must come from the mechanism's output, and not from the coins.
        canaries: The number of canaries.
        budget: The claim to test, such as `{"epsilon": 1}`.
        confidence: The probability with which the bound holds.
        seed: Fixes the coins.

    Example:
        >>> def run(included):  # publishes each canary's count, with no noise
        ...     return included.astype(int)
        >>> hushtab.audit.epsilon_by_canaries(run, 200, budget={"epsilon": 1}).verdict
        'budget refuted'
    """
    require_count("canaries", canaries, 20, 10**8)
    _delta(budget, confidence)
    rng = generator("canary coins", seed)
    included = rng.random(canaries) < 0.5
    scores = numbers(run(included.copy()), "The canaries' scores", [1])
    if len(scores) != canaries:
        raise DataError(f"There are {canaries:,} canaries and {len(scores):,} scores.")
    return best_of({"": (included, scores)}, budget, confidence, rng)


def best_of(
    tests: Mapping[str, tuple[np.ndarray, np.ndarray]],
    budget: StatedBudget,
    confidence: float,
    rng: np.random.Generator,
    doubt: str = "",
) -> Risk:
    """Take the highest lower bound on epsilon from several tests of one run.

    Each test is a pair: whether each canary was included, and its score. `doubt` is a reason why
    the tests could have missed a fault, and makes a claim that stands "inconclusive".
    """
    delta = _delta(budget, confidence)
    each = 1 - (1 - confidence) / (3 * len(_GUESSED_SHARES) * len(tests))  # Bonferroni
    found, most = [], 0.0
    for name, (included, scores) in tests.items():
        count = len(included)
        ranked = included[np.lexsort((rng.random(count), scores))]
        for share in _GUESSED_SHARES:
            ends = max(1, int(share * count / 2))
            top, bottom = int(ranked[-ends:].sum()), int((~ranked[:ends]).sum())
            for guesses, correct in [(ends, top), (ends, bottom), (2 * ends, top + bottom)]:
                guesses = min(guesses, count)
                epsilon = confidence_bounds.epsilon_one_run(
                    count, guesses, min(correct, guesses), delta, each
                )
                found.append((epsilon, guesses, correct, name))
        most = max(most, confidence_bounds.epsilon_one_run(count, count, count, delta, each))
    epsilon, guesses, correct, name = max(found)
    included, scores = tests[name]
    facts = {"epsilon": epsilon, "guesses": guesses, "correct": correct, "confidence": confidence}
    return Risk(
        scores[included],
        scores[~included],
        test="Epsilon, from one run",
        budget=budget,
        facts=facts | {"most_provable": most} | ({"evidence": name} if name else {}),
        _doubt=doubt,
        _powerless=_powerless(most, budget, "canaries") or ("" if budget is None else doubt),
    )


def _powerless(most: float, budget: StatedBudget, remedy: str) -> str:
    """Explain that even a perfect test could not have refuted the claim, or else return ""."""
    guarantee = guarantee_from(budget)
    if guarantee is None or guarantee.epsilon is None or most > guarantee.epsilon:
        return ""
    return (
        f"Even with every guess right, this audit could prove an epsilon of only {most:.2f}, so it "
        f"could not have refuted {guarantee.epsilon:g}. Use more `{remedy}`, or audit the same "
        "code with a smaller epsilon."
    )


def _delta(budget: StatedBudget, confidence: float) -> float:
    guarantee = guarantee_from(budget)
    delta = 0.0 if guarantee is None else guarantee.delta
    confidence_bounds.require_levels(delta, confidence)
    return delta


def _flat(output: Any) -> np.ndarray:
    try:
        return np.append(np.asarray(output, float).ravel(), 0)
    except (ValueError, TypeError):
        raise DataError(
            f"The mechanism must return numbers, not {type(output).__name__}."
        ) from None
