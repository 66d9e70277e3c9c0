"""Independent Laplace noise on each table and each query, for pure DP (Dwork et al. 2006).

It asks the same questions as `gaussian`. The Curator scales the noise to their L1 sensitivity, and
the epsilons add.
"""

from hushtab.mechanisms.gaussian import Gaussian


class Laplace(Gaussian):
    """Measures what `gaussian` does, on a budget of pure epsilon."""

    name = "laplace"
    units = ("epsilon",)
