"""[[impossible]] rules in SQL.

The combinations of levels in which a rule surely holds are ruled out everywhere. Where it turns on
a value within a level, or on a measure, it binds only typed synthetic rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import lazy_loader
import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.kernel.cells.conditions import Condition
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Bands, Dates
from hushtab.spec.sql.comparisons import OPPOSITES, Comparison, ComparisonReader, RowValues
from hushtab.spec.sql.predicates import Predicates, unsupported
from hushtab.spec.sql.reader import parsed_condition
from hushtab.spec.statistics.measures import Measure

sqlglot = lazy_loader.load("sqlglot")  # slow to import, and most specs have no SQL

_Box = dict[int, np.ndarray]  # the records that have a marked level in each of some columns


@dataclass(frozen=True, eq=False)
class _Joined:
    parts: Sequence["_Test"]
    needs_all: bool


_Test = Condition | Comparison | _Joined


@dataclass(frozen=True, eq=False)
class RowRule:
    """A condition that no row meets."""

    name: str
    test: _Test
    sizes: Sequence[int]

    @property
    def columns(self) -> frozenset[int]:
        """Give the columns that it looks at."""
        return frozenset().union(*(_looked_at(leaf)[0] for leaf in _leaves(self.test)))

    @property
    def amounts(self) -> frozenset[int]:
        """Give the measures that it looks at."""
        return frozenset().union(*(_looked_at(leaf)[1] for leaf in _leaves(self.test)))

    def broken(self, rows: RowValues) -> np.ndarray:
        """Say, for each row, whether it surely breaks the rule."""
        return _holds(self.test, rows)

    @cached_property
    def ruled_out(self) -> list[dict[int, tuple[int, ...]]]:
        """List the sets of levels that surely break it, as a rule with `where` would give them."""
        boxes = _boxes(self.test, self.sizes)
        if not all(boxes):
            raise SpecError("it holds for every row. Narrow it.")
        return [{at: tuple(np.flatnonzero(box[at]).tolist()) for at in box} for box in boxes]


def row_rule(
    name: str,
    sql: str,
    columns: Sequence[Column],
    measures: Sequence[Measure],
    mismatch: Callable[[str], None] = lambda reason: None,
) -> RowRule:
    """Read a rule. `mismatch` is as in `Predicates`."""
    try:
        test = _Reader(columns, measures, mismatch).test(parsed_condition(sql), False)
    except RecursionError:
        raise SpecError("it is nested too deeply. Split it into several rules.") from None
    return RowRule(name, test, [column.size for column in columns])


class _Reader:
    """Reads a condition. NOT is pushed down to each comparison, since a blank passes neither."""

    def __init__(
        self,
        columns: Sequence[Column],
        measures: Sequence[Measure],
        mismatch: Callable[[str], None],
    ) -> None:
        self._columns = columns
        # A rule drops rows, so it takes `other` for a value only where blanks are kept apart.
        plain = [
            column if column.blank else replace(column, pools_rare=False, other_is_value=False)
            for column in columns
        ]
        self._predicates = Predicates(plain, measures, mismatch)
        self._comparisons = ComparisonReader(columns, self._predicates)

    def test(self, node: Any, negated: bool) -> _Test:
        exp = sqlglot.exp
        while isinstance(node, exp.Paren | exp.Not):
            node, negated = node.this, negated != isinstance(node, exp.Not)
        if isinstance(node, exp.And | exp.Or):
            parts = [self.test(part, negated) for part in node.flatten()]
            return _Joined(parts, isinstance(node, exp.And) != negated)
        named = list(node.find_all(exp.Column))
        is_sum = node.find(exp.Add, exp.Sub, exp.Mul) or any(
            n.find_ancestor(exp.Neg) for n in named
        )
        if len(named) < 2 and not is_sum:
            try:
                return self._predicates.condition(node, negated)
            except SpecError:
                if not named or not self._has_ranges(named[0]):
                    raise
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            sides = [("gte", node.args["low"]), ("lte", node.args["high"])]
        elif isinstance(node, exp.In) and node.expressions:
            sides = [("eq", item) for item in node.expressions]
        elif node.key in OPPOSITES:
            sides = [(node.key, node.expression)]
        else:
            raise unsupported(node, "Use AND, OR, NOT, IN, BETWEEN, IS NULL and comparisons.")
        parts = [
            self._comparisons.read(node, node.this, OPPOSITES[key] if negated else key, side)
            for key, side in sides
        ]
        return _Joined(parts, isinstance(node, exp.In) == negated)

    def _has_ranges(self, node: Any) -> bool:
        """Say whether a comparison could cut through one of this column's levels."""
        if self._predicates.amount(node) is not None:
            return False
        return isinstance(self._columns[self._predicates.position(node)].kind, Bands | Dates)


