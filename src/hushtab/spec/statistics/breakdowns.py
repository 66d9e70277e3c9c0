"""The statistics that a spec asks for, and the tabulations that must be measured to give them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import combinations

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.schema import TableKeys
from hushtab.spec.sql.reader import SqlReader
from hushtab.spec.statistics.measures import Measure
from hushtab.spec.statistics.statistic import COUNT, Filter, Statistic
from hushtab.spec.tables import TableSet

BINS_A_QUANTILE = 22


@dataclass(frozen=True)
class Breakdown:
    """Some statistics of the rows that meet `where`, for each cell of one table."""

    by: tuple[int, ...]
    where: Filter
    statistics: tuple[Statistic, ...]
    weight: float = 1.0
    name: str | None = None
    where_text: str | None = None  # as the user wrote it
    targets: Mapping[Statistic, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Tabulation:
    """One measurement of one value by one table. All its statistics are read from it.

    It gives either quantiles, or else the count, sum, mean and standard deviation.
    """

    by: tuple[int, ...]
    where: Filter
    measure: Measure | None
    statistics: tuple[Statistic, ...]
    weight: float
    targets: Mapping[Statistic, float] = field(hash=False)

    @property
    def bins(self) -> int:
        """Count the bins of each cell that give its quantiles their intervals."""
        return BINS_A_QUANTILE * len(self.quantiles) + 1

    @property
    def counts_units(self) -> bool:
        """Say whether it counts each unit once in a cell, however many rows it has there."""
        return self.statistics[0].kind == "units"

    @property
    def has_sd(self) -> bool:
        """Say whether it must measure squares too."""
        return any(own.kind == "sd" for own in self.statistics)

    @property
    def quantiles(self) -> list[Fraction]:
        """List where its quantiles lie, in order."""
        return sorted(own.at for own in self.statistics if own.at is not None)


def is_plain(keys: TableKeys) -> bool:
    """Say whether an entry of [[tables]] asks only for counts of all rows, and has no name."""
    has_keys = keys.name is not None or keys.where is not None or keys.statistics is not None
    return not has_keys and not isinstance(keys.margin, dict)


def breakdowns_from(
    keys: TableKeys, tables: TableSet, reader: SqlReader, who: str
) -> list[Breakdown]:
    """Read one entry of [[tables]], into a Breakdown for each of its tables."""
    try:
        where = reader.filter(keys.where)
        listed = ["count"] if keys.statistics is None else keys.statistics
        statistics = tuple(dict.fromkeys(map(reader.statistic, listed)))
        if not statistics:
            raise SpecError('statistics is empty. List some, such as ["count", "mean(income)"].')
        targets = _targets(keys.margin, statistics, reader)
        require_few(tables.count)
    except SpecError as error:
        raise SpecError(f"{who}: {error}") from None
    return [
        Breakdown(by, where, statistics, tables.weight, keys.name, keys.where, targets)
        for by in combinations(tables.columns, tables.order)
    ]


def _targets(
    margin: float | dict[str, float] | None, statistics: Sequence[Statistic], reader: SqlReader
) -> dict[Statistic, float]:
    if margin is None:
        return {}
    if isinstance(margin, dict):
        targets = {reader.statistic(text): float(own) for text, own in margin.items()}
    elif len(statistics) == 1 or COUNT in statistics:
        targets = {COUNT if COUNT in statistics else statistics[0]: float(margin)}
    else:
        raise SpecError(
            f'say which statistic the margin is for: margin = {{ "{statistics[0].text}" = '
            f"{margin} }}."
        )
    for statistic, target in targets.items():
        if statistic not in statistics:
            raise SpecError(f'"{statistic.text}" has a margin, but is not in its statistics.')
        if not 0 < target < math.inf:
            raise SpecError(f'"{statistic.text}" has margin {target:g}, but it must be positive.')
    return targets


def require_few(tables: int) -> None:
    """Refuse more tables of statistics than can be measured one by one."""
    if tables > limits.TABULATIONS:
        raise SpecError(
            f"There are {tables:,} tables of weighted counts or other statistics, and the limit "
            f"is {limits.TABULATIONS:,}. Ask for fewer."
        )


def tabulations_of(breakdowns: Iterable[Breakdown], weighted: bool) -> tuple[Tabulation, ...]:
    """Join the statistics that can share a measurement. Plain counts are the mechanism's job."""
    found: dict[object, Tabulation] = {}
    for breakdown in breakdowns:
        for statistic in breakdown.statistics:
            if statistic == COUNT and not breakdown.where.text and not weighted:
                continue
            key = frozenset(breakdown.by), breakdown.where, statistic.measured, statistic.adds_up
            own = found.get(key) or Tabulation(
                breakdown.by, breakdown.where, statistic.measure, (), 0, {}
            )
            targets = dict(own.targets)
            if statistic in breakdown.targets:
                targets[statistic] = min(
                    breakdown.targets[statistic], targets.get(statistic, math.inf)
                )
            found[key] = replace(
                own,
                statistics=tuple(dict.fromkeys([*own.statistics, statistic])),
                weight=max(own.weight, breakdown.weight),
                targets=targets,
            )
    require_few(len(found))
    return tuple(found.values())
