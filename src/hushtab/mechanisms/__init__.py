"""The mechanisms, one a file. Each gets a Curator and a Job, never rows or true counts."""

from typing import Any

from hushtab.errors import SpecError, suggestion
from hushtab.mechanisms.adaptive import Adaptive
from hushtab.mechanisms.auto import Auto
from hushtab.mechanisms.base import Job, Mechanism
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.laplace import Laplace
from hushtab.mechanisms.mwem import Mwem
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.projection import Projection
from hushtab.spec.model import Terms

REGISTRY: dict[str, type[Mechanism]] = {
    "auto": Auto,
    "adaptive": Adaptive,
    "gaussian": Gaussian,
    "laplace": Laplace,
    "mwem": Mwem,
    "optimal": Optimal,
    "projection": Projection,
}


def chosen(terms: Terms, name: str | None, matrix: Any = None) -> tuple[str, Mechanism]:
    """The mechanism named by the caller, or else by the spec."""
    name = terms.release.mechanism if name is None else name
    if name not in REGISTRY:
        raise SpecError(
            f'There is no mechanism "{name}".{suggestion(str(name), REGISTRY)} The mechanisms '
            f"are: {', '.join(REGISTRY)}."
        )
    kind = REGISTRY[name]
    job = Job.of(terms, kind.purity == "always", matrix)
    if job.is_pure and kind.purity == "never":
        raise SpecError(
            f"delta = 0 asks for pure DP, which `{name}` cannot give. Use `laplace` or `mwem`, or "
            "set a small delta, such as 1e-9."
        )
    return name, kind.for_job(job)
