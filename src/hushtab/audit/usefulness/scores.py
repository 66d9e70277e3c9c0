"""Scores of synthetic rows against real ones. Rows are codes[column, row]."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import scipy

from hushtab.audit.seeds import generator

_MOST_TOLD_APART = 20_000  # rows of each kind
_MOST_PAIRS = 300
_RIDGE = 30.0  # a penalty, in rows, that keeps rare cells from being overfitted
_SUBSAMPLES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95)
_PAIRS_FOR_SUBSAMPLES = 60


def cells_of(codes: np.ndarray, table: Sequence[int], sizes: Sequence[int]) -> np.ndarray:
    """Find each row's cell in the table of these columns, as a flat index."""
    cells = np.zeros(codes.shape[1], np.int64)
    for column in table:
        cells = cells * sizes[column] + codes[column]
    return cells


def distance(
    real: np.ndarray, synthetic: np.ndarray, table: Sequence[int], sizes: Sequence[int]
) -> float:
    """Compute the total variation distance between real and synthetic rows, in one table."""
    cells = np.concatenate([cells_of(codes, table, sizes) for codes in (real, synthetic)])
    if math.prod(sizes[at] for at in table) > len(cells):
        cells = np.unique(cells, return_inverse=True)[1]
    counts = [real.shape[1], synthetic.shape[1]]
    shares = np.repeat([1 / counts[0], -1 / counts[1]], counts)
    return float(np.abs(np.bincount(cells, shares)).sum() / 2)


def equal_subsample(
    real: np.ndarray, synthetic: np.ndarray, tables: Sequence[Sequence[int]], sizes: Sequence[int]
) -> float:
    """Find what share of the real rows, drawn at random, is as accurate as the synthetic rows."""
    rng = generator("subsamples")
    tables = [tables[at] for at in rng.permutation(len(tables))[:_PAIRS_FOR_SUBSAMPLES]]

    def error(rows: np.ndarray) -> float:
        return float(np.mean([distance(real, rows, table, sizes) for table in tables]))

    counts = np.unique(np.ceil(np.array([0, *_SUBSAMPLES, 1]) * real.shape[1]).clip(1).astype(int))
    errors = [error(real[:, rng.choice(real.shape[1], count, replace=False)]) for count in counts]
    falling = np.minimum.accumulate(errors)
    return float(np.exp(np.interp(-error(synthetic), -falling, np.log(counts))) / real.shape[1])


def propensity(real: np.ndarray, synthetic: np.ndarray, sizes: Sequence[int]) -> dict[str, float]:
    """Score how well a logistic regression tells synthetic rows from real ones, on held-out rows.

    Its features are single columns and pairs. If it cannot tell, `auc` is 0.5 and `pmse` (the mean
    squared distance of its probabilities from a half) is 0.
    """
    rng = generator("propensity")
    count = min(real.shape[1], synthetic.shape[1], _MOST_TOLD_APART)
    # Sample with replacement. Otherwise a surplus in the training half would be a shortage in the
    # test half.
    both = np.hstack([codes[:, rng.choice(codes.shape[1], count)] for codes in (real, synthetic)])
    is_made = np.repeat([0.0, 1.0], count)
    pairs = list(combinations(range(min(len(sizes), _MOST_PAIRS)), 2))
    tables: list[tuple[int, ...]] = [(at,) for at in range(len(sizes))]
    tables += [pairs[at] for at in rng.permutation(len(pairs))[:_MOST_PAIRS]]
    cells = [np.unique(cells_of(both, table, sizes), return_inverse=True)[1] for table in tables]
    starts = np.cumsum([0, *(indices.max() + 1 for indices in cells)])
    places = (np.array(cells) + starts[:-1, None]).T.ravel()
    ends = np.arange(0, len(places) + 1, len(tables))
    features = scipy.sparse.csr_array((np.ones(len(places)), places, ends))
    training, tested = features[::2], features[1::2]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = training @ weights
        value = (np.logaddexp(0, logits) - is_made[::2] * logits).sum()
        slope = training.T @ (scipy.special.expit(logits) - is_made[::2])
        return value + _RIDGE * weights @ weights / 2, slope + _RIDGE * weights

    start = np.zeros(features.shape[1])
    fit = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    chances = scipy.special.expit(tested @ fit.x)
    of_made, of_real = (chances[is_made[1::2] == kind] for kind in (1, 0))
    auc = scipy.stats.mannwhitneyu(of_made, of_real).statistic / (len(of_made) * len(of_real))
    return {"auc": float(auc), "pmse": float(np.mean((chances - 0.5) ** 2))}
