"""Choosing the measurements for a workload: each column's matrices, and shares of the budget.

Each part (a column, or group of columns) has up to three matrices, called pieces. One measurement
is a Kronecker product of one piece from each part of a table.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.strategies.basis import BETWEEN, TOTAL, Basis, Classes, best_contrasts
from hushtab.estimation.strategies.demands import Demand, Term, TermCollector
from hushtab.estimation.strategies.parts import Parts
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.kernel.requests.products import LARGEST_ENTRY, ProductRequest, effect_of

Product = tuple[tuple[int, int], ...]  # (part, piece) for each part that is not just totalled

_GAIN = 2**26  # the most that a table's matrices may multiply a count by, between them
# This share of the budget is spread evenly, so that every product is measured.
_FOR_THE_REST = 0.004
_MOST_CROSSED = 10
_ALL_SHARES = 2**30
_MOST_FACTOR_ENTRIES = 10**8


@dataclass(frozen=True, eq=False)
class Strategy:
    """What is measured: each part's matrices, and which Kronecker products of them."""

    parts: Parts
    bases: Mapping[int, Basis]
    products: list[Product]

    def request(self, cost: Budget, shares: np.ndarray) -> ProductRequest:
        """Build the request for all the noisy measurements, which divide `cost` by `shares`."""
        axes = list(self.parts.domain.columns)
        matrices: list[np.ndarray | int] = []
        counted_by, number = {}, {}
        for part, basis in self.bases.items():
            for piece in basis.pieces[1:]:
                number[part, piece] = len(matrices)
                matrices.append(basis.contrasts if piece == BETWEEN else self.parts.size(part))
                counted_by[part, piece] = self.parts.columns(part)
            if len(basis.pieces) == 3:
                counted_by[part, BETWEEN] = (len(axes),)
                axes.append(Axis(part, len(basis.classes), basis.classes.of_level))
        tables = [
            [axis for each in pieces for axis in counted_by[each]] for pieces in self.products
        ]
        dimensions = padded([[number[each] for each in pieces] for pieces in self.products])
        counted = Layout(tuple(axes), padded(tables))
        return ProductRequest(counted, tuple(matrices), dimensions, cost, shares)


@dataclass(frozen=True, eq=False)
class ChosenStrategy:
    """A strategy, each product's share of the budget, and the resulting weighted error.

    `loads[demand][piece]` is the variance that unit noise on that piece adds to the demand.
    """

    strategy: Strategy
    shares: np.ndarray
    loss: float
    loads: Mapping[Demand, np.ndarray]

    def variance_of(self, term: Term, noise: Mapping[Product, float]) -> float:
        """Sum the variances of a term's answers, given the noise on each product."""
        loads = _outer(self.loads[demand] for demand in term.demands)
        return sum(
            loads[at] * noise[pieces] for at, pieces in _products(self.strategy.bases, term.table)
        )


def designed(terms: TermCollector) -> ChosenStrategy:
    """Choose each part's contrasts to suit all that is asked of it, then share out the budget."""
    found = list(terms.by_part())
    _require_small(terms, found)
    weights = demand_weights(terms)
    wide = {part for part, _, classes in found if len(classes) > 2}
    crossed = dict.fromkeys(wide, 1)
    for table in terms.tables:
        wide_parts = wide.intersection(table)
        crossed |= {part: max(crossed[part], len(wide_parts)) for part in wide_parts}
    bases = {}
    loads: dict[Demand, np.ndarray] = {}
    for part, demands, classes in found:
        if part in terms.parts.joint:  # one axis cannot hold the classes of several columns
            classes = Classes(np.arange(len(classes.of_level)))
        factors = [demand.factor(classes) for demand in demands]
        largest = min(LARGEST_ENTRY, int(_GAIN ** (1 / crossed.get(part, 1))))
        contrasts = best_contrasts(
            gram_of(factors, [weights[demand] for demand in demands]), largest
        )
        bases[part] = basis = Basis(classes, contrasts)
        loads |= {
            demand: _loads(basis, demand, f) for demand, f in zip(demands, factors, strict=True)
        }
    costs = _costs(terms, bases, loads)
    products = sorted(costs)
    roots = np.sqrt([costs[pieces] for pieces in products])
    shares = roots / (roots.sum() or 1) + _FOR_THE_REST / len(roots)
    loss = float((roots**2 / shares).sum() * shares.sum())
    whole = np.ceil(shares / shares.sum() * _ALL_SHARES - 0.3).astype(np.int64)
    return ChosenStrategy(Strategy(terms.parts, bases, products), whole, loss, loads)


