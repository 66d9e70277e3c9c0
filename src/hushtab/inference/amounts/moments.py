"""A few totals in each cell, from which counts, sums, means, shares and sds all follow."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hushtab.inference.amounts.knots import Knots
from hushtab.inference.amounts.slots import Slots

# The totals of a cell, over rows with weight w and value x: w, w x', w x'^2 and w^2. Here x' is x
# less a centre, which keeps the squares exact.
WEIGHT, FIRST, SECOND, SQUARED_WEIGHT = range(4)
_BULK_KURTOSIS = 4.0  # a little above a normal curve's
_CAP_GAIN = 4  # a cap is kept if it divides the noise by this much
_MOST_CAPS = 6


class Interval(NamedTuple):
    """Each group's estimate, and the ends of its 95% interval."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Reading:
    """How intervals are drawn. With `rows_a_unit` they also cover the sampling error."""

    z: float
    rows_a_unit: int = 0  # the most by which rows of one unit can inflate a sampling variance


@dataclass(frozen=True, eq=False)
class Moments:
    """Unbiased totals[cell, total], with errors[cell, total, total] for the first three.

    Those give the intervals, and `best` gives the estimates. `capped[cell, cap, total]` are the
    unbiased totals of values that are clamped at a knot: from above if `sides[cap]` is 1, and from
    below if it is -1. Their errors are `capped_errors[cap]` times that of the cell's weight.

    A folder of format 2 has no caps and no `best_errors`. It has `shared`, a further error of all
    cells' sum, which they share in proportion to their weight.
    """

    best: np.ndarray
    totals: np.ndarray
    errors: np.ndarray
    centre: float
    low: float
    high: float
    kurtosis: float = _BULK_KURTOSIS
    is_weighted: bool = False
    is_laplace: bool = False
    best_errors: np.ndarray | None = None
    capped: np.ndarray | None = None
    capped_errors: np.ndarray | None = None
    sides: np.ndarray | None = None
    shared: np.ndarray | None = None

    @classmethod
    def of_slots(
        cls,
        slots: Slots,
        weights: Knots | None,
        values: Knots | None,
        centre: float,
        is_laplace: bool,
    ) -> "Moments":
        """Add up each cell's slots."""
        adds = _adds(weights, values, centre)
        measured, best, best_errors = (
            own.reshape(len(own), -1) for own in (slots.measured, slots.best, slots.best_errors)
        )
        best_totals = best @ adds.T
        totals = measured @ adds.T
        totals[:, SQUARED_WEIGHT] = best_totals[:, SQUARED_WEIGHT]  # only for sampling errors
        covariance = adds[:3] @ adds[:3].T
        products = (adds[:3, None] * adds[:3]).reshape(9, -1).T
        capped, sides = _caps(weights, values, centre)
        low, high = (0.0, 0.0) if values is None else values.scale.knots[0, [0, -1]].tolist()
        kurtosis = _BULK_KURTOSIS
        if values is not None:
            weight = np.ones(1) if weights is None else weights.powers()[0]
            far = np.maximum(weight @ slots.best.sum(axis=0), 0)
            far[values.core] = 0
            kurtosis += _far_kurtosis(best_totals.sum(axis=0), values.powers(centre)[0], far)
        return cls(
            best=best_totals,
            totals=totals,
            errors=slots.variances[:, None, None] * covariance,
            centre=centre,
            low=low,
            high=high,
            kurtosis=kurtosis,
            is_weighted=weights is not None,
            is_laplace=is_laplace,
            best_errors=(best_errors @ products).reshape(-1, 3, 3),
            capped=np.tensordot(measured, capped, (1, 2)),
            capped_errors=capped @ capped.transpose(0, 2, 1) / covariance[WEIGHT, WEIGHT],
            sides=sides,
        )

    @property
    def guessed(self) -> "Moments":
        """Give the best guesses in the place of the unbiased totals."""
        errors = self.errors if self.best_errors is None else self.best_errors
        return replace(self, totals=self.best, errors=errors)

    def capped_at(self, cap: int) -> "Moments":
        """Give one cap's totals in the place of the unbiased ones."""
        assert self.capped is not None
        assert self.capped_errors is not None
        totals = np.column_stack([self.capped[:, cap], self.totals[:, SQUARED_WEIGHT]])
        errors = self.errors[:, WEIGHT, WEIGHT, None, None] * self.capped_errors[cap]
        return replace(self, totals=totals, errors=errors)

    def summed(self, group_of: np.ndarray, groups: int, factors: np.ndarray) -> "Moments":
        """Add up cells into groups, each cell times its factor."""

        def added(values: np.ndarray, power: int = 1) -> np.ndarray:
            flat = values.reshape(len(values), values[0].size).T * factors**power
            sums = np.array([np.bincount(group_of, own, groups) for own in flat])
            return sums.T.reshape(groups, *values.shape[1:])

        errors = added(self.errors, 2)
        if self.shared is not None:
            weight = np.maximum(self.totals[:, WEIGHT], 0)
            errors += (added(weight) / max(weight.sum(), 1e-300))[:, None, None] ** 2 * self.shared
        return replace(
            self,
            best=added(self.best),
            totals=added(self.totals),
            errors=errors,
            best_errors=None if self.best_errors is None else added(self.best_errors, 2),
            capped=None if self.capped is None else added(self.capped),
        )


def _adds(weights: Knots | None, values: Knots | None, centre: float) -> np.ndarray:
    """Give what a row in a slot adds to each total, by [total, slot]."""
    weight, squared_weight = (np.ones(1),) * 2 if weights is None else weights.powers()
    first, second = (np.zeros(1),) * 2 if values is None else values.powers(centre)
    each = np.ones(len(first))
    pairs = [(weight, each), (weight, first), (weight, second), (squared_weight, each)]
    return np.array([np.outer(*pair).ravel() for pair in pairs])


def _caps(
    weights: Knots | None, values: Knots | None, centre: float
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the knots at which a cap cuts the noise. Give adds[cap, total, slot], and the sides.

    With no values, it is the weights that are capped. The choice uses no measured slot.
    """
    uncapped = _adds(weights, values, centre)[:3]
    knots, total = (weights, WEIGHT) if values is None else (values, FIRST)
    found = []
    for side, capped in [] if knots is None else knots.capped():
        adds = _adds(capped, None, centre) if values is None else _adds(weights, capped, centre)
        if _CAP_GAIN * np.linalg.norm(adds[total]) < np.linalg.norm(uncapped[total]):
            found.append((side, adds[:3]))
    kept = np.linspace(0, len(found) - 1, min(len(found), _MOST_CAPS)).round().astype(int)
    adds = np.array([found[at][1] for at in kept]).reshape(len(kept), *uncapped.shape)
    return adds, np.array([found[at][0] for at in kept], float)


def _far_kurtosis(totals: np.ndarray, first: np.ndarray, far: np.ndarray) -> float:
    if totals[WEIGHT] <= 0:
        return 0.0
    mean = totals[FIRST] / totals[WEIGHT]
    variance = totals[SECOND] / totals[WEIGHT] - mean**2
    if variance <= 0:
        return 0.0
    return float(far @ ((first - mean) ** 2 / variance) ** 2 / totals[WEIGHT])
