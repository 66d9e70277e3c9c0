"""Adding rows' real values into the slots of a table's cells, in fixed point.

A row has `unit` grains to give. Its value decides how they are shared among neighbouring slots of
its one cell, and so does its weight. No share is negative, and together they are at most `unit`.
That one fact bounds what a row can change, whatever its value is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushtab.cells.conditions import Condition, Value
from hushtab.cells.layout import Layout
from hushtab.support import threads
from hushtab.support.compiled import compiled

_BITS = 26
FINEST_UNIT = 1 << _BITS
STEP, LINE, CURVE = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Scale:
    """Knots cut a value's range into pieces. `knots` has one row for all cells, or one for each.

    A value a share t of the way along a piece gives its grains, by the piece's degree:
    a STEP, all to the piece's one slot; a LINE, 1 - t and t to the slots at its ends; a CURVE,
    (1 - t)^2, 2 t (1 - t) and t^2 to those and a slot between. A value beyond the knots is clamped.
    """

    value: Value
    knots: np.ndarray
    degrees: np.ndarray

    def __post_init__(self) -> None:
        mixed = (self.degrees == STEP).any() and self.degrees.any()
        if mixed or self.knots.shape[1] != len(self.degrees) + 1 or not len(self.degrees):
            raise ValueError("a scale needs a degree for each piece, and steps only or none")
        if not np.isin(self.degrees, (STEP, LINE, CURVE)).all():
            raise ValueError("a degree is from 0 to 2")

    @cached_property
    def starts(self) -> np.ndarray:
        """Give each piece's first slot."""
        widths = np.maximum(self.degrees, 1)
        return np.cumsum(widths) - widths

    @property
    def slots(self) -> int:
        """Count the slots."""
        return int(self.starts[-1] + self.degrees[-1] + 1)


@dataclass(frozen=True, eq=False)
class Tally:
    """What each row that meets `where` adds to its cell. A row with a blank value adds nothing."""

    where: Condition
    weights: Scale | None
    values: Scale | None
    unit: int = FINEST_UNIT

    @property
    def shape(self) -> tuple[int, int]:
        """Give a cell's slots, by weight and by value."""
        weights, values = (1 if s is None else s.slots for s in (self.weights, self.values))
        return weights, values


def add_tallies(
    codes: np.ndarray,
    amounts: np.ndarray,
    copies: np.ndarray | None,
    table: Layout,
    tally: Tally,
    totals: np.ndarray,
) -> None:
    """Add each row, or its number of `copies`, to flat totals[cell, weight, value]."""
    scales = [scale for scale in (tally.weights, tally.values) if scale is not None]
    if len(table) != 1 or any(len(scale.knots) not in (1, table.cells) for scale in scales):
        raise ValueError("a tally needs one table, and knots for each of its cells")
    if not 1 <= tally.unit <= FINEST_UNIT or len(totals) != table.cells * np.prod(tally.shape):
        raise ValueError("the unit or the totals have the wrong size")
    rows = codes.shape[1]
    columns = np.array([table.axes[axis].column for axis in table.axes_of(0)], np.int64)
    sizes = table.sizes[list(table.axes_of(0))]
    passes = np.ascontiguousarray(np.broadcast_to(tally.where.holds(codes, amounts), rows))
    copies = np.empty(0, np.int64) if copies is None else copies
    sides = (*_side(tally.weights, codes, amounts), *_side(tally.values, codes, amounts))
    # Each thread adds to totals of its own, unless those would be larger than the rows.
    parts = threads.cores() if rows > 4 * len(totals) + 50_000 else 1
    own = [totals, *(np.zeros_like(totals) for _ in range(parts - 1))]
    cuts = np.linspace(0, rows, parts + 1).astype(np.int64)

    def add(part: int) -> None:
        shaped = own[part].reshape(table.cells, *tally.shape)
        start, stop = cuts[part : part + 2]
        _add(codes, columns, sizes, passes, copies, *sides, tally.unit, shaped, start, stop)

    threads.each(add, range(parts))
    for other in own[1:]:
        totals += other


def _side(scale: Scale | None, codes: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Give a scale's arrays for the loop. With no scale there are no values, and one slot."""
    if scale is None:
        return np.empty(0), np.zeros((1, 2)), np.zeros(1, np.int64), np.zeros(1, np.int64)
    values = np.ascontiguousarray(scale.value.of(codes, amounts), float)
    knots = np.ascontiguousarray(scale.knots, float)
    return values, knots, scale.degrees.astype(np.int64), scale.starts.astype(np.int64)


@compiled(inline="always")
def _shares(
    value: float, knots: np.ndarray, line: int, degrees: np.ndarray, starts: np.ndarray
) -> tuple[int, int, tuple[int, int, int]]:
    """Give a value's first slot, its number of slots, and shares that add up to FINEST_UNIT."""
    piece, left = 0, len(degrees)
    while left > 1:  # the last piece that starts at or below the value
        half = left // 2
        piece += half if knots[line, piece + half] <= value else 0
        left -= half
    if degrees[piece] == STEP:
        return starts[piece], 1, (FINEST_UNIT, 0, 0)
    width = knots[line, piece + 1] - knots[line, piece]
    along = (value - knots[line, piece]) / width if width > 0 else 0.0
    along = min(along, 1.0) if along > 0 else 0.0
    up = int(along * FINEST_UNIT + 0.5)
    down = FINEST_UNIT - up
    if degrees[piece] == LINE:
        return starts[piece], 2, (down, up, 0)
    both = (up * down) >> _BITS  # at most `up`, and at most `down`
    return starts[piece], 3, (down - both, 2 * both, up - both)


@compiled()
def _add(
    codes: np.ndarray,
    columns: np.ndarray,
    sizes: np.ndarray,
    passes: np.ndarray,
    copies: np.ndarray,
    weights: np.ndarray,
    weight_knots: np.ndarray,
    weight_degrees: np.ndarray,
    weight_starts: np.ndarray,
    values: np.ndarray,
    value_knots: np.ndarray,
    value_degrees: np.ndarray,
    value_starts: np.ndarray,
    unit: int,
    totals: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        weight = weights[row] if len(weights) else 0.0
        value = values[row] if len(values) else 0.0
        if not passes[row] or np.isnan(weight) or np.isnan(value):
            continue
        cell = 0
        for place in range(len(columns)):
            cell = cell * sizes[place] + codes[columns[place], row]
        times = copies[row] if len(copies) else 1
        line = cell if len(weight_knots) > 1 else 0
        top, tall, by_weight = _shares(weight, weight_knots, line, weight_degrees, weight_starts)
        line = cell if len(value_knots) > 1 else 0
        left, wide, by_value = _shares(value, value_knots, line, value_degrees, value_starts)
        for i in range(tall):
            grains = (unit * by_weight[i]) >> _BITS
            for j in range(wide):
                totals[cell, top + i, left + j] += times * ((grains * by_value[j]) >> _BITS)
