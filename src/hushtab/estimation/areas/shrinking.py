"""Empirical Bayes for small counts: how far each noisy cell should move towards what is expected.

A cell's expected count comes from its parent's shares and its own area's size. Its true count is
that times an unknown ratio, with Poisson scatter. The ratios' distribution is a mixture of fixed
parts, whose weights are learned from the noisy cells themselves, for each size of expected count.
So it finds the spike of empty blocks where there is one, and leaves cells alone where they differ.
"""

from dataclasses import dataclass

import numpy as np

# Each component's ratio to the expected count, and its coefficient of variation. The first is the
# component of empty cells.
_RATIOS, _SPREADS = np.array(
    [
        (0, 0),
        *((2.0**power, 0.35) for power in range(-6, 6) if power),
        *((ratio, 0.15) for ratio in (0.7, 1.4)),
        *((1, spread) for spread in (0, 0.05, 0.15, 0.35)),
        *((4.0**power, 0.7) for power in (3, 4)),
    ],
    np.float32,
).T[:, :, None]
_SIZES = 2.0 ** np.arange(-5, 10, 1.5)  # the expected counts at which the weights change
_FLAT = 1e-7  # the density of an outlier that fits no component, and so is not shrunk
# A cell is set to zero once its probability of being empty reaches this. Lowering it finds more of
# the empty areas, but undercounts those of a few people. Tuned on benchmarks/geography.py.
_READS_ZERO = 0.45
_LEAST_VARIANCE = 1e-12
_ROUNDS = 40
_MOST_LEARNED = 20_000  # cells of each size
_AT_ONCE = 4096  # cells, so that their parts stay in the processor's cache


@dataclass(frozen=True, eq=False)
class NoisyCells:
    """Flat cells: their unbiased counts, the variances of those, and their expected counts."""

    counts: np.ndarray
    variances: np.ndarray
    expected: np.ndarray

    def at(self, cells: np.ndarray | slice) -> "NoisyCells":
        """Choose some of the cells."""
        return NoisyCells(self.counts[cells], self.variances[cells], self.expected[cells])

    def under_each_part(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Evaluate each noisy count under each component of the prior, as [component, cell].

        Returns its density, its precision, and the derivative of its log density.
        """
        means = _RATIOS * self.expected.astype(np.float32)
        noise = np.maximum(self.variances, _LEAST_VARIANCE).astype(np.float32)
        precisions = 1 / (means + (_SPREADS * means) ** 2 + noise)
        gaps = means - self.counts.astype(np.float32)
        pulls = gaps * precisions
        densities = np.exp(np.maximum(-0.5 * gaps * pulls, -60)) * np.sqrt(precisions)
        return densities, precisions, pulls


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior on the ratio of true to expected count: `weights[component, size of cell]`."""

    weights: np.ndarray

    @classmethod
    def learned(cls, cells: NoisyCells) -> "Prior":
        """Fit the weights by expectation-maximisation, adding half a cell to each component."""
        parts = len(_RATIOS)
        weights = np.full((parts, len(_SIZES) + 1), 1 / parts, np.float32)
        sizes = np.searchsorted(_SIZES, cells.expected)
        for size in np.unique(sizes):
            chosen = np.flatnonzero((sizes == size) & (cells.expected > 0))
            densities, _, _ = cells.at(
                chosen[:: len(chosen) // _MOST_LEARNED + 1]
            ).under_each_part()
            for _ in range(_ROUNDS):
                mixed = np.einsum("p,pc->c", weights[:, size], densities) + _FLAT
                members = weights[:, size] * np.einsum("pc,c->p", densities, 1 / mixed) + 0.5
                weights[:, size] = members / members.sum()
        return cls(weights)

    def shrunk(self, cells: NoisyCells) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's shrunken count, and its posterior variance."""
        counts, variances = np.empty((2, len(cells.counts)))
        for start in range(0, len(counts), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            counts[some], variances[some] = self._shrunk(cells.at(some))
        return counts, variances

    def _shrunk(self, cells: NoisyCells) -> tuple[np.ndarray, np.ndarray]:
        """Tweedie's formulas give both moments from the density of the noisy count."""
        densities, precisions, pulls = cells.under_each_part()
        weights = self.weights[:, np.searchsorted(_SIZES, cells.expected)]
        chances = weights * densities
        mixed = chances.sum(axis=0) + _FLAT
        pull = (chances * pulls).sum(axis=0) / mixed
        bend = (chances * (pulls**2 - precisions)).sum(axis=0) / mixed - pull**2
        noise = np.maximum(cells.variances, _LEAST_VARIANCE)
        of_nobody = np.exp(-np.minimum(_RATIOS * cells.expected.astype(np.float32), 60))
        empty = (weights * of_nobody).sum(axis=0) * densities[0] / mixed
        # The mean of an empty cell is above zero. This bends it towards the median, which is not.
        counts = (cells.counts + noise * pull) * np.sqrt(np.maximum(1 - empty / _READS_ZERO, 0))
        return counts, noise * np.maximum(1 + noise * bend, 1e-3)
