"""The mechanisms, one a file. Each gets a Curator and a Job, never rows or true counts."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

from hushtab.errors import SpecError, suggestion
from hushtab.mechanisms.adaptive import Adaptive
from hushtab.mechanisms.auto import Auto
from hushtab.mechanisms.common.base import Problem, Mechanism
from hushtab.mechanisms.common.sums import with_sums
from hushtab.mechanisms.common.targets import least_budget
from hushtab.mechanisms.completion import Completion
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.laplace import Laplace
from hushtab.mechanisms.mwem import Mwem
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.polynomial import Polynomial
from hushtab.mechanisms.projection import Projection
from hushtab.spec.model import CheckedSpec

REGISTRY: dict[str, type[Mechanism]] = {
    "auto": Auto,
    "adaptive": Adaptive,
    "completion": Completion,
    "gaussian": Gaussian,
    "laplace": Laplace,
    "mwem": Mwem,
    "optimal": Optimal,
    "polynomial": Polynomial,
    "projection": Projection,
}


def chosen(spec: CheckedSpec, name: str | None, matrix: Any = None) -> tuple[str, Mechanism]:
    """The mechanism named by the caller, or else by the spec."""
    name = spec.release.mechanism if name is None else name
    if name not in REGISTRY:
        raise SpecError(
            f'There is no mechanism "{name}".{suggestion(str(name), REGISTRY)} The mechanisms '
            f"are: {', '.join(REGISTRY)}."
        )
    if spec.has_targets and name == "auto":
        name = "laplace" if spec.privacy.delta == 0 else "optimal"
    kind = REGISTRY[name]
    if spec.has_targets and not kind.meets_targets:
        number = next(n for n, request in enumerate(spec.requests, 1) if request.margin < math.inf)
        raise SpecError(
            f"table {number} has a target margin, which `{name}` cannot promise. Use `optimal` or "
            "`projection`, or remove the margins."
        )
    if spec.privacy.has_budget:
        problem = Problem.of(spec, kind.purity == "always", matrix)
    else:
        problem = Problem(
            spec, Fraction(1), kind.purity == "always" or spec.privacy.delta == 0, matrix
        )
    if problem.is_pure and kind.purity == "never":
        raise SpecError(
            f"delta = 0 asks for pure DP, which `{name}` cannot give. Use `laplace` or `mwem`, or "
            "set a small delta, such as 1e-9."
        )
    if not spec.privacy.has_budget:
        problem = replace(problem, budget=least_budget(kind, problem))
    return name, with_sums(kind.for_problem(problem))


def require_runnable(mechanism: Mechanism) -> None:
    """Refuse whatever a release would refuse. It reads no data."""
    mechanism.check()
    if mechanism.problem.spec.release.whole:
        from hushtab.inference.records.whole import tables_to_fit

        tables_to_fit(mechanism.problem.tabled.domain, mechanism.problem.tabled.workload)
