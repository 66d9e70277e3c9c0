"""A spec's statistics and its plain counts, under one budget. Their costs add."""

import math
from dataclasses import replace

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.amounts.tabulated import WeightedCounts
from hushtab.estimation.base import Outcome
from hushtab.estimation.measured.separate import SeparateErrors
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Layout, distinct_rows
from hushtab.kernel.curator import Curator
from hushtab.mechanisms.amounts import shares
from hushtab.mechanisms.amounts.measuring import Measuring, require_measurable
from hushtab.mechanisms.common import targets
from hushtab.mechanisms.common.apart import with_measured_apart
from hushtab.mechanisms.common.base import Choice, Mechanism
from hushtab.mechanisms.common.forecast import Effort, Forecast, StatisticForecast
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.laplace import Laplace
from hushtab.spec.statistics.statistic import COUNT, Filter

_BYTES_A_SLOT = 130
_USUAL_SLOTS = 30  # of a value or a weight; the number depends on how loose its bounds are


def assembled(kind: type[Mechanism], problem: Problem) -> Mechanism:
    """Make a mechanism, with whatever the spec needs measured beside it."""
    if problem.spec.weight is not None:
        return Weighted(kind, problem)
    if problem.spec.tabulations:
        return WithStatistics(kind, problem)
    return with_measured_apart(kind.for_problem(problem))


def least_budget(kind: type[Mechanism], problem: Problem) -> Budget | None:
    """Find the least budget that meets every target, if there is any."""
    for_statistics = sum(shares.needs(problem))
    if not for_statistics:
        return targets.least_budget(kind, problem) if problem.spec.has_targets else None
    # A little more, for the grand total and for rounding.
    return targets.rounded_up(1.001 * (for_statistics + _counts_need(kind, problem)), problem)


def require_targets_met(kind: type[Mechanism], mechanism: Mechanism) -> None:
    """Refuse a budget that is too small for the spec's targets."""
    problem = mechanism.problem
    missed = targets.worst_miss(mechanism)
    if missed is not None and (needed := least_budget(kind, problem)) is not None:
        raise SpecError(
            f"{missed} would miss its margin: the targets need {needed.unit} "
            f"{float(needed.amount):.5g}, and the spec allows {float(problem.budget.amount):.5g}. "
            "Run `hushtab plan` to see what would help."
        )


def _counts_need(kind: type[Mechanism], problem: Problem) -> float:
    return float(targets.least_budget(kind, problem).amount) if problem.spec.has_targets else 0.0


def _effort_of_statistics(problem: Problem, rows: int | None) -> Effort:
    spec = problem.spec
    seconds = working = 0.0
    for tabulation in spec.tabulations:
        cells = math.prod(spec.sizes[at] for at in tabulation.by)
        scales = sum(own is not None for own in (spec.weight, tabulation.measure))
        slots = cells * _USUAL_SLOTS**scales * max(len(tabulation.quantiles), 1)
        slots = min(slots, limits.TALLY_SLOTS)
        scores = min(10_000 * cells, shares.SETTINGS.most_scores) if tabulation.quantiles else 0
        passes = 2 + len(tabulation.quantiles)
        seconds += 2e-8 * passes * (rows or 0) + 2e-7 * slots
        seconds += len(tabulation.quantiles) * (3e-4 * cells + 3e-7 * scores)
        working = max(working, _BYTES_A_SLOT * slots + 50 * scores)
    return Effort(seconds, 0, working, lists_marginals=False)


class WithStatistics(Mechanism):
    """Measures the statistics, and then runs another mechanism on the rest of the budget."""

    def __init__(self, kind: type[Mechanism], problem: Problem) -> None:
        self._costs, rest = shares.shared_out(problem, _counts_need(kind, problem))
        self._counts = with_measured_apart(kind.for_problem(problem.with_budget(rest)))
        super().__init__(self._counts.problem.with_budget(problem.budget))
        self.name = self._counts.name

    def choice(self, rows: float | None) -> Choice:
        """Say which mechanism measures the plain counts."""
        return self._counts.choice(rows)

    def check(self) -> None:
        """Refuse what either part would."""
        self._counts.check()
        require_measurable(self.problem, self._costs)

    def forecast(self, rows: int | None = None) -> Forecast | None:
        """Predict the error of the plain counts, on their share of the budget."""
        return self._counts.forecast(rows)

    def statistics(self, rows: int | None) -> tuple[StatisticForecast, ...]:
        """Predict the margin of each statistic."""
        return shares.forecasts(self.problem, self._costs, rows)

    def effort(self, rows: int | None) -> Effort:
        """Add the effort of the statistics to that of the counts."""
        counts = self._counts.effort(rows)
        own = _effort_of_statistics(self.problem, rows)
        working = max(counts.working_bytes, own.working_bytes)
        return replace(counts, seconds=counts.seconds + own.seconds, working_bytes=working)

    def run(self, curator: Curator) -> Outcome:
        """Measure the statistics, and then the counts."""
        tabulations = self.problem.spec.tabulations
        statistics = Measuring(self.problem, tabulations, self._costs, curator).tabulated()
        return replace(self._counts.run(curator), statistics=statistics)


class Weighted(Mechanism):
    """Under survey weights even a count is a sum, so every table is a tabulation."""

    def __init__(self, kind: type[Mechanism], problem: Problem) -> None:
        if not kind.takes_weights:
            raise SpecError(
                f"`{kind.name}` cannot use survey weights. Use `auto`, `gaussian` or `laplace`."
            )
        if problem.spec.release.whole or problem.matrix is not None:
            raise SpecError(
                "Survey weights cannot go with whole = true, or with a matrix of queries: weighted "
                "counts are not counts of records. Remove one."
            )
        super().__init__(problem.tabled)
        self.name = (Laplace if problem.budget.is_pure else Gaussian).name
        self._costs, _ = shares.shared_out(self.problem, 0)

    def check(self) -> None:
        """Refuse a budget that is too thin, and queries that are too large."""
        require_measurable(self.problem, self._costs)
        self.problem.require_answerable()

    def forecast(self, rows: int | None = None) -> Forecast:
        """Predict the error of the weighted counts, at the declared largest weight."""
        problem = self.problem
        own = [
            forecast
            for forecast in self.statistics(rows)
            if forecast.statistic == COUNT and forecast.tabulation.where == Filter()
        ]
        carriers = problem.domain.carriers(problem.layout_of(*(f.tabulation.by for f in own)))
        example, _ = distinct_rows(carriers)
        noise = (np.array([forecast.margin for forecast in own]) / problem.critical_value) ** 2
        layout = Layout(problem.domain.axes, carriers[example])
        return Forecast(problem, SeparateErrors(problem.domain, layout, noise[example]))

    def statistics(self, rows: int | None) -> tuple[StatisticForecast, ...]:
        """Predict the margin of each statistic."""
        return shares.forecasts(self.problem, self._costs, rows)

    def effort(self, rows: int | None) -> Effort:
        """Estimate the effort of the tabulations."""
        return _effort_of_statistics(self.problem, rows)

    def run(self, curator: Curator) -> Outcome:
        """Measure the tabulations."""
        tabulations = self.problem.spec.tabulations
        statistics = Measuring(self.problem, tabulations, self._costs, curator).tabulated()
        return Outcome(self.name, WeightedCounts.among(statistics), statistics=statistics)
