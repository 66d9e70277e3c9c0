"""The rules of a session that a ledger of format 1 holds. It goes on as it began.

Its model knows only each column's counts and its corrections, and it answers single counts.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from hushtab.estimation.algebra.query_weights import QueryWeights
from hushtab.estimation.base import JointEstimate, NoisyTable
from hushtab.estimation.models.mixture.model import Groups
from hushtab.estimation.models.mixture.priors import Independence
from hushtab.kernel.accounting import root_below
from hushtab.kernel.cells.layout import Axis
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.linear import Comparison, Linear
from hushtab.kernel.requests.tables import TableRequest
from hushtab.mechanisms.common import model_start
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.sessions.answering import CHECKED, MEASURED, UNCHECKED

_FOR_CHECKS = Fraction(75, 100)
_FOR_CORRECTIONS = Fraction(15, 100)
_COMPONENTS = 256
_STEPS = 200
_PENALTY = 10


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

    def __init__(self, problem: Problem, state: SessionState) -> None:
        self._problem = problem
        self.state = state
        run = problem.budget.share(_FOR_CHECKS).split(state.corrections)
        self._epsilon = run.amount if run.is_pure else root_below(2 * run.rho)
        self._cost = problem.budget.share(_FOR_CORRECTIONS).split(state.corrections)
        noise = 4 * problem.spec.privacy.max_rows / float(self._epsilon)
        rarity = math.log(7 * state.questions / state.corrections)
        self.threshold = math.ceil(noise * max(1, rarity))
        self._finest = np.unique(problem.domain.finest).tolist()

    @property
    def left(self) -> int:
        """Count the answers that can still be measured."""
        return self.state.corrections - self.state.used

    @cached_property
    def _model(self) -> JointEstimate:
        problem = self._problem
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
        strength = model_start.strength_of(problem, total, _PENALTY)
        prior = Independence(strength, _COMPONENTS)
        fitter = model_start.new_fitter(problem, groups, counts, total, prior)
        fitter.fit(tables, total, _STEPS)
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
        return float(weights @ measured.values), stderr, MEASURED


def _on_finest(problem: Problem, column: int, size: int, view: list[int] | None) -> Axis:
    levels = problem.domain.from_finest[column]
    return Axis(
        int(problem.domain.finest[column]), size, levels if view is None else np.array(view)[levels]
    )
