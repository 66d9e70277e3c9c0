"""Multiplicative weights with the exponential mechanism (Hardt, Ligett and McSherry 2012).

It keeps a weight for every possible record. Each round privately selects an answer that the
weights get wrong, measures it, and refits. The costs of the rounds add, in rho or in epsilon.
"""

import math
from fractions import Fraction

import numpy as np

from hushtab import limits
from hushtab.core.curator import Curator
from hushtab.core.requests.linear import Linear, LinearRequest, WorstAnswer
from hushtab.core.requests.tables import TableRequest
from hushtab.errors import SpecError
from hushtab.inference.base import Outcome
from hushtab.inference.listed import QueryAnswers
from hushtab.inference.models.histogram.model import Histogram, domain_size, is_small
from hushtab.mechanisms.common.base import Problem, Mechanism, noisy_total
from hushtab.support import progress

_FOR_THE_TOTAL, _FOR_SELECTION = Fraction(2, 100), Fraction(3, 10)
_MOST_ROUNDS, _MOST_ENTRIES = 120, 60_000_000
_SMALL_TABLE = 256  # measured whole, for the same cost as one of its answers


class Mwem(Mechanism):
    is_model = True
    distorts_sums = True
    purity = "either"

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def check(self) -> None:
        if not is_small(self.problem.spec):
            raise SpecError(
                f"`mwem` lists every possible record, and this spec has more than its limit of "
                f"{limits.EXPLICIT_DOMAIN:,}. Use `adaptive`, which lists none."
            )
        self.problem.require_no_whole_queries()
        heaviest = self.problem.explicit_matrix.linear.heaviest
        if math.sqrt(self.problem.unit_noise) * 2 * _MOST_ROUNDS * heaviest > 2**49:
            raise SpecError(
                "The noise would not fit in 64 bits. Raise the budget, or lower max_rows."
            )
        _ = self.problem.answerer

    def run(self, curator: Curator) -> Outcome:
        from hushtab.inference.models.histogram.fitting import MultiplicativeWeights

        problem, batch, pure = self.problem, self.problem.explicit_matrix, self.problem.is_pure
        linear = batch.linear
        records = Histogram(problem.spec, np.zeros(domain_size(problem.spec)))
        total = float(
            np.clip(
                noisy_total(curator, problem, problem.budget * _FOR_THE_TOTAL), 1e-3, limits.ROWS
            )
        )
        signal = total / math.sqrt(problem.unit_noise)
        most = min(_MOST_ROUNDS, _MOST_ENTRIES // len(records.values), 2 * len(linear))
        rounds = int(np.clip((0.25 if pure else 0.7) * math.sqrt(signal), 1, most))
        cost = curator.remaining / rounds
        choosing, measuring = cost * _FOR_SELECTION, cost * (1 - _FOR_SELECTION)
        model = MultiplicativeWeights(records.possible, total, 20 * (signal / 1000) ** 0.9)
        with progress.step("Selecting, measuring and fitting", rounds) as advance:
            for done in range(rounds):
                guesses = self.problem.answerer.answers(model.histogram)
                worst = _row(linear, curator.select(WorstAnswer(linear, guesses, choosing, pure)))
                cell_of = records.cell_of(worst.counted, 0)
                if worst.counted.cells <= _SMALL_TABLE:
                    measured = curator.measure(
                        TableRequest(worst.counted, measuring, np.ones(1), pure=pure)
                    )
                    model.add(
                        cell_of, np.ones(len(cell_of)), measured.values, measured.variances[0]
                    )
                else:
                    measured, unit = (
                        curator.measure(LinearRequest(worst, measuring, pure)),
                        worst.heaviest,
                    )
                    weights = worst.matrix.toarray()[0][cell_of] / unit
                    model.add(
                        0 * cell_of,
                        weights,
                        measured.values / unit,
                        measured.variances[0] / unit**2,
                    )
                model.fit(10 if done + 1 < rounds else 200)
                advance(1)
        listed = None
        if problem.has_queries:
            values = (self.problem.answerer.answers(model.histogram) / batch.scales)[
                : -problem.workload.layout.cells
            ]
            listed = QueryAnswers(values, *np.full((2, len(values)), np.nan))
        return Outcome(
            Histogram(problem.spec, model.histogram),
            listed=listed,
            facts={"mwem": {"rounds": rounds}},
        )


def _row(linear: Linear, answer: int) -> Linear:
    """One answer, on just its own table."""
    row, tables = linear.matrix[[answer]], linear.counted
    table = int(np.searchsorted(tables.offsets, row.indices[0], side="right")) - 1 if row.nnz else 0
    own = row[:, tables.offsets[table] : tables.offsets[table + 1]]
    return Linear(tables.with_tables(tables.tables[[table]]), own)
