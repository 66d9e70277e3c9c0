"""Select, measure and refit, in rounds, after MWEM (Hardt, Ligett and McSherry 2012) and AIM
(McKenna et al. 2022).

It measures every column, and then repeatedly asks the exponential mechanism which small table the
model gets most wrong, measures that, and refits. Last, it measures the model's own error. Each
choice depends only on the spec and on earlier noisy answers, and the Curator charges every step.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from hushtab import limits
from hushtab.cells.layout import PAD, Axis, Layout
from hushtab.core.curator import Curator
from hushtab.core.requests.distances import GRAIN, Guess, Selection
from hushtab.core.requests.tables import TableRequest
from hushtab.errors import SpecError
from hushtab.inference.base import Estimate, Fitter, JointEstimate, NoisyTable, Outcome
from hushtab.inference.models.mixture import views
from hushtab.inference.models.mixture.candidates import (
    Candidates,
    candidates_for,
    groups_for,
    ladder,
)
from hushtab.inference.models.mixture.with_tables import TablesWithModel
from hushtab.inference.records.whole import rows_like, total_to_publish
from hushtab.mechanisms.common import model_start
from hushtab.mechanisms.common.base import Mechanism
from hushtab.mechanisms.common.error_bounds import measured_bounds, share_for_bounds
from hushtab.mechanisms.common.forecast import Effort, counting_seconds
from hushtab.mechanisms.common.problem import Problem, require_cells
from hushtab.mechanisms.projection import Projection
from hushtab.support import progress


@dataclass(frozen=True)
class AdaptiveSettings:
    """Tuned on benchmarks/adaptive.py. The signal is the rows over the noise on one count."""

    # The share of the budget for the columns' own tables. More leaves less for their links.
    for_columns: Fraction = Fraction(15, 100)
    # The weight of a column that no table asks for, beside one that some table does.
    unrequested: float = 0.2
    # The share of each round that chooses its tables. More chooses better, and measures worse.
    for_selection: Fraction = Fraction(17, 100)
    # The share for measuring the requested tables whole, when that leaves under a count of noise.
    for_tables: Fraction = Fraction(4, 5)
    # Tables measured for each column at a signal of 1,000. More are each noisier.
    tables_a_column: float = 2.3
    # Limits on the rounds, tables and cells that are measured. They trade accuracy for time.
    most_rounds: int = 24
    most_tables: int = 2000
    most_cells: int = 400_000
    # Steps of fitting in each round, and at the end. They trade time for a closer fit.
    steps: int = 15
    last_steps: int = 120
    # The L1 error that measuring a cell leaves, in standard errors. More favours small tables.
    noise_kept: float = 0.25
    # Levels with fewer rows than this many standard errors are joined. More is smoother.
    learnable: float = 3
    # The pull towards independent columns, at a signal of 1,000. More is smoother.
    penalty: float = 70
    # The model's components, and the most numbers in it. More fit finer detail, and take longer.
    components: int = 512
    fewest_components: int = 64
    most_components: int = 2048
    model_size: int = 2**23


SETTINGS = AdaptiveSettings()


class Adaptive(Mechanism):
    """Fits a model to the small tables that it gets most wrong."""

    name = "adaptive"
    is_model = True
    distorts_sums = True

    def __init__(self, problem: Problem, settings: AdaptiveSettings = SETTINGS) -> None:
        problem = problem.tabled
        super().__init__(problem)
        self._settings = settings
        axes = problem.loads.residuals.tables
        used = np.unique(problem.domain.column_of[axes[axes != PAD]])
        columns = np.union1d(used, problem.domain.finest)
        importance = np.where(np.isin(columns, used), 1, settings.unrequested)
        cost = problem.budget.share(settings.for_columns)
        self._first = model_start.column_request(problem, columns, cost, importance)

    def check(self) -> None:
        """Refuse tables or columns that are too large, and a budget that is too thin."""
        problem = self.problem
        require_cells(problem.workload.layout.cells, limits.RELEASE_CELLS)
        problem.require_measurable(self._first)
        problem.require_answerable(from_model=True)
        if self._first.layout.cells > limits.MODEL_LEVELS:
            raise SpecError(
                f"The columns have {self._first.layout.cells:,} levels between them, and the limit "
                f"for `adaptive` is {limits.MODEL_LEVELS:,}. Use coarser levels, or `projection`."
            )
        # No later request gets less than this, so none can overflow once the budget is being spent.
        least = problem.budget.split(100 * max(len(problem.workload), self._settings.most_tables))
        problem.require_noise_fits(least, GRAIN)

    def effort(self, rows: int | None) -> Effort:
        """Estimate the effort, which follows the columns more than the tables."""
        problem, layout = self.problem, self.problem.workload.layout
        cells = 0 if self._direct_tables() is None else problem.loads.residuals.cells
        settings = self._settings
        model = min(settings.model_size, settings.most_components * sum(problem.spec.sizes))
        seconds = 0.2 * len(problem.spec.columns) + 1e-4 * len(layout) + 1e-7 * layout.cells
        working = 1e8 + 60 * model + 170 * cells + 60 * int(layout.table_cells.max())
        return Effort(seconds + 10 * counting_seconds(problem, rows), cells, working)

    def run(self, curator: Curator) -> Outcome:
        """Learn the model, and then measure how wrong it is."""
        problem = self.problem
        counts: Estimate
        if (direct := self._direct_tables()) is None:
            counts, facts = _Learning(problem, self._settings, curator, self._first).model()
        else:
            rest = problem.with_budget(problem.budget - direct.problem.budget)
            first = Adaptive(rest, self._settings)._first
            model, facts = _Learning(rest, self._settings, curator, first).model()
            counts = TablesWithModel(direct.run(curator).counts, model)
            facts["direct"] = True
        if problem.spec.release.whole:  # here, so that the bounds describe what is published
            total = total_to_publish(problem.domain, counts)
            counts = rows_like(problem.domain, problem.workload, counts, total)
        bounds = measured_bounds(curator, counts, problem.workload.layout, curator.remaining)
        return Outcome(self.name, counts, bounds=bounds, facts={self.name: facts})

    def _direct_tables(self) -> Projection | None:
        """With noise below a count no model could keep up, so the tables are measured as well."""
        budget = self.problem.budget.share(self._settings.for_tables)
        direct = Projection(self.problem.with_budget(budget))
        try:
            direct.check()
        except SpecError:
            return None
        layout = self.problem.workload.layout
        noise = direct.forecast().errors.table_variances(layout).sum()
        return direct if noise <= layout.cells else None

    @classmethod
    def explain(cls, facts: Any) -> list[str]:
        """Say how many tables the model was fitted to."""
        rest = "The requested tables were measured whole. Other" if "direct" in facts else "The"
        return [
            f"{rest} counts come from a model, fitted to {facts['measurements']:,} small tables. "
            "Cells have no intervals; each requested table has a bound on its total error."
        ]


class _Learning:
    """One run of the rounds. Making it measures the columns, and sets the schedule by them."""

    def __init__(
        self, problem: Problem, settings: AdaptiveSettings, curator: Curator, first: TableRequest
    ) -> None:
        self._problem = problem
        self._settings = settings
        self._curator = curator
        measured = curator.measure(first)
        self._row_count = model_start.RowCount(measured)
        self._total = self._row_count.rows
        self._columns = model_start.column_counts(problem, measured, self._total)
        self._signal = model_start.signal_of(problem, self._total)
        self._rounds, self._each_round = self._schedule()
        for_bounds = share_for_bounds(len(problem.workload), self._signal)
        for_rounds = problem.budget.share(1 - settings.for_columns - for_bounds)
        each = for_rounds.split(self._rounds * self._each_round)
        self._choosing = each.share(settings.for_selection)
        self._measuring = each - self._choosing
        self._stderr = math.sqrt(problem.unit_noise * problem.budget.rho / self._measuring.rho)
        self._least_level = settings.learnable * self._stderr

    def model(self) -> tuple[JointEstimate, dict[str, int]]:
        """Select, measure and refit in each round. Give the model, and facts about the run."""
        settings = self._settings
        ladders = {
            column: ladder(self._problem.domain, column, own.counts, self._least_level)
            for column, own in self._columns.items()
        }
        tables = [self._column_table(column, rungs[-1]) for column, rungs in ladders.items()]
        fitter, components = self._fitter()
        candidates = self._candidates(ladders)
        with progress.step("Selecting, measuring and fitting", self._rounds + 3) as advance:
            for _ in range(self._rounds):
                fitter.fit(tables, self._total, settings.steps)
                tables += self._measured(self._selected(candidates, fitter))
                advance(1)
            fitter.fit(tables, self._total, settings.last_steps)
            if self._problem.spec.rules:
                fitter.enforce_rules()
                fitter.fit(tables, self._total, settings.last_steps // 2)
        facts = {
            "rounds": self._rounds,
            "measurements": self._rounds * self._each_round,
            "components": components,
        }
        return fitter.estimate(self._row_count.rows), facts

    def _schedule(self) -> tuple[int, int]:
        """Choose the number of rounds, and of tables in each."""
        settings = self._settings
        wanted = settings.tables_a_column * len(self._columns) * (self._signal / 1000) ** 0.35
        tables = min(wanted, settings.most_tables)
        rounds = int(np.clip(math.ceil(tables / 3), 1, settings.most_rounds))
        return rounds, max(1, round(tables / rounds))

    def _column_table(self, column: int, axis: Axis) -> NoisyTable:
        own = self._columns[column]
        declared = self._problem.spec.columns[column]
        group_of = views.learnable_groups(declared, own.counts, self._least_level)
        variances = own.variance * np.bincount(group_of)
        return NoisyTable((axis,), np.bincount(group_of, own.counts), variances)

    def _fitter(self) -> tuple[Fitter, int]:
        """Start the model, and give its number of components."""
        settings = self._settings
        counts = {column: own.counts for column, own in self._columns.items()}
        groups = groups_for(self._problem.domain, counts, self._least_level)
        wanted = settings.components * max(1, self._signal / 20_000) ** 0.25
        most = int(min(settings.most_components, wanted, settings.model_size / len(groups)))
        components = max(settings.fewest_components, most // 32 * 32)
        fitter = model_start.new_fitter(
            self._problem, groups, counts, self._total, components, settings.penalty
        )
        return fitter, components

    def _candidates(self, ladders: dict[int, list[Axis]]) -> Candidates:
        problem = self._problem
        most_cells = min(
            0.7 * self._total / (self._settings.noise_kept * self._stderr),
            self._settings.most_cells / (self._rounds * self._each_round),
        )
        marginals = problem.loads.residuals
        return candidates_for(problem.domain, problem.workload, marginals, ladders, most_cells)

    def _selected(self, candidates: Candidates, fitter: Fitter) -> Layout:
        """Choose one round's tables, which overlap little."""
        layout = candidates.layout
        guess = Guess(layout, self._total * fitter.tables(layout))
        allowances = self._settings.noise_kept * self._stderr * layout.table_cells
        weights = candidates.weights
        chosen = []
        for _ in range(self._each_round):
            weights = weights if weights.any() else candidates.weights
            selection = Selection(guess, allowances, weights, self._choosing)
            chosen.append(self._curator.select(selection))
            weights = np.where(candidates.overlapping(chosen[-1]), 0, weights)
        return layout.with_tables(layout.tables[chosen])

    def _measured(self, layout: Layout) -> list[NoisyTable]:
        cost = self._measuring.share(len(layout))
        measured = self._curator.measure(TableRequest(layout, cost, np.ones(len(layout))))
        self._row_count.add(measured)
        return [
            NoisyTable(
                tuple(layout.axes[axis] for axis in layout.axes_of(table)),
                layout.cut(measured.values, table).ravel(),
                variance,
            )
            for table, variance in enumerate(measured.variances)
        ]
