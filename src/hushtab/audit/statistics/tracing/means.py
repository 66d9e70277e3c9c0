"""Tracing people from published means: is this person among those who were averaged?"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushtab.audit.arguments import (
    UNIQUE_WIDTH,
    StatedBudget,
    numbers,
    require_apart,
    require_choice,
    require_count,
)
from hushtab.audit.results.drift import FEWEST_PEOPLE, Drift
from hushtab.audit.results.risk import Risk, rate_fact
from hushtab.audit.seeds import generator
from hushtab.errors import DataError

_MOST_COMPONENTS = 20
_PROVEN_FPR = 0.01


@dataclass(frozen=True, eq=False)
class _Known:
    """What the attacker knows: the published means of `size` people, and a reference sample."""

    means: np.ndarray
    reference: np.ndarray
    size: int

    @property
    def usual(self) -> np.ndarray:
        """The population's means, as estimated from the reference sample."""
        return self.reference.mean(axis=0)


def _inner_product(known: _Known, people: np.ndarray) -> np.ndarray:
    """Score by the inner product in the coding -1 and +1, about the population's means."""
    return 4 * (people - known.usual) @ (known.means - known.usual)


def _homer(known: _Known, people: np.ndarray) -> np.ndarray:
    """Score how much nearer each person is to the published means than to the population's.

    This is the test of Homer et al. (2008).
    """
    gains = np.abs(people - known.usual) - np.abs(people - known.means)
    return gains.mean(axis=1) / (gains.std(axis=1) + 1e-300) * math.sqrt(people.shape[1])


def _likelihood_ratio(known: _Known, people: np.ndarray) -> np.ndarray:
    """Score each person's log-likelihood under the published means against the population's.

    Columns are taken to be independent.
    """
    edge = 0.25 / max(known.size, 1)
    inside, outside = (means.clip(edge, 1 - edge) for means in (known.means, known.usual))
    return people @ np.log(inside / outside) + (1 - people) @ np.log((1 - inside) / (1 - outside))


def _robust(known: _Known, people: np.ndarray) -> np.ndarray:
    """Score as Dwork et al. (2015), scaled so that an outsider is sub-Gaussian with scale one."""
    direction = 2 * known.means.clip(0, 1) - 1
    if len(known.reference) > 1:
        reach = 2 / math.sqrt(min(known.size, len(known.reference) - 1))
        direction = (direction - (2 * known.reference[1:].mean(axis=0) - 1)).clip(-reach, reach)
    return (people - known.reference[0]) @ direction / (np.linalg.norm(direction) + 1e-300)


def _calibrated(known: _Known, people: np.ndarray) -> np.ndarray:
    """Correlate each person's deviation from the population with that of the published means.

    Both are standardised, and have the population's leading principal components removed.
    """
    usual = known.usual
    count = len(known.reference)
    spread = known.reference.var(axis=0) if count > 1 else usual * (1 - usual)
    spread = spread + (spread.mean() + 1e-12) * (0.02 + 5 / count if count > 1 else 0.02)
    shift = known.means - usual
    # The part of the squared shift that does not grow with a column's spread is added noise.
    noise = np.linalg.lstsq(np.column_stack([spread, np.ones(len(spread))]), shift**2)[0][1]
    extra = max(noise, 0) * known.size
    scale = 1 / np.sqrt(spread)
    axes = _structure((known.reference - usual) * scale)
    deviations, shift = (
        (x - (x @ axes.T) @ axes) for x in ((people - usual) * scale, shift * scale)
    )
    shift = shift * spread / (spread + extra)
    lengths = np.linalg.norm(deviations, axis=1) * np.linalg.norm(shift) + 1e-300
    return deviations @ shift / lengths * math.sqrt(len(usual))


