"""Fitting the mixture to noisy tables.

The loss is the measurements' squared error in units of their noise, plus a penalty on each
component's divergence from the mean one: columns are tied only as far as the evidence demands.
It is lowered by mirror descent with momentum, with a step size for each group. The random start
is fixed, since this is post-processing and adds no privacy.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy

from hushtab.cells.layout import Axis, Layout, padded
from hushtab.inference.algebra.domain import Domain
from hushtab.inference.base import NoisyTable
from hushtab.inference.models.mixture.loops import gradient_of, tables_of
from hushtab.inference.models.mixture.model import Groups, Mixture
from hushtab.inference.records.fitting import mend

MOST_SIGNAL = 1e7  # rows over the noise; beyond it single precision, not noise, limits the fit
# Longer steps fit sooner, but settle less closely.
_STEP = 0.15
# More smooths the steps, but follows a new measurement later.
_MOMENTUM = 0.8
_MEMORY = 0.9  # of the running size of each group's gradient
_LOWEST_LOGIT = -18  # products of lower ones would be denormal, and slow
# Columns. Each doubles the cells of a rule's penalty, so a wider rule waits for `enforce_rules`.
_WIDEST_PENALISED_RULE = 8


class MixtureFitter:
    """The Fitter of the mixture. It starts from each group's share of the rows, in `masses`."""

    def __init__(
        self, domain: Domain, groups: Groups, masses: np.ndarray, components: int, penalty: float
    ) -> None:
        self._domain = domain
        self._groups = groups
        self._penalty = penalty
        sizes = [rows.stop - rows.start for rows in groups.rows.values()]
        self._owner = np.repeat(np.arange(len(sizes)), sizes)
        self._sum_by_column = _adder(self._owner, np.arange(len(groups)), len(sizes), len(groups))
        start = np.random.default_rng(0).normal(size=(len(groups), components))
        self._logits = (np.log(masses)[:, None] + start).astype(np.float32)
        self._allowed = np.ones(self._logits.shape, bool)
        self._velocity = np.zeros_like(self._logits)
        self._scale = np.zeros((len(groups), 1), np.float32)
        self._steps = 0
        self._chances = self._normalised()

    def _normalised(self) -> np.ndarray:
        np.clip(self._logits, _LOWEST_LOGIT, -_LOWEST_LOGIT, out=self._logits)
        chances = np.exp(self._logits)
        chances *= self._allowed
        sums = self._sum_by_column @ chances
        self._logits -= np.log(sums)[self._owner]
        chances /= sums[self._owner]
        return chances

    def _views(self, layout: Layout) -> scipy.sparse.csr_array:
        """Give the matrix from the chances of groups to the chances of each axis's positions."""
        positions = []
        groups = []
        for start, axis in zip(layout.axis_offsets, layout.axes, strict=False):
            assert axis.view is not None
            positions.append(start + self._groups.reduced(axis.column, axis.view))
            groups.append(self._groups.rows[axis.column].start + np.arange(len(positions[-1])))
        shape = int(layout.axis_offsets[-1]), len(self._groups)
        return _adder(np.concatenate(positions), np.concatenate(groups), *shape)

    def tables(self, layout: Layout) -> np.ndarray:
        """Give each cell's probability."""
        return tables_of(layout, self._views(layout) @ self._chances).astype(float)

    def fit(self, tables: Sequence[NoisyTable], total: float, steps: int) -> None:
        """Take this many steps down the loss."""
        least_variance = (total / MOST_SIGNAL) ** 2
        precisions = [
            np.broadcast_to(1 / (table.variances + least_variance), table.values.shape)
            for table in tables
        ]
        rules = self._rules(max(own.max() for own in precisions))
        every_axes = [*(table.axes for table in tables), *(axes for axes, _ in rules)]
        distinct = dict.fromkeys(axis for axes in every_axes for axis in axes)
        number = {axis: at for at, axis in enumerate(distinct)}
        layout = Layout(tuple(number), padded([[number[a] for a in axes] for axes in every_axes]))
        views = self._views(layout)
        back = views.T.tocsr()
        weights = np.concatenate([*precisions, *(own for _, own in rules)]) * total / self._penalty
        values = np.concatenate([table.values for table in tables])
        values = np.pad(values, (0, len(weights) - len(values)))
        for step in range(steps):
            viewed = views @ self._chances
            slopes = weights * (total * tables_of(layout, viewed).astype(float) - values)
            self._descend(
                back @ gradient_of(layout, viewed, slopes), min(1, 2.02 - 2 * step / steps)
            )

    def _descend(self, gradient: np.ndarray, pace: float) -> None:
        chances = self._chances
        mean = chances.mean(axis=1, keepdims=True) + np.float32(1e-20)
        gradient += self._logits - np.log(mean)
        gradient -= (self._sum_by_column @ (chances * gradient))[self._owner]
        self._steps += 1
        spread = (chances * gradient * gradient).mean(axis=1, keepdims=True) / mean
        self._scale += (1 - _MEMORY) * (spread - self._scale)
        self._velocity += (1 - _MOMENTUM) * (gradient - self._velocity)
        size = np.sqrt(self._scale / (1 - _MEMORY**self._steps)) + 1e-3
        self._logits -= np.clip(self._velocity * (_STEP * pace / size), -1, 1)
        self._chances = self._normalised()

    def _rules(self, precision: float) -> list[tuple[tuple[Axis, ...], np.ndarray]]:
        """Give each rule's axes and precisions, as a measurement of zero in its forbidden cell."""
        found = []
        for masks in self._domain.spec.records.masks:
            if len(masks) <= _WIDEST_PENALISED_RULE:
                axes = tuple(
                    Axis(column, 2, mask.astype(np.int64)) for column, mask in masks.items()
                )
                precisions = np.append(np.zeros(2 ** len(axes) - 1), 10 * precision)
                found.append((axes, precisions))
        return found

    def enforce_rules(self) -> None:
        """Make each component give up, for each rule, the rule's levels of one column.

        That is the column where it loses least, among those that spare one possible record of
        its own. So no component is left empty.
        """
        spec = self._domain.spec
        groups = self._groups
        spared = np.zeros((self._chances.shape[1], len(spec.sizes)), np.int64)
        for column, rows in groups.rows.items():
            a_level = groups.reduced(column, np.arange(spec.sizes[column]))
            spared[:, column] = a_level[self._chances[rows].argmax(axis=0)]
        mend(spec, spared)
        for masks in spec.records.masks:
            hits = {column: groups.reduced(column, mask) for column, mask in masks.items()}
            losses = [
                hits[column] @ self._chances[groups.rows[column]] + 2 * mask[spared[:, column]]
                for column, mask in masks.items()
            ]
            for place, (column, hit) in enumerate(hits.items()):
                self._allowed[groups.rows[column]] &= ~np.outer(hit, np.argmin(losses, 0) == place)
        self._chances = self._normalised()

    def estimate(self, total: float) -> Mixture:
        """Give the mixture as it stands, for this many rows."""
        chances = self._chances.astype(float)
        chances /= (self._sum_by_column @ chances)[self._owner]
        masses = np.full(chances.shape[1], total / chances.shape[1])
        return Mixture(self._domain, self._groups, chances, masses)


def _adder(targets: np.ndarray, sources: np.ndarray, *shape: int) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(
        (np.ones(len(targets), np.float32), (targets, sources)), shape=shape
    )
