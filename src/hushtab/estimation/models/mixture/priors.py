"""What the mixture is pulled towards where the measurements say little.

A prior gives the slope of its penalty in each chance, up to a constant for each column.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from hushtab.estimation.models.mixture.model import Groups
from hushtab.spec.checked import CheckedSpec

# The penalty on differences between neighbouring levels, beside that on dependence itself.
_ROUGHNESS = 0.8


@dataclass(frozen=True, eq=False)
class Independence:
    """Columns are tied only as far as the evidence demands.

    The penalty is each component's Kullback-Leibler divergence from the mean one.
    """

    strength: float
    components: int

    def first_logits(self, masses: np.ndarray) -> np.ndarray:
        """Give the logits that a fit begins with. They are fixed, as they add no privacy."""
        scatter = np.random.default_rng(0).normal(size=(len(masses), self.components))
        return (np.log(masses)[:, None] + scatter).astype(np.float32)

    def slope(self, logits: np.ndarray, chances: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Give the slope, over `strength`. `mean` is each group's chance over all components."""
        return logits - np.log(mean)


@dataclass(frozen=True, eq=False)
class Smoothness(Independence):
    """It also resists components that crowd into a rare level, or jump between nearby levels.

    Both parts work on the root of a component's chance over the mean chance. The first is half of
    the divergence, in place of half of Kullback-Leibler's.
    """

    steps: scipy.sparse.csr_array  # from `steps_of`

    def slope(self, logits: np.ndarray, chances: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Give the slope of both divergences, and of the roughness."""
        roots = np.sqrt(chances / mean)
        slope = super().slope(logits, chances, mean) / 2 + roots
        if self.steps.shape[0]:
            weights = 4 * _ROUGHNESS / (abs(self.steps) @ (1 / mean))
            slope += self.steps.T @ (weights * (self.steps @ roots)) / (mean * (roots + 0.1))
        return slope


@dataclass(frozen=True, eq=False)
class Anchor(Independence):
    """Each component stays near that of an earlier model, whose `logits` these are."""

    logits: np.ndarray

    def first_logits(self, masses: np.ndarray) -> np.ndarray:
        """Begin with the earlier model."""
        return self.logits.copy()

    def slope(self, logits: np.ndarray, chances: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Give the slope of each component's divergence from its own earlier one."""
        return logits - self.logits


def steps_of(spec: CheckedSpec, groups: Groups) -> scipy.sparse.csr_array:
    """Give the matrix of differences between neighbouring groups of ordered columns."""
    pairs = [np.zeros((0, 2), np.int64)]
    for column, rows in groups.rows.items():
        declared = spec.columns[column]
        in_order = groups.of_level[column][: len(declared.values)]
        in_order = rows.start + in_order[np.diff(in_order, prepend=-1) != 0]
        if declared.ordered and len(in_order) > 3:
            pairs.append(np.column_stack([in_order[:-1], in_order[1:]]))
    ends = np.vstack(pairs)
    signs = np.tile(np.array([-1, 1], np.float32), len(ends))
    places = np.repeat(np.arange(len(ends)), 2), ends.ravel()
    return scipy.sparse.csr_array((signs, places), shape=(len(ends), len(groups)))
