"""Adding coded rows into the totals that the Curator asks for. Every engine uses this."""

import math
from collections.abc import Iterable

import numpy as np

from hushtab.cells.counting import add_counts
from hushtab.cells.layout import Layout
from hushtab.cells.tallies import Tally, add_tallies
from hushtab.sources.levels.coder import Coded
from hushtab.spec.checked import CheckedSpec


def totals_size(layout: Layout, tally: Tally | None) -> int:
    """Count the numbers in the totals."""
    return layout.cells * (1 if tally is None else math.prod(tally.shape))


def totals_of(
    spec: CheckedSpec, batches: Iterable[Coded], layout: Layout, tally: Tally | None
) -> np.ndarray:
    """Add up the rows. A line with a frequency counts as that many."""
    totals = np.zeros(totals_size(layout, tally), np.int64)
    for batch in batches:
        copies = batch.amounts[-1].astype(np.int64) if spec.has_frequency else None
        if tally is None:
            add_counts(batch.codes, layout, totals, copies)
        else:
            add_tallies(batch.codes, batch.amounts, copies, layout, tally, totals)
    return totals
