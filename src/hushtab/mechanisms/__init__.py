"""The mechanisms, one a file.

Each gets a Problem (what is asked for) and a Curator, which holds the private data and gives only
noisy answers. None sees rows or true counts.
"""

from hushtab.mechanisms.adaptive.mechanism import Adaptive
from hushtab.mechanisms.areas import Areas
from hushtab.mechanisms.common.interface import Mechanism
from hushtab.mechanisms.completion import Completion
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.laplace import Laplace
from hushtab.mechanisms.matrix import Matrix
from hushtab.mechanisms.mwem import Mwem
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.polynomial import Polynomial
from hushtab.mechanisms.projection import Projection

REGISTRY: dict[str, type[Mechanism]] = {
    kind.name: kind
    for kind in (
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
