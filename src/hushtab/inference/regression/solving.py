"""Solving a model's score equations on noisy counts, and the variance of the solution.

To first order, the coefficients move by a weighted sum of the errors in the counts. Those weights
give the sampling variance, as in the usual sandwich, and the variance that the noise adds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from hushtab.errors import HushtabError
from hushtab.inference.base import critical_value
from hushtab.inference.regression.design import Design
from hushtab.spec.schema import Family

_TOO_NOISY = (
    "The noise leaves this model with no solution: it may be separated. Use fewer terms or coarser "
    "levels, or list the formula under [[models]] and release with more budget."
)
_MOST_STEPS = 60
_SETTLED = 1e-9
_NO_ROW = 100  # a variance that shows a coefficient to rest on a trace of noise, and on no row
_SATURATED = 30  # log odds
# Where noise leaves no solution, a ridge holds the coefficients of standardised terms. A term that
# moves by more than this many standard errors when the ridge is halved is set by the ridge alone.
_RIDGE = 0.01
_UNMOVED = 0.25
# In log odds, the noise margin past which the first order understates the noise. At 1, the count
# behind a coefficient might be zero, so its interval has no end.
_NEARLY_LINEAR = 0.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """A table's estimated counts, and how wrong they may be.

    `noise` gives the variance of a weighted sum of the counts, for each row of weights. A sampled
    unit adds up to `each` to a cell. Unless it `is_joint`, only the marginals that the score
    equations use are right.
    """

    counts: np.ndarray
    noise: Callable[[np.ndarray], np.ndarray]
    each: np.ndarray | float
    is_joint: bool = True


@dataclass(frozen=True, eq=False)
class Fit:
    """Coefficients, and their variances from noise and from sampling. NaN if undetermined."""

    estimates: np.ndarray
    noise: np.ndarray
    sampling: np.ndarray


def fitted(design: Design, family: Family, evidence: Evidence) -> Fit:
    """Fit a model, or say why the counts cannot."""
    counts = evidence.counts[design.cells]
    if counts.sum() <= 0:
        raise HushtabError("The release has too few rows for a model: their noisy count is zero.")
    _require_full_rank(design, np.ones(len(counts)), "Drop or merge them.")
    problem = _Problem(design, family, evidence)
    if problem.is_exact:
        _require_full_rank(design, np.round(counts), "No rows tell them apart. Drop or merge them.")
    if (fit := problem.fit(0)) is not None:
        return fit
    ridge = max(_RIDGE * problem.stderr, 1e-4)
    firm, loose = problem.fit(2 * ridge), problem.fit(ridge)
    if firm is None or loose is None:
        raise HushtabError(_TOO_NOISY)
    moved = np.abs(loose.estimates - firm.estimates)
    is_open = (moved > _UNMOVED * np.sqrt(loose.noise + loose.sampling + 1e-300)) | (moved > 1)
    if is_open.all() and not problem.is_exact:
        raise HushtabError(_TOO_NOISY)
    if problem.is_exact:
        worst = np.argsort(-moved * design.matrix.std(axis=0))[: max(is_open.sum(), 1)]
        raise HushtabError(
            f"The model is separated: {_listed(design, worst)} can predict the response "
            "perfectly for some rows, so the coefficients have no finite value. Drop those terms, "
            "or merge their levels."
        )
    return Fit(np.where(is_open, np.nan, loose.estimates), loose.noise, loose.sampling)


def _listed(design: Design, terms: np.ndarray) -> str:
    names = [design.names[at] for at in terms]
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _require_full_rank(design: Design, weights: np.ndarray, remedy: str) -> None:
    matrix = design.matrix[weights > 0]
    matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    sizes, directions = np.linalg.eigh(matrix.T @ matrix)
    tied = np.flatnonzero((np.abs(directions[:, sizes < 1e-13]) > 1e-4).any(axis=1))
    if len(tied):
        raise HushtabError(
            f"The model is singular: it cannot tell apart {_listed(design, tied)}. {remedy}"
        )


class _Problem:
    """A model on standardised terms, which `_back` turns into the formula's own."""

    def __init__(self, design: Design, family: Family, evidence: Evidence) -> None:
        self._design = design
        self._evidence = evidence
        self._is_logistic = family == "binomial"
        self._counts = evidence.counts[design.cells]
        matrix = design.matrix
        is_constant = np.ptp(matrix, axis=0) == 0
        is_dummy = np.isin(matrix, (0, 1)).all(axis=0)
        scales = np.where(is_constant | is_dummy, 1, matrix.std(axis=0))
        self._back = np.diag(1 / scales)
        for at in np.flatnonzero(is_constant & is_dummy):
            self._back[at] -= np.where(is_dummy, 0, matrix.mean(axis=0) / scales)
        self._matrix = matrix @ self._back
        self.stderr = float(np.sqrt(self._noise(np.ones((1, len(matrix))))[0]))
        self.is_exact = self.stderr < 0.5

    def _noise(self, weights: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(weights), len(self._evidence.counts)))
        spread[:, self._design.cells] = weights
        return np.maximum(self._evidence.noise(spread), 0)

    def _terms(self, solution: np.ndarray, ridge: float) -> tuple[float, np.ndarray, np.ndarray]:
        """Give the loss, each cell's residual, and each cell's curvature."""
        response = self._design.response
        linear = self._matrix @ solution
        if self._is_logistic:
            means = scipy.special.expit(linear)
            losses, curvatures = np.logaddexp(0, linear) - response * linear, means * (1 - means)
        else:
            means = linear
            losses, curvatures = (response - linear) ** 2 / 2, np.ones(len(linear))
        return self._counts @ losses + ridge * solution @ solution / 2, response - means, curvatures

    def _hessian(self, weights: np.ndarray, ridge: float) -> np.ndarray:
        return (self._matrix.T * weights) @ self._matrix + ridge * np.eye(self._matrix.shape[1])

    def _solved(self, ridge: float) -> np.ndarray | None:
        """Go down to the nearest minimum by Newton's method. Negative counts may leave none."""
        solution = np.zeros(self._matrix.shape[1])
        for _ in range(_MOST_STEPS * (5 if ridge else 1)):
            loss, residuals, curvatures = self._terms(solution, ridge)
            slope = (self._counts * residuals) @ self._matrix - ridge * solution
            sizes, directions = np.linalg.eigh(self._hessian(self._counts * curvatures, ridge))
            step = directions @ (slope @ directions / np.maximum(np.abs(sizes), 1e-12))
            if np.abs(step).max() <= _SETTLED * (1 + np.abs(solution).max()):
                return solution if sizes.min() > 0 else None
            if self._is_logistic:
                step /= max(1, np.abs(step).max() / 3)
            while self._terms(solution + step, ridge)[0] > loss + 1e-12 * abs(loss):
                step /= 2
            solution = solution + step
            if self._is_logistic and not ridge and np.abs(solution).max() > _SATURATED:
                break
        return None

    def fit(self, ridge: float) -> Fit | None:
        """Solve, and work out the variances."""
        solution = self._solved(ridge)
        if solution is None:
            return None
        loss, residuals, curvatures = self._terms(solution, ridge)
        counts = self._counts
        inverse = np.linalg.inv(self._hessian(counts * curvatures, ridge))
        if self._is_logistic and self.is_exact and not ridge and inverse.max() > _NO_ROW:
            return None
        levers = self._back @ inverse @ self._matrix.T
        each = np.broadcast_to(self._evidence.each, len(self._evidence.counts))[self._design.cells]
        dispersion = 1 if self._is_logistic else max(2 * loss / counts.sum(), 0)
        modelled = levers**2 @ (counts * each * curvatures * dispersion)
        sampling = (
            (levers * residuals) ** 2 @ (counts * each) if self._evidence.is_joint else modelled
        )
        # Noise can make the sandwich too small, or even negative.
        sampling = np.maximum(sampling, 0 if self.is_exact else np.maximum(modelled, 0))
        noise = self._noise(levers * residuals)
        if self._is_logistic and not self.is_exact:
            noise *= _stretch(self._noise(inverse @ self._matrix.T * residuals)) ** 2
        return Fit(self._back @ solution, noise, sampling)


def _stretch(variances: np.ndarray) -> np.ndarray:
    """Say how far to widen noise margins in log odds, since a logarithm runs away near zero."""
    margins = np.clip(critical_value(False) * np.sqrt(variances), _NEARLY_LINEAR, 1)
    with np.errstate(divide="ignore"):
        beyond = -np.log((1 - margins) / (1 - _NEARLY_LINEAR))
    return (_NEARLY_LINEAR + beyond) / margins
