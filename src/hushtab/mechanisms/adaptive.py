"""Select, measure and refit, in rounds, after MWEM (Hardt, Ligett and McSherry 2012) and AIM
(McKenna et al. 2022).

It measures every column, and then repeatedly asks the exponential mechanism which small table the
model gets most wrong, measures that, and refits. Last, it measures the model's own error. Each
choice depends only on the spec and on earlier noisy answers, and the Curator charges every step.
"""

import math
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from hushtab import limits
from hushtab.cells.layout import PAD, Layout
from hushtab.core.curator import Curator
from hushtab.core.requests.distances import Guess, Selection
from hushtab.core.requests.tables import TableRequest
from hushtab.errors import SpecError
from hushtab.inference.base import Outcome, Estimate
from hushtab.inference.measured.consistent import ConsistentTables
from hushtab.mechanisms.common.base import Problem, Mechanism, require_cells, require_measurable
from hushtab.mechanisms.projection import Projection
from hushtab.support import progress

if TYPE_CHECKING:
    from hushtab.inference.models.mixture.candidates import Candidates
    from hushtab.inference.models.mixture.model import Mixture

_FOR_TABLES = Fraction(4, 5)
_FOR_COLUMNS = Fraction(15, 100)
_FOR_SELECTION = Fraction(17, 100)  # of each round
_MOST_ROUNDS, _MOST_MEASUREMENTS = 24, 2000
_STEPS, _LAST_STEPS = 15, 120
_UNREQUESTED = 0.2
_NOISE_KEPT = 0.25  # the L1 error that measuring a cell leaves, in standard errors
_LEARNABLE = 3  # standard errors
_MEASURED_CELLS, _MODEL_SIZE, _FEWEST_COMPONENTS = 400_000, 2**23, 64
_MOST_SIGNAL = 1e7  # beyond it single precision, not noise, limits the fit


