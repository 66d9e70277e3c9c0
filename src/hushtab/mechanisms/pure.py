"""When pure Laplace noise keeps a spec's epsilon and delta with less error than Gaussian noise.

An epsilon-DP release is (epsilon, delta)-DP for every delta. Its rho is far larger, so `auto` takes
this way only when there is no ledger to add the rhos up.
"""

import math
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra.agreement import agreeing
from hushtab.estimation.base import Outcome
from hushtab.estimation.measured.separate import SeparateTables
from hushtab.estimation.models.histogram.model import is_small
from hushtab.kernel.curator import Curator
from hushtab.mechanisms.amounts.combined import assembled
from hushtab.mechanisms.areas import Areas
from hushtab.mechanisms.auto import Auto
from hushtab.mechanisms.common.base import Choice, Mechanism
from hushtab.mechanisms.common.forecast import Effort, Forecast
from hushtab.mechanisms.common.problem import Problem, require_cells
from hushtab.mechanisms.common.projecting import onto_tables
from hushtab.mechanisms.laplace import Laplace, TabledLaplace
from hushtab.mechanisms.matrix import Matrix
from hushtab.mechanisms.projection import Projection
from hushtab.mechanisms.query_projection import QueryProjection
from hushtab.spec.checked import CheckedSpec
from hushtab.support import progress

_MOST_FIGURES = 200  # tables and queries; with more, Laplace noise wins only on a huge budget
_USUAL_ROWS = 10_000  # assumed when the spec states none
_CLEAR_GAIN = 0.5  # where a model might beat both, Laplace noise must cut the error to this
_CHOICE = Choice(
    Laplace.name, "with so few figures, pure noise keeps the same epsilon with less error"
)
_CHOICE_OF_AREAS = Choice(Areas.name, f"the tables are of nested areas; {_CHOICE.reason}")


class ProjectedLaplace(TabledLaplace):
    """Laplace noise on each table, then projected, so that all agree and none is negative."""

    distorts_sums = True

    @classmethod
    def for_problem(cls, problem: Problem) -> Mechanism:
        """Measure queries directly if the possible records are few enough to list."""
        if problem.spec.ranged_tables and not problem.spec.release.whole:
            return _UnprojectedLaplace(problem)
        if not problem.has_queries or not is_small(problem.spec) or problem.spec.release.whole:
            return cls(problem)
        return min(
            (_ProjectedQueries(problem), cls(problem)),
            key=lambda own: own.forecast().as_listed(problem).listed_rmse or math.inf,
        )

    def choice(self, rows: float | None) -> Choice:
        """Say why `auto` came here."""
        return _CHOICE

    def check(self) -> None:
        """Also refuse too many cells to project."""
        super().check()
        require_cells(self.problem.loads.residuals.cells, limits.PROJECTED_CELLS)

    def forecast(self, rows: int | None = None) -> Forecast:
        """Give the noise before projection."""
        return replace(super().forecast(rows), is_projected=True)

    def effort(self, rows: int | None) -> Effort:
        """Estimate the effort of the solver."""
        return Projection(self.problem).effort(rows)

    def run(self, curator: Curator) -> Outcome:
        """Measure the tables, make them agree, and project."""
        problem = self.problem
        measured = super().run(curator)
        assert isinstance(measured.counts, SeparateTables)
        projected = onto_tables(problem, _agreeing(measured.counts), measured.counts.errors)
        facts = {Auto.name: asdict(_CHOICE), Projection.name: projected.facts}
        return replace(measured, counts=projected.tables, unbiased=measured.counts, facts=facts)


class _ProjectedQueries(QueryProjection):
    name = Laplace.name

    def choice(self, rows: float | None) -> Choice:
        """Say why `auto` came here."""
        return _CHOICE

    def run(self, curator: Curator) -> Outcome:
        """Measure the tables and queries, and fit a histogram to them."""
        outcome = super().run(curator)
        return replace(outcome, facts={Auto.name: asdict(_CHOICE), **outcome.facts})


