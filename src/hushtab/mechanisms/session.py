"""Private multiplicative weights (Hardt and Rothblum 2010): a model answers until it is wrong.

The sparse vector technique checks each of the model's answers. Only when one is too far off is
the budget touched: that question's table is measured, and the model refitted. The model is the
adaptive mechanism's mixture, whose components take multiplicative updates, so the domain is never
listed. The budget is shared in advance among the start, the runs of checks and the corrections.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from hushtab.cells.layout import Axis
from hushtab.core.accounting import root_below
from hushtab.core.curator import Curator
from hushtab.core.requests.linear import Comparison, Linear
from hushtab.core.requests.tables import TableRequest
from hushtab.errors import SpecError
from hushtab.inference.algebra.query_weights import QueryWeights
from hushtab.inference.base import Estimate, JointEstimate, NoisyTable
from hushtab.inference.models.mixture.candidates import ladder
from hushtab.inference.models.mixture.model import Groups
from hushtab.inference.models.mixture.priors import Independence
from hushtab.mechanisms.common import model_start
from hushtab.mechanisms.common.problem import Problem

CHECKED = "model, checked"
CORRECTED = "measured"
UNCHECKED = "model alone"


@dataclass(frozen=True)
class SessionSettings:
    """Tuned on benchmarks/queries.py. Stored sessions rely on the shares, which add up to one."""

    # The share of the budget for the columns' own tables. More gives a better start.
    for_columns: Fraction = Fraction(10, 100)
    # The share for checking answers. More lowers the error that goes uncorrected.
    for_checks: Fraction = Fraction(75, 100)
    # The share for measuring what fails a check. More makes each correction closer.
    for_corrections: Fraction = Fraction(15, 100)
    # The model's components, and the steps of each fit. They trade time for a closer fit.
    components: int = 256
    steps: int = 200
    # The pull towards independent columns, at a signal of 1,000. More is smoother.
    penalty: float = 10
    # The most pairs of columns that are taken from an earlier release. More slow each fit.
    most_pairs: int = 500


SETTINGS = SessionSettings()


@dataclass
class SessionState:
    """All that a session has learnt. It is public, and plain enough to store as JSON."""

    corrections: int
    questions: int
    used: int = 0
    total: float = 0.0
    tables: list[dict[str, Any]] = field(default_factory=list)

    def add(self, axes: tuple[Axis, ...], values: np.ndarray, variance: float) -> None:
        """Remember one noisy table."""
        plain = [[a.column, a.size, None if a.view is None else a.view.tolist()] for a in axes]
        self.tables.append({"axes": plain, "values": values.ravel().tolist(), "variance": variance})


class Corrector:
    """Answers questions from a model, and corrects the model when an answer fails its check."""

    def __init__(
        self, problem: Problem, state: SessionState, settings: SessionSettings = SETTINGS
    ) -> None:
        self._problem = problem
        self._settings = settings
        self.state = state
        self._run = problem.budget.share(settings.for_checks).split(state.corrections)
        self._epsilon = self._run.amount if self._run.is_pure else root_below(2 * self._run.rho)
        self._cost = problem.budget.share(settings.for_corrections).split(state.corrections)
        # High enough that noise alone sets off about a tenth of the corrections.
        noise = 4 * problem.spec.privacy.max_rows / float(self._epsilon)
        rarity = math.log(7 * state.questions / state.corrections)
        self.threshold = math.ceil(noise * max(1, rarity))
        finest = np.unique(problem.domain.finest)
        self._finest = finest.tolist()
        cost = problem.budget.share(settings.for_columns)
        self._first = model_start.column_request(problem, finest, cost)

    def check(self) -> None:
        """Refuse a budget that is too thin."""
        self._first.noise(self._problem.spec.privacy.max_rows)
        self._problem.require_noise_fits(self._cost)

    def begin(self, curator: Curator, earlier: Estimate | None) -> None:
        """Measure each column, and take what an earlier release knows about pairs of them."""
        problem = self._problem
        measured = curator.measure(self._first)
        self.state.total = model_start.RowCount(measured).rows
        rungs = {}
        for column, own in model_start.column_counts(problem, measured, self.state.total).items():
            self.state.add((problem.domain.columns[column],), own.counts, float(own.variance))
            rungs[column] = ladder(problem.domain, column, own.counts, own.variance**0.5)[-2]
        if earlier is not None:
            self._add_pairs(earlier, rungs, float(measured.variances.mean()))

    def _add_pairs(self, earlier: Estimate, rungs: dict[int, Axis], variance: float) -> None:
        for a, b in list(combinations(rungs.values(), 2))[: self._settings.most_pairs]:
            try:
                pair = earlier.read(self._problem.layout_of([a.column, b.column]))
            except SpecError:
                continue
            assert a.view is not None
            cells = (a.view[:, None] * b.size + b.view).ravel()
            self.state.add((a, b), np.bincount(cells, pair), variance)

    @cached_property
    def _model(self) -> JointEstimate:
        problem = self._problem
        settings = self._settings
        total = self.state.total
        tables = [
            NoisyTable(
                tuple(_on_finest(problem, *axis) for axis in table["axes"]),
                np.array(table["values"]),
                table["variance"],
            )
            for table in self.state.tables
        ]
        counts = {column: tables[at].values for at, column in enumerate(self._finest)}
        groups = Groups(
            {column: np.arange(len(own)) for column, own in counts.items()},
            {column: np.ones(len(own)) for column, own in counts.items()},
        )
        strength = model_start.strength_of(problem, total, settings.penalty)
        prior = Independence(strength, settings.components)
        fitter = model_start.new_fitter(problem, groups, counts, total, prior)
        fitter.fit(tables, total, settings.steps)
        if problem.spec.rules:
            fitter.enforce_rules()
        return fitter.estimate(total)

    def answer(self, curator: Curator, question: QueryWeights) -> tuple[float, float, str]:
        """Give the count, its standard error if it was measured, and where it came from."""
        (weights,) = question.weights
        layout = question.layout
        guess = float(weights @ self._model.viewed(question))
        if self.state.used == self.state.corrections:
            return guess, math.nan, UNCHECKED
        linear = Linear(layout, scipy.sparse.csr_array(weights[None]))
        if not curator.exceeds(Comparison(linear, guess, self.threshold, self._epsilon)):
            return guess, math.nan, CHECKED
        self.state.used += 1
        measured = curator.measure(TableRequest(layout, self._cost, np.ones(1)))
        if question.axes:
            self.state.add(question.axes, measured.values, float(measured.variances[0]))
            del self._model
        stderr = math.sqrt(measured.variances[0] * weights.sum())
        return float(weights @ measured.values), stderr, CORRECTED


def _on_finest(problem: Problem, column: int, size: int, view: list[int] | None) -> Axis:
    levels = problem.domain.from_finest[column]
    return Axis(
        int(problem.domain.finest[column]), size, levels if view is None else np.array(view)[levels]
    )
