"""Quantiles, by the exponential mechanism, and a mean that quantiles keep safe from outliers."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy import sparse

from hushtab.cells.layout import Layout, padded
from hushtab.core.curator import Curator
from hushtab.core.requests.linear import Linear, LinearRequest, Quantile
from hushtab.mechanisms.common.base import Problem

_FENCE = 6  # interquartile ranges beyond the quartiles
_FOR_QUARTILES, _FOR_SUM, _FOR_COUNT = Fraction(3, 10), Fraction(6, 10), Fraction(1, 10)


def quantile_levels(
    curator: Curator, problem: Problem, column: int, shares: Sequence[Fraction], cost: Fraction
) -> list[int]:
    """The level at each share, in an order that agrees with theirs."""
    table, declared = (
        Layout(problem.domain.columns, padded([[column]])),
        problem.spec.columns[column].values,
    )
    each = cost / len(shares)
    levels = sorted(
        curator.select(Quantile(table, len(declared), s, each, problem.is_pure)) for s in shares
    )
    return [levels[sorted(shares).index(share)] for share in shares]


def fenced_mean(curator: Curator, problem: Problem, column: int, values: np.ndarray) -> float:
    """The mean of the values inside private fences. Its noise follows them, not the bounds."""
    quartiles = [Fraction(1, 4), Fraction(3, 4)]
    low, high = sorted(
        values[
            quantile_levels(curator, problem, column, quartiles, problem.budget * _FOR_QUARTILES)
        ]
    )
    if low == high:  # most values are equal, so the quartiles say nothing of the rest
        low, high = values.min(), values.max()
    reach = _FENCE * (high - low)
    inside = (values >= low - reach) & (values <= high + reach)
    table = Layout(problem.domain.columns, padded([[column]]))

    def measured(weights: np.ndarray, share: Fraction) -> float:
        row = sparse.csr_array(
            np.append(weights, [0] * (table.cells - len(weights)))[None].astype(np.int64)
        )
        query = LinearRequest(Linear(table, row), problem.budget * share, problem.is_pure)
        return float(curator.measure(query).values[0])

    middle = (values[inside].min() + values[inside].max()) // 2
    mean = middle + measured((values - middle) * inside, _FOR_SUM) / max(
        measured(inside, _FOR_COUNT), 1
    )
    return float(np.clip(mean, values[inside].min(), values[inside].max()))
