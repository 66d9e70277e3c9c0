"""Errors that no mechanism of a given kind can beat. docs/floors.md derives each.

These lower bounds are called floors. Every function gives a total squared error, in expectation, on
the worst data set. It counts units: with max_rows = r, the caller divides the rows by r and
multiplies the result by r^2.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hushtab.kernel.guarantee import Guarantee
from hushtab.mechanisms.common.problem import Problem
from hushtab.planning.spectrum import Spectrum

MATRIX = "matrix"
_TRIVIAL = 0.5  # counts


@dataclass(frozen=True)
class Floor:
    """A lower bound on the RMSE of every mechanism in the class that `covers` describes."""

    name: str
    rmse: float
    covers: str
    note: str


def unbiased(spectrum: Spectrum, rho: float, nuclear: float = 0) -> float:
    """Give the least total variance of any unbiased mechanism that is rho-zCDP."""
    return max(nuclear, _nuclear(spectrum)) * math.exp(-2 * rho) / -math.expm1(-2 * rho)


def _nuclear(spectrum: Spectrum) -> float:
    return float(spectrum.copies @ np.sqrt(spectrum.lengths * spectrum.dimensions)) ** 2


def reconstruction(spectrum: Spectrum, guarantee: Guarantee, units: int) -> float:
    """Bound the squared error from below by a reconstruction argument.

    Let each of some random records be present k times or not at all. Privacy hides which, so the
    answers must be off by about what those records add.
    """
    if not len(spectrum.lengths):
        return 0.0
    order = np.argsort(spectrum.lengths / spectrum.dimensions)  # parts that are spread most thinly
    each = (spectrum.copies * spectrum.lengths)[order]
    steps = np.flatnonzero(np.diff((spectrum.lengths / spectrum.dimensions)[order], append=np.inf))
    last = steps[-_some_of(len(steps))]
    a = np.cumsum(each)[last, None]
    b = np.cumsum(each * (spectrum.lengths / spectrum.dimensions)[order])[last, None]
    best = 0.0
    for k in _some_of(units).tolist():
        hidden = _hidden(guarantee, k)
        records = _some_of(units // k).astype(float)
        left = hidden * a - np.sqrt((records - 1) * b * hidden * (1 - hidden))
        best = max(best, float((k**2 * records / 4 * left).max()))
    return best


def _hidden(guarantee: Guarantee, k: int) -> float:
    """Bound from below the share of a secret coin flip's variance that a release leaves.

    The flip decides whether k units are in the data.
    """
    if guarantee.epsilon is None:
        assert guarantee.rho is not None
        return 2 / (1 + math.exp(min(2 * guarantee.rho * k**2, 700)))
    if k * guarantee.epsilon > 100:
        return 0.0
    delta = guarantee.delta * math.expm1(k * guarantee.epsilon) / math.expm1(guarantee.epsilon)
    return max(0, 1 - delta) / math.cosh(k * guarantee.epsilon / 2) ** 2


def fingerprinting(spectrum: Spectrum, guarantee: Guarantee, units: int) -> float:
    """Bound the squared error from below by a fingerprinting argument.

    Accurate means of many columns would correlate with the rows more than privacy allows.
    """
    d, weight = _columns(spectrum)
    n = _some_of(units).astype(float)
    if guarantee.epsilon is None:
        assert guarantee.rho is not None
        allowed = math.sqrt(math.expm1(min(2 * guarantee.rho, 100))) * np.sqrt(2 * d / 3)
    else:
        allowed = (
            math.sinh(min(guarantee.epsilon, 100)) * np.sqrt(2 * d / 3) + 4 * guarantee.delta * d
        )
    spread = np.sqrt((n + 2) / (3 * n))
    error = np.maximum(spread - allowed * (n + 2) / (2 * d * spread), 0)
    return float((weight * d * (n * error) ** 2).max(initial=0))


def packing(spectrum: Spectrum, epsilon: float, units: int) -> float:
    """Bound the squared error from below under pure DP, by a packing argument.

    The release can reveal only k epsilon nats about a secret record that is present k times.
    """
    d, weight = _columns(spectrum)
    k = np.clip(np.round(d / (3 * epsilon)), 1, units)
    return float((weight * k**2 * (d - 2 * k * epsilon)).max(initial=0))


def _columns(spectrum: Spectrum) -> tuple[np.ndarray, np.ndarray]:
    """List choices of how many of the heaviest columns to use, and the least weight in each."""
    weights = np.sort(spectrum.columns)[::-1]
    last = np.flatnonzero(np.diff(weights, append=-1))
    return last[:, None] + 1.0, weights[last, None]


def _some_of(most: int) -> np.ndarray:
    """Whole numbers from 1 to `most`, spaced ever wider."""
    return np.unique(np.geomspace(1, most, 120).round().astype(np.int64).clip(1, most))


def class_of(problem: Problem) -> tuple[Guarantee, str]:
    """Find the privacy guarantee that the bounds for biased mechanisms assume, and its name."""
    guarantee = problem.guarantee
    if guarantee.epsilon is None:
        return guarantee, zcdp_of(problem)
    name = f"({guarantee.epsilon:g}, {guarantee.delta:g})-DP"
    if problem.budget.is_pure:
        name = f"{guarantee.epsilon:.4g}-DP"
    return replace(guarantee, rho=None), name


def zcdp_of(problem: Problem) -> str:
    """Name the guarantee that the floor for unbiased mechanisms assumes."""
    return f"{float(problem.budget.rho):.4g}-zCDP"


def floors_of(
    problem: Problem, spectrum: Spectrum, cells: float, rows: int | None, nuclear: float = 0
) -> list[Floor]:
    """List the lower bounds on error that apply, each as an RMSE over `cells` answers.

    The first is for unbiased mechanisms with the same rho. An (epsilon, delta) budget also admits
    mechanisms with a larger rho, which it does not cover. Given the `nuclear` floor of some
    queries, the second is for matrix mechanisms. The rest need `rows`.
    """
    privacy = problem.spec.privacy

    def rmse_of(total: float) -> float:
        return privacy.max_rows * math.sqrt(total / cells)

    note = "at any size"
    if privacy.epsilon is not None and privacy.delta:
        note += "; not proved for all (epsilon, delta)-DP"
    rho = float(problem.budget.rho)
    least = rmse_of(unbiased(spectrum, rho, nuclear))
    found = [Floor("unbiased", least, f"every unbiased {zcdp_of(problem)} mechanism", note)]
    if nuclear and not problem.budget.is_pure:
        covers = f"every {zcdp_of(problem)} matrix mechanism"
        note = "linear measurements, Gaussian noise, unbiased answers"
        total = max(nuclear, _nuclear(spectrum)) / (2 * rho)
        found.append(Floor(MATRIX, rmse_of(total), covers, note))
    if rows is None or not (units := rows // privacy.max_rows):
        return found
    guarantee, covered = class_of(problem)
    squares = {
        "reconstruction": reconstruction(spectrum, guarantee, units),
        "fingerprinting": fingerprinting(spectrum, guarantee, units),
    }
    if problem.budget.is_pure:
        squares["packing"] = packing(spectrum, float(problem.budget.amount), units)
    for name, total in squares.items():
        rmse = rmse_of(total)
        note = (
            "trivial here" if rmse < _TRIVIAL else f"on the worst data set of up to {rows:,} rows"
        )
        found.append(Floor(name, rmse, f"every {covered} mechanism", note))
    return found
