"""Counts, sums, means, shares and standard deviations, from a few totals in each cell."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hushtab.inference.amounts.knots import Knots
from hushtab.inference.amounts.slots import Slots

# The totals of a cell, over rows with weight w and value x: w, w x', w x'^2 and w^2. Here x' is x
# less a centre, which keeps the squares exact.
WEIGHT, FIRST, SECOND, SQUARED_WEIGHT = range(4)
_BULK_KURTOSIS = 4.0  # a little above a normal curve's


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
    """totals[cell, total], and errors[cell, total, total] for the first three totals.

    Those give the intervals, and `best` gives the estimates. `shared` is a further error of all
    cells' sum, which they share in proportion to their weight.
    """

    best: np.ndarray
    totals: np.ndarray
    errors: np.ndarray
    shared: np.ndarray
    centre: float
    low: float
    high: float
    kurtosis: float
    is_weighted: bool

    @classmethod
    def of_slots(
        cls, slots: Slots, weights: Knots | None, values: Knots | None, centre: float
    ) -> "Moments":
        """Add up each cell's slots."""
        weight, squared_weight = (np.ones(1),) * 2 if weights is None else weights.powers()
        first, second = (np.zeros(1),) * 2 if values is None else values.powers(centre)
        each = np.ones(len(first))
        pairs = [(weight, each), (weight, first), (weight, second), (squared_weight, each)]
        adds = np.array([np.outer(*pair).ravel() for pair in pairs])
        products = (adds[:3, None] * adds[:3]).reshape(9, -1).T
        cells = len(slots.rows)
        totals = slots.rows.reshape(cells, -1) @ adds.T
        errors = (slots.errors.reshape(cells, -1) @ products).reshape(cells, 3, 3)
        shared = (slots.shared.ravel() @ products).reshape(3, 3)
        low, high = (0.0, 0.0) if values is None else values.scale.knots[0, [0, -1]].tolist()
        kurtosis = _BULK_KURTOSIS
        if values is not None:
            far = np.maximum(weight @ slots.rows.sum(axis=0), 0)
            far[values.core] = 0
            kurtosis += _far_kurtosis(totals.sum(axis=0), first, far)
        best = slots.best.reshape(cells, -1) @ adds.T
        return cls(best, totals, errors, shared, centre, low, high, kurtosis, weights is not None)

    def summed(self, group_of: np.ndarray, groups: int, factors: np.ndarray) -> "Groups":
        """Add up cells into groups, each cell times its factor."""

        def added(values: np.ndarray) -> np.ndarray:
            flat = values.reshape(len(values), -1).T
            sums = np.array([np.bincount(group_of, own, groups) for own in flat])
            return sums.T.reshape(groups, *values.shape[1:])

        weight = np.maximum(self.totals[:, WEIGHT], 0)
        part = added(factors * weight) / max(weight.sum(), 1e-300)
        errors = added(factors[:, None, None] ** 2 * self.errors)
        errors += part[:, None, None] ** 2 * self.shared
        best, totals = (added(factors[:, None] * own) for own in (self.best, self.totals))
        return Groups(replace(self, best=best, totals=totals, errors=errors), self.best.sum(axis=0))


def _far_kurtosis(totals: np.ndarray, first: np.ndarray, far: np.ndarray) -> float:
    if totals[WEIGHT] <= 0:
        return 0.0
    mean = totals[FIRST] / totals[WEIGHT]
    variance = totals[SECOND] / totals[WEIGHT] - mean**2
    if variance <= 0:
        return 0.0
    return float(far @ ((first - mean) ** 2 / variance) ** 2 / totals[WEIGHT])


