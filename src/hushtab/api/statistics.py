"""Single private statistics of one column. Each call spends the spec's whole budget."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from hushtab import limits
from hushtab.api.access import Access, LedgerPath, claim_for, open_curator
from hushtab.errors import SpecError
from hushtab.estimation.intervals import Interval, Reading
from hushtab.kernel.curator import Curator
from hushtab.mechanisms.amounts.measuring import Measuring, require_measurable
from hushtab.mechanisms.common.problem import Problem, plain_problem
from hushtab.mechanisms.matrix import Matrix
from hushtab.mechanisms.statistics import fenced_mean, quantile_levels, require_fenced_mean_fits
from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData
from hushtab.releases.figures import quantile_of_counts
from hushtab.releases.row_limit import marked
from hushtab.spec.checking import require_small_statistics
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.sql.figures import summable
from hushtab.spec.statistics.breakdowns import Tabulation, tabulations_of
from hushtab.spec.statistics.figure import Figure
from hushtab.spec.statistics.measures import column_measure
from hushtab.spec.statistics.statistic import Filter, Statistic, quantile_share
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd

# From this many, reading them from a table of ranges beats choosing each: benchmarks/queries.py.
_MANY_QUANTILES = 3


def quantiles(
    spec: Spec,
    data: Any,
    column: str,
    at: Sequence[float] = (0.5,),
    ledger: LedgerPath = None,
    *,
    by: Sequence[str] | None = None,
    resume: bool | None = None,
) -> Any:
    """Give the value of an ordered column or a measure at each share in `at`, as a list.

    With `by`, even an empty one, give a frame: the labels, `at`, `estimate`, `low` and `high`.
    """
    if not len(at) or not all(0 <= share <= 1 for share in at):
        raise SpecError(f"at is {list(at)}, but it must list shares from 0 to 1, such as [0.5].")
    asked = _Asked(spec, column, by)
    access = Access(data, ledger, resume=resume)
    shares = [Fraction(round(share * 10**6), 10**6) for share in at]
    statistics = [Statistic("", "quantile", asked.measure, quantile_share(share)) for share in at]
    asked.require_measurable(statistics)
    strategy = asked.strategy() if by is not None and len(set(shares)) >= _MANY_QUANTILES else None
    with progress.shown(), asked.opened(access, "quantiles", shares) as curator:
        if asked.is_plain_column and (by is None or curator.replays_format_1):
            problem = asked.problem
            levels = quantile_levels(curator, problem, asked.position, shares, problem.budget)
            intervals = [Interval(*np.array([[level], [np.nan], [np.nan]])) for level in levels]
        elif strategy is not None:
            counts = strategy(curator)
            intervals = [quantile_of_counts(counts, own, asked.by, Filter()) for own in statistics]
        else:
            intervals = asked.measured(curator, statistics)
    if by is None:
        return [asked.labelled(interval.estimate)[0] for interval in intervals]
    return marked(asked.frame(intervals, at), asked.problem.spec)


def robust_mean(
    spec: Spec,
    data: Any,
    column: str,
    ledger: LedgerPath = None,
    *,
    by: Sequence[str] | None = None,
    resume: bool | None = None,
) -> Any:
    """Give the mean of a whole-number column, leaving out values far beyond its quartiles.

    For a measure, or under survey weights, it is the plain mean. With `by`, even an empty one, give
    a frame: the labels, `estimate`, `low` and `high`.
    """
    asked = _Asked(spec, column, by)
    access = Access(data, ledger, resume=resume)
    if not asked.is_plain_column:
        statistics = [asked.problem.spec.reader().statistic(f'mean("{column}")')]
        asked.require_measurable(statistics)
        with progress.shown(), asked.opened(access, "mean") as curator:
            (interval,) = asked.measured(curator, statistics)
    else:
        problem = asked.problem
        values = summable(problem.spec.columns[asked.position])
        problem.spec.table([*(by or ()), column])
        asked.require_measurable([Statistic("mean", "mean", asked.measure)])
        require_fenced_mean_fits(problem, values)
        with progress.shown(), asked.opened(access, "robust mean") as curator:
            interval = fenced_mean(curator, problem, asked.position, values, asked.by)
    if by is None:
        return float(interval.estimate[0])
    return marked(tidy.frame(asked.groups, interval._asdict()), asked.problem.spec)


class _Asked:
    """A measure or an ordered column, and the groups that it is wanted for."""

    def __init__(self, spec: Spec, name: str, by: Sequence[str] | None) -> None:
        self._stated = spec
        self._name = name
        self.problem = plain_problem(spec, "A single statistic")
        checked = self.problem.spec
        self.by = checked.table([by] if isinstance(by, str) else by or ())
        self.groups = [checked.columns[at] for at in self.by]
        measures = {own.name: own for own in checked.measures}
        self._column = None
        if name in measures and name not in checked.positions:
            self.measure = measures[name]
        else:
            (self.position,) = checked.table([name])
            self._column = checked.columns[self.position]
            if not self._column.ordered:
                raise SpecError(
                    f'"{name}" has no order. Declare it with min and max, or ordered = true.'
                )
            places = np.arange(len(self._column.values), dtype=float)
            self.measure = column_measure(checked.columns, self.position, places)
        self.is_plain_column = self._column is not None and checked.weight is None

    def opened(
        self, access: Access, what: str, *details: object
    ) -> AbstractContextManager[Curator]:
        """Open the Curator, under a charge for this statistic."""
        job = what, self._name, *details, *self.by
        claim = claim_for(self.problem, f"{what} of {self._name}", self._stated, *job)
        return open_curator(self.problem.spec, access, claim)

    def strategy(self) -> Callable[[Curator], ReleaseData] | None:
        """Give a way to measure every range of the column in each group, if there is one."""
        spec = self.problem.spec
        if not self.is_plain_column or self.problem.budget.is_pure or self.position in self.by:
            return None
        if spec.sizes[self.position] > limits.CLASSES:
            return None
        table = {"by": spec.names([*self.by, self.position]), "ranges": [self._name]}
        unused = ("queries", "models", "invariants", "release")
        keys = {key: own for key, own in self._stated.to_dict().items() if key not in unused}
        with suppress(SpecError):
            stated = Spec.from_dict(keys | {"tables": [table]})
            problem = Problem(checked_spec_of(stated), self.problem.budget)
            (mechanism := Matrix(problem)).check()
            return lambda curator: ReleaseData(
                stated, problem.budget, mechanism.run(curator), problem.guarantee
            )
        return None

    def _tabulations(self, statistics: list[Statistic]) -> tuple[Tabulation, ...]:
        return tabulations_of(Figure(statistic, self.by) for statistic in statistics)

    def require_measurable(self, statistics: list[Statistic]) -> None:
        """Refuse too many groups, and a budget that is too thin."""
        require_small_statistics(self.problem.spec, self._tabulations(statistics))
        require_measurable(self.problem, [self.problem.budget])

    def measured(self, curator: Curator, statistics: list[Statistic]) -> list[Interval]:
        """Measure statistics that share one tabulation."""
        problem = self.problem
        tabulations = self._tabulations(statistics)
        tabulated = Measuring(problem, tabulations, [problem.budget], curator).tabulated()
        reading = Reading(problem.critical_value)
        found = [
            tabulated.interval(Figure(statistic, self.by), reading) for statistic in statistics
        ]
        return [interval for interval in found if interval is not None]

    def labelled(self, values: np.ndarray) -> list[Any]:
        """Turn the places of a column's levels into the levels. A measure's values stay."""
        if self._column is None:
            return values.tolist()
        return [None if np.isnan(at) else self._column.levels[int(at)] for at in values]

    def frame(self, intervals: list[Interval], at: Sequence[float]) -> "pd.DataFrame":
        """Give a row for each group and quantile."""
        import pandas as pd

        frames = []
        for share, interval in zip(at, intervals, strict=True):
            figures: dict[str, Any] = {"at": [share] * len(interval.estimate)}
            figures |= {key: self.labelled(own) for key, own in interval._asdict().items()}
            frames.append(tidy.frame(self.groups, figures))
        return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
