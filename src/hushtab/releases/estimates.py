"""A release's statistics: finding the one that is asked for, and flagging weak figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hushtab.errors import HushtabError, suggestion
from hushtab.estimation.intervals import Interval
from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData, flags_of
from hushtab.releases.figures import ENDS, read, title_of
from hushtab.spec.checked import JUST_THE_TOTAL
from hushtab.spec.statistics.breakdowns import Breakdown
from hushtab.spec.statistics.figure import Figure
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


def figures_of(
    contents: ReleaseData,
    statistic: Statistic,
    by: Sequence[int],
    where: Filter,
    population: bool = False,
) -> dict[str, np.ndarray]:
    """Give each cell's `estimate`, `low`, `high` and `flag`."""
    numbers = read(contents, Figure(statistic, tuple(by), where), population)
    interval = Interval(*(numbers[end].astype(float) for end in ENDS))
    return {**interval._asdict(), "flag": flags_of(contents.spec.release.flags, *interval)}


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
    parts = statistic.parts or [statistic]
    implied = [
        entry
        for entry in entries
        if (statistics and all(statistics.source(part, by, entry.where) for part in parts))
        or (set(by) <= set(entry.by) and Figure(statistic, entry.by, entry.where).key in spec.held)
    ]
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
