"""The four kinds of column. Each finds the position of a value among its levels."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hushtab.spec.text import fold, prefix_of, whole_number

NO_LEVEL = -1


@dataclass(frozen=True)
class Categories:
    """Levels named one by one. With a `prefix`, only that many characters of a value count."""

    spellings: Mapping[str, int]
    numbers: Mapping[float, int]
    exact: bool
    prefix: int | None = None

    def of_text(self, text: str) -> int:
        """Give the position of the level that this text names, or NO_LEVEL."""
        key = text if self.exact else fold(text)
        if self.prefix is not None:
            return self.spellings.get(prefix_of(key, self.prefix), NO_LEVEL)
        found = self.spellings.get(key, NO_LEVEL)
        if found == NO_LEVEL and (number := whole_number(key)) is not None:
            return self.of_number(number)  # a spreadsheet turns 01001 into 1001
        return found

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
    """Finite numbers, in bands [low, high)."""

    edges: tuple[float, ...]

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
    """Calendar years or months. A period is counted from the start of year 0."""

    months: int
    periods: WholeNumbers

    def of_month(self, year: int, month: int) -> int:
        """Give the position of the period that holds a month (1 to 12) of a year, or NO_LEVEL."""
        return self.periods.of_number((12 * year + month - 1) // self.months)

    def of_months(self, years: np.ndarray, months: np.ndarray) -> np.ndarray:
        """Give `of_month` for arrays of years and months."""
        return self.periods.of_numbers((12 * years + months - 1) // self.months)


Kind = Categories | WholeNumbers | Bands | Dates
