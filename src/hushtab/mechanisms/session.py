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

from hushtab.cells.layout import Axis, Layout, padded
from hushtab.core.accounting import root_below
from hushtab.core.curator import Curator
from hushtab.core.requests.linear import Comparison, Linear
from hushtab.core.requests.tables import TableRequest
from hushtab.errors import SpecError
from hushtab.inference.algebra.query_weights import QueryWeights
from hushtab.inference.base import Estimate
from hushtab.inference.models.mixture import views
from hushtab.inference.models.mixture.candidates import ladder
from hushtab.inference.models.mixture.fitting import NoisyTable, MixtureFitter
from hushtab.inference.models.mixture.model import Groups, Mixture
from hushtab.mechanisms.common.base import Problem

_FOR_COLUMNS, _FOR_CHECKS, _FOR_CORRECTIONS = (
    Fraction(10, 100),
    Fraction(75, 100),
    Fraction(15, 100),
)
_COMPONENTS, _STEPS, _MOST_PAIRS = 256, 200, 500
CHECKED, CORRECTED, UNCHECKED = "model, checked", "measured", "model alone"


@dataclass
class SessionState:
    """All that a session has learnt. It is public, and plain enough to store as JSON."""

    corrections: int
    questions: int
    used: int = 0
    total: float = 0.0
    tables: list[dict[str, Any]] = field(default_factory=list)

    def add(self, axes: tuple[Axis, ...], values: np.ndarray, variance: float) -> None:
        plain = [[a.column, a.size, None if a.view is None else a.view.tolist()] for a in axes]
        self.tables.append({"axes": plain, "values": values.ravel().tolist(), "variance": variance})


class Corrector:
    def __init__(self, problem: Problem, knowledge: SessionState) -> None:
        self._problem, self.knowledge = problem, knowledge
        run = problem.budget * _FOR_CHECKS / knowledge.corrections
        self._epsilon = run if problem.is_pure else root_below(2 * run)
        self._cost = problem.budget * _FOR_CORRECTIONS / knowledge.corrections
        # High enough that noise alone sets off about a tenth of the corrections.
        noise = 4 * problem.spec.privacy.max_rows / float(self._epsilon)
        self.threshold = math.ceil(
            noise * max(1, math.log(7 * knowledge.questions / knowledge.corrections))
        )
        self._finest = np.unique(problem.domain.finest).tolist()
        columns = Layout(problem.domain.columns, padded([[column] for column in self._finest]))
        self._first = TableRequest(
            columns,
            problem.budget * _FOR_COLUMNS,
            columns.table_cells ** (2 / 3),
            pure=problem.is_pure,
        )

    def check(self) -> None:
        self._first.noise(self._problem.spec.privacy.max_rows)
        if self.threshold > 2**45:
            raise SpecError(
                "The noise would not fit in 64 bits. Raise the budget, or lower max_rows."
            )

    def begin(self, curator: Curator, earlier: Estimate | None) -> None:
        """Measure each column, and take what an earlier release knows about pairs of them."""
        problem, layout, known = self._problem, self._first.layout, self.knowledge
        measured = curator.measure(self._first)
        sums = np.add.reduceat(measured.values, layout.offsets[:-1])
        known.total = max(
            float(np.average(sums, weights=1 / (measured.variances * layout.table_cells))), 1e-3
        )
        rungs = {}
        for table, column in enumerate(self._finest):
            noisy, variance = layout.cut(measured.values, table), float(measured.variances[table])
            counts = views.denoised(problem.spec.columns[column], noisy, variance**0.5, known.total)
            known.add((layout.axes[column],), counts, variance)
            rungs[column] = ladder(problem.domain, column, counts, variance**0.5)[-2]
        for a, b in list(combinations(self._finest, 2))[:_MOST_PAIRS] if earlier else ():
            try:
                pair = earlier.read(layout.with_tables(padded([[a, b]])))  # type: ignore[union-attr]
            except SpecError:
                continue
            cells = (rungs[a].view[:, None] * rungs[b].size + rungs[b].view).ravel()  # type: ignore[index]
            known.add(
                (rungs[a], rungs[b]), np.bincount(cells, pair), float(measured.variances.mean())
            )

    @cached_property
    def _model(self) -> Mixture:
        problem, known = self._problem, self.knowledge
        floor = (known.total * 1e-7) ** 2
        evidence = [
            NoisyTable(
                tuple(_on_finest(problem, *axis) for axis in table["axes"]),
                np.array(table["values"]),
                np.full(len(table["values"]), 1 / (table["variance"] + floor)),
            )
            for table in known.tables
        ]
        sizes = {column: problem.spec.sizes[column] for column in self._finest}
        groups = Groups(
            {c: np.arange(n) for c, n in sizes.items()}, {c: np.ones(n) for c, n in sizes.items()}
        )
        masses = np.concatenate([e.values for e in evidence[: len(sizes)]]) / known.total
        fitter = MixtureFitter(problem.domain, groups, masses, _COMPONENTS)
        signal = min(known.total / math.sqrt(problem.unit_noise), 1e7)
        penalty = 10 * (signal / 1000) ** 0.9
        fitter.fit(evidence, known.total, penalty, _STEPS)
        if problem.spec.rules:
            fitter.enforce_rules()
        return fitter.mixture(known.total)

    def answer(self, curator: Curator, question: QueryWeights) -> tuple[float, float, str]:
        """The count, its standard error if it was measured, and where it came from."""
        from scipy import sparse

        (weights,), layout = question.weights, question.layout
        guess = float(weights @ self._model.viewed(question.axes).ravel())
        if self.knowledge.used == self.knowledge.corrections:
            return guess, math.nan, UNCHECKED
        linear = Linear(layout, sparse.csr_array(weights[None]))
        if not curator.exceeds(Comparison(linear, guess, self.threshold, self._epsilon)):
            return guess, math.nan, CHECKED
        self.knowledge.used += 1
        measured = curator.measure(
            TableRequest(layout, self._cost, np.ones(1), pure=self._problem.is_pure)
        )
        if question.axes:
            self.knowledge.add(question.axes, measured.values, float(measured.variances[0]))
            del self._model
        stderr = math.sqrt(measured.variances[0] * weights.sum())
        return float(weights @ measured.values), stderr, CORRECTED


def _on_finest(problem: Problem, column: int, size: int, view: list[int] | None) -> Axis:
    levels = problem.domain.from_finest[column]
    return Axis(
        int(problem.domain.finest[column]), size, levels if view is None else np.array(view)[levels]
    )