class Adaptive(Mechanism):
    is_model = True
    distorts_sums = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem = problem.tabled
        domain = problem.domain
        self._margins = problem.loads.residuals
        used = np.unique(domain.column_of[self._margins.tables[self._margins.tables != PAD]])
        columns = np.union1d(used, domain.finest).astype(np.int32)
        layout = Layout(domain.columns, columns[:, None])
        shares = layout.table_cells ** (2 / 3) * np.where(np.isin(columns, used), 1, _UNREQUESTED)
        self._first = TableRequest(layout, problem.rho * _FOR_COLUMNS, shares)

    def check(self) -> None:
        require_cells(self.problem.workload.layout.cells, limits.RELEASE_CELLS)
        require_measurable(self._first, self.problem)
        self.problem.require_answerable(from_model=True)
        if self._first.layout.cells > limits.MODEL_LEVELS:
            raise SpecError(
                f"The columns have {self._first.layout.cells:,} levels between them, and the limit "
                f"for `adaptive` is {limits.MODEL_LEVELS:,}. Use coarser levels, or `projection`."
            )
        # No later request gets less than this, so none can overflow once the budget is being spent.
        least = self.problem.rho / (100 * max(len(self.problem.workload), _MOST_MEASUREMENTS))
        if self.problem.unit_noise * self.problem.rho / least > limits.LARGEST_MODEL_NOISE**2:
            raise SpecError(
                "The noise would not fit in 64 bits. Raise the budget, or lower max_rows."
            )

    def run(self, curator: Curator) -> Outcome:
        from hushtab.inference.models.mixture.with_tables import TablesWithModel
        from hushtab.inference.records.whole import rows_like, total_of
        from hushtab.mechanisms.common.error_bounds import measured_bounds

        problem = self.problem
        counts: Estimate
        if (direct := self.direct_tables()) is None:
            counts, facts = self._learn(curator)
        else:
            model, facts = Adaptive(
                replace(problem, budget=problem.budget - direct.problem.budget)
            )._learn(curator)
            tables = direct.run(curator).counts
            assert isinstance(tables, ConsistentTables)
            counts, facts = TablesWithModel(tables, model), facts | {"direct": True}
        if problem.spec.release.whole:  # here, so that the bounds describe what is published
            counts = rows_like(
                problem.domain, problem.workload, counts, total_of(problem.domain, counts)
            )
        bounds = measured_bounds(curator, counts, problem.workload.layout, curator.remaining)
        return Outcome(counts, bounds=bounds, facts={"adaptive": facts})

    def direct_tables(self) -> Projection | None:
        """With noise below a count, no model could keep up, so the tables are measured as well."""
        made = Projection(replace(self.problem, budget=self.problem.budget * _FOR_TABLES))
        layout = self.problem.workload.layout
        try:
            made.check()
        except SpecError:
            return None
        return made if made.errors.table_variances(layout).sum() <= layout.cells else None

    def _learn(self, curator: Curator) -> tuple["Mixture", dict[str, int]]:
        from hushtab.inference.models.mixture import views
        from hushtab.inference.models.mixture.candidates import candidates_for, groups_for, ladder
        from hushtab.inference.models.mixture.fitting import NoisyTable, MixtureFitter
        from hushtab.mechanisms.common.error_bounds import share_for_bounds

        problem, domain, first = self.problem, self.problem.domain, self._first.layout
        measured, totals = curator.measure(self._first), _Totals()
        totals.add(first, measured.values, measured.variances)
        total, signal = totals.rows, min(totals.rows / math.sqrt(problem.unit_noise), _MOST_SIGNAL)
        rounds, each_round = _schedule(len(first), signal)
        for_rounds = 1 - _FOR_COLUMNS - share_for_bounds(len(problem.workload), signal)
        rho = problem.rho * for_rounds / (rounds * each_round)
        stderr = math.sqrt(problem.unit_noise * problem.rho / (rho * (1 - _FOR_SELECTION)))
        floor = (total / _MOST_SIGNAL) ** 2

        counts, ladders, evidence = {}, {}, []
        for table, column in enumerate(first.tables[:, 0].tolist()):
            noisy, variance = first.cut(measured.values, table), measured.variances[table]
            counts[column] = views.denoised(
                problem.spec.columns[column], noisy, variance**0.5, total
            )
            ladders[column] = ladder(domain, column, counts[column], _LEARNABLE * stderr)
            fine = views.learnable_groups(
                problem.spec.columns[column], counts[column], _LEARNABLE * stderr
            )
            precisions = 1 / (variance * np.bincount(fine) + floor)
            evidence.append(
                NoisyTable((ladders[column][-1],), np.bincount(fine, counts[column]), precisions)
            )
        groups = groups_for(domain, counts, _LEARNABLE * stderr)
        masses = np.concatenate(
            [np.bincount(g, counts[c]) / total for c, g in groups.of_level.items()]
        )
        components = int(
            min(2048, 512 * max(1, signal / 20_000) ** 0.25, _MODEL_SIZE / len(groups))
        )
        fitter = MixtureFitter(
            domain, groups, masses, max(_FEWEST_COMPONENTS, components // 32 * 32)
        )
        most_cells = min(
            0.7 * total / (_NOISE_KEPT * stderr), _MEASURED_CELLS / (rounds * each_round)
        )
        candidates = candidates_for(domain, problem.workload, self._margins, ladders, most_cells)
        penalty = 70 * (signal / 1000) ** 0.9

        with progress.step("Selecting, measuring and fitting", rounds + 3) as advance:
            for _ in range(rounds):
                fitter.fit(evidence, total, penalty, _STEPS)
                guess = Guess(candidates.layout, total * fitter.tables(candidates.layout))
                chosen = _select(
                    curator, candidates, guess, stderr, each_round, rho * _FOR_SELECTION
                )
                cost = each_round * rho * (1 - _FOR_SELECTION)
                measured = curator.measure(TableRequest(chosen, cost, np.ones(each_round)))
                totals.add(chosen, measured.values, measured.variances)
                for table, variance in enumerate(measured.variances):
                    values = chosen.cut(measured.values, table).ravel()
                    axes = tuple(chosen.axes[axis] for axis in chosen.axes_of(table))
                    evidence.append(
                        NoisyTable(axes, values, np.full(values.size, 1 / (variance + floor)))
                    )
                advance(1)
            fitter.fit(evidence, total, penalty, _LAST_STEPS)
            if problem.spec.rules:
                fitter.enforce_rules()
                fitter.fit(evidence, total, penalty, _LAST_STEPS // 2)
        mixture = fitter.mixture(totals.rows)
        return mixture, {
            "rounds": rounds,
            "measurements": rounds * each_round,
            "components": mixture.chances.shape[1],
        }


class _Totals:
    """The number of rows, from the sums of all noisy tables, each weighted by its precision."""

    def __init__(self) -> None:
        self._weighted = self._precision = 0.0

    def add(self, layout: Layout, values: np.ndarray, variances: np.ndarray) -> None:
        precisions = 1 / (variances * layout.table_cells)
        self._weighted += float(np.add.reduceat(values, layout.offsets[:-1]) @ precisions)
        self._precision += float(precisions.sum())

    @property
    def rows(self) -> float:
        return float(np.clip(self._weighted / self._precision, 1e-3, limits.ROWS))


def _schedule(columns: int, signal: float) -> tuple[int, int]:
    """Rounds, and measurements in each. `signal` is rows over the noise on one count."""
    measurements = min(2.3 * columns * (signal / 1000) ** 0.35, _MOST_MEASUREMENTS)
    rounds = int(np.clip(math.ceil(measurements / 3), 1, _MOST_ROUNDS))
    return rounds, max(1, round(measurements / rounds))


def _select(
    curator: Curator,
    candidates: "Candidates",
    guess: Guess,
    stderr: float,
    count: int,
    rho: Fraction,
) -> Layout:
    allowances = _NOISE_KEPT * stderr * candidates.layout.table_cells
    chosen, weights = [], candidates.weights
    for _ in range(count):
        weights = weights if weights.any() else candidates.weights
        chosen.append(curator.select(Selection(guess, allowances, weights, rho)))
        weights = weights * ~candidates.overlapping(chosen[-1])
    return candidates.layout.with_tables(candidates.layout.tables[chosen])
