"""A release's statistics: finding the one that is asked for, and flagging weak figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hushtab.errors import HushtabError, suggestion
from hushtab.estimation.amounts.groups import widened_count
from hushtab.estimation.amounts.moments import Interval, Reading
from hushtab.kernel.cells.conditions import LevelNumber
from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData, flags_of
from hushtab.spec.checked import JUST_THE_TOTAL, CheckedSpec
from hushtab.spec.statistics.breakdowns import Breakdown
from hushtab.spec.statistics.statistic import COUNT, Filter, Statistic
from hushtab.spec.text import table_title

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Published:
    """One entry of the spec, and the figures of each of its statistics, by the statistic's text."""

    breakdown: Breakdown
    title: str
    figures: dict[str, dict[str, np.ndarray]]

    def naming(self, statistic: str) -> str:
        """Name one of its statistics, such as "mean(income) by area, where age >= 18 (adults)"."""
        own = self.breakdown
        rows = self.title.removeprefix(f"{own.name}: " if own.name else "")
        rows = f" by {rows}" if own.by else rows.removeprefix(table_title(()))
        return f"{statistic}{rows} ({own.name})" if own.name else f"{statistic}{rows}"


def count_figures(
    contents: ReleaseData, by: Sequence[int], population: bool
) -> dict[str, np.ndarray]:
    """Give a table's counts. For the population, the intervals also cover the sampling error."""
    table = contents.problem.layout_of(by)
    figures = contents.figures(table)
    if not population:
        return figures
    each = contents.spec.privacy.max_rows * contents.outcome.counts.typical_weights(table)
    wider = widened_count(Interval(figures["count"], figures["low"], figures["high"]), each)
    is_floored = contents.outcome.unbiased is not None or contents.spec.weight is not None
    low = np.maximum(wider.low, np.minimum(figures["low"], 0)) if is_floored else wider.low
    return contents.flagged({"count": wider.estimate, "low": low, "high": wider.high})


def interval_of(
    contents: ReleaseData,
    statistic: Statistic,
    by: Sequence[int],
    where: Filter,
    population: bool = False,
) -> Interval | None:
    """Give a statistic for each cell, unless nothing that was tabulated implies it."""
    if contents.outcome.statistics is None:
        return None
    reading = Reading(contents.critical_value, contents.spec.privacy.max_rows if population else 0)
    interval = contents.outcome.statistics.interval(statistic, by, where, reading)
    return None if interval is None else on_levels(statistic, interval)


def on_levels(statistic: Statistic, interval: Interval) -> Interval:
    """Move the ends of a column's quantile in to the nearest levels, since it must be one."""
    value = statistic.measure and statistic.measure.value
    if statistic.at is None or not isinstance(value, LevelNumber):
        return interval
    levels = np.unique(value.numbers[~np.isnan(value.numbers)])
    low = levels.take(np.searchsorted(levels, interval.low), mode="clip")
    high = levels.take(np.searchsorted(levels, interval.high, side="right") - 1, mode="clip")
    ends = np.array([np.clip(interval.estimate, low, high), low, high])
    return Interval(*np.where(np.isnan(interval.estimate), np.nan, ends))


def figures_of(
    contents: ReleaseData,
    statistic: Statistic,
    by: Sequence[int],
    where: Filter,
    population: bool = False,
) -> dict[str, np.ndarray]:
    """Give each cell's `estimate`, `low`, `high` and `flag`."""
    interval: Interval | None
    if statistic == COUNT and not where.text:
        counts = count_figures(contents, by, population)
        interval = Interval(*(counts[key].astype(float) for key in ("count", "low", "high")))
    elif (interval := interval_of(contents, statistic, by, where, population)) is None:
        raise not_measured(contents, statistic, by)
    return {**interval._asdict(), "flag": flags_of(contents.spec.release.flags, *interval)}


def not_measured(contents: ReleaseData, statistic: Statistic, by: Sequence[int]) -> HushtabError:
    """Make the error for a statistic that the release cannot give."""
    spec = contents.spec
    known = [
        f"{', '.join(own.text for own in entry.statistics)} by {title_of(spec, entry)}"
        for entry in spec.breakdowns[:5]
    ]
    what = statistic.kind + (f" of {statistic.measured}" if statistic.measure else "")
    has = f" It has {'; '.join(known)}." if known else ""
    return HushtabError(
        f"The release did not measure the {what} by {list(spec.names(by))} for those rows."
        f"{has} A new spec can list it under `statistics` in [[tables]]."
    )


def estimates(
    contents: ReleaseData, text: str, names: Sequence[str], name: str | None, population: bool
) -> "pd.DataFrame":
    """Give one statistic by some columns, as a frame."""
    spec = contents.spec
    statistic = spec.reader().statistic(text)
    by = spec.table(names)
    where = filter_for(contents, statistic, by, name)
    figures = figures_of(contents, statistic, by, where, population)
    frame = tidy.frame([spec.columns[at] for at in by], figures)
    frame.attrs["where"] = next((e.where_text for e in spec.breakdowns if e.where == where), None)
    return frame


def filter_for(
    contents: ReleaseData, statistic: Statistic, by: Sequence[int], name: str | None
) -> Filter:
    """Find which rows are meant. Without a name, an entry that has none comes first."""
    spec = contents.spec
    entries = [own for own in spec.breakdowns if name in (None, own.name)]
    if name is not None and not entries:
        hint = suggestion(name, [own.name for own in spec.breakdowns if own.name])
        raise HushtabError(f'No table is named "{name}".{hint}')
    asked = [own for own in entries if statistic in own.statistics and set(own.by) == set(by)]
    if statistic == COUNT and name is None:
        is_listed = frozenset(by) in contents.measured_numbers and spec.requests != (
            JUST_THE_TOTAL,
        )
        is_held = bool(by) and any(set(by) <= own for own in contents.measured_numbers)
        if is_listed or (not by and not asked) or (is_held and all(own.name for own in asked)):
            return Filter()
    statistics = contents.outcome.statistics
    implied = [own for own in entries if statistics and statistics.source(statistic, by, own.where)]
    unfiltered = [own for own in implied if not own.where.text]
    for found in ([own for own in asked if own.name is None], asked, unfiltered, implied):
        filters = {own.where for own in found}
        if len(filters) == 1:
            return filters.pop()
        if filters:
            known = ", ".join(f'"{own.name}"' for own in found if own.name)
            raise HushtabError(
                f'Several tables give "{statistic.text}", for different rows. Choose one with '
                f"name=: {known or 'none has a name, so ask with its own columns'}."
            )
    return Filter() if name is None else entries[0].where


def title_of(spec: CheckedSpec, breakdown: Breakdown) -> str:
    """Name an entry by its name, its columns and its rows."""
    title = table_title(spec.names(breakdown.by))
    if breakdown.where_text:
        title += f", where {breakdown.where_text}"
    return f"{breakdown.name}: {title}" if breakdown.name else title


def published(contents: ReleaseData) -> list[Published]:
    """Work out every entry of the spec that asks for more than plain counts."""
    return [
        Published(
            entry,
            title_of(contents.spec, entry),
            {
                own.text: figures_of(contents, own, entry.by, entry.where)
                for own in entry.statistics
            },
        )
        for entry in contents.spec.breakdowns
    ]