class _UnprojectedLaplace(TabledLaplace):
    """A projection leaves a little in each empty cell, which would add up along a range."""

    def choice(self, rows: float | None) -> Choice:
        """Say why `auto` came here."""
        return _CHOICE

    def run(self, curator: Curator) -> Outcome:
        """Measure the tables."""
        return replace(super().run(curator), facts={Auto.name: asdict(_CHOICE)})


class _PureAreas(Areas):
    def choice(self, rows: float | None) -> Choice:
        """Say why `auto` came here."""
        return _CHOICE_OF_AREAS

    def run(self, curator: Curator) -> Outcome:
        """Measure the tables, and go down the areas."""
        outcome = super().run(curator)
        return replace(outcome, facts={Auto.name: asdict(_CHOICE_OF_AREAS), **outcome.facts})


def _agreeing(measured: SeparateTables) -> SeparateTables:
    domain = measured.errors.domain
    layout = measured.errors.layout
    tables = [domain.column_of[list(layout.axes_of(at))].tolist() for at in range(len(layout))]
    values = np.split(measured.values[:, None], layout.offsets[1:-1])
    joined = np.concatenate(agreeing(domain, tables, values, measured.errors.noise.tolist()))
    return replace(measured, values=joined.ravel())


def pure_mechanism(spec: CheckedSpec) -> Mechanism:
    """Make the mechanism that spends the spec's epsilon as pure DP."""
    problem = Problem.of(spec, pure=True)
    if spec.weight is not None:
        return assembled(Auto, problem)
    return assembled(_PureAreas if Areas.suits(problem) else ProjectedLaplace, problem)


def better_pure(spec: CheckedSpec) -> tuple[Mechanism, float] | None:
    """Give the pure mechanism, if it has the less error.

    Also give its error as a share of what Gaussian noise would have.
    """
    figures = spec.table_count + len(spec.statements) + len(spec.tabulations)
    if spec.privacy.epsilon is None or not spec.privacy.delta or figures > _MOST_FIGURES:
        return None
    if spec.has_targets or any(own.targets for own in spec.tabulations):
        return None
    with suppress(SpecError), progress.muted():
        pure = pure_mechanism(spec)
        usual = assembled(Projection if spec.weight is None else Auto, Problem.of(spec))
        pure.check()
        if pure.name != Areas.name and Areas.suits(Problem.of(spec)) and spec.weight is None:
            return None  # projecting them all would take far longer
        ratio = _error_ratio(spec, pure, usual)
        if spec.weight is None and (spec.statements or spec.ranged_tables):
            with suppress(SpecError):
                (strategy := assembled(Matrix, Problem.of(spec))).check()
                against = _error_ratio(spec, pure, strategy)
                ratio = against if spec.ranged_tables else max(ratio, against)
        if ratio <= _CLEAR_GAIN or (ratio < 1 and not _model_may_win(pure)):
            return pure, ratio
    return None


def _error_ratio(spec: CheckedSpec, pure: Mechanism, usual: Mechanism) -> float:
    """Compare each figure with itself, since their units differ. Average by share of the budget."""
    pairs = list(zip(pure.statistics(None), usual.statistics(None), strict=True))
    logs = sum(own.share * math.log(own.margin / other.margin) for own, other in pairs)
    rest = max(1 - sum(own.share for own, _ in pairs), 0)
    own, other = pure.forecast(), usual.forecast()
    assert own is not None
    assert other is not None
    own, other = (each.as_listed(Problem(spec, each.problem.budget)) for each in (own, other))
    if own.answers != other.answers:  # one knows the error of its tables alone
        return 0.0 if own.listed_rmse is not None else math.inf
    first, second = (each.cell_squares + (each.range_squares or 0) for each in (own, other))
    is_noisy = other.query_variances > 0
    ratios = [first / second, *(own.query_variances[is_noisy] / other.query_variances[is_noisy])]
    return math.exp(logs + rest * np.log(ratios).mean() / 2)


def _model_may_win(pure: Mechanism) -> bool:
    spec = pure.problem.spec
    forecast = pure.forecast()
    assert forecast is not None
    if spec.weight is not None or spec.order < 2 or pure.name == Areas.name:
        return False
    return Auto.wants_model(forecast, spec.release.rows or _USUAL_ROWS)