class Groups:
    """The statistics of some groups. `pooled` has the totals of the whole table."""

    def __init__(self, moments: Moments, pooled: np.ndarray) -> None:
        self._moments = moments
        self._pooled = pooled
        self._weight, self._first, self._second, self._squared_weight = moments.totals.T
        self._weight_error = np.sqrt(moments.errors[:, WEIGHT, WEIGHT])

    def interval(self, kind: str, reading: Reading) -> Interval:
        """Give a statistic's best estimate, in an interval that is stretched to hold it.

        In a group that the rules leave empty, a count or a sum is zero, and the rest are NaN.
        """
        best = Groups(replace(self._moments, totals=self._moments.best), self._pooled)
        estimate = getattr(best, kind)(reading).estimate
        _, low, high = getattr(self, kind)(reading)
        ends = np.array([estimate, np.minimum(low, estimate), np.maximum(high, estimate)])
        ends[:, self._weight_error == 0] = 0 if kind in ("count", "units", "sum") else np.nan
        return Interval(*ends)

    def _variance_of(self, *factors: np.ndarray | float) -> np.ndarray:
        """Give the squared error of a combination of the first three totals."""
        along = np.stack(np.broadcast_arrays(*factors, self._weight)[:3], axis=1)
        return np.maximum(np.einsum("gi,gij,gj->g", along, self._moments.errors, along), 0)

    @property
    def typical_weight(self) -> np.ndarray:
        """Give sum(w^2) / sum(w). The total weight over this is Kish's effective size."""
        if not self._moments.is_weighted:
            return np.ones(len(self._weight))
        overall = abs(self._pooled[SQUARED_WEIGHT]) / max(abs(self._pooled[WEIGHT]), 1e-300)
        is_clear = self._weight > 5 * self._weight_error
        own = self._squared_weight / np.where(is_clear, self._weight, 1)
        return np.where(is_clear, np.maximum(own, overall / 10), overall)

    def _divisor(self, reading: Reading) -> np.ndarray:
        """Give the weight, but no less than noise could make it."""
        return np.maximum(self._weight, reading.z * self._weight_error + 1e-300)

    def _centred_mean(self, reading: Reading) -> np.ndarray:
        """Give the mean. A group that is mostly noise leans towards the whole table's."""
        low, high = self._span
        weight = self._pooled[WEIGHT]
        overall = np.clip(self._pooled[FIRST] / weight if weight > 0 else 0, low, high)
        excess = self._first - overall * self._weight
        return np.clip(overall + excess / self._divisor(reading), low, high)

    @property
    def _span(self) -> tuple[float, float]:
        return self._moments.low - self._moments.centre, self._moments.high - self._moments.centre

    def _spread(self, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
        """Give the variance of the values, and its standard error."""
        mean = self._centred_mean(reading)
        divisor = self._divisor(reading)
        around_mean = self._second - 2 * mean * self._first + mean**2 * self._weight
        variance = np.clip(around_mean / divisor, 0, np.ptp(self._span) ** 2 / 4)
        return variance, np.sqrt(self._variance_of(mean**2 - variance, -2 * mean, 1)) / divisor

    def _sampling_variance(self, reading: Reading) -> np.ndarray:
        """Give the variance of the values for the sampling error, erring high."""
        variance, stderr = self._spread(reading)
        return reading.rows_a_unit * self.typical_weight * (variance + stderr / 2)

    def count(self, reading: Reading) -> Interval:
        """Estimate the rows, or their total weight. It is unbiased, so it can be negative."""
        margin = reading.z * self._weight_error
        interval = Interval(self._weight, self._weight - margin, self._weight + margin)
        return widened_count(interval, reading.rows_a_unit * self.typical_weight)

    def units(self, reading: Reading) -> Interval:
        """Estimate the distinct units. Each is sampled once, however many rows it has."""
        return self.count(replace(reading, rows_a_unit=min(reading.rows_a_unit, 1)))

    def sum(self, reading: Reading) -> Interval:
        """Estimate the sum of the values."""
        centre = self._moments.centre
        estimate = self._first + centre * self._weight
        mean = centre + self._centred_mean(reading)
        each = (
            self._sampling_variance(reading) + reading.rows_a_unit * self.typical_weight * mean**2
        )
        variance = self._variance_of(centre, 1, 0) + each * np.maximum(self._weight, 0)
        margin = reading.z * np.sqrt(variance)
        return Interval(estimate, estimate - margin, estimate + margin)

    def mean(self, reading: Reading) -> Interval:
        """Estimate the mean of the values."""
        return self._ratio(reading, self._sampling_variance(reading))

    def share(self, reading: Reading) -> Interval:
        """Estimate a share. Its sampling error is as if two more rows said yes, and two no."""
        typical = self.typical_weight
        rows = np.maximum(self._weight, 0) / np.maximum(typical, 1e-300)
        share = ((self._moments.centre + self._centred_mean(reading)) * rows + 2) / (rows + 4)
        return self._ratio(reading, reading.rows_a_unit * typical * share * (1 - share))

    def _ratio(self, reading: Reading, sampling_variance: np.ndarray) -> Interval:
        """Keep the means m for which sum(w x) - m sum(w) is near enough zero (Fieller)."""
        estimate = self._centred_mean(reading)
        z = reading.z
        errors = self._moments.errors
        gap = self._first - estimate * self._weight
        own = self._variance_of(-estimate, 1, 0) + sampling_variance * np.maximum(self._weight, 0)
        cross = errors[:, WEIGHT, FIRST] - estimate * errors[:, WEIGHT, WEIGHT]
        a = self._weight**2 - z**2 * errors[:, WEIGHT, WEIGHT]
        b = gap * self._weight - z**2 * cross
        root = np.sqrt(np.maximum(b**2 - a * (gap**2 - z**2 * own), 0))
        is_bounded = (a > 0) & (self._weight > 0)
        a = np.where(is_bounded, a, 1)
        low = np.where(is_bounded, np.minimum((b - root) / a, 0), -np.inf)
        high = np.where(is_bounded, np.maximum((b + root) / a, 0), np.inf)
        ends = self._moments.centre + estimate + np.array([0 * estimate, low, high])
        return Interval(*np.clip(ends, self._moments.low, self._moments.high))

    def sd(self, reading: Reading) -> Interval:
        """Estimate the standard deviation. Without weights it divides by n - 1."""
        variance, stderr = self._spread(reading)
        divisor = self._divisor(reading)
        sampling = (
            reading.rows_a_unit * self.typical_weight * (self._moments.kurtosis - 1) / divisor
        )
        least_weight = np.maximum(1 - reading.z * self._weight_error / divisor, 1e-9)
        margin = reading.z * np.sqrt(stderr**2 + sampling * variance**2) / least_weight
        mean = self.mean(Reading(reading.z))
        off_centre = ((mean.high - mean.low) / 2) ** 2  # a wrong mean adds its error's square
        ends = np.array([variance, variance - margin - off_centre, variance + margin + off_centre])
        if not self._moments.is_weighted:
            ends *= np.where(divisor > 1.5, divisor / np.maximum(divisor - 1, 0.5), 1)
        return Interval(*np.sqrt(np.clip(ends, 0, np.ptp(self._span) ** 2 / 2)))


def widened_count(interval: Interval, each: np.ndarray | float) -> Interval:
    """Add the error of sampling rows independently, each of which adds about `each` to a count."""
    count = np.maximum(interval.estimate, 0)
    skew = 1.96**2 * each / 2
    root = np.sqrt(1.96**2 * each * count + skew**2)
    low = interval.estimate - np.hypot(interval.estimate - interval.low, root - skew)
    high = interval.estimate + np.hypot(interval.high - interval.estimate, root + skew)
    return Interval(interval.estimate, low, high)
