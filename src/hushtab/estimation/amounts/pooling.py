"""Pooling the estimates of tables that measured one value. Each keeps its own intervals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hushtab.estimation.algebra.agreement import agreeing
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.amounts.moments import FIRST, SECOND, SQUARED_WEIGHT, WEIGHT
from hushtab.estimation.amounts.tabulated import Table

_EXACT_IN_ALL = [WEIGHT, FIRST, SQUARED_WEIGHT]


def with_agreeing_estimates(domain: Domain, tables: Sequence[Table]) -> list[Table]:
    """Make tables of one value and filter agree in the sums that they share.

    Only a table that was measured for an sd has exact squares, so no other lends them.
    """
    moments = [table.moments for table in tables if table.moments is not None]
    main = FIRST if tables[0].measured else WEIGHT
    noises = [_even_noise(own.guessed.errors[:, main, main]) for own in moments]
    pooled = agreeing(
        domain, [own.by for own in tables], [own.best[:, _EXACT_IN_ALL] for own in moments], noises
    )
    weight, first, _ = pooled[0].sum(axis=0)
    span = moments[0].low - moments[0].centre, moments[0].high - moments[0].centre
    mean = float(np.clip(first / weight if weight > 0 else 0, *span))

    # Squares about the mean are left alone when the other totals move, since their noise is least.
    def shift(totals: np.ndarray) -> np.ndarray:
        return 2 * mean * totals[:, FIRST] - mean**2 * totals[:, WEIGHT]

    squares = [(own.best[:, SECOND] - shift(own.best))[:, None] for own in moments]
    exact = [at for at, table in enumerate(tables) if table.has_sd]
    agreed = agreeing(
        domain,
        [tables[at].by for at in exact],
        [squares[at] for at in exact],
        [noises[at] for at in exact],
    )
    for at, own in zip(exact, agreed, strict=True):
        squares[at] = own
    bests = [
        np.insert(totals, SECOND, own[:, 0] + shift(totals), axis=1)
        for totals, own in zip(pooled, squares, strict=True)
    ]
    # In the order that a folder stores, so that sums round alike before and after saving.
    return [
        replace(table, moments=replace(own, best=np.ascontiguousarray(best)))
        for table, own, best in zip(tables, moments, bests, strict=True)
    ]


def _even_noise(errors: np.ndarray) -> np.ndarray:
    """Give every cell the table's middle error, but none to a cell that must be empty."""
    return np.where(errors > 0, np.median(errors[errors > 0]), 0)
