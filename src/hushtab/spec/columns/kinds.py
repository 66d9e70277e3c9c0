"""The four kinds of column. Each finds the position of a value among its levels."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hushtab.spec.columns import calendar
from hushtab.spec.schema import Period
from hushtab.spec.text import fold, has_leading_zero, prefix_of, whole_number

NO_LEVEL = -1


@dataclass(frozen=True)
class Categories:
    """Levels named one by one. With a `prefix`, only that many characters of a value count.

    `spellings` maps text to a level's position, and `numbers` maps a number to it. `unquoted` has
    only the numbers that the spec writes without quotes.
    """

    spellings: Mapping[str, int]
    numbers: Mapping[float, int]
    exact: bool
    prefix: int | None = None
    unquoted: Mapping[float, int] = field(default_factory=dict)

    def of_text(self, text: str) -> int:
        """Give the position of the level that this text names, or NO_LEVEL."""
        key = text if self.exact else fold(text)
        if self.prefix is not None:
            return self.spellings.get(prefix_of(key, self.prefix), NO_LEVEL)
        found = self.spellings.get(key, NO_LEVEL)
        if found == NO_LEVEL and (number := whole_number(key)) is not None:
            return self.of_written(key, number)
        return found

    def of_written(self, tidy: str, number: float) -> int:
        """Give the position of the level for text that reads as this number, or NO_LEVEL.

        A spreadsheet turns the code 01001 into 1001, but never 414 into 0414. So text with a
        leading zero is another code, unless the spec lists a number.
        """
        return (self.unquoted if has_leading_zero(tidy) else self.numbers).get(number, NO_LEVEL)

    def of_number(self, number: float) -> int:
        """Give the position of the level that this number stands for, or NO_LEVEL."""
        return self.numbers.get(number, NO_LEVEL)


@dataclass(frozen=True)
class WholeNumbers:
    """Every whole number from low to high, both included."""

    low: int
    high: int

    def of_number(self, number: float) -> int:
        """Give the number's position, or NO_LEVEL if it is out of range or not whole."""
        inside = self.low <= number <= self.high and number == int(number)
        return int(number) - self.low if inside else NO_LEVEL

    def of_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Give `of_number` for each number of an array."""
        inside = (numbers >= self.low) & (numbers <= self.high) & (numbers == np.floor(numbers))
        return np.where(inside, numbers - self.low, NO_LEVEL).astype(np.int32)


@dataclass(frozen=True)
class Bands:
    """Finite numbers, in bins [low, high). With `is_whole`, fractions are rounded down."""

    edges: tuple[float, ...]
    is_whole: bool = False
    is_found: bool = False  # whether its edges are chosen from the data, as `bands` asks

    @cached_property
    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the least and the greatest value of each band."""
        edges = np.array(self.edges)
        with np.errstate(over="ignore"):
            return edges[:-1], edges[1:] - 1 if self.is_whole else np.nextafter(edges[1:], -np.inf)

    def of_number(self, number: float) -> int:
        """Give the position of the band that holds the number, or NO_LEVEL."""
        if not (self.edges[0] <= number < self.edges[-1] and abs(number) != math.inf):
            return NO_LEVEL
        return bisect_right(self.edges, number) - 1

    def of_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Give `of_number` for each number of an array."""
        inside = np.isfinite(numbers) & (numbers >= self.edges[0]) & (numbers < self.edges[-1])
        band = np.searchsorted(self.edges, numbers, side="right") - 1
        return np.where(inside, band, NO_LEVEL).astype(np.int32)


@dataclass(frozen=True)
class Dates:
    """A run of calendar periods. Days and periods are numbered as in `calendar`.

    `days` are the declared bounds, which may cut the first and the last period short.
    """

    period: Period
    periods: WholeNumbers
    days: calendar.Span

    def of_span(self, first: int, last: int) -> int:
        """Find the period that holds all these days, or NO_LEVEL if none does within bounds."""
        start, end = calendar.periods_of(np.array([first, last]), self.period).tolist()
        is_inside = first <= self.days[1] and last >= self.days[0]
        return self.periods.of_number(start) if is_inside and start == end else NO_LEVEL

    def of_days(self, days: np.ndarray) -> np.ndarray:
        """Give the position of each day's period, or NO_LEVEL."""
        positions = self.periods.of_numbers(calendar.periods_of(days, self.period))
        return np.where((days >= self.days[0]) & (days <= self.days[1]), positions, NO_LEVEL)

    @cached_property
    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the first and the last day of each level."""
        numbers = np.arange(self.periods.low, self.periods.high + 2)
        starts = calendar.first_days(numbers, self.period).clip(self.days[0], self.days[1] + 1)
        return starts[:-1], starts[1:] - 1

    @cached_property
    def years(self) -> range:
        """Give the years that the bounds touch."""
        ends = calendar.periods_of(np.array(self.days), "year") + calendar.year_of(0)
        return range(int(ends[0]), int(ends[1]) + 1)


Kind = Categories | WholeNumbers | Bands | Dates
