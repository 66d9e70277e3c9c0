"""High-order tables from low-order parities, by a polynomial (Thaler, Ullman and Vadhan 2012).

A row is in a cell of an m-way table if it differs from the cell in none of the m columns. A
polynomial of low degree in the number of differences stands in for that test. Written in the
Krawtchouk basis, it is a weighted sum of parities, with one weight for each order.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import ClassVar, Self

import numpy as np
import scipy

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra import parities
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.query_weights import weights_for
from hushtab.estimation.base import Arrays, Estimate, Totals, require_shape
from hushtab.kernel.cells.layout import Layout, ascending, padded
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.sql.statements import Statement

# More takes fewer passes, and more memory.
_CELLS_AT_ONCE = 1 << 22
_SURE = 5  # standard errors: the true number of rows is below the noisy one plus these


@cache
def polynomial(order: int, degree: int) -> tuple[np.ndarray, float]:
    """Find the polynomial of this degree that best tests for a cell of an `order`-way table.

    Returns its weight on a parity of each order, and the most by which it can miscount one row.
    """
    if degree >= order:
        return np.full(order + 1, 0.5**order), 0.0

    basis = np.array(
        [[_krawtchouk(order, k, far) for k in range(degree + 1)] for far in range(order + 1)], float
    )
    wanted = np.eye(order + 1)[0]
    slack = np.ones((order + 1, 1))
    scaled = basis / basis[0]
    found = scipy.optimize.linprog(
        np.eye(degree + 2)[-1],
        np.block([[scaled, -slack], [-scaled, -slack]]),
        np.append(wanted, -wanted),
        bounds=(None, None),
    )
    weights = found.x[:-1] / basis[0]
    return weights, float(np.abs(basis @ weights - wanted).max())


def _krawtchouk(order: int, k: int, far: int) -> int:
    """Sum all k-way parities of a row in which `far` of the `order` columns are flipped."""
    return sum((-1) ** j * math.comb(far, j) * math.comb(order - far, k - j) for j in range(k + 1))


def cell_variance(order: int, noise: np.ndarray) -> float:
    """Compute a cell's variance in an `order`-way table, if a k-way parity has `noise[k]`."""
    weights, _ = polynomial(order, len(noise) - 1)
    return float(sum(math.comb(order, k) * w**2 * noise[k] for k, w in enumerate(weights)))


def require_few_groups(statement: Statement) -> None:
    """Refuse a query whose margins would take too long: each group needs a pass of its table."""
    if 2 ** (len(statement.groups) + len(statement.columns)) > limits.QUERY_EFFORT:
        raise SpecError(
            "The query has too many groups to work out each one's error. Read the table instead."
        )


@cache
def _subsets(order: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """List the sets of at most `degree` of a table's axes, and each one's index as a bit mask."""
    sets = [s for k in range(min(order, degree) + 1) for s in combinations(range(order), k)]
    return padded(sets), np.array([sum(1 << (order - 1 - place) for place in s) for s in sets])


@dataclass(frozen=True, eq=False)
class ParityNoise:
    """The noise in tables that are built from parities (sums of products of +1/-1 columns).

    The parity of k columns was measured with variance `noise[k]`.
    """

    noise: np.ndarray

    def table_variances(self, tables: Layout) -> np.ndarray:
        """Sum the cells' variances, for each table."""
        orders, rank = np.unique(parities.orders_of(tables.tables), return_inverse=True)
        return np.array([cell_variance(k, self.noise) * 2**k for k in orders.tolist()])[rank]

    def variances(self, tables: Layout) -> np.ndarray:
        """Compute the variance of each cell."""
        return np.repeat(self.table_variances(tables) / tables.table_cells, tables.table_cells)


@dataclass(frozen=True, eq=False)
class ParityPolynomial(Estimate):
    """Tables of yes/no columns, approximated from every parity up to some degree.

    A parity sums the product of some columns, coded +1 and -1. A k-way one has variance `noise[k]`.
    """

    kind: ClassVar[str] = "parities"
    columns: int
    values: np.ndarray
    noise: np.ndarray

    @property
    def degree(self) -> int:
        """The highest order of the parities that were measured."""
        return len(self.noise) - 1

    def read(self, tables: Layout) -> np.ndarray:
        """Compute the tables' counts, which are approximate for orders above the degree."""
        result = np.empty(tables.cells)
        for numbers, part in tables.in_parts(_CELLS_AT_ONCE):
            orders = parities.orders_of(part.tables)
            for order in np.unique(orders).tolist():
                of_order = numbers[orders == order]
                result[tables.cells_of(of_order)] = self._tables(
                    tables.tables[of_order, :order]
                ).ravel()
        return result

    def _tables(self, tables: np.ndarray) -> np.ndarray:
        order = tables.shape[1]
        places, cells = _subsets(order, self.degree)
        sets = np.pad(tables, ((0, 0), (0, 1)), constant_values=-1)[:, places]
        numbers = parities.numbered(ascending(sets.reshape(-1, places.shape[1])), self.columns)
        weights = polynomial(order, self.degree)[0][parities.orders_of(places)]
        spectrum = np.zeros((len(tables), 1 << order))
        spectrum[:, cells] = self.values[numbers].reshape(len(tables), -1) * weights
        return parities.hadamard(spectrum)

    def _miscount(self, order: int) -> float:
        rows = max(self.values[0], 0) + _SURE * math.sqrt(self.noise[0])
        return polynomial(order, self.degree)[1] * rows

    def margins(self, tables: Layout, z: float) -> np.ndarray:
        """Return each cell's margin: `z` standard errors, plus the polynomial's worst error."""
        orders, rank = np.unique(parities.orders_of(tables.tables), return_inverse=True)
        each = [
            z * cell_variance(k, self.noise) ** 0.5 + self._miscount(k) for k in orders.tolist()
        ]
        return np.repeat(np.array(each)[rank], tables.table_cells)

    def totals(self, domain: Domain, statement: Statement, z: float) -> Totals:
        """Answer a query, with margins that cover both the noise and the approximation."""
        require_few_groups(statement)
        query = weights_for(domain, statement)
        table = query.plain_layout(domain)
        values = np.empty((len(query.weights), query.groups))
        margins = np.empty_like(values)
        for total, group in np.ndindex(values.shape):
            weights = query.weights[total] * (query.group_of == group)
            values[total, group], margins[total, group] = self.total(table, weights, z)
        return Totals.without_noise(values, margins)

    def total(self, table: Layout, weights: np.ndarray, z: float) -> tuple[float, float]:
        """Compute a weighted sum of one table's cells, and its margin.

        The commonest weight goes on the grand total instead, so an OR is as accurate as an AND.
        """
        order = len(table.axes_of(0))
        common = float(np.sort(weights)[len(weights) // 2])
        rest = weights - common
        places, cells = _subsets(order, self.degree)
        orders = parities.orders_of(places)
        reach = parities.hadamard(rest)[cells] * polynomial(order, self.degree)[0][orders]
        reach[0] += common
        margin = z * math.sqrt(reach**2 @ self.noise[orders])
        value = common * self.values[0] + rest @ self.read(table)
        return float(value), margin + float(np.abs(rest).sum()) * self._miscount(order)

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {"values": self.values, "noise": self.noise}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the estimate again from its arrays."""
        columns = len(spec.columns)
        noise = arrays["noise"]
        count = parities.count_up_to(columns, len(noise) - 1)
        return cls(columns, require_shape(arrays["values"], count), noise)
