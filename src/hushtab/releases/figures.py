"""A query's figures and their 95% intervals, from its totals, and the frame that holds them."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hushtab.estimation.base import Totals
from hushtab.releases import tidy
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Categories
from hushtab.spec.sql.selects import Figure, Select
from hushtab.spec.sql.statements import Statement
from hushtab.spec.statistics.measures import numbers_of
from hushtab.spec.text import as_text

if TYPE_CHECKING:
    import pandas as pd

Numbers = dict[str, np.ndarray]  # `count`, `low`, `high` and the like, for each group
_SURELY = 6  # standard errors


def of_totals(
    statement: Statement, totals: Totals, z: float, is_unbiased: bool, is_weighted: bool = False
) -> Numbers:
    """Give each group's figure and 95% interval, and its standard error if it is unbiased."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(statement.totals) == 1:
            figures = _of_total(totals, z)
        else:
            figures = _of_ratio(totals, z, statement)
            if not is_weighted:
                # The divisor is a whole number. Where that is surely zero, SQL gives NULL.
                reach = np.abs(totals.unbiased[1]) + _SURELY * np.sqrt(totals.covariances[1, 1])
                figures["count"] = np.where(reach < 0.5, np.nan, figures["count"])
    if not is_unbiased:
        del figures["stderr"]
        if totals.margins is None:
            _stretch_to_hold(figures, statement)
    return {name: figure * statement.factor for name, figure in figures.items()}


def kept_rows(spec: CheckedSpec, select: Select, figures: Mapping[Figure, Numbers]) -> np.ndarray:
    """Give the groups that a query keeps, in its order."""
    shape = [spec.sizes[at] for at in select.groups]
    rows = np.arange(math.prod(shape))
    if select.order:
        levels = dict(
            zip(select.groups, np.indices(shape).reshape(len(shape), len(rows)), strict=True)
        )
        keys = []
        for key in reversed(select.order):
            if isinstance(key.item, Figure):
                values = figures[key.item]["count"]
            else:
                values = _ranks(spec.columns[key.item])[levels[key.item]]
            keys += [-values if key.descending else values, np.isnan(values) != key.nulls_first]
        rows = np.lexsort(keys)
    if select.having is not None:
        passes = select.having.holds(lambda figure: figures[figure]["count"])
        rows = rows[np.broadcast_to(passes, len(rows))[rows]]
    return rows[select.kept]


def _ranks(column: Column) -> np.ndarray:
    """Give each level's place in ORDER BY, or NaN for NULL. `other` follows the listed values."""
    ranks = np.arange(column.size, dtype=float)
    if isinstance(column.kind, Categories) and not column.ordered:
        numbers = numbers_of(column)
        values = np.array([*map(as_text, column.values)]) if numbers is None else numbers
        ranks[: len(values)] = np.argsort(np.argsort(values, kind="stable"))
    ranks[column.non_null :] = np.nan
    return ranks


def frame(
    spec: CheckedSpec, select: Select, figures: Mapping[Figure, Numbers], **more: np.ndarray
) -> "pd.DataFrame":
    """Give a query's rows. One figure is called `count`; several go by their own names."""
    numbers = figures[select.shown[0]]
    if len(select.shown) > 1:
        numbers = {
            own.name if key == "count" else f"{own.name}_{key}": values
            for own in select.shown
            for key, values in figures[own].items()
            if key != "stderr"
        }
    whole = tidy.frame([spec.columns[at] for at in select.groups], numbers | more)
    return whole.iloc[kept_rows(spec, select, figures)].reset_index(drop=True)


def _of_total(totals: Totals, z: float) -> dict[str, np.ndarray]:
    value = totals.values[0]
    stderr = np.sqrt(np.maximum(totals.covariances[0, 0], 0))
    if totals.margins is None:
        centre = totals.unbiased[0]
        margin = z * stderr
    else:
        centre = value
        margin = totals.margins[0]
    return {"count": value, "low": centre - margin, "high": centre + margin, "stderr": stderr}


def _of_ratio(totals: Totals, z: float, statement: Statement) -> dict[str, np.ndarray]:
    above, below = totals.values
    covariances = totals.covariances
    summed = statement.totals[1].values
    is_signed = summed is not None and summed.min() < 0
    ratio = np.where(below != 0 if is_signed else below > 0, above / below, np.nan)
    spread = covariances[0, 0] - 2 * ratio * covariances[0, 1] + ratio**2 * covariances[1, 1]
    ends = (
        _fieller(totals, z) if totals.margins is None else _quotients(totals.values, totals.margins)
    )
    value, low, high = np.clip([ratio, *ends], *statement.span)
    stderr = np.sqrt(np.maximum(spread, 0)) / np.abs(below)
    return {"count": value, "low": low, "high": high, "stderr": stderr}


def _stretch_to_hold(figures: dict[str, np.ndarray], statement: Statement) -> None:
    """Stretch the unbiased interval to hold the adjusted figure. No count is below zero."""
    value = figures["count"]
    if len(statement.totals) == 1 and statement.totals[0].column is None:
        figures["low"] = np.maximum(figures["low"], 0)
    for end, outer in (("low", np.minimum), ("high", np.maximum)):
        figures[end] = np.where(np.isnan(value), figures[end], outer(figures[end], value))


def _quotients(values: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the least and the greatest ratio of two totals that are each within their margin."""
    above, below = np.stack([values - margins, values + margins], axis=1)
    corners = (above[:, None] / below).reshape(4, -1)
    is_open = below[0] * below[1] <= 0
    return np.where(is_open, -np.inf, corners.min(0)), np.where(is_open, np.inf, corners.max(0))


def _fieller(totals: Totals, z: float) -> tuple[np.ndarray, np.ndarray]:
    """Give the ratios r for which (above - r * below) is within z standard errors of zero."""
    (above, below), covariances = totals.unbiased, totals.covariances
    a = below**2 - z**2 * covariances[1, 1]
    b = above * below - z**2 * covariances[0, 1]
    c = above**2 - z**2 * covariances[0, 0]
    root = np.sqrt(np.maximum(b**2 - a * c, 0))
    return np.where(a <= 0, -np.inf, (b - root) / a), np.where(a <= 0, np.inf, (b + root) / a)
