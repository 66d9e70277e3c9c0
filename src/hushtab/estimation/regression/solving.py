"""Solving a model's score equations on noisy counts, and the variance of the solution.

To first order, the coefficients move by a weighted sum of the errors in the counts. Those weights
give the sampling variance, as in the usual sandwich, and the variance that the noise adds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from hushtab.errors import HushtabError
from hushtab.estimation.base import critical_value
from hushtab.estimation.regression.design_matrix import DesignMatrix
from hushtab.spec.schema import Family

_MOST_STEPS = 60
_SETTLED = 1e-9
# In log odds: beyond the first, a fit has diverged, and cells beyond the second are the cause.
_DIVERGED = 30
_SATURATED = 9
_MOST_REFITS = 20
_NO_ROW = 100  # a variance this large shows that a coefficient rests on noise, and on no row
# In log odds, the margin beyond which a linear approximation understates the noise. At 1, the count
# behind a coefficient might be zero, so its interval is unbounded.
_NEARLY_LINEAR = 0.5
# The usual correlation of a value's place within its band with its effect on a coefficient. By the
# Cauchy-Schwarz inequality, it sets the allowance for the bias of using bands' means.
_WITHIN_BANDS = 0.04


@dataclass(frozen=True, eq=False)
class NoisyCounts:
    """A table's estimated counts, and their uncertainty.

    `noise` gives the variance of a weighted sum of the counts, for each row of weights. One person
    adds at most `each` to a cell. Unless `is_joint`, the cells cannot be trusted, but only the
    marginals that the score equations use.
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


def fitted(
    design: DesignMatrix, family: Family, evidence: NoisyCounts, moved: Sequence[DesignMatrix]
) -> Fit:
    """Fit a regression to noisy counts, or raise an error that says why it cannot be done.

    Each design in `moved` has one banded column's values a standard deviation above their bands'
    means. They are used to allow for the bias of banding.
    """
    counts = evidence.counts[design.cells]
    kept = np.ones(len(counts), bool)
    problem = _Problem(design, family, evidence, kept)
    require_identified(design)
    unsolved = Fit(*np.full((3, len(design.names)), np.nan))
    if counts.sum() <= 0:
        if problem.is_exact:
            raise HushtabError("The release has too few rows for a model: their count is zero.")
        return unsolved
    if problem.is_exact and evidence.is_joint:
        _require_full_rank(design, counts > 0.5, "No rows tell them apart. Drop or merge them.")
    # Noise can leave a level with fewer than no events. Its cells are then set aside.
    for _ in range(_MOST_REFITS):
        solution, is_settled = problem.solved()
        if is_settled:
            fit = problem.fit(solution, moved)
            return replace(fit, estimates=np.where(_tied(design, kept), np.nan, fit.estimates))
        saturated = kept & problem.saturated(solution)
        kept = kept & ~saturated
        if problem.is_exact:
            raise HushtabError(
                f"The model is separated: {_listed(design, _tied(design, kept))} can predict the "
                "response perfectly for some rows, so the coefficients have no finite value. Drop "
                "those terms, or merge their levels."
            )
        if not saturated.any() or counts[kept].sum() < counts.sum() / 2:
            break
        problem = _Problem(design, family, evidence, kept)
    return unsolved