def demand_weights(terms: TermCollector) -> dict[Demand, float]:
    """Weigh each demand by its terms' weights, times the traces of their other demands."""
    demands = {demand for term in terms.listed for demand in term.demands}
    traces = {demand: float(demand.diagonal().sum()) for demand in demands}
    weights = dict.fromkeys(demands, 0.0)
    for term in terms.listed:
        for demand in term.demands:
            others = (traces[other] for other in term.demands if other != demand)
            weights[demand] += term.weight * math.prod(others)
    return weights


def gram_of(factors: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """Sum the Gram matrices of some matrices, with these weights."""
    rows = np.vstack(
        [factor * weight**0.5 for factor, weight in zip(factors, weights, strict=True)]
    )
    return rows.T @ rows


def _require_small(terms: TermCollector, found: list[tuple[int, list[Demand], Classes]]) -> None:
    pieces = {
        part: 1 + (len(classes) > 1) + (len(classes) < len(classes.of_level))
        for part, _, classes in found
    }
    products = sum(math.prod(pieces[part] for part in table) for table in terms.tables)
    is_wide = max(map(len, terms.tables)) > _MOST_CROSSED
    entries = sum(
        len(classes) * min(len(classes), demand.view.size)
        for _, demands, classes in found
        for demand in demands
    )
    if is_wide or products > limits.PRODUCTS or entries > _MOST_FACTOR_ENTRIES:
        raise SpecError(
            "The tables and queries cross too many columns for a strategy to be chosen. Ask "
            "fewer, or use `adaptive`."
        )


def _loads(basis: Basis, demand: Demand, factor: np.ndarray) -> np.ndarray:
    """Sum the variances of a demand's answers, from unit noise on each piece in turn."""
    squares = demand.diagonal()[demand.view.positions].sum()
    within = squares - basis.classes.sizes @ (factor**2).sum(axis=0)
    try:
        loads = [((factor @ inverse) ** 2).sum() for inverse in basis.inverses]
    except np.linalg.LinAlgError:
        raise SpecError("A table crosses too many columns for whole-number contrasts.") from None
    return np.array([*loads, within if within > 1e-9 * squares else 0])


def _costs(
    terms: TermCollector, bases: Mapping[int, Basis], loads: Mapping[Demand, np.ndarray]
) -> dict[Product, float]:
    """Compute the weighted error that each product would cause, if measured with a unit budget."""
    by_table: dict[tuple[int, ...], np.ndarray] = {}
    for term in terms.listed:
        added = term.weight * _outer(loads[demand] for demand in term.demands)
        by_table[term.table] = by_table.get(term.table, 0) + added
    lengths = {part: effect_of(basis.contrasts)[0] for part, basis in bases.items()}
    costs: dict[Product, float] = {(): 0.0}
    for table, summed in by_table.items():
        for at, pieces in _products(bases, table):
            length = math.prod(lengths[part] for part, piece in pieces if piece == BETWEEN)
            costs[pieces] = costs.get(pieces, 0) + float(summed[at]) * length
    return costs


def _outer(loads: Iterable[np.ndarray]) -> np.ndarray:
    return reduce(np.multiply.outer, loads, np.ones(()))


def _products(
    bases: Mapping[int, Basis], table: Iterable[int]
) -> Iterator[tuple[tuple[int, ...], Product]]:
    """Yield each choice of a piece for every part of a table, and its product."""
    parts = list(table)
    for pieces in product(*(bases[part].pieces for part in parts)):
        yield pieces, tuple(pair for pair in zip(parts, pieces, strict=True) if pair[1] != TOTAL)
