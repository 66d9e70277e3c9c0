"""Scores of synthetic rows against real ones. Rows are codes[column, row]."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import scipy

from hushtab.audit.seeds import generator

_MOST_TOLD_APART = 20_000  # rows of each kind
_MOST_PAIRS = 300
_RIDGE = 30.0  # in rows; it keeps rare cells from being learned by heart
_SUBSAMPLES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95)
_PAIRS_FOR_SUBSAMPLES = 60


def cells_of(codes: np.ndarray, table: Sequence[int], sizes: Sequence[int]) -> np.ndarray:
    """Give each row's cell in a table."""
    cells = np.zeros(codes.shape[1], np.int64)
    for column in table:
        cells = cells * sizes[column] + codes[column]
    return cells


def distance(
    real: np.ndarray, made: np.ndarray, table: Sequence[int], sizes: Sequence[int]
) -> float:
    """Give the share of the rows that would have to move for two tables to be alike."""
    cells = np.concatenate([cells_of(own, table, sizes) for own in (real, made)])
    if math.prod(sizes[at] for at in table) > len(cells):
        cells = np.unique(cells, return_inverse=True)[1]
    counts = [real.shape[1], made.shape[1]]
    shares = np.repeat([1 / counts[0], -1 / counts[1]], counts)
    return float(np.abs(np.bincount(cells, shares)).sum() / 2)


def equal_subsample(
    real: np.ndarray, made: np.ndarray, tables: Sequence[Sequence[int]], sizes: Sequence[int]
) -> float:
    """Give the share of the real rows that, drawn at random, would match these tables as well."""
    rng = generator("subsamples")
    tables = [tables[at] for at in rng.permutation(len(tables))[:_PAIRS_FOR_SUBSAMPLES]]

    def error(rows: np.ndarray) -> float:
        return float(np.mean([distance(real, rows, table, sizes) for table in tables]))

    counts = np.unique(np.ceil(np.array([0, *_SUBSAMPLES, 1]) * real.shape[1]).clip(1).astype(int))
    errors = [error(real[:, rng.choice(real.shape[1], count, replace=False)]) for count in counts]
    falling = np.minimum.accumulate(errors)
    return float(np.exp(np.interp(-error(made), -falling, np.log(counts))) / real.shape[1])


def propensity(real: np.ndarray, made: np.ndarray, sizes: Sequence[int]) -> dict[str, float]:
    """Train a logit on levels and pairs to tell the kinds apart, and score it on other rows.

    An AUC of 0.5, and a mean squared distance of the chances from a half of 0, mean that it cannot.
    """
    rng = generator("propensity")
    count = min(real.shape[1], made.shape[1], _MOST_TOLD_APART)
    # Without replacement, what the taught rows have too much of, the tested ones would lack.
    both = np.hstack([own[:, rng.choice(own.shape[1], count)] for own in (real, made)])
    is_made = np.repeat([0.0, 1.0], count)
    pairs = list(combinations(range(min(len(sizes), _MOST_PAIRS)), 2))
    tables: list[tuple[int, ...]] = [(at,) for at in range(len(sizes))]
    tables += [pairs[at] for at in rng.permutation(len(pairs))[:_MOST_PAIRS]]
    cells = [np.unique(cells_of(both, own, sizes), return_inverse=True)[1] for own in tables]
    starts = np.cumsum([0, *(own.max() + 1 for own in cells)])
    places = (np.array(cells) + starts[:-1, None]).T.ravel()
    ends = np.arange(0, len(places) + 1, len(tables))
    features = scipy.sparse.csr_array((np.ones(len(places)), places, ends))
    taught, tested = features[::2], features[1::2]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = taught @ weights
        value = (np.logaddexp(0, logits) - is_made[::2] * logits).sum()
        slope = taught.T @ (scipy.special.expit(logits) - is_made[::2])
        return value + _RIDGE * weights @ weights / 2, slope + _RIDGE * weights

    start = np.zeros(features.shape[1])
    fit = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    chances = scipy.special.expit(tested @ fit.x)
    of_made, of_real = (chances[is_made[1::2] == kind] for kind in (1, 0))
    auc = scipy.stats.mannwhitneyu(of_made, of_real).statistic / (len(of_made) * len(of_real))
    return {"auc": float(auc), "pmse": float(np.mean((chances - 0.5) ** 2))}
