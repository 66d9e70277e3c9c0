"""Privately finding bounds for real values: a minimum, a maximum, and a cap on a unit's total.

Each comes from a histogram in which a unit counts once, however many rows it has.
"""

import math
from collections.abc import Sequence

import numpy as np

from hushtab import limits
from hushtab.estimation.amounts.bound_choice import FoundBound, found_bound, size_edges
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.conditions import Condition, UnitSize
from hushtab.kernel.cells.layout import Layout, padded, plain_axes
from hushtab.kernel.cells.tallies import STEP, Scale, Tally
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.amounts import TallyRequest
from hushtab.mechanisms.amounts.measuring import tallied
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.statistics.measures import Measure

_EDGES = size_edges(*limits.FOUND_BOUND)


def sought_keys(views: Sequence[CheckedSpec], may_sum_any: bool) -> dict[str, list[str]]:
    """List which of "min", "max" and "max_total" must be found for each real value, by its name.

    A bound on a unit's total is found only if the value might be summed.
    """
    sought: dict[str, list[str]] = {}
    for view in views:
        summed = {t.measure for t in view.tabulations if not t.quantiles and not t.has_sd}
        for at, amount in enumerate(view.amounts):
            if amount.open_ends:
                sought.setdefault(amount.name, list(amount.open_ends))
            is_summed = amount in view.measures and (may_sum_any or amount in summed)
            needs_total = at in view.amounts_of(view.entity) and amount.max_total is None
            if view.privacy.chooses_limit and view.scales_units and is_summed and needs_total:
                sought.setdefault(amount.name, []).append("max_total")
    return sought


def histogram_request(size: UnitSize, cost: Budget) -> TallyRequest:
    """Make the request for a histogram of units' sizes. Its first bin holds those of about zero."""
    scale = Scale(size, np.array([[-math.inf, *_EDGES]]), np.full(len(_EDGES), STEP))
    everyone = Layout(plain_axes([1]), padded([[]]))
    return TallyRequest(everyone, Tally(Condition(), None, scale), cost)


def found_keys(
    curator: Curator, view: CheckedSpec, amount: Measure, keys: Sequence[str], each: Budget
) -> tuple[dict[str, float], bool]:
    """Find some of an amount's "min", "max" and "max_total". Also say if enough units were seen."""

    def bound_on(low: float, high: float, is_largest: bool) -> FoundBound:
        request = histogram_request(UnitSize(amount.value, low, high, is_largest), each)
        noisy, noise = tallied(curator.part(view, each), request, 1)
        return found_bound(_EDGES[1:], noisy.ravel()[1:], noise)

    below = bound_on(-math.inf, 0, True) if "min" in keys else None
    above = bound_on(0, math.inf, True) if "max" in keys else None
    low, high = amount.low, amount.high
    if below is not None:  # a side on which no unit is seen ends at zero
        low = -_rounded_up(below.value) if below.is_seen or high <= 0 else 0
    if above is not None:
        high = _rounded_up(above.value) if above.is_seen or low >= 0 else 0
    if high - low < (room := max(abs(low), abs(high)) / 100):  # the values lie past the stated end
        low, high = (high - room, high) if above is None else (low, low + room)
    found = {"min": low, "max": high}
    is_seen = above is None or above.is_seen or (below is not None and below.is_seen)
    if "max_total" in keys:
        total = bound_on(low, high, False)
        found["max_total"] = _rounded_up(total.value)
        is_seen &= total.is_seen
    return {key: found[key] for key in keys}, is_seen


def _rounded_up(bound: float) -> float:
    """Round up to two significant digits."""
    power = math.floor(math.log10(bound)) - 1
    digits = math.ceil(bound / 10.0**power - 1e-9)
    return digits * 10**power if power >= 0 else digits / 10**-power
