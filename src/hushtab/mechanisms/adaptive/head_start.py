"""Learning from a public start, as far as the noisy measurements bear it out.

Two models are fitted to the same measurements: the plain one, and one that is anchored to the
start. One more measurement says how to mix them, so a useless start costs next to nothing.
A start is worth as many rows as would, by chance alone, differ from the data as much as it does.
"""

import math
from dataclasses import replace

import numpy as np
import scipy

from hushtab.estimation.base import Estimate, NoisyPairs
from hushtab.estimation.models.mixture.latent_class import LevelGroups
from hushtab.estimation.models.mixture.misfit import PairMisfit
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import PAD
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.linear import Linear, LinearRequest
from hushtab.mechanisms.common.calibrating import some_requested
from hushtab.mechanisms.common.model_start import ColumnCounts
from hushtab.mechanisms.common.problem import Problem

# No start is worth more than this share of the data's rows, since those vary by chance too.
_MOST_WORTH = 1 / 2
# From this share on, the anchored model is the one whose errors choose what is measured.
GUIDING_WORTH = 1 / 10
# The anchor's pull for each row of its worth. An earlier model has less: it was fitted to pairs,
# and so is better on them than elsewhere.
PULL_OF_ROWS = 0.5
PULL_OF_A_MODEL = 0.1
# A start can tell apart levels with this many rows.
LEAST_LEVEL = 20
_COMPARED_CELLS = 500_000


def blended(own: ColumnCounts, levels: np.ndarray, total: float) -> ColumnCounts:
    """Average a column's noisy counts with the start's, each level by the precision of the two."""
    seen = np.bincount(levels[levels != PAD], minlength=len(own.counts)) + 0.1
    theirs = seen * (total / seen.sum())
    spread = (theirs + own.counts) / 2
    excess = np.sum((own.counts - theirs) ** 2) - own.variance * (len(theirs) - 1)
    doubt = own.variance * math.sqrt(2 * len(theirs))
    drift = spread * max((excess + doubt) / total, 1 / _MOST_WORTH)
    counts = theirs + (own.counts - theirs) * drift / (drift + own.variance)
    return replace(own, counts=counts * (total / counts.sum()))


def worth_of(
    groups: LevelGroups, chances: np.ndarray, pairs: NoisyPairs | None, total: float
) -> float:
    """Give the rows that the start's ties between columns are worth, or the most if unknown."""
    excess = 0 if pairs is None else PairMisfit(groups, pairs, total, 1).excess(chances)
    return total / max(excess, 1 / _MOST_WORTH)


def share_for(
    problem: Problem, curator: Curator, plain: Estimate, anchored: Estimate, cost: Budget
) -> float:
    """Measure how far the truth lies along the line from the plain model to the anchored one."""
    tables = some_requested(problem, _COMPARED_CELLS)
    origin = plain.read(tables)
    way = anchored.read(tables) - origin
    signs = np.sign(way).astype(np.int64)
    matrix = scipy.sparse.csr_array((signs.copy(), np.arange(tables.cells), tables.offsets))
    measured = curator.measure(LinearRequest(Linear(tables, matrix), cost))
    along = measured.values.sum() - signs @ origin
    return float(np.clip(along / max(signs @ way, 1e-9), 0, 1))
