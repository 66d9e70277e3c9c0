"""The real values that a spec reads: its measures, its survey weight and its frequency."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.kernel.cells.conditions import Amount, LevelNumber, Value
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Bands, Dates, WholeNumbers
from hushtab.spec.schema import MeasureKeys, SpecKeys
from hushtab.spec.text import Level, fold, unguarded

WEIGHT = "(weight)"
FREQUENCY = "(frequency)"
_OPEN_REACH = 1000


@dataclass(frozen=True)
class Measure:
    """A value of each row, clamped to its bounds. `origin` is its name in the header, if any."""

    name: str
    low: float
    high: float
    value: Value = field(compare=False)
    tighten: bool = True
    origin: str | None = None
    missing: tuple[Level, ...] = ()
    shape: bool | None = None  # whether its shape is learned, if the spec says
    column: str | None = None  # the column of bands whose values these are
    format: str | None = None  # the unit in which durations are counted

    @property
    def can_be_loose(self) -> bool:
        """Say whether the values might lie in a small part of the range, and may be looked for."""
        return self.tighten and self.low < self.high / 2

    @property
    def title(self) -> str:
        """Name it for a message."""
        nouns = {WEIGHT: "Weight", FREQUENCY: "Frequency"}
        return (
            f'{nouns[self.name]} "{self.origin}"'
            if self.name in nouns
            else f'Measure "{self.name}"'
        )


def measures_from(keys: SpecKeys, columns: Sequence[Column]) -> tuple[Measure, ...]:
    """List the amounts: the measures, columns' own values, any weight, and last any frequency."""
    headers = {column.name: column.field for column in columns}
    found: list[Measure] = []
    for name, own in keys.measures.items():
        _require_bounds(name, own)
        if not name.strip() or name.startswith("(") or fold(name) in (fold(m.name) for m in found):
            raise SpecError(f'measure "{name}" needs a plain name that no other measure has.')
        origin = own.origin or name
        origin = headers.get(origin, origin)
        value = Amount(len(found))
        missing = tuple(own.missing)
        found.append(
            Measure(
                name,
                own.min,
                own.max,
                value,
                own.tighten,
                origin,
                missing,
                own.shape,
                format=own.format,
            )
        )
    for column in columns:
        if column.keeps_values and isinstance(column.kind, Bands):
            low, high = _value_bounds(column.kind)
            name = f"(values of {column.name})"
            value = Amount(len(found))
            found.append(Measure(name, low, high, value, origin=column.field, column=column.name))
    if (survey := keys.survey) is not None:
        if not 1 / limits.AMOUNT <= survey.max_weight <= limits.AMOUNT:
            raise SpecError(f"max_weight is {survey.max_weight}, but it must be a positive number.")
        origin = headers.get(survey.weight, survey.weight)
        found.append(Measure(WEIGHT, 0, survey.max_weight, Amount(len(found)), origin=origin))
    if (frequency := keys.input.frequency) is not None:
        if keys.privacy.unit is not None:
            raise SpecError(
                "[input] frequency makes each of a line's people a unit, so [privacy] cannot name "
                "another. Remove one."
            )
        fields = [*(own.origin or "" for own in found), *(column.field for column in columns)]
        if unguarded(fold(frequency)) in (unguarded(fold(field)) for field in fields):
            raise SpecError(
                f'"{frequency}" is the frequency, so it cannot also be a column, measure or '
                "weight: one more person would change it for everyone on the line."
            )
        found.append(Measure(FREQUENCY, 0, limits.ROWS, Amount(len(found)), origin=frequency))
    return tuple(found)


def _value_bounds(kind: Bands) -> tuple[float, float]:
    """Give the range of some bands. An open end is taken to reach far past the other edges."""
    least, most = kind.spans
    finite = [abs(edge) for edge in kind.edges if math.isfinite(edge)]
    reach = _OPEN_REACH * max([*finite, 1])
    return max(float(least[0]), -reach), min(float(most[-1]), reach)


def _require_bounds(name: str, keys: MeasureKeys) -> None:
    for bound in (keys.min, keys.max):
        if not abs(bound) <= limits.AMOUNT:
            raise SpecError(
                f'measure "{name}" has the bound {bound}, but min and max must be within '
                f"±{limits.AMOUNT:.0e}."
            )
    if keys.min > keys.max:
        raise SpecError(f'measure "{name}" has its min above its max. Swap them.')
    size = max(abs(keys.min), abs(keys.max))
    if keys.max - keys.min <= max(1e-9 * size, 1 / limits.AMOUNT):
        raise SpecError(f'measure "{name}" has its min and max too close together. Widen them.')


def numbers_of(column: Column) -> np.ndarray | None:
    """Give the number that each declared level stands for, if they all do."""
    if column.discovers or not column.values or isinstance(column.kind, Bands):
        return None
    if isinstance(column.kind, WholeNumbers):
        return np.arange(column.kind.low, column.kind.high + 1, dtype=float)
    try:
        return np.array([float(value) for value in column.values])
    except ValueError:
        return None


def column_measure(columns: Sequence[Column], at: int, numbers: np.ndarray | None) -> Measure:
    """Make a measure of a column whose levels stand for these numbers."""
    column = columns[at]
    if numbers is None or not (np.abs(numbers) <= limits.AMOUNT).all():
        kind, remedy = "bands or text", "Declare the amount under [measures], with min and max."
        if isinstance(column.kind, Dates):
            kind, remedy = "dates", "For a median date, use `hushtab quantiles`."
        raise SpecError(f'"{column.name}" has {kind} for levels, not numbers. {remedy}')
    with_other = np.append(numbers, [math.nan] * (column.size - len(numbers)))
    low = float(numbers.min())
    return Measure(
        column.name,
        low,
        max(numbers.max(), low + max(1, abs(low) / 1e9)),
        LevelNumber(at, with_other),
    )
