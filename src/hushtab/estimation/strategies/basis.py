"""The matrices that measure one column, or group of columns: three pieces that give every level.

The levels are grouped into classes. The pieces are the total, integer contrasts between the
classes, and each level's difference from its class's mean. Together they are unbiased. With one
level in each class and plain centring as contrasts, they are the residuals that `optimal` measures.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from hushtab.estimation.strategies.parts import View

TOTAL, BETWEEN, WITHIN = range(3)
Operator = Callable[[np.ndarray], np.ndarray]  # on the first dimension of a matrix

_NEAR_ENOUGH = 0.004  # stop when the loss is within this share of its lower bound
_EFFORT = 1.5e9  # rounds, times classes cubed
_RIDGE = 1e-5  # so that every class is measured, if only faintly
_SMALL = 32  # positions; on so few, a plain matrix is the quickest


@dataclass(frozen=True, eq=False)
class Classes:
    """A grouping of levels into classes. Level i is in class `of_level[i]`."""

    of_level: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.of_level)

    def __len__(self) -> int:
        return len(self.sizes)

    def spread(self, view: View) -> "scipy.sparse.csr_array":
        """Build the matrix [position, class] of each class's share at a view's positions."""
        entries = 1 / self.sizes[self.of_level], (view.positions, self.of_level)
        return scipy.sparse.csr_array(entries, (view.size, len(self)))


@dataclass(frozen=True, eq=False)
class Basis:
    """A grouping of levels into n classes, and a matrix of n - 1 contrasts between them."""

    classes: Classes
    contrasts: np.ndarray

    @cached_property
    def pieces(self) -> list[int]:
        """Which of TOTAL, BETWEEN (classes) and WITHIN (classes) have anything to measure."""
        has = True, len(self.classes) > 1, len(self.classes) < len(self.classes.of_level)
        return [piece for piece in range(3) if has[piece]]

    @cached_property
    def inverses(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrices that turn the total, and the contrasts, into counts of the classes."""
        inverse = np.linalg.inv(np.vstack([np.ones(len(self.classes)), self.contrasts]))
        return inverse[:, :1], inverse[:, 1:]

    @cached_property
    def _covariances(self) -> list[np.ndarray]:
        return [
            *(inverse @ inverse.T for inverse in self.inverses),
            -np.diag(self.classes.sizes * 1.0),
        ]

    def lift(self, view: View, piece: int) -> Operator:
        """Return the linear map from one piece's measurements to counts at a view's positions."""
        spread = self.classes.spread(view)
        if piece != WITHIN:
            return lambda values: spread @ (self.inverses[piece] @ values)
        to_positions = _adding(view.positions, view.size)
        to_classes = _adding(self.classes.of_level, len(self.classes))
        return lambda values: to_positions @ values - spread @ (to_classes @ values)

    def covariances(self, view: View, labels: np.ndarray) -> dict[int, Operator]:
        """Return, for each piece, a function that multiplies by its covariance at unit noise.

        The covariance is between a view's positions, and is set to zero where their `labels`
        differ.
        """
        count = len(self.classes)
        levels = np.bincount(view.positions, minlength=view.size)[:, None]
        if view.size <= _SMALL:
            shared = np.bincount(
                view.positions * count + self.classes.of_level, None, view.size * count
            )
            shares = shared.reshape(view.size, count) / self.classes.sizes
            found = {at: shares @ self._covariances[at] @ shares.T for at in self.pieces}
            if WITHIN in found:
                found[WITHIN] += np.diag(levels[:, 0])
            return {at: (found[at] * (labels[:, None] == labels)).__matmul__ for at in self.pieces}
        spread = self.classes.spread(view).tocoo()
        slots, slot = np.unique(labels[spread.row] * count + spread.col, return_inverse=True)
        fill = scipy.sparse.csr_array((spread.data, (slot, spread.row)), (len(slots), view.size))
        if labels.any():
            of_label = _adding(slots // count, int(labels.max()) + 1)
            pairs = (of_label.T @ of_label).tocoo()
            places = pairs.row, pairs.col
            classes = tuple(slots[indices] % count for indices in places)

        def operator(piece: int) -> Operator:
            between = self._covariances[piece]
            if labels.any():
                between = scipy.sparse.csr_array((between[classes], places), pairs.shape)

            def applied(values: np.ndarray) -> np.ndarray:
                result = fill.T @ (between @ (fill @ values))
                return result + levels * values if piece == WITHIN else result

            return applied

        return {piece: operator(piece) for piece in self.pieces}


def _adding(group_of: np.ndarray, groups: int) -> "scipy.sparse.csr_array":
    places = group_of, np.arange(len(group_of))
    return scipy.sparse.csr_array((np.ones(len(group_of)), places), (groups, len(group_of)))


def along(operator: Operator, values: np.ndarray, place: int) -> np.ndarray:
    """Apply an operator to one dimension of an array."""
    moved = values.swapaxes(0, place)
    result = operator(moved.reshape(len(moved), -1))
    return result.reshape(len(result), *moved.shape[1:]).swapaxes(0, place)


def best_contrasts(gram: np.ndarray, largest: int) -> np.ndarray:
    """Find integer contrasts, up to `largest` in size, that suit queries with this Gram matrix.

    The optimal strategy is rotated so that its first row is the total. The other rows are returned.
    """
    count = len(gram)
    if count <= 2:
        return np.array([[1, -1]], np.int64)[: count - 1, :count]
    ridged = gram / max(np.trace(gram), 1e-300) + _RIDGE / count**2 * np.eye(count)
    lower = np.linalg.cholesky(_best_gram(ridged))
    mirror = scipy.linalg.solve_triangular(lower, np.ones(count), lower=True)
    mirror[0] += np.linalg.norm(mirror)
    rows = (lower.T - 2 * np.outer(mirror, lower @ mirror) / (mirror @ mirror))[1:]
    # Not a round scale, so that no entry lies halfway, where machines might round it differently.
    return np.rint(rows * (largest - np.pi / 10) / np.abs(rows).max()).astype(np.int64)


def _best_gram(gram: np.ndarray) -> np.ndarray:
    """Minimise trace(gram / X) over matrices X with a diagonal of ones.

    For weights on the classes, the best X is a matrix square root. Weight then moves to the classes
    whose diagonal is too large.
    """
    weights = np.ones(len(gram))
    best, least = np.eye(len(gram)), np.trace(gram)
    for _ in range(int(np.clip(_EFFORT / len(gram) ** 3, 2, 100))):
        scales = np.sqrt(np.outer(weights, weights))
        values, vectors = np.linalg.eigh(gram * scales)
        roots = np.sqrt(np.maximum(values, 1e-15 * values[-1]))
        found = (vectors * roots) @ vectors.T / scales
        inverse = (vectors / roots) @ vectors.T * scales
        diagonal = np.diag(found).copy()
        stretch = np.sqrt(np.outer(diagonal, diagonal))
        if (loss := (gram * inverse * stretch).sum()) < least:
            best, least = found / stretch, loss
        if (loss := (gram * inverse).sum() * diagonal.max()) < least:
            best, least = found / diagonal.max() + np.diag(1 - diagonal / diagonal.max()), loss
        if least <= (1 + _NEAR_ENOUGH) * roots.sum() ** 2 / weights.sum():
            break
        weights = weights * (diagonal / diagonal.max()) ** 1.7
        weights = np.maximum(weights / weights.max(), 1e-6)
    return best
