"""One statistic, such as mean(income), and the rows that it is about."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

from hushtab.errors import SpecError
from hushtab.kernel.cells.conditions import Condition
from hushtab.spec.statistics.measures import Measure

Kind = Literal["count", "units", "sum", "mean", "sd", "quantile", "share"]
_FINEST_SHARE = 10_000


@dataclass(frozen=True)
class Filter:
    """A WHERE clause. Its text is spelt one way, and is empty if every row passes."""

    text: str = ""
    condition: Condition = field(default=Condition(), compare=False)


@dataclass(frozen=True)
class Statistic:
    """Two statistics are equal if they are the same figure, however `text` spells them."""

    text: str = field(compare=False)
    kind: Kind
    measure: Measure | None = None  # for a share, the indicator of its condition
    at: Fraction | None = None  # for a quantile, the share of the rows below it

    @property
    def measured(self) -> str:
        """Name the value that is measured for it. A count has none."""
        if self.kind == "units":
            return "(units)"
        return "" if self.measure is None else self.measure.name

    @property
    def adds_up(self) -> bool:
        """Say whether the measurement behind it can be summed over cells."""
        return self.kind not in ("quantile", "units")


COUNT = Statistic("count", "count")
UNITS = Statistic("units", "units")


def quantile_share(number: float) -> Fraction:
    """Read where a quantile lies, to one part in 10,000."""
    if not 0 <= number <= 1:
        raise SpecError(f"A quantile lies at a share from 0 to 1, such as 0.9, not at {number:g}.")
    return Fraction(round(number * _FINEST_SHARE), _FINEST_SHARE)
