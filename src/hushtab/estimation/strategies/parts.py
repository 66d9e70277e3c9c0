"""Splitting the columns into parts, over which a strategy is a Kronecker product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushtab.estimation.algebra.domain import Domain
from hushtab.kernel.cells.layout import Axis


@dataclass(frozen=True, eq=False)
class View:
    """How a table groups one part's levels. Level i falls at the flat position `positions[i]`.

    `shape` is that of the table's axes that belong to this part.
    """

    part: int
    shape: tuple[int, ...]
    positions: np.ndarray

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


class Parts:
    """The division of columns into parts. Each column is one, with any that it is nested in.

    The `joint` columns together form a single part. A part is numbered by its first finest column,
    and its levels are all combinations of its finest columns' levels.
    """

    def __init__(self, domain: Domain, joint: Sequence[int] = ()) -> None:
        self.domain = domain
        self.joint = tuple(joint)
        self._views: dict[object, View] = {}

    def columns(self, part: int) -> tuple[int, ...]:
        """Return a part's finest columns."""
        return self.joint if part in self.joint else (part,)

    def size(self, part: int) -> int:
        """Count a part's levels."""
        return math.prod(self.domain.spec.sizes[at] for at in self.columns(part))

    def views(self, axes: Sequence[Axis]) -> tuple[list[int], list[View]]:
        """Return the order that brings each part's axes together, and each part's `View`."""
        places: dict[int, list[int]] = {}
        for place, axis in enumerate(axes):
            finest = int(self.domain.finest[axis.column])
            places.setdefault(self.columns(finest)[0], []).append(place)
        order = [place for part in sorted(places) for place in places[part]]
        return order, [self._view(p, [axes[at] for at in places[p]]) for p in sorted(places)]

    def by_parts(self, axes: Sequence[Axis], cells: np.ndarray) -> np.ndarray:
        """Reshape the last dimension, a flat table, into one dimension for each part."""
        order, views = self.views(axes)
        shaped = cells.reshape(-1, *(axis.size for axis in axes))
        ordered = shaped.transpose(0, *(place + 1 for place in order))
        return ordered.reshape((*cells.shape[:-1], *(view.size for view in views)))

    def flat(self, axes: Sequence[Axis], cells: np.ndarray) -> np.ndarray:
        """Undo `by_parts`, for one table."""
        order, _ = self.views(axes)
        return cells.reshape([axes[at].size for at in order]).transpose(np.argsort(order)).ravel()

    def _view(self, part: int, axes: list[Axis]) -> View:
        key = tuple((a.column, a.size, None if a.view is None else a.view.tobytes()) for a in axes)
        if key not in self._views:
            columns = self.columns(part)
            shape = [self.domain.spec.sizes[at] for at in columns]
            levels = np.unravel_index(np.arange(math.prod(shape)), shape)
            positions = np.zeros(math.prod(shape), np.int64)
            for axis in axes:
                finest = levels[columns.index(self.domain.finest[axis.column])]
                coded = self.domain.from_finest[axis.column][finest]
                positions = positions * axis.size + (
                    coded if axis.view is None else axis.view[coded]
                )
            self._views[key] = View(part, tuple(axis.size for axis in axes), positions)
        return self._views[key]


def labels_along(group_of: np.ndarray, place: int) -> np.ndarray:
    """Label the positions along dimension `place`, equally where a query groups them together."""
    line = group_of[tuple(slice(None) if at == place else 0 for at in range(group_of.ndim))]
    return np.unique(line, return_inverse=True)[1]
