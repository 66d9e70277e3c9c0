"""The mechanisms, one a file. Each gets a Curator and a Problem, never rows or true counts."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

from hushtab.errors import SpecError, suggestion
from hushtab.kernel.budget import Budget
from hushtab.mechanisms.adaptive.mechanism import Adaptive
from hushtab.mechanisms.amounts.combined import assembled, least_budget
from hushtab.mechanisms.areas import Areas
from hushtab.mechanisms.auto import Auto
from hushtab.mechanisms.common.base import Mechanism
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.common.start import Start
from hushtab.mechanisms.completion import Completion
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.laplace import Laplace
from hushtab.mechanisms.later_steps import require_whole_counts
from hushtab.mechanisms.matrix import Matrix
from hushtab.mechanisms.mwem import Mwem
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.polynomial import Polynomial
from hushtab.mechanisms.projection import Projection
from hushtab.spec.checked import CheckedSpec

REGISTRY: dict[str, type[Mechanism]] = {
    kind.name: kind
    for kind in (
        Auto,
        Adaptive,
        Areas,
        Completion,
        Gaussian,
        Laplace,
        Matrix,
        Mwem,
        Optimal,
        Polynomial,
        Projection,
    )
}


def kind_named(name: str) -> type[Mechanism]:
    """Find the mechanism behind a stored release. One that is not installed has the defaults."""
    return REGISTRY.get(name, Mechanism)


def chosen(
    spec: CheckedSpec, name: str | None, matrix: Any = None, start: Start | None = None
) -> Mechanism:
    """Make the mechanism that the caller names, or else the spec."""
    kind = named_kind(spec, name)
    if spec.has_targets:
        kind = _for_targets(spec, kind)
    pure = "rho" not in kind.units or spec.privacy.delta == 0
    if pure and "epsilon" not in kind.units:
        raise SpecError(
            f"delta = 0 asks for pure DP, which `{kind.name}` cannot give. Use `laplace` or "
            "`mwem`, or set a small delta, such as 1e-9."
        )
    if spec.privacy.has_budget:
        problem = Problem.of(spec, pure, matrix)
    else:
        problem = Problem(spec, Budget(Fraction(1), "epsilon" if pure else "rho"), matrix)
        problem = problem.with_budget(least_budget(kind, problem) or problem.budget)
    return assembled(kind, replace(problem, start=start))


def named_kind(spec: CheckedSpec, name: str | None) -> type[Mechanism]:
    """Find the mechanism that the caller names, or else the spec."""
    name = spec.release.mechanism if name is None else name
    if name not in REGISTRY:
        raise SpecError(
            f'There is no mechanism "{name}".{suggestion(str(name), REGISTRY)} The mechanisms '
            f"are: {', '.join(REGISTRY)}."
        )
    return REGISTRY[name]


def _for_targets(spec: CheckedSpec, kind: type[Mechanism]) -> type[Mechanism]:
    kind = named_kind(spec, kind.choice_for_targets(spec).mechanism)
    if not kind.meets_targets:
        number = next(n for n, tables in enumerate(spec.requests, 1) if tables.margin < math.inf)
        raise SpecError(
            f"table {number} has a target margin, which `{kind.name}` cannot promise. Use "
            "`optimal` or `projection`, or remove the margins."
        )
    return kind


def require_runnable(mechanism: Mechanism) -> None:
    """Refuse whatever a release would refuse. It reads no data."""
    mechanism.check()
    problem = mechanism.problem
    if (
        problem.spec.release.whole
        and not kind_named(mechanism.choice(None).mechanism or "").makes_whole
    ):
        require_whole_counts(problem)
