"""Paying to learn how wrong a model is: a noisy L1 distance for each requested table."""

from fractions import Fraction

import numpy as np

from hushtab import progress
from hushtab.core.curator import Curator
from hushtab.core.distances import GRAIN, DistanceQuery, Guess
from hushtab.inference.answers import Counts
from hushtab.inference.bounds import Bounds
from hushtab.spec.layout import Layout

# Each bound fails one time in a hundred, so that 95% of them hold in nearly every release.
_DEVIATIONS = 2.33
_CELLS_AT_ONCE = 2_000_000


def measured_bounds(curator: Curator, counts: Counts, tables: Layout, rho: Fraction) -> Bounds:
    bounds = np.empty(len(tables))
    with progress.step("Measuring the error", tables.cells) as advance:
        for chosen, part in tables.in_parts(_CELLS_AT_ONCE):
            guess = Guess(part, counts.read(part))
            measured = curator.measure(DistanceQuery(guess, rho * len(part) / len(tables)))
            rounding = np.add.reduceat(
                np.abs(guess.grains / GRAIN - guess.values), part.offsets[:-1]
            )
            deviation = np.sqrt(measured.variances)
            distance = np.maximum(measured.values + _DEVIATIONS * deviation, deviation)
            bounds[chosen] = distance / GRAIN + rounding
            advance(part.cells)
    return Bounds(bounds)
