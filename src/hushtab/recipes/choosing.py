"""The choice that `auto` makes: a mechanism, from the spec and the number of rows, and why.

The number of rows is the one the spec states. Failing that, and only if the choice turns on it,
the step "count rows" buys a noisy one.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from hushtab.errors import SpecError
from hushtab.estimation.models.histogram.joint_counts import is_small
from hushtab.kernel.budget import Budget
from hushtab.mechanisms.adaptive.mechanism import Adaptive
from hushtab.mechanisms.areas import Areas
from hushtab.mechanisms.common.forecast import Forecast
from hushtab.mechanisms.common.interface import Mechanism
from hushtab.mechanisms.common.model_error import is_better_measured
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.completion import Completion
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.laplace import Laplace, TabledLaplace
from hushtab.mechanisms.matrix import Matrix
from hushtab.mechanisms.mwem import Mwem
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.projection import Projection
from hushtab.spec.checked import CheckedSpec


@dataclass(frozen=True)
class AutoSettings:
    """The thresholds by which `auto` chooses. Tuned on benchmarks/adaptive.py and projection.py."""

    # The shares of rho, and of epsilon, that count the rows. More chooses better in close cases.
    rho_for_total: Fraction = Fraction(1, 500)
    epsilon_for_total: Fraction = Fraction(1, 50)
    # A model is used once a measured table's L1 error would pass this share of the rows. Less gives
    # up exact intervals sooner.
    too_noisy: float = 0.1
    # The same for `adaptive`, if there are `many_a_column` tables for each column, or a public
    # start.
    too_noisy_if_many: float = 0.025
    many_a_column: float = 4
    # With fewer tables than this, each is measured however noisy it is.
    fewest_tables: int = 3
    # Past this many tables of three or more columns, choosing among them takes too long.
    most_selected: int = 1_000_000
    # Another way to measure is taken if it cuts the error of the queries and ranges to this
    # fraction.
    clear_gain: float = 0.95


SETTINGS = AutoSettings()
_WORST_OF_MANY = 4  # about the worst of many errors, in standard errors


AUTO = "auto"


@dataclass(frozen=True)
class Choice:
    """The mechanism that will run, and why."""

    mechanism: str | None  # None until the number of rows is known
    reason: str = ""


def choice_for_targets(spec: CheckedSpec) -> tuple[type[Mechanism], str]:
    """Choose an unbiased mechanism for a spec with target margins, and say why."""
    is_pure = spec.privacy.delta == 0
    kind: type[Mechanism] = Laplace if is_pure else Optimal
    any_budget = Budget(Fraction(1), "epsilon" if is_pure else "rho")
    if spec.hierarchy and Areas.suits(Problem(spec, any_budget)):
        kind = Areas
    return kind, "its margins are known in advance, so it can promise the targets"


class Chooser:
    """Chooses to measure every table if that is accurate enough, and otherwise to fit a model."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._settings = settings = SETTINGS
        self._weighs_queries = bool(problem.has_queries or problem.spec.ranged_tables)
        self._forecasts: dict[Mechanism, Forecast] = {}
        spec = problem.spec
        is_pure = problem.budget.is_pure
        self._direct_kinds: list[type[Mechanism]] = (
            [Laplace] if is_pure else [Projection, Optimal, Gaussian]  # the best first
        )
        is_of_queries = problem.has_queries and is_small(spec) and not spec.release.whole
        by_record = is_pure or (
            is_of_queries and (problem.start is None or problem.matrix is not None)
        )
        self._model: type[Mechanism] = Mwem if by_record else Adaptive
        if spec.table_count > settings.most_selected and spec.order > 2 and not is_pure:
            summary = _feasible(Completion, problem)
            if isinstance(summary, Mechanism):
                self.problem = summary.problem
                self._model = Completion

    @property
    def share_for_rows(self) -> Fraction:
        """Give the share of this problem's budget that counts the rows, if they are needed."""
        settings = self._settings
        return settings.epsilon_for_total if self.problem.budget.is_pure else settings.rho_for_total

    @cached_property
    def _direct(self) -> Mechanism | SpecError:
        """Make the best mechanism that can measure everything, or give the last one's refusal."""
        for kind in self._direct_kinds:
            if isinstance(found := _feasible(kind, self.problem), Mechanism):
                break
        if not self._weighs_queries or self.problem.spec.release.whole:
            return found
        rivals: list[type[Mechanism]] = (
            [TabledLaplace] if self.problem.budget.is_pure else [Matrix, Gaussian]
        )
        for kind in rivals:
            rival = _feasible(kind, self.problem)
            if isinstance(rival, Mechanism) and self._is_better(rival, found):
                found = rival
        return found

    def _is_better(self, rival: Mechanism, best: Mechanism | SpecError) -> bool:
        """Whether `rival` clearly does better on queries and ranges, at little cost to tables."""
        if isinstance(best, SpecError):
            return True
        new, old = self._forecast(rival), self._forecast(best)
        if new.listed_rmse is None or old.listed_rmse is None or new.ranges != old.ranges:
            return isinstance(rival, Matrix)  # which is never much worse than what it extends
        is_fair = _all_squares(new) <= _all_squares(old) / self._settings.clear_gain
        return is_fair and new.listed_rmse < self._settings.clear_gain * old.listed_rmse

    def _forecast(self, mechanism: Mechanism) -> Forecast:
        if mechanism not in self._forecasts:
            forecast = mechanism.forecast()
            assert forecast is not None
            self._forecasts[mechanism] = forecast.as_listed(self.problem)
        return self._forecasts[mechanism]

    @cached_property
    def _modelling(self) -> Mechanism | SpecError:
        return _feasible(self._model, self.problem)

    @property
    def _model_runs(self) -> bool:
        return isinstance(self._modelling, Mechanism)

    @cached_property
    def _is_of_areas(self) -> bool:
        return Areas.suits(self.problem)

    def candidates(self, choice: Choice) -> list[Mechanism]:
        """Give the mechanism that was chosen or, if that is still open, each that may be."""
        if self._is_of_areas:
            return [Areas(self.problem)]
        made = [] if choice.mechanism == self._model.name else [self._direct]
        if choice.mechanism in (None, self._model.name):
            made.append(self._modelling)
        return [mechanism for mechanism in made if isinstance(mechanism, Mechanism)]

    def choice(self, rows: float | None) -> Choice:
        """Choose the mechanism for areas, or else between measuring everything and a model."""
        if self._is_of_areas:
            return Choice(Areas.name, "the tables are of nested areas")
        model = self._model.name
        if self.problem.is_summary:
            return Choice(model, "there are too many tables to measure, or to choose among")
        direct = self._direct
        if isinstance(direct, SpecError):
            if not self._model_runs:
                return Choice(None, f"no mechanism can run it. {direct}")
            return Choice(model, "the tables are too large to measure one by one")
        forecast = direct.forecast()
        assert forecast is not None
        answers = len(forecast.workload) + len(forecast.query_variances)
        if isinstance(direct, Matrix) and self.problem.matrix is None:
            answers = len({frozenset(query.columns) for query in self.problem.spec.statements})
            answers += sum(tables.count for tables in self.problem.spec.requests if tables.order)
        if answers < self._settings.fewest_tables:
            return Choice(direct.name, "there are so few tables that each can be measured")
        if direct.beats_models:
            return Choice(direct.name, "a model seldom beats it on pairs of yes/no columns")
        if not self._model_runs:
            return Choice(direct.name, "the columns are too large for a model")
        if self._weighs_queries and self._model is Adaptive:
            listed = self._forecast(direct)
            if listed.listed_rmse is not None:
                return self._choice_for_queries(direct, listed, rows)
        if rows is None:
            line = f"{_error(forecast) / self._too_noisy(forecast):,.0f} rows"
            return Choice(None, f"`{direct.name}` from about {line}, and `{model}` below that")
        share = _error(forecast) / max(rows, 1)
        error = f"an L1 error of about {_percent(share)} of the rows"
        measured = f"measuring everything would give {error}"
        if share > self._too_noisy(forecast):
            return Choice(model, f"{measured}, so a model should do better")
        return Choice(direct.name, f"{measured}, and gives each cell an exact interval")

    def _choice_for_queries(
        self, direct: Mechanism, forecast: Forecast, rows: float | None
    ) -> Choice:
        """Choose by the error of the queries and ranges, unless most answers are tables' cells."""
        model = self._model.name
        if rows is None:
            return Choice(None, f"`{direct.name}` or `{model}`, by the number of rows")
        rmse = forecast.listed_rmse or 0
        measured = f"measuring would give the queries and ranges an RMSE of {rmse:,.1f}"
        if forecast.answers > 2 * (forecast.ranges + len(forecast.query_variances)):
            share = _table_error(forecast) / max(rows, 1)
            error = f"an L1 error of {_percent(share)} of the rows"
            measured = f"measuring would give the tables {error}"
            is_measured = share <= self._too_noisy(forecast)
        else:
            is_measured = is_better_measured(self.problem, rmse, rows)
        if is_measured:
            return Choice(direct.name, f"{measured}, with exact intervals")
        return Choice(model, f"{measured}, so a model should do better")

    def _too_noisy(self, forecast: Forecast) -> float:
        """Return the L1 error, as a share of the rows, past which a model does better.

        It is lower when many tables overlap, since a model gains from that.
        """
        settings = self._settings
        if self._model is not Adaptive:
            return settings.too_noisy
        tables = len(forecast.workload) / len(self.problem.spec.columns)
        tables = tables if self.problem.start is None else math.inf
        ends = settings.too_noisy, settings.too_noisy_if_many
        return float(np.interp(tables, (1, settings.many_a_column), ends))

    @staticmethod
    def wants_model(forecast: Forecast, rows: float) -> bool:
        """Say whether measuring everything would be noisy enough for a model to be tried."""
        tables = len(forecast.workload) + len(forecast.query_variances)
        return tables >= SETTINGS.fewest_tables and _error(forecast) > SETTINGS.too_noisy * rows

    def check(self) -> None:
        """Refuse a problem that no mechanism can run."""
        if self.problem.is_summary or self._is_of_areas:
            return
        if isinstance(self._direct, SpecError) and not self._model_runs:
            raise self._direct

    @classmethod
    def explain(cls, facts: Any) -> list[str]:
        """Say which mechanism ran, and why."""
        return [f"The mechanism `{facts['mechanism']}` was chosen because {facts['reason']}."]

    @classmethod
    def caveats(cls, facts: Any) -> list[str]:
        """Say so if a start went unused."""
        unused = (
            f"The start was not used, since `{facts['mechanism']}` fits no model that takes one."
        )
        return [unused] * ("start_unused" in facts)


def _percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.01 else f"{100 * share:.1g}%"


def _error(forecast: Forecast) -> float:
    """Give a table's mean L1 error, or about the worst error of a counting query, in counts."""
    if len(forecast.query_variances):
        return _WORST_OF_MANY * math.sqrt(forecast.query_variances.min())
    return _table_error(forecast)


def _all_squares(forecast: Forecast) -> float:
    listed = forecast.ranges + len(forecast.query_variances)
    return forecast.cell_squares + listed * (forecast.listed_rmse or 0) ** 2


def _table_error(forecast: Forecast) -> float:
    layout = forecast.workload.layout
    errors = np.sqrt(forecast.errors.table_variances(layout) * layout.table_cells * 2 / math.pi)
    return float(np.average(errors, weights=forecast.workload.weights))


def _feasible(kind: type[Mechanism], problem: Problem) -> Mechanism | SpecError:
    try:
        mechanism = kind.for_problem(problem)
        mechanism.check()
    except SpecError as refusal:
        return refusal
    return mechanism
