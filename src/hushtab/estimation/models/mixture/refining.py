"""A model's tables, refined by noisy measurements of every cell.

No small model holds the chance detail of the rows, which measurements with little noise can show.
Each cell moves from the model towards its measurement, and the tables are then raked to agree.
"""

import numpy as np
import scipy

from hushtab.estimation.algebra.possible import interior
from hushtab.estimation.algebra.residuals import Residuals
from hushtab.estimation.base import Estimate, Variances
from hushtab.estimation.measured.consistent import ConsistentTables
from hushtab.kernel.cells.layout import Layout
from hushtab.support import progress

# A model's squared error in a cell is taken to be at least this share of its count.
_LEAST_SPREAD = 0.5
# Rows that are spread over each table, so that the model rules out no possible cell.
_STRAY_ROWS = 1.0
_CELLS_AT_ONCE = 2_000_000
# The estimated variance of the model's errors is multiplied by this, which favours the
# measurements, since those errors have heavier tails than a Poisson count's.
_TRUST = 1.3
# Up to this variance of the noise, a count is one of the two whole numbers around its measurement.
_TWO_COUNTS = 0.25
# Cells that raking may visit, and its fewest and most sweeps. More make the tables agree closer.
_RAKING = (1.5e9, 20, 2000)


def refined(
    model: Estimate, measured: ConsistentTables, errors: Variances
) -> tuple[ConsistentTables, float]:
    """Combine a model with measured tables. Return non-negative tables, and their largest gap."""
    domain, layout = measured.domain, measured.layout
    values = np.empty(layout.cells)
    with progress.step("Refining the model's tables", 1.3 * layout.cells) as advance:
        for tables, part in layout.in_parts(_CELLS_AT_ONCE):
            plain = Layout(domain.columns, domain.column_of[part.tables])
            expected = model.read(plain) + _STRAY_ROWS * interior(domain.spec, plain)
            cells = slice(layout.offsets[tables[0]], layout.offsets[tables[-1] + 1])
            noise = np.maximum(errors.variances(plain), 1e-12)
            values[cells] = _likeliest(part, expected, measured.values[cells], noise)
            advance(part.cells)
        work, fewest, most = _RAKING
        gap = Residuals(layout).rake(values, int(np.clip(work / layout.cells, fewest, most)))
    return ConsistentTables(domain, layout, values), gap


def _likeliest(
    tables: Layout, expected: np.ndarray, noisy: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Find the likeliest counts given the `noisy` ones, under a Poisson-like prior from the model.

    Each table's spread, the variance over the mean, is estimated from how far its cells are off.
    The count x then solves (x - noisy) / noise + log(x / expected) / spread = 0.
    """
    weights = expected / (expected + noise + 1) ** 2
    excess, usual = (
        np.add.reduceat(weights * values, tables.offsets[:-1])
        for values in ((noisy - expected) ** 2 - noise, expected)
    )
    spread = np.maximum(excess / np.maximum(usual, 1e-300), _LEAST_SPREAD)
    unit = noise / np.repeat(_TRUST * spread, tables.table_cells)
    with np.errstate(divide="ignore"):
        counts = unit * scipy.special.wrightomega(np.log(expected / unit) + noisy / unit)
    close = (noise <= _TWO_COUNTS) & (expected > 0)
    counts[close] = _between_whole_counts(expected[close], noisy[close], noise[close])
    return counts


def _between_whole_counts(expected: np.ndarray, noisy: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Compute the posterior mean, when the noise leaves only the two nearest integers likely."""
    below = np.maximum(np.floor(noisy), 0)
    odds = np.log(expected / (below + 1)) + (noisy - below - 0.5) / noise
    return below + scipy.special.expit(np.maximum(odds, -40))
