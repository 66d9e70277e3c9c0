"""What the Curator gives back for a request to measure."""

from dataclasses import dataclass

import numpy as np

from hushtab.kernel.cells.layout import Layout


@dataclass(frozen=True, eq=False)
class Measurement:
    """Noisy answers, flat as in `layout`, and the variance of the noise in each table's cells."""

    layout: Layout
    values: np.ndarray
    variances: np.ndarray
