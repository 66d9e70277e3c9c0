"""Comparisons of sums of columns, such as `age - years_married < 12`.

A level may stand for a range of values: a band, or a month. So a comparison is asked whether it
surely holds. For a synthetic row with exact values, that is just whether it holds.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import lazy_loader
import numpy as np

from hushtab.kernel.cells.conditions import Condition, Levels
from hushtab.spec.columns import calendar
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Bands, Categories, Dates
from hushtab.spec.sql.predicates import Predicates, unsupported
from hushtab.spec.statistics.measures import numbers_of
from hushtab.spec.text import as_text, fold

sqlglot = lazy_loader.load("sqlglot")  # slow to import, and most specs have no SQL

_OPPOSITES = {"lt": "gte", "lte": "gt", "gt": "lte", "gte": "lt", "eq": "neq", "neq": "eq"}
_Range = tuple[np.ndarray, np.ndarray]
_REMEDY = "A rule compares sums of columns, measures and numbers, which numbers may multiply."


@dataclass(frozen=True, eq=False)
class RowValues:
    """What is known of some rows: their levels, and perhaps more.

    `exact` has the values within some columns' levels, and `amounts` the measures. Blanks are NaN.
    """

    levels: Levels
    exact: Mapping[int, np.ndarray] = field(default_factory=dict)
    amounts: Any = None

    def __getitem__(self, column: int) -> np.ndarray:
        return self.levels[column]

    def take(self, rows: np.ndarray) -> "RowValues":
        """Copy the rows with these numbers."""
        amounts = None if self.amounts is None else self.amounts[:, rows]
        exact = {at: values[rows] for at, values in self.exact.items()}
        return RowValues(self.levels[:, rows], exact, amounts)

    def put(self, rows: np.ndarray, others: "RowValues") -> None:
        """Overwrite the rows with these numbers. They must have exact values."""
        self.levels[:, rows] = others.levels
        self.amounts[:, rows] = others.amounts
        for at, values in self.exact.items():
            values[rows] = others.exact[at]


@dataclass(frozen=True, eq=False)
class Variable:
    """A term of a comparison: the measure, figure or column at position `at`.

    For a column, `spans` has the least and the greatest value of each level.
    """

    at: int
    spans: _Range | None = None
    is_date: bool = False

    def of(self, rows: RowValues) -> _Range:
        if self.spans is None:
            values = np.array(np.nan) if rows.amounts is None else rows.amounts[self.at]
            return values, values
        if self.at in rows.exact:
            return rows.exact[self.at], rows.exact[self.at]
        return self.spans[0][rows.levels[self.at]], self.spans[1][rows.levels[self.at]]


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearCondition(Condition):
    """Compares the sum of some terms and a constant with zero. A blank term fails it.

    It appears in [[impossible]] rules and in HAVING, and never in a request for private data.
    """

    terms: Sequence[tuple[float, Variable]]
    constant: float
    operator: str

    @property
    def columns(self) -> frozenset[int]:
        """Give the columns that it looks at."""
        return frozenset(variable.at for _, variable in self.terms if variable.spans is not None)

    @property
    def amounts(self) -> frozenset[int]:
        """Give the measures that it looks at."""
        return frozenset(variable.at for _, variable in self.terms if variable.spans is None)

    def leaves(self) -> list[Condition]:
        """List itself, since it has no parts."""
        return [self]

    def holds(self, levels: RowValues, amounts: np.ndarray | None = None) -> np.ndarray:
        """Say, for each row, whether it holds for every value that the row could have."""
        low = high = np.array(self.constant)
        with np.errstate(invalid="ignore"):  # open bands have infinite ends
            for factor, variable in self.terms:
                least, most = variable.of(levels)[:: 1 if factor > 0 else -1]
                low, high = low + factor * least, high + factor * most
        if self.operator in ("eq", "neq"):
            return (low == 0) & (high == 0) if self.operator == "eq" else (low > 0) | (high < 0)
        return {"lt": high < 0, "lte": high <= 0, "gt": low > 0, "gte": low >= 0}[self.operator]


def comparisons_in(
    node: Any, negated: bool, read: Callable[[Any, str, Any], LinearCondition], remedy: str
) -> Condition:
    """Split BETWEEN, IN or a comparison into plain ones, each made by read(left, sign, right)."""
    if isinstance(node, sqlglot.exp.Between) and not node.args.get("symmetric"):
        sides = [("gte", node.args["low"]), ("lte", node.args["high"])]
    elif isinstance(node, sqlglot.exp.In) and node.expressions:
        sides = [("eq", item) for item in node.expressions]
    elif node.key in _OPPOSITES:
        sides = [(node.key, node.expression)]
    else:
        raise unsupported(node, remedy)
    parts = (read(node.this, _OPPOSITES[key] if negated else key, side) for key, side in sides)
    return Condition(parts=tuple(parts), needs_all=isinstance(node, sqlglot.exp.In) == negated)


class ComparisonReader:
    """Reads comparisons among a spec's columns and measures."""

    def __init__(self, columns: Sequence[Column], predicates: Predicates) -> None:
        self._columns = columns
        self._predicates = predicates

    def read(self, node: Any, left: Any, operator: str, right: Any) -> LinearCondition:
        """Read `left operator right`. An error quotes `node`."""
        if (listed := self._of_listed(node, left.unnest(), operator, right.unnest())) is not None:
            return listed
        terms: list[tuple[float, Variable]] = []
        dates: list[float] = []
        constant = self._added(left, 1, terms, dates) + self._added(right, -1, terms, dates)
        if sum(dates):
            raise unsupported(node, "Compare a date with a date, such as '2024-03-01'.")
        return LinearCondition(
            terms=[term for term in terms if term[0]], constant=constant, operator=operator
        )

    def _of_listed(self, node: Any, left: Any, operator: str, right: Any) -> LinearCondition | None:
        """Compare two columns of text, by numbering their values alike."""
        if not all(self._is_text(side) for side in (left, right)):
            return None
        places = [self._predicates.position(side) for side in (left, right)]
        first, second = (self._columns[at] for at in places)
        is_in_order = first.ordered and second.ordered and first.values == second.values
        if operator not in ("eq", "neq") and not is_in_order:
            raise unsupported(node, "Both need the same values, and ordered = true.")
        number: dict[str, int] = {}
        terms = []
        for sign, at in zip((1.0, -1.0), places, strict=True):
            texts = [fold(as_text(value)) for value in self._columns[at].values]
            codes = np.array(
                [*(number.setdefault(text, len(number)) for text in texts), np.nan, np.nan]
            )
            terms.append((sign, Variable(at, (codes, codes))))
        return LinearCondition(terms=terms, constant=0, operator=operator)

    def _is_text(self, node: Any) -> bool:
        if not isinstance(node, sqlglot.exp.Column) or self._predicates.amount(node) is not None:
            return False
        column = self._columns[self._predicates.position(node)]
        return isinstance(column.kind, Categories) and numbers_of(column) is None

    def _added(
        self, node: Any, factor: float, terms: list[tuple[float, Variable]], dates: list[float]
    ) -> float:
        """Add an expression's terms to `terms`, and its dates' factors to `dates`.

        Return its constant part.
        """
        exp = sqlglot.exp
        node = node.unnest()
        if isinstance(node, exp.Column):
            terms.append((factor, self._variable(node)))
            dates += [factor] * terms[-1][1].is_date
            return 0
        if isinstance(node, exp.Neg):
            return self._added(node.this, -factor, terms, dates)
        if isinstance(node, exp.Add | exp.Sub):
            sign = 1 if isinstance(node, exp.Add) else -1
            first = self._added(node.this, factor, terms, dates)
            return first + self._added(node.expression, sign * factor, terms, dates)
        if isinstance(node, exp.Mul):
            number, rest = sorted((node.this, node.expression), key=lambda n: not n.is_number)
            if number.is_number:
                return self._added(rest, factor * float(number.sql()), terms, dates)
        node = node.this if isinstance(node, exp.Cast) else node
        if node.is_number:
            return factor * float(node.sql())
        span = calendar.span_of(fold(node.name)) if node.is_string else None
        if span is None or span[0] != span[1]:
            raise unsupported(node, _REMEDY)
        dates.append(factor)
        return factor * span[0]

    def _variable(self, node: Any) -> Variable:
        if (amount := self._predicates.amount(node)) is not None:
            return Variable(amount)
        at = self._predicates.position(node)
        column = self._columns[at]
        if isinstance(column.kind, Bands | Dates):
            least, most = column.kind.spans
        elif (numbers := numbers_of(column)) is not None:
            least = most = numbers
        else:
            raise unsupported(node, "Its levels are text, not numbers.")
        spans = np.append(least, [np.nan] * 2), np.append(most, [np.nan] * 2)
        return Variable(at, spans, isinstance(column.kind, Dates))