def _leaves(test: _Test) -> Iterator[Condition | Comparison]:
    if isinstance(test, _Joined):
        for part in test.parts:
            yield from _leaves(part)
    else:
        yield test


def _looked_at(leaf: Condition | Comparison) -> tuple[frozenset[int], frozenset[int]]:
    """Give a test's columns, and its measures."""
    if isinstance(leaf, Comparison):
        return leaf.columns, leaf.amounts
    columns = () if leaf.column is None else (leaf.column,)
    return frozenset(columns), frozenset(() if leaf.test is None else (leaf.test.amount,))


def _holds(test: _Test, rows: RowValues) -> np.ndarray:
    if isinstance(test, _Joined):
        join = np.logical_and if test.needs_all else np.logical_or
        return reduce(join, (_holds(part, rows) for part in test.parts))
    if isinstance(test, Comparison):
        return test.surely(rows)
    if test.uses_amounts and rows.amounts is None:
        return np.array(False)
    return test.holds(rows.levels, rows.amounts)


def _boxes(test: _Test, sizes: Sequence[int]) -> list[_Box]:
    """Cover the records for which a test surely holds."""
    columns = sorted(frozenset().union(*(_looked_at(leaf)[0] for leaf in _leaves(test))))
    if not isinstance(test, _Joined) or len(columns) < 2:
        shape = [sizes[at] for at in columns]
        if math.prod(shape) > limits.RULE_CASES:
            raise SpecError(f"it compares over {limits.RULE_CASES:,} cases. Use coarser levels.")
        levels = dict(zip(columns, np.ix_(*map(np.arange, shape)), strict=True))
        return _split(np.broadcast_to(_holds(test, RowValues(levels)), shape), columns)
    parts = [_boxes(part, sizes) for part in test.parts]
    if not test.needs_all:
        return _few([box for boxes in parts for box in boxes])
    return reduce(_overlaps, parts)


def _split(holds: np.ndarray, columns: Sequence[int]) -> list[_Box]:
    """Cover a table's marked cells. Levels of the first column that are alike share boxes."""
    if not holds.any() or len(columns) < 2:
        return [dict.fromkeys(columns, holds)] if holds.any() else []
    alike: dict[bytes, list[int]] = {}
    for level, rest in enumerate(holds):
        alike.setdefault(rest.tobytes(), []).append(level)
    boxes: list[_Box] = []
    for levels in alike.values():
        first = {columns[0]: np.isin(np.arange(len(holds)), levels)}
        boxes = _few(boxes + [first | box for box in _split(holds[levels[0]], columns[1:])])
    return boxes


def _overlaps(first: list[_Box], second: list[_Box]) -> list[_Box]:
    boxes: list[Any] = []
    for one, other in product(first, second):
        box = {at: one.get(at, True) & other.get(at, True) for at in one | other}
        if all(map(np.any, box.values())):
            boxes.append(box)
            _few(boxes)
    return boxes


def _few(boxes: list[Any]) -> list[Any]:
    if len(boxes) > limits.RULE_PARTS:
        raise SpecError(
            f"it takes over {limits.RULE_PARTS:,} sets of levels to state. Compare coarser "
            "columns, such as weeks for days, or bands for single numbers."
        )
    return boxes
