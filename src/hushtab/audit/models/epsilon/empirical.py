"""Lower bounds on the epsilon of any mechanism that can be called as a function."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hushtab.audit.inputs import StatedBudget, guarantee_from, numbers, require_count
from hushtab.audit.results import bounds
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
    """Run `mechanism` on both data sets, `trials` times each, and try to tell which was used.

    It must return numbers, in any shape. The test is learned on a third of the runs, and judged on
    the rest.
    """
    require_count("trials", trials, 12, 10**8)
    delta = _delta(budget, confidence)
    learned = trials // 3
    members, control = _scores(_outputs(mechanism, data, neighbour, trials), learned)
    epsilon = _held_out_epsilon(members, control, learned, delta, confidence)
    judged = trials - learned
    most = bounds.epsilon_clopper_pearson(judged, 0, 0, judged, delta, confidence)
    return Risk(
        members[learned:],
        control[learned:],
        test="Epsilon, by repeated trials",
        budget=budget,
        facts={"epsilon": epsilon, "confidence": confidence, "most_provable": most},
        _powerless=_powerless(most, budget, "trials"),
    )


def _outputs(mechanism: Callable[[Any], Any], data: Any, neighbour: Any, trials: int) -> np.ndarray:
    """Run on each data set in turn, and give a row for each run, padded with NaN."""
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
    strength = gap * weights * learned  # a squared z-score; below this, it is likely chance
    weights *= strength >= min(strength.max(), 2 * np.log(table.shape[1]))
    return first @ weights, second @ weights


def _held_out_epsilon(
    members: np.ndarray, control: np.ndarray, learned: int, delta: float, confidence: float
) -> float:
    """Choose a threshold on the first `learned` scores, and bound epsilon on the rest."""
    thresholds = np.unique(
        np.quantile(np.append(members[:learned], control[:learned]), np.linspace(0, 1, 201))
    )

    def bound(own: slice, at: np.ndarray, risk: float) -> np.ndarray:
        hits, false = (
            len(x[own]) - np.searchsorted(np.sort(x[own]), at, "right") for x in (members, control)
        )
        count = len(members[own])
        return bounds.epsilon_from_rates(
            bounds.at_least(hits, count, risk), bounds.at_most(false, count, risk), delta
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
    """Call `run` once, with a fair coin for each canary that says whether to put it in the data.

    `run` returns a score for each canary, worked out from the mechanism's output and not the coins.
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
    """Give the best bound from one run's tests. Each has its canaries' coins, and their scores.

    `doubt` says why the tests could have missed a fault, so that they cannot bear out a budget.
    """
    delta = _delta(budget, confidence)
    each = 1 - (1 - confidence) / (3 * len(_GUESSED_SHARES) * len(tests))  # for taking the best
    found, most = [], 0.0
    for name, (included, scores) in tests.items():
        count = len(included)
        ranked = included[np.lexsort((rng.random(count), scores))]
        for share in _GUESSED_SHARES:
            ends = max(1, int(share * count / 2))
            top, bottom = int(ranked[-ends:].sum()), int((~ranked[:ends]).sum())
            for guesses, correct in [(ends, top), (ends, bottom), (2 * ends, top + bottom)]:
                guesses = min(guesses, count)
                epsilon = bounds.epsilon_one_run(count, guesses, min(correct, guesses), delta, each)
                found.append((epsilon, guesses, correct, name))
        most = max(most, bounds.epsilon_one_run(count, count, count, delta, each))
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
    """Say so if even a perfect test could not have refuted the claim."""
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
    bounds.require_levels(delta, confidence)
    return delta


def _flat(output: Any) -> np.ndarray:
    try:
        return np.append(np.asarray(output, float).ravel(), 0)
    except (ValueError, TypeError):
        raise DataError(
            f"The mechanism must return numbers, not {type(output).__name__}."
        ) from None
