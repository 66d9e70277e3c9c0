"""Fitting a histogram to noisy answers: by projection, or by multiplicative weights."""

import math

import numpy as np
import scipy

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra.residuals import gather, spread
from hushtab.estimation.models.histogram.joint_counts import Histogram, domain_size
from hushtab.estimation.projection.admm import Solution
from hushtab.kernel.requests.linear import Linear
from hushtab.spec.checked import CheckedSpec
from hushtab.support import progress

# Cells visited in one projection. More gives a closer fit, and takes longer.
_EFFORT = 3e9


class HistogramAnswerer:
    """Answers a matrix of queries from a histogram of all records, and applies the transpose.

    Each table is summed from one with one more column, so that tables share most of the work.
    """

    def __init__(self, spec: CheckedSpec, linear: Linear) -> None:
        self._matrix = linear.matrix.astype(float)
        layout = linear.counted
        sizes = spec.sizes
        finest = tuple(np.unique(spec.records.finest).tolist())
        self._records = self.size = domain_size(spec)
        starts = {finest: 0}
        steps = []

        def start_of(table: tuple[int, ...]) -> int:
            if table not in starts:
                column = max(set(finest) - set(table))
                source = start_of(tuple(sorted((*table, column))))
                outer = math.prod(sizes[c] for c in table if c < column)
                inner = math.prod(sizes[c] for c in table if c > column)
                starts[table] = self.size
                self.size = self.size + outer * inner
                steps.append((source, starts[table], 0, outer, sizes[column], 1, inner))
            return starts[table]

        def cells_of(table: tuple[int, ...]) -> np.ndarray:
            shape = [sizes[column] for column in sorted(table)]
            cells = start_of(tuple(sorted(table))) + np.arange(math.prod(shape)).reshape(shape)
            return cells.transpose([sorted(table).index(column) for column in table]).ravel()

        self._cells = np.concatenate([cells_of(layout.axes_of(t)) for t in range(len(layout))])
        if self.size > limits.QUERY_WEIGHTS:
            raise SpecError(
                "The queries use too many sets of columns. Use `adaptive`, or ask fewer."
            )
        steps_array = np.array(steps[::-1], np.int64).reshape(-1, 7)
        self._steps = steps_array, np.zeros(max(sizes), np.int64), np.ones(max(sizes))

    @property
    def bytes(self) -> float:
        """An estimate of the memory that the matrix and its tables take."""
        return 40 * self._matrix.nnz + 24 * self.size

    def answers(self, histogram: np.ndarray) -> np.ndarray:
        """Compute every answer, from a count for each possible record."""
        tables = np.zeros(self.size)
        tables[: self._records] = histogram
        gather(tables, *self._steps)
        return self._matrix @ tables[self._cells]

    def pulled_back(self, slopes: np.ndarray) -> np.ndarray:
        """Backpropagate a gradient from the answers to the records' counts."""
        tables = np.bincount(self._cells, self._matrix.T @ slopes, self.size)
        spread(tables, *self._steps)
        return tables[: self._records]


def nearest_histogram(
    start: Histogram, answerer: HistogramAnswerer, noisy: np.ndarray, variances: np.ndarray
) -> Solution:
    """Find the non-negative histogram whose answers are nearest, each in units of its noise."""
    recent: list[np.ndarray] = []
    stderr = np.sqrt(variances)
    unit = np.sqrt(variances.min())

    def loss(histogram: np.ndarray) -> tuple[float, np.ndarray]:
        error = (answerer.answers(histogram * unit) - noisy) / stderr
        recent[:] = [*recent[-9:], error]
        advance(1)
        return error @ error / 2, answerer.pulled_back(error / stderr) * unit

    most = int(np.clip(_EFFORT / (answerer.size + 100 * len(start.values)), 100, 5000))
    with progress.step("Projecting", most) as advance:
        found = scipy.optimize.minimize(
            loss,
            start.values / unit,
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(0, np.where(start.possible, np.inf, 0)),
            options={"maxfun": most, "maxiter": most, "ftol": 1e-13, "gtol": 1e-9},
        )
    moved = 0.0 if found.success else float(np.sqrt(np.mean((recent[0] - recent[-1]) ** 2)))
    return Solution(found.x * unit, found.nfev, moved)


class MultiplicativeWeights:
    """A histogram that is fitted to one measured query after another.

    Each record's weight is exp(sum of a multiplier times each measured query's value on it).

    Those are the weights that MWEM's updates reach. Here the multipliers are solved for together,
    as the maximum-entropy fit that allows for each measurement's noise.
    """

    def __init__(self, possible: np.ndarray, total: float, penalty: float) -> None:
        self._base = np.where(possible, 0, -np.inf)
        self._total = total
        self._penalty = penalty
        self._blocks: list[scipy.sparse.csc_array] = []
        self._targets = self._ridges = self._multipliers = np.empty(0)
        self.histogram = total * scipy.special.softmax(self._base)

    def add(
        self, answer_of: np.ndarray, weights: np.ndarray, values: np.ndarray, variance: float
    ) -> None:
        """Add a measurement, in which record r adds weights[r] to values[answer_of[r]]."""
        entries = (weights.astype(float), answer_of, np.arange(len(weights) + 1))
        self._blocks.append(scipy.sparse.csc_array(entries, shape=(len(values), len(weights))))
        ridge = self._penalty * variance / self._total**2 + 1e-12
        self._targets = np.append(self._targets, values / self._total)
        self._ridges = np.append(self._ridges, np.full(len(values), ridge))
        self._multipliers = np.append(self._multipliers, np.zeros(len(values)))

    def fit(self, steps: int) -> None:
        """Solve for the multipliers in about this many steps, and update `histogram`."""
        scale = 1 / np.sqrt(np.abs(self._targets) + self._ridges + 1e-4)
        cuts = np.cumsum([block.shape[0] for block in self._blocks])[:-1]

        def logits(multipliers: np.ndarray) -> np.ndarray:
            parts = zip(self._blocks, np.split(multipliers, cuts), strict=True)
            return sum((block.T @ part for block, part in parts), self._base)

        def dual(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            multipliers = scaled * scale
            exponents = logits(multipliers)
            weights = np.exp(exponents - exponents.max())
            value = exponents.max() + np.log(weights.sum())
            value += multipliers @ (self._ridges * multipliers / 2 - self._targets)
            means = np.concatenate([block @ weights for block in self._blocks]) / weights.sum()
            return value, (means - self._targets + self._ridges * multipliers) * scale

        options = {"maxfun": steps, "ftol": 1e-15, "gtol": 1e-9}
        found = scipy.optimize.minimize(
            dual, self._multipliers / scale, jac=True, method="L-BFGS-B", options=options
        )
        self._multipliers = found.x * scale
        self.histogram = self._total * scipy.special.softmax(logits(self._multipliers))
