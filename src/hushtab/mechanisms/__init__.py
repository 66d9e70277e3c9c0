"""The mechanisms, one a file. Each gets a Curator and a Job, never rows or true counts."""

from hushtab.errors import SpecError, suggestion
from hushtab.mechanisms.adaptive import Adaptive
from hushtab.mechanisms.auto import Auto
from hushtab.mechanisms.base import Job, Mechanism
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.projection import Projection

REGISTRY: dict[str, type[Mechanism]] = {
    "auto": Auto,
    "adaptive": Adaptive,
    "gaussian": Gaussian,
    "optimal": Optimal,
    "projection": Projection,
}


def chosen(job: Job, name: str | None) -> tuple[str, Mechanism]:
    """The mechanism named by the caller, or else by the spec."""
    if name is None:
        name = job.terms.release.mechanism
    if name not in REGISTRY:
        raise SpecError(
            f'There is no mechanism "{name}".{suggestion(str(name), REGISTRY)} The mechanisms '
            f"are: {', '.join(REGISTRY)}."
        )
    return name, REGISTRY[name](job)