def _listed(design: DesignMatrix, terms: np.ndarray) -> str:
    names = np.array(design.names)[terms].tolist() or ["its terms"]
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _directions(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find bases for the coefficients that these cells determine, and for those they do not."""
    norms = np.linalg.norm(matrix, axis=0)
    norms[norms == 0] = 1
    sizes, directions = np.linalg.eigh((matrix / norms).T @ (matrix / norms))
    return directions[:, sizes >= 1e-13] / norms[:, None], directions[:, sizes < 1e-13]


def _tied(design: DesignMatrix, kept: np.ndarray) -> np.ndarray:
    """Mark the terms that these cells cannot tell apart."""
    return (np.abs(_directions(design.matrix[kept])[1]) > 1e-4).any(axis=1)


def require_identified(design: DesignMatrix) -> None:
    """Refuse terms that no data could tell apart."""
    _require_full_rank(design, np.ones(len(design.cells), bool), "Drop or merge them.")


def _require_full_rank(design: DesignMatrix, kept: np.ndarray, remedy: str) -> None:
    if (tied := _tied(design, kept)).any():
        raise HushtabError(
            f"The model is singular: it cannot tell apart {_listed(design, tied)}. {remedy}"
        )


def _standardiser(matrix: np.ndarray) -> np.ndarray:
    """Build the matrix that scales numeric terms, and centres them if there is an intercept."""
    is_constant = np.ptp(matrix, axis=0) == 0
    is_dummy = np.isin(matrix, (0, 1)).all(axis=0)
    scales = np.where(is_constant | is_dummy, 1, matrix.std(axis=0))
    change = np.diag(1 / scales)
    for at in np.flatnonzero(is_constant & is_dummy):
        change[at] -= np.where(is_dummy, 0, matrix.mean(axis=0) / scales)
    return change


class _Problem:
    """A regression on the `kept` cells. `_terms` maps its solution to the standardised terms."""

    def __init__(
        self, design: DesignMatrix, family: Family, evidence: NoisyCounts, kept: np.ndarray
    ) -> None:
        self._design = design
        self._evidence = evidence
        self._kept = kept
        self._is_logistic = family == "binomial"
        self._counts = evidence.counts[design.cells] * kept
        self._back = _standardiser(design.matrix)
        standard = design.matrix @ self._back
        self._terms = np.eye(len(self._back)) if kept.all() else _directions(standard[kept])[0]
        self._terms /= np.abs(self._terms).max(axis=0)
        self._matrix = standard @ self._terms
        self.is_exact = self._noise(np.ones((1, len(kept))))[0] < 0.25

    def _noise(self, weights: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(weights), len(self._evidence.counts)))
        spread[:, self._design.cells] = weights * self._kept
        return np.maximum(self._evidence.noise(spread), 0)

    def _means(self, linear: np.ndarray) -> np.ndarray:
        return scipy.special.expit(linear) if self._is_logistic else linear

    def _at(self, solution: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Compute the loss, each cell's residual, and each cell's second derivative."""
        response = self._design.response
        linear = self._matrix @ solution
        means = self._means(linear)
        if self._is_logistic:
            losses, curvatures = np.logaddexp(0, linear) - response * linear, means * (1 - means)
        else:
            losses, curvatures = (response - linear) ** 2 / 2, np.ones(len(linear))
        return self._counts @ losses, response - means, curvatures

    def _hessian(self, curvatures: np.ndarray) -> np.ndarray:
        return (self._matrix.T * self._counts * curvatures) @ self._matrix

    def solved(self) -> tuple[np.ndarray, bool]:
        """Minimise the loss by Newton's method. Return the solution, and whether it converged."""
        solution = np.zeros(self._matrix.shape[1])
        for _ in range(_MOST_STEPS):
            loss, residuals, curvatures = self._at(solution)
            slope = (self._counts * residuals) @ self._matrix
            sizes, directions = np.linalg.eigh(self._hessian(curvatures))
            step = directions @ (slope @ directions / np.maximum(np.abs(sizes), 1e-12))
            if np.abs(step).max() <= _SETTLED * (1 + np.abs(solution).max()):
                least = 1 / _NO_ROW if self._is_logistic and self.is_exact else 0
                return solution, bool(sizes.min() > least)
            if not self._is_logistic and sizes.min() <= 0:
                break
            if self._is_logistic:
                step /= max(1, np.abs(step).max() / 3)
            while self._at(solution + step)[0] > loss + 1e-12 * abs(loss):
                step /= 2
            solution = solution + step
            if self._is_logistic and np.abs(solution).max() > _DIVERGED:
                break
        return solution, False

    def saturated(self, solution: np.ndarray) -> np.ndarray:
        """Mark the cells whose response a logistic fit takes to be certain."""
        return self._is_logistic & (np.abs(self._matrix @ solution) > _SATURATED)

    def fit(self, solution: np.ndarray, moved: Sequence[DesignMatrix]) -> Fit:
        """Work out a solution's coefficients and their variances."""
        loss, residuals, curvatures = self._at(solution)
        counts = self._counts
        inverse = self._terms @ np.linalg.inv(self._hessian(curvatures))
        levers = self._back @ inverse @ self._matrix.T
        each = np.broadcast_to(self._evidence.each, len(self._evidence.counts))[self._design.cells]
        dispersion = 1 if self._is_logistic else max(2 * loss / counts.sum(), 0)
        modelled = levers**2 @ (counts * each * curvatures * dispersion)
        sandwich = (levers * residuals) ** 2 @ (counts * each)
        sampling = sandwich if self._evidence.is_joint else modelled
        # Noise can make the sandwich too small, or even negative.
        sampling = np.maximum(sampling, 0 if self.is_exact else np.maximum(modelled, 0))
        noise = self._noise(levers * residuals)
        if self._is_logistic and not self.is_exact:
            noise *= _stretch(self._noise(inverse @ self._matrix.T * residuals)) ** 2
        for design in moved:
            matrix = design.matrix @ self._back @ self._terms
            others = design.response - self._means(matrix @ solution)
            shifts = self._back @ inverse @ matrix.T * others - levers * residuals
            noise += _WITHIN_BANDS**2 * counts.sum() * np.maximum(shifts**2 @ counts, 0)
        return Fit(self._back @ self._terms @ solution, noise, sampling)


def _stretch(variances: np.ndarray) -> np.ndarray:
    """Return the factor that widens margins in log odds, since a logarithm diverges near zero."""
    margins = np.clip(critical_value(False) * np.sqrt(variances), _NEARLY_LINEAR, 1)
    with np.errstate(divide="ignore"):
        beyond = -np.log((1 - margins) / (1 - _NEARLY_LINEAR))
    return (_NEARLY_LINEAR + beyond) / margins
