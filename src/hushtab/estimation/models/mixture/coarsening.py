"""Smoothing a column's noisy counts, and merging its levels into coarser groups."""

import numpy as np

from hushtab.estimation.algebra.nonnegative import on_simplex
from hushtab.spec.columns.column import Column

# More groups keep more of a long column's detail, but slow the fit.
_MOST_GROUPS = 2048
# "Other" is no neighbour of the last range, so joining the two counts as this many times the loss.
_KEEP_OTHER_APART = 10


def denoised(column: Column, noisy: np.ndarray, stderr: float, total: float) -> np.ndarray:
    """Turn noisy counts into positive ones with this total, smoothing a long ordered column."""
    counts = noisy.copy()
    declared = len(column.values)
    if column.ordered and declared > 12:
        counts[:declared] = _smoothed(noisy[:declared], stderr)
    counts = on_simplex(counts, total) + min(0.05 * stderr, 0.01 * total / len(counts))
    return counts * (total / counts.sum())


def _smoothed(noisy: np.ndarray, stderr: float) -> np.ndarray:
    """Shrink towards the neighbours, where they predict a level as well as the noise allows."""

    def nearby(values: np.ndarray, kernel: list[float]) -> np.ndarray:
        return np.convolve(values, kernel, "same") / np.convolve(
            np.ones(len(values)), kernel, "same"
        )

    predicted = nearby(noisy, [1, 2, 3, 0, 3, 2, 1])
    surprise = noisy - predicted
    roughness = np.maximum(nearby(surprise**2, [1.0] * 7), surprise**2 / 4)
    return noisy - surprise * np.minimum(0.8, stderr**2 / np.maximum(roughness, 1e-300))


def learnable_groups(column: Column, counts: np.ndarray, least: float) -> np.ndarray:
    """Merge the levels with counts below `least`, and return each level's group."""
    if len(counts) > _MOST_GROUPS:
        least = max(least, 2 * counts.sum() / _MOST_GROUPS)
    small = counts < least
    if not column.ordered:
        return _renumbered(np.where(small, -1, np.arange(len(counts))))
    starts = np.diff((np.cumsum(counts) - counts) // least, prepend=-1) > 0
    starts |= ~small | np.append(True, ~small[:-1])
    starts[len(column.values) :] = True
    return np.cumsum(starts) - 1


def coarser(column: Column, counts: np.ndarray, groups: int) -> np.ndarray:
    """Group levels: into ranges of similar size if ordered, or else the commonest and the rest."""
    if not column.ordered:
        rank = np.argsort(np.argsort(-counts, kind="stable"))
        return _renumbered(np.where(rank < groups - 1, np.arange(len(counts)), -1))
    starts = np.arange(len(counts))
    while len(starts) > groups:
        masses = np.add.reduceat(counts, starts)
        a, b = masses[:-1], masses[1:]
        lost = a * np.log1p(b / a) + b * np.log1p(a / b)  # the entropy that joining them hides
        lost[starts[1:] >= len(column.values)] *= _KEEP_OTHER_APART
        starts = np.delete(starts, lost.argmin() + 1)
    return np.searchsorted(starts, np.arange(len(counts)), side="right") - 1


def _renumbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]
