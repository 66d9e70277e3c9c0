"""The semidefinite relaxation for 3-way and 4-way parities (Dwork, Nikolov and Talwar 2013).

Give each set of at most two columns a unit vector. For real records, the vectors can be chosen so
that the dot product of two is the mean parity of the columns in just one of their sets. The
solver moves the vectors until their dot products are nearest to the noisy parities. A parity
appears in several places; their mean is its estimate, and their spread is penalised.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from hushtab.estimation.algebra import parities
from hushtab.kernel.cells.layout import PAD, ascending
from hushtab.support import progress

# More makes a parity's copies agree more closely, but makes the problem harder to solve.
SPREAD_WEIGHT = 10.0
# Dimensions beyond the start's rank. More avoid poor local fits, but slow each step.
_SPARE_AXES = 60
# The most rounds, the steps in each, and the multiplications in all. More is closer, but slower.
_ROUNDS = 30
_STEPS = 50
_EFFORT = 6e10


@dataclass(frozen=True, eq=False)
class Relaxed:
    """The mean parities that the solver found, and how near it came."""

    means: np.ndarray
    steps: int
    gap: float  # the root mean square movement in the last round


@dataclass(frozen=True)
class Relaxation:
    """The relaxation for all tables of one order, of this many yes/no columns.

    Parities are numbered as by `parities.numbered`, and given as means over the rows.
    """

    columns: int
    order: int

    @cached_property
    def places(self) -> np.ndarray:
        """The parity at each dot product, as [set of <= order // 2 columns, set of <= 2]."""
        left = parities.subsets_up_to(self.columns, self.order // 2)
        right = parities.subsets_up_to(self.columns, 2)
        joined = ascending(
            np.hstack([np.repeat(left, len(right), axis=0), np.tile(right, (len(left), 1))])
        )
        twice = joined[:, 1:] == joined[:, :-1]
        joined[:, 1:][twice] = joined[:, :-1][twice] = PAD
        return parities.numbered(ascending(joined), self.columns).reshape(len(left), len(right))

    @cached_property
    def weights(self) -> np.ndarray:
        """Each parity's weight in the squared error of all tables of the full order."""
        orders = range(self.order + 1)
        tables = np.array([math.comb(self.columns - k, self.order - k) for k in orders], float)
        return np.repeat(tables, [math.comb(self.columns, k) for k in orders])

    @cached_property
    def _copies(self) -> np.ndarray:
        return np.bincount(self.places.ravel())

    def nearest(self, noisy: np.ndarray, tolerance: float) -> Relaxed:
        """Find the mean parities nearest to the noisy ones that unit vectors can give."""
        left, right = self.places.shape
        start = self._start(noisy)
        rank = start.shape[1]
        # The few short sets take part in most of the loss, so they are given shorter steps.
        load = (self.weights / self._copies)[self.places]
        stiffness = load.sum(axis=0) + np.pad(load.sum(axis=1), (0, right - left))
        rounds = int(np.clip(_EFFORT / (_STEPS * left * right * (rank + 300)), 4, _ROUNDS))
        means = noisy
        used = 0
        with progress.step("Projecting parities", rounds) as advance:
            for _ in range(rounds):
                start = _unit(start) * np.sqrt(stiffness)[:, None]
                found = scipy.optimize.minimize(
                    self._loss,
                    start.ravel(),
                    (noisy, load),
                    jac=True,
                    method="L-BFGS-B",
                    options={"maxiter": _STEPS, "ftol": 1e-14, "gtol": 1e-10, "maxcor": 6},
                )
                start = found.x.reshape(right, rank)
                used = used + found.nfev
                before = means
                means = self._means(_unit(start)[:left] @ _unit(start).T)
                gap = float(np.sqrt(np.mean((means - before) ** 2)))
                advance(1)
                if gap <= tolerance:
                    break
        return Relaxed(means, used, gap)

    def _start(self, noisy: np.ndarray) -> np.ndarray:
        """Make starting vectors with nearly the noisy dot products, padded to unit length."""
        matrix = noisy[self.places]
        left = len(self.places)
        values, axes = np.linalg.eigh(matrix[:, :left])
        above_noise = values > max(-values[0], 1e-9) / 4
        vectors = matrix.T @ axes[:, above_noise] / np.sqrt(values[above_noise])
        slack = np.sqrt(np.maximum(1 - (vectors**2).sum(axis=1, keepdims=True), 0))
        spare = min(left - int(above_noise.sum()), _SPARE_AXES)
        nudges = np.random.default_rng(0).normal(size=(len(vectors), spare + 1))
        return np.hstack([vectors, slack, 0.1 * max(-values[0], 1e-6) ** 0.5 * nudges / left**0.5])

    def _means(self, products: np.ndarray) -> np.ndarray:
        return np.bincount(self.places.ravel(), products.ravel()) / self._copies

    def _loss(
        self, flat: np.ndarray, noisy: np.ndarray, load: np.ndarray
    ) -> tuple[float, np.ndarray]:
        left, right = self.places.shape
        raw = flat.reshape(right, -1)
        lengths = np.linalg.norm(raw, axis=1, keepdims=True)
        vectors = raw / lengths
        products = vectors[:left] @ vectors.T
        means = self._means(products)
        spread = products - means[self.places]
        errors = means - noisy
        pressure = SPREAD_WEIGHT * load * spread
        loss = self.weights @ errors**2 + np.vdot(pressure, spread)
        pressure += (errors * self.weights / self._copies)[self.places]
        slope = pressure.T @ vectors[:left]
        slope[:left] += pressure @ vectors
        slope -= vectors * (slope * vectors).sum(axis=1, keepdims=True)
        return loss / 2, (slope / lengths).ravel()


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
