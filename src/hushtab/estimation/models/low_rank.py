"""Fitting a mixture of independent yes/no columns (a low-rank tensor) to noisy parities.

With columns coded +1 and -1, a set's parity is the mean of their product. Each component has a mass
and a mean for each column, so its parity is the product of those means. Given all other columns,
one column's means are a small least-squares problem. They are drawn from their posterior, as in
Gibbs sampling, and the last draws are averaged: that escapes poor fits, and does not chase the
noise. The random numbers are fixed, since this is post-processing and adds no privacy.
"""

from dataclasses import dataclass

import numpy as np

from hushtab.kernel.cells.layout import PAD
from hushtab.support import progress
from hushtab.support.compiled import compiled

# The numbers of components to try. A finer list finds a better one, but each is one more fit.
_RANKS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# Sweeps at each rank, and passes over a column's means in each. More mix better, but are slower.
_SWEEPS = 60
_PASSES = 6
# Draws that are averaged. More smooth the model, and make it larger.
_DRAWS = 15
_EFFORT = 4e9  # multiplications in one sweep
# Ranks tried past the best so far. More can get past a poor fit, but take longer.
_PATIENCE = 2


@dataclass(frozen=True, eq=False)
class Noisy:
    """Noisy parities of these sets of columns, as means over the rows, with their variances."""

    subsets: np.ndarray
    values: np.ndarray
    variances: np.ndarray

    def part(self, chosen: np.ndarray) -> "Noisy":
        """Keep only the chosen parities."""
        return Noisy(self.subsets[chosen], self.values[chosen], self.variances[chosen])


@dataclass(frozen=True, eq=False)
class Tensors:
    """A weighted sum of components, in each of which the yes/no columns are independent."""

    means: np.ndarray  # [column, component]
    masses: np.ndarray

    def parities(self, subsets: np.ndarray) -> np.ndarray:
        """Compute the model's mean parity on each set of columns."""
        parts = np.array_split(subsets, len(subsets) // 4096 + 1)
        return np.concatenate([_products(self.means, p, PAD) @ self.masses for p in parts])


@dataclass(frozen=True, eq=False)
class Completed:
    """A fitted model, the rank that was chosen, and how it did on the held-out parities."""

    tensors: Tensors
    rank: int
    excess: np.ndarray  # for each held-out parity: its squared error, less its noise variance


def completed(noisy: Noisy, held_out: np.ndarray, columns: int) -> Completed:
    """Raise the rank while the held-out parities improve, then refit on all of them."""
    rng = np.random.default_rng(0)
    train = noisy.part(~held_out)
    test = noisy.part(held_out)
    entries = np.count_nonzero(noisy.subsets != PAD)
    ranks = [r for r in _RANKS if r <= 2**columns and r**2 * entries <= _EFFORT]
    ranks = ranks if entries > columns else [1]  # single columns say nothing of rank
    state = Tensors(np.zeros((columns, 1)), np.ones(1))
    tried = []
    with progress.step("Fitting, at each rank", len(ranks) + 1) as advance:
        for rank in ranks:
            state, average = _sampled(train, _split(state, rank, rng), _SWEEPS, rng)
            excess = (average.parities(test.subsets) - test.values) ** 2 - test.variances
            misfit = np.mean(
                (average.parities(train.subsets) - train.values) ** 2 / train.variances
            )
            # Parities that were measured are answered too, so a fit that misses them also counts.
            score = (excess / test.variances).sum() + max(misfit - 1, 0) * (len(excess) / 3 + 1)
            tried.append((float(score), state, excess))
            best = min(range(len(tried)), key=lambda at: (tried[at][0], -at))
            advance(1)
            if len(tried) - 1 - best >= _PATIENCE:
                break
        _, state, excess = tried[best]
        return Completed(_sampled(noisy, state, 3 * _SWEEPS, rng)[1], len(state.masses), excess)


def _split(state: Tensors, rank: int, rng: np.random.Generator) -> Tensors:
    """Halve the heaviest components, and push the halves apart."""
    heaviest = np.argsort(-state.masses, kind="stable")[: rank - len(state.masses)]
    means = state.means.copy()
    masses = state.masses.copy()
    push = 0.3 * rng.normal(size=means[:, heaviest].shape)
    masses[heaviest] /= 2
    means[:, heaviest] += push
    means = np.hstack([means, state.means[:, heaviest] - push])
    return Tensors(np.ascontiguousarray(means.clip(-1, 1)), np.append(masses, masses[heaviest]))


def _sampled(
    noisy: Noisy, start: Tensors, sweeps: int, rng: np.random.Generator
) -> tuple[Tensors, Tensors]:
    """Run the sampler. Return its last draw, and the average of draws from the later sweeps."""
    means = start.means.copy()
    masses = start.masses.copy()
    draws = []
    holder, place = np.nonzero(noisy.subsets != PAD)
    column = noisy.subsets[holder, place]
    holders = holder[np.argsort(column, kind="stable")]
    starts = np.append(0, np.cumsum(np.bincount(column, minlength=len(means))))
    scales = 1 / np.sqrt(noisy.variances)
    every = max(1, sweeps // (2 * _DRAWS))
    for sweep in range(sweeps):
        normals = rng.normal(size=(len(means) + 1, _PASSES, len(masses)))
        _sweep(means, masses, noisy.subsets, noisy.values, scales, holders, starts, normals)
        if (sweeps - 1 - sweep) % every == 0:
            draws.append((means.copy(), masses.copy()))
    all_means, all_masses = zip(*draws[-_DRAWS:], strict=True)
    average = Tensors(np.hstack(all_means), np.concatenate(all_masses) / len(all_masses))
    return Tensors(means, masses), average


@compiled()
def _products(means: np.ndarray, subsets: np.ndarray, without: int) -> np.ndarray:
    result = np.ones((len(subsets), means.shape[1]))
    for at in range(len(subsets)):
        for column in subsets[at]:
            if column >= 0 and column != without:
                for component in range(means.shape[1]):
                    result[at, component] *= means[column, component]
    return result


@compiled()
def _sweep(
    means: np.ndarray,
    masses: np.ndarray,
    subsets: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    holders: np.ndarray,
    starts: np.ndarray,
    normals: np.ndarray,
) -> None:
    rank = len(masses)
    for column in range(len(means)):
        containing = holders[starts[column] : starts[column + 1]]
        design = _products(means, subsets[containing], column)
        _redraw(
            means[column],
            design,
            masses,
            values[containing],
            scales[containing],
            normals[column],
            -1.0,
            1.0,
        )
    design = _products(means, subsets, -1)
    _redraw(masses, design, np.ones(rank), values, scales, normals[-1], 0.05 / rank, 1.0)


@compiled()
def _redraw(
    unknowns: np.ndarray,
    design: np.ndarray,
    factors: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    normals: np.ndarray,
    least: float,
    prior: float,
) -> None:
    for row in range(len(design)):
        for at in range(len(unknowns)):
            design[row, at] *= factors[at] * scales[row]
    gram = design.T @ design
    target = design.T @ (values * scales)
    for noise in normals:
        for at in range(len(unknowns)):
            precision = gram[at, at] + prior
            pull = target[at] + gram[at, at] * unknowns[at]
            for other in range(len(unknowns)):
                pull -= gram[at, other] * unknowns[other]
            drawn = pull / precision + noise[at] / np.sqrt(precision)
            unknowns[at] = min(max(drawn, least), 1.0 if least < 0 else np.inf)
