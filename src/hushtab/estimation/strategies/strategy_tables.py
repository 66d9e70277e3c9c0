"""Tables that are read from a strategy's measurements, and their errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.query_weights import QueryWeights
from hushtab.estimation.base import Arrays, Errors, Estimate, JointEstimate, require_shape
from hushtab.estimation.measured.consistent import ConsistentTables
from hushtab.estimation.strategies.basis import TOTAL, Basis, Classes, Operator, along
from hushtab.estimation.strategies.design import Product, Strategy
from hushtab.estimation.strategies.parts import Parts, labels_along
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.spec.checked import CheckedSpec

_MOST_REMEMBERED = 10_000


@dataclass(frozen=True, eq=False)
class StrategyErrors(Errors):
    """The errors of a matrix mechanism. Each answer of product i has independent `noise[i]`."""

    kind: ClassVar[str] = "strategy errors"
    suits_queries: ClassVar[bool] = True
    has_even_cells: ClassVar[bool] = False
    strategy: Strategy
    noise: np.ndarray
    _operators: dict[object, dict[int, Operator]] = field(default_factory=dict, init=False)

    @cached_property
    def by_product(self) -> dict[Product, float]:
        """The variance of the noise on each product."""
        return dict(zip(self.strategy.products, self.noise.tolist(), strict=True))

    def holds(self, axes: Sequence[Axis]) -> bool:
        """Say whether the measurements imply the table of these axes."""
        bases = self.strategy.bases
        parts = [view.part for view in self.strategy.parts.views(axes)[1]]
        if not all(part in bases for part in parts):
            return False
        finest = ((part, bases[part].pieces[-1]) for part in parts)
        return tuple(pair for pair in finest if pair[1] != TOTAL) in self.by_product

    def require(self, axes: Sequence[Axis]) -> None:
        """Raise SpecError unless the measurements imply the table of these axes."""
        if not self.holds(axes):
            domain = self.strategy.parts.domain
            table = Layout(domain.columns, padded([[axis.column for axis in axes]]))
            domain.require_found(table, np.zeros(1, int))

    def variances(self, tables: Layout) -> np.ndarray:
        """Compute the variance of each cell."""
        found = []
        for table, cells in enumerate(tables.table_cells.tolist()):
            axes = axes_of(tables, table)
            found.append(self.times_covariance(axes, np.arange(cells), np.ones((1, cells)))[0])
        return np.concatenate(found)

    def table_variances(self, tables: Layout) -> np.ndarray:
        """Sum the cells' variances, for each table."""
        return np.add.reduceat(self.variances(tables), tables.offsets[:-1])

    def covariances(self, table: Layout, query: QueryWeights) -> np.ndarray:
        """Compute the covariances of a query's totals, as [total, total, group]."""
        weights = np.array(query.weights, float)
        pulled = self.times_covariance(query.axes, query.group_of, weights)
        return np.array([query.totals(row) for row in pulled])

    def times_covariance(
        self, axes: Sequence[Axis], group_of: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Compute each cell's covariance with its group's total, for each row of `weights`."""
        self.require(axes)
        parts = self.strategy.parts
        groups = parts.by_parts(axes, group_of)
        steps = []
        if len(self._operators) > _MOST_REMEMBERED:
            self._operators.clear()
        for place, view in enumerate(parts.views(axes)[1]):
            labels = labels_along(groups, place)
            key = view, labels.tobytes()
            if key not in self._operators:
                self._operators[key] = self.strategy.bases[view.part].covariances(view, labels)
            steps.append((view.part, self._operators[key]))
        shaped = np.moveaxis(parts.by_parts(axes, weights), 0, -1)
        summed = _summed(steps, lambda pieces: self.by_product[pieces] * shaped)
        return np.array([parts.flat(axes, row) for row in np.moveaxis(summed, -1, 0)])

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        strategy = self.strategy
        products = [[3 * part + piece for part, piece in pieces] for pieces in strategy.products]
        bases = strategy.bases.values()
        return {
            "joint": np.array(strategy.parts.joint, np.int64),
            "parts": np.array(list(strategy.bases), np.int64),
            "classes": np.concatenate([[], *(basis.classes.of_level for basis in bases)]).astype(
                "i2"
            ),
            "contrasts": np.concatenate([[], *(b.contrasts.ravel() for b in bases)]).astype("i2"),
            "products": padded(products),
            "noise": self.noise,
        }

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the errors again from their arrays."""
        parts = Parts(Domain(spec), arrays["joint"].tolist())
        levels, entries = (arrays[name].astype(np.int64) for name in ("classes", "contrasts"))
        bases = {}
        for part in arrays["parts"].tolist():
            of_level, levels = np.split(levels, [parts.size(part)])
            classes = Classes(require_shape(of_level, parts.size(part)))
            contrasts, entries = np.split(entries, [(len(classes) - 1) * len(classes)])
            bases[part] = Basis(classes, contrasts.reshape(len(classes) - 1, len(classes)))
        products = [tuple(divmod(x, 3) for x in r if x >= 0) for r in arrays["products"].tolist()]
        return cls(Strategy(parts, bases, products), require_shape(arrays["noise"], len(products)))


@dataclass(frozen=True, eq=False)
class StrategyTables(JointEstimate):
    """Unbiased tables that agree with each other. `values` has each product's noisy answers."""

    kind: ClassVar[str] = "strategy tables"
    errors: StrategyErrors
    values: np.ndarray

    @cached_property
    def _answers(self) -> dict[Product, np.ndarray]:
        strategy = self.errors.strategy
        layout = strategy.request(Budget(Fraction(0)), self.errors.noise).layout
        require_shape(self.values, layout.cells)
        return {pieces: layout.cut(self.values, at) for at, pieces in enumerate(strategy.products)}

    def supports(self, tables: Layout) -> np.ndarray:
        """Say, for each table, whether the measurements imply it."""
        return np.array([self.errors.holds(axes_of(tables, at)) for at in range(len(tables))], bool)

    def read(self, tables: Layout) -> np.ndarray:
        """Return the tables' counts, or raise SpecError for one that was not measured."""
        return np.concatenate([self._table(axes_of(tables, at)) for at in range(len(tables))])

    def _table(self, axes: list[Axis]) -> np.ndarray:
        self.errors.require(axes)
        strategy = self.errors.strategy
        steps = []
        for view in strategy.parts.views(axes)[1]:
            basis = strategy.bases[view.part]
            steps.append((view.part, {piece: basis.lift(view, piece) for piece in basis.pieces}))

        def answers(pieces: Product) -> np.ndarray:
            totalled = [place for place, (part, _) in enumerate(steps) if part not in dict(pieces)]
            return np.expand_dims(self._answers[pieces], totalled)

        return strategy.parts.flat(axes, _summed(steps, answers))

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {**self.errors.arrays(), "values": self.values}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the tables again from their arrays."""
        return cls(StrategyErrors.restore(spec, arrays), arrays["values"])


@dataclass(frozen=True, eq=False)
class ProjectedStrategy(Estimate):
    """A matrix mechanism's tables, made non-negative where the user asked for them as tables.

    Those that only queries use stay unbiased, as they were measured.
    """

    kind: ClassVar[str] = "projected strategy"
    projected: ConsistentTables
    unbiased: StrategyTables

    def supports(self, tables: Layout) -> np.ndarray:
        """Say, for each table, whether the measurements imply it."""
        return self.unbiased.supports(tables)

    def read(self, tables: Layout) -> np.ndarray:
        """Return the tables' counts, projected where possible and otherwise unbiased."""
        is_projected = self.projected.supports(tables)
        result = np.empty(tables.cells)
        for source, chosen in ((self.projected, is_projected), (self.unbiased, ~is_projected)):
            if chosen.any():
                counts = source.read(tables.with_tables(tables.tables[chosen]))
                result[tables.cells_of(np.flatnonzero(chosen))] = counts
        return result

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        projected = {f"projected_{name}": array for name, array in self.projected.arrays().items()}
        return {**self.unbiased.arrays(), **projected}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the tables again from their arrays."""
        projected = {name: arrays[f"projected_{name}"] for name in ("columns", "values")}
        return cls(ConsistentTables.restore(spec, projected), StrategyTables.restore(spec, arrays))


def axes_of(tables: Layout, table: int) -> list[Axis]:
    """List the axes of one of the tables."""
    return [tables.axes[at] for at in tables.axes_of(table)]


def _summed(
    steps: Sequence[tuple[int, Mapping[int, Operator]]],
    start: Callable[[Product], np.ndarray],
    chosen: Product = (),
    place: int = 0,
) -> np.ndarray:
    """Sum, over each choice of one piece per part, its operators applied to `start(choice)`."""
    if place == len(steps):
        return start(chosen)
    part, operators = steps[place]
    total = np.zeros(())
    for piece, operator in operators.items():
        longer = chosen if piece == TOTAL else (*chosen, (part, piece))
        total = total + along(operator, _summed(steps, start, longer, place + 1), place)
    return total
