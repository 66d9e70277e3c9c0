"""How far the mixture is from noisy tables: half their squared error, in units of their noise.

A gradient is with respect to `chances[group, component]`, times the number of components.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import scipy

from hushtab.estimation.base import NoisyPairs, NoisyTable
from hushtab.estimation.models.mixture.loops import gradient_of, tables_of
from hushtab.estimation.models.mixture.model import Groups
from hushtab.kernel.cells.layout import Axis, Layout, padded, ramps

MOST_SIGNAL = 1e7  # rows over the noise; beyond it single precision, not noise, limits the fit
# How far one rebalancing goes, and the most that a table's weight is multiplied in all.
_PACE = 0.7
_HEAVIEST = 4
# A table's misfit is judged as if it had this many more cells, which fit as they should.
_STEADYING = 4
# Pairs are read from one product of matrices if they fill at least this much of it.
_DENSE = 1 / 16

# A rule's axes, and the precision of a measurement of zero in each of their cells.
RuleTable = tuple[tuple[Axis, ...], np.ndarray]


def view_matrix(groups: Groups, layout: Layout) -> scipy.sparse.csr_array:
    """Give the matrix from the chances of groups to the chances of each axis's positions."""
    positions = []
    sources = []
    for start, axis in zip(layout.axis_offsets, layout.axes, strict=False):
        assert axis.view is not None
        positions.append(start + groups.reduced(axis.column, axis.view))
        sources.append(groups.rows[axis.column].start + np.arange(len(positions[-1])))
    shape = int(layout.axis_offsets[-1]), len(groups)
    return adder(np.concatenate(positions), np.concatenate(sources), *shape)


def adder(targets: np.ndarray, sources: np.ndarray, *shape: int) -> scipy.sparse.csr_array:
    """Give the matrix that adds each source row into its target row."""
    return scipy.sparse.csr_array(
        (np.ones(len(targets), np.float32), (targets, sources)), shape=shape
    )


def precisions_of(variances: np.ndarray | float, total: float) -> np.ndarray | float:
    """Give one over the variances, but no more than a fit can use."""
    return 1 / (variances + (total / MOST_SIGNAL) ** 2)


class Misfit(ABC):
    """The misfit to some tables, over the strength of the prior."""

    def __init__(
        self,
        layout: Layout,
        values: np.ndarray,
        precisions: np.ndarray,
        total: float,
        strength: float,
    ) -> None:
        self._layout = layout
        self._values = values
        self._precisions = precisions
        self._total = total
        self._plain_weights = self._weights = precisions * total / strength
        self._boosts = np.ones(len(layout))
        self._residuals = np.zeros(len(values))

    @abstractmethod
    def gradient(self, chances: np.ndarray) -> np.ndarray:
        """Give the slope in each chance."""

    @abstractmethod
    def _freedom(self) -> np.ndarray:
        """Give the squared error, in units of noise, that the truth would have in each table."""

    def _slopes(self, shares: np.ndarray) -> np.ndarray:
        self._residuals = self._total * shares.astype(float) - self._values
        return self._weights * self._residuals

    def rebalance(self) -> None:
        """Give more weight to each table that fits worse than its noise explains.

        So a strong prior can smooth away noise, and still yield where the evidence is strong.
        """
        layout = self._layout
        squares = np.add.reduceat(self._precisions * self._residuals**2, layout.offsets[:-1])
        excess = (squares + _STEADYING) / (self._freedom() + _STEADYING)
        self._boosts = np.clip(self._boosts * excess**_PACE, 1, _HEAVIEST)
        self._weights = self._plain_weights * np.repeat(self._boosts, layout.table_cells)


class TableMisfit(Misfit):
    """The misfit to tables of counts, and to the rules."""

    def __init__(
        self,
        groups: Groups,
        tables: Sequence[NoisyTable],
        rules: Sequence[RuleTable],
        total: float,
        strength: float,
    ) -> None:
        every_axes = [*(table.axes for table in tables), *(axes for axes, _ in rules)]
        distinct = dict.fromkeys(axis for axes in every_axes for axis in axes)
        number = {axis: at for at, axis in enumerate(distinct)}
        layout = Layout(tuple(number), padded([[number[a] for a in axes] for axes in every_axes]))
        precisions = [
            np.broadcast_to(precisions_of(table.variances, total), table.values.shape)
            for table in tables
        ]
        every_precision = np.concatenate([*precisions, *(own for _, own in rules)])
        values = np.concatenate([table.values for table in tables])
        values = np.pad(values, (0, layout.cells - len(values)))
        super().__init__(layout, values, every_precision, total, strength)
        self._views = view_matrix(groups, layout)
        self._back = self._views.T.tocsr()

    def gradient(self, chances: np.ndarray) -> np.ndarray:
        """Give the slope in each chance."""
        viewed = self._views @ chances
        slopes = self._slopes(tables_of(self._layout, viewed))
        return self._back @ gradient_of(self._layout, viewed, slopes)

    def _freedom(self) -> np.ndarray:
        return self._layout.table_cells


class PairMisfit(Misfit):
    """The misfit to centred tables of two columns."""

    def __init__(self, groups: Groups, pairs: NoisyPairs, total: float, strength: float) -> None:
        layout = pairs.layout
        precisions = np.repeat(precisions_of(pairs.variances, total), layout.table_cells)
        super().__init__(layout, pairs.values, precisions, total, strength)
        self._views = view_matrix(groups, layout)
        self._back = self._views.T.tocsr()
        positions = int(layout.axis_offsets[-1])
        self._means = np.repeat(1 / layout.sizes[:-1], layout.sizes[:-1]).astype(np.float32)
        self._places = None
        if layout.cells >= _DENSE * positions**2:
            first, second = np.repeat(layout.tables[:, :2], layout.table_cells, axis=0).T
            row, column = np.divmod(ramps(layout.table_cells), layout.sizes[second])
            starts = layout.axis_offsets
            self._places = (starts[first] + row) * positions + starts[second] + column

    def centred(self, chances: np.ndarray) -> np.ndarray:
        """Give each position's chance, less its axis's mean. Products of these are centred."""
        viewed = self._views @ chances
        viewed -= self._means[:, None]
        return viewed

    def shares(self, centred: np.ndarray) -> np.ndarray:
        """Give the centred tables, as shares of the rows."""
        if self._places is None:
            return tables_of(self._layout, centred)
        return (centred @ centred.T).take(self._places) / centred.shape[1]

    def gradient(self, chances: np.ndarray) -> np.ndarray:
        """Give the slope in each chance. Slopes are centred already, since the values are."""
        centred = self.centred(chances)
        slopes = self._slopes(self.shares(centred))
        if self._places is None:
            return self._back @ gradient_of(self._layout, centred, slopes)
        square = np.zeros((len(centred), len(centred)), np.float32)
        square.ravel()[self._places] = slopes
        return self._back @ ((square + square.T) @ centred)

    def excess(self, chances: np.ndarray) -> float:
        """Give the squared error that noise leaves unexplained, over that of sampling the rows."""
        self._slopes(self.shares(self.centred(chances)))
        unexplained = self._precisions @ self._residuals**2 - self._freedom().sum()
        each_cell = self._total / self._layout.table_cells
        precisions = self._precisions[self._layout.offsets[:-1]]
        return float(unexplained / (precisions * each_cell * self._freedom()).sum())

    def _freedom(self) -> np.ndarray:
        return (self._layout.sizes[self._layout.tables[:, :2]] - 1).prod(axis=1)
