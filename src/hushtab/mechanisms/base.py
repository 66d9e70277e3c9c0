"""What every mechanism is given, and what it must offer."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Protocol

import numpy as np

from hushtab import limits
from hushtab.core.accounting import budget_of
from hushtab.core.curator import Curator
from hushtab.core.queries import Query
from hushtab.errors import SpecError
from hushtab.inference.answers import Answers, Errors
from hushtab.inference.domain import Domain
from hushtab.inference.variance import Loads, Variance
from hushtab.inference.yes_no import is_yes_no_pairs
from hushtab.spec.layout import Layout, padded
from hushtab.spec.model import Terms
from hushtab.spec.workload import Workload, workload_of


@dataclass(frozen=True, eq=False)
class Job:
    """A spec and what follows from it. All of it is public."""

    terms: Terms
    rho: Fraction

    @classmethod
    def of(cls, terms: Terms) -> "Job":
        return cls(terms, budget_of(terms.privacy))

    @cached_property
    def workload(self) -> Workload:
        return workload_of(self.terms)

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.terms)

    @cached_property
    def variance(self) -> Variance:
        return Variance(self.domain)

    @cached_property
    def loads(self) -> Loads:
        return self.variance.loads(self.workload.layout)

    @property
    def is_yes_no_pairs(self) -> bool:
        return is_yes_no_pairs(self.loads.residuals)

    @property
    def unit_noise(self) -> float:
        """The variance that the whole budget would give one count."""
        return self.terms.privacy.max_rows**2 / (2 * float(self.rho))


class Mechanism(Protocol):
    def __init__(self, job: Job) -> None: ...

    @property
    def errors(self) -> Errors | None:
        """The error of the unbiased counts, where it is known before any data is read."""
        ...

    def check(self) -> None:
        """Raise SpecError if the job cannot be run. Called before the data is read."""
        ...

    def run(self, curator: Curator) -> Answers: ...


def noisy_total(curator: Curator, job: Job, rho: Fraction) -> float:
    total = Layout(job.domain.columns, padded([[]]))
    return float(curator.measure(Query(total, rho, np.ones(1))).values[0])


def require_cells(cells: int, most: int) -> None:
    if cells > most:
        raise SpecError(
            f"The release would hold {cells:,} cells, and the limit is {most:,}. Ask for fewer "
            "tables or coarser levels."
        )


def require_measurable(query: Query, job: Job, most_cells: int = limits.RELEASE_CELLS) -> None:
    require_cells(query.layout.cells, most_cells)
    query.noise(job.terms.privacy.max_rows)
