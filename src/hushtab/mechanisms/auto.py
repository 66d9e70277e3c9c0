"""Chooses a mechanism from the spec and the number of rows, and says why.

The number of rows is the one the spec states. Failing that, and only if the choice turns on it,
a sliver of the budget buys a noisy one.
"""

import dataclasses
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hushtab.core.curator import Curator
from hushtab.errors import SpecError
from hushtab.inference.answers import Answers, Errors
from hushtab.mechanisms.adaptive import Adaptive
from hushtab.mechanisms.base import Job, Mechanism, noisy_total
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.projection import Projection

_FOR_THE_TOTAL = Fraction(1, 500)
_TOO_NOISY = 0.1  # mean L1 error over rows, if every table is measured
_FEWEST_TABLES = 3
_KINDS: dict[str, type[Mechanism]] = {
    "projection": Projection,
    "adaptive": Adaptive,
    "optimal": Optimal,
    "gaussian": Gaussian,
}


@dataclass(frozen=True)
class Choice:
    mechanism: str | None  # None until the number of rows is known
    reason: str


class Auto:
    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def _prepared(self) -> dict[str, Mechanism | SpecError]:
        return {name: _feasible(kind, self._job) for name, kind in _KINDS.items()}

    @property
    def errors(self) -> Errors | None:
        return None

    def choice(self, rows: float | None) -> Choice:
        able = [name for name, made in self._prepared.items() if not isinstance(made, SpecError)]
        direct = next((name for name in able if name != "adaptive"), None)
        if not able:
            return Choice(None, f"no mechanism can run it. {self._prepared['optimal']}")
        if direct is None:
            return Choice("adaptive", "the tables are too large to measure one by one")
        if "adaptive" not in able:
            return Choice(direct, "the tables are too large for a model")
        if len(self._job.workload) < _FEWEST_TABLES:
            return Choice(direct, "there are so few tables that each can be measured")
        if direct == "projection" and self._job.is_yes_no_pairs:
            return Choice(direct, "it is the most accurate on all pairs of many yes/no columns")
        line = f"{self._l1(direct) / _TOO_NOISY:,.0f} rows"
        if rows is None:
            return Choice(None, f"`{direct}` from about {line}, and `adaptive` below that")
        share = self._l1(direct) / max(rows, 1)
        measured = f"measuring every table would give an L1 error of about {share:,.0%} of the rows"
        if share > _TOO_NOISY:
            return Choice("adaptive", f"{measured}, so a model should do better")
        return Choice(direct, f"{measured}, and gives every cell an interval")

    def _l1(self, name: str) -> float:
        made, workload = self._prepared[name], self._job.workload
        assert not isinstance(made, SpecError)
        assert made.errors is not None
        variances = made.errors.table_variances(workload.layout)
        errors = np.sqrt(variances * workload.layout.table_cells * 2 / math.pi)
        return float(np.average(errors, weights=workload.weights))

    def check(self) -> None:
        if all(isinstance(made, SpecError) for made in self._prepared.values()):
            raise SpecError(str(self._prepared["optimal"]))

    def run(self, curator: Curator) -> Answers:
        job, choice = self._job, self.choice(self._job.terms.release.rows)
        if choice.mechanism is None:
            choice = self.choice(noisy_total(curator, job, job.rho * _FOR_THE_TOTAL))
            job = dataclasses.replace(job, rho=job.rho * (1 - _FOR_THE_TOTAL))
        assert choice.mechanism is not None
        answers = _KINDS[choice.mechanism](job).run(curator)
        return dataclasses.replace(
            answers, facts={"auto": dataclasses.asdict(choice), **answers.facts}
        )


def _feasible(kind: type[Mechanism], job: Job) -> Mechanism | SpecError:
    try:
        made = kind(job)
        made.check()
    except SpecError as refusal:
        return refusal
    return made