def _structure(centred: np.ndarray) -> np.ndarray:
    """Find the principal axes whose variance is clearly more than independent columns give."""
    count, width = centred.shape
    values, vectors = np.linalg.eigh(centred @ centred.T if count <= width else centred.T @ centred)
    edge = 1.2 * np.mean(centred**2) * (math.sqrt(count) + math.sqrt(width)) ** 2
    clear = np.flatnonzero(values > edge)[-min(_MOST_COMPONENTS, max(width // 10, 1)) :]
    return (
        vectors[:, clear].T @ centred / np.sqrt(values[clear, None])
        if count <= width
        else vectors[:, clear].T
    )


_TESTS = {
    "calibrated": _calibrated,
    "inner-product": _inner_product,
    "homer": _homer,
    "likelihood-ratio": _likelihood_ratio,
    "robust": _robust,
}


def trace(
    released_means: Any,
    members: Any,
    nonmembers: Any,
    reference: Any,
    method: str = "calibrated",
    *,
    budget: StatedBudget = None,
) -> Risk:
    """Test whether published means reveal who was averaged.

    Args:
        released_means: The published mean of each column.
        members: The people who were averaged, each a row of values from 0 to 1, or NaN.
        nonmembers: Similar people who were not.
        reference: More people from the same population, or just that population's means.
        method: "calibrated", "inner-product", "homer", "likelihood-ratio" or "robust".
        budget: The claim to test, such as `{"epsilon": 1}`.

    Example:
        >>> members, others, reference = np.random.default_rng(0).integers(2, size=(3, 50, 2000))
        >>> hushtab.audit.trace(members.mean(axis=0), members, others, reference).verdict
        'leak found'
    """
    require_choice("method", method, _TESTS)
    groups = {"members": members, "nonmembers": nonmembers, "reference": reference}
    means, arrays = _aligned(released_means, groups)
    if len(means) >= UNIQUE_WIDTH:
        keys = {name: [row.tobytes() for row in people] for name, people in arrays.items()}
        for pair in [
            ("members", "reference"),
            ("members", "nonmembers"),
            ("nonmembers", "reference"),
        ]:
            require_apart(keys[pair[0]], keys[pair[1]], pair, is_unique=True)
    seen = (~np.isnan(arrays["reference"])).sum(axis=0)
    usual = np.where(seen > 0, np.nansum(arrays["reference"], axis=0) / np.maximum(seen, 1), 0.5)
    inside, outside, others = (
        np.where(np.isnan(people), usual, people) for people in arrays.values()
    )
    known = _Known(np.where(np.isnan(means), usual, means), others, len(inside))
    scores = np.split(_TESTS[method](known, np.vstack([inside, outside])), [len(inside)])
    facts: dict[str, Any] = {"columns": len(means)}
    if method == "robust":  # by Hoeffding's inequality, this flags at most 1% of outsiders
        flagged = int((scores[0] > math.sqrt(-2 * math.log(_PROVEN_FPR))).sum())
        facts["past_proven_limit"] = rate_fact(flagged, len(inside))
    drift = _placebo(_TESTS[method], known, inside, outside)
    test = f"Tracing from means ({method})"
    return Risk(*scores, test=test, budget=budget, facts=facts, _drift=drift)


def _placebo(
    test: Callable[[_Known, np.ndarray], np.ndarray],
    known: _Known,
    inside: np.ndarray,
    outside: np.ndarray,
) -> Drift | None:
    """Check that the non-members are a fair control, by a test in which nothing can leak.

    Half of the members are averaged. The other half should then score like the non-members.
    """
    if len(inside) < FEWEST_PEOPLE:
        return None
    averaged, left_out = np.array_split(generator("placebo").permutation(inside), 2)
    half = _Known(averaged.mean(axis=0), known.reference, len(averaged))
    return Drift.found([], (test(half, left_out), test(half, outside)))


def _aligned(means: Any, groups: dict[str, Any]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Check the inputs, and match frames and series by label, and plain arrays by position."""
    labels = None
    for name, people in {"released_means": means, **groups}.items():
        if hasattr(people, "loc"):
            index = people.axes[-1]
            labels = index if labels is None else labels
            if odd := [*set(labels) ^ set(index), *index[index.duplicated()]]:
                raise DataError(
                    f'The labels do not match: "{odd[0]}" is missing or repeated in {name} '
                    "or in another input."
                )
            if name in groups:
                groups[name] = people[labels]
    means = numbers(means, "released_means", [1], gaps=True)
    arrays = {
        name: np.atleast_2d(numbers(given, name, [1, 2], gaps=True))
        for name, given in groups.items()
    }
    for name, people in arrays.items():
        if people.shape[1] != len(means):
            raise DataError(
                f"{name} has {people.shape[1]:,} columns, but there are {len(means):,} released "
                "means."
            )
        if (people < 0).any() or (people > 1).any():
            raise DataError(
                f"{name} has values outside 0 to 1. Scale them; for genotypes, divide by 2."
            )
    return means, arrays


def fingerprinting(
    mechanism: Callable[[np.ndarray], Any],
    rows: int,
    columns: int,
    *,
    budget: StatedBudget = None,
    seed: int | None = None,
) -> Risk:
    """Run a mechanism for means on worst-case data (a Tardos code), and try to trace its rows.

    With many more columns than rows squared, any accurate means give someone away.

    Args:
        mechanism: A function from a matrix of 0 and 1 to an estimate of each column's mean.
        rows: The number of people to simulate.
        columns: The number of values for each.
        budget: The claim to test, such as `{"epsilon": 1}`.
        seed: Fixes the simulated data.

    Example:
        >>> hushtab.audit.fingerprinting(lambda x: x.mean(axis=0), 20, 2000, seed=0).verdict
        'leak found'
    """
    require_count("rows", rows, 1, 10**5)
    require_count("columns", columns, 1, 10**8 // max(rows, 1000))
    rng = generator("fingerprinting code", seed)
    edge = math.asin(math.sqrt(1 / (300 * rows)))
    chances = np.sin(rng.uniform(edge, math.pi / 2 - edge, columns)) ** 2
    people = (rng.random((rows + max(rows, 1000), columns)) < chances).astype(np.int8)
    means = numbers(mechanism(people[:rows].copy()), "The mechanism's answer", [1])
    if len(means) != columns:
        raise DataError(f"The mechanism gave {len(means):,} means for {columns:,} columns.")
    weights = (means.clip(0, 1) - chances) / np.sqrt(chances * (1 - chances))
    scores = np.array([person @ weights for person in people]) - chances @ weights
    facts = {"error_of_means": float(np.abs(means - people[:rows].mean(axis=0)).mean())}
    return Risk(
        scores[:rows], scores[rows:], test="Fingerprinting code", budget=budget, facts=facts
    )
