"""Independent Laplace noise on each table and each query, for pure DP (Dwork et al. 2006).

It asks the same questions as `gaussian`. The Curator scales the noise to their L1 sensitivity, and
the epsilons add.
"""

from dataclasses import replace

from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.spec.checked import JUST_THE_TOTAL


class Laplace(Gaussian):
    """Measures what `gaussian` does, on a budget of pure epsilon."""

    name = "laplace"
    units = ("epsilon",)


class TabledLaplace(Laplace):
    """Reads each query from a table of its columns, so that none is measured itself."""

    def __init__(self, problem: Problem) -> None:
        tabled = problem.tabled
        spec = tabled.spec.without_statistics()
        # A total that nobody asked for is added up from the rest.
        asked = tuple(own for own in spec.requests if own is not JUST_THE_TOTAL) or spec.requests
        super().__init__(replace(tabled, spec=replace(spec, requests=asked)))
        self.problem = tabled

    def check(self) -> None:
        """Refuse too many cells, and queries that are too large."""
        self.problem.require_measurable(self._tables)
        self.problem.require_answerable()
