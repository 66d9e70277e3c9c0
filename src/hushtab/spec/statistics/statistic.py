"""One statistic, such as mean(income), and the rows that it is about."""

from dataclasses import dataclass, field
from fractions import Fraction

from hushtab.errors import SpecError
from hushtab.kernel.cells.conditions import Condition
from hushtab.spec.statistics.figure_kinds import KINDS, Kind, MeasuredKind
from hushtab.spec.statistics.measures import Measure

_FINEST_SHARE = 10_000


@dataclass(frozen=True)
class Filter:
    """A WHERE clause. Its text is spelt one way, and is empty if every row passes."""

    text: str = ""
    condition: Condition = field(default=Condition(), compare=False)

    @property
    def columns(self) -> list[int]:
        """List the columns that it looks at."""
        return sorted({leaf.column for leaf in self.condition.leaves() if leaf.column is not None})


@dataclass(frozen=True)
class Statistic:
    """A statistic, such as mean(income). Two are equal if they differ only in `text`."""

    text: str = field(compare=False)
    kind: str  # a name in KINDS
    measure: Measure | None = None  # for a share, the indicator of its condition
    at: Fraction | None = None  # for a quantile, the share of the rows below it

    @property
    def definition(self) -> Kind:
        """Look up its kind."""
        return KINDS[self.kind]

    @property
    def measured_kind(self) -> MeasuredKind:
        """Look up the kind of a statistic that is measured, and not worked out from others."""
        kind = self.definition
        assert isinstance(kind, MeasuredKind)
        return kind

    @property
    def parts(self) -> list["Statistic"]:
        """List the statistics that its formula takes. One that is measured has none."""
        name = self.measured
        return [
            Statistic(f"{part}({name})", part, self.measure)
            if isinstance(part, str)
            else Statistic(
                f"quantile({name}, {part})", "quantile", self.measure, quantile_share(part)
            )
            for part in self.definition.parts
        ]

    @property
    def measured(self) -> str:
        """The name of the value that must be added up or ranked for it, or "" for a count."""
        if self.kind == "units":
            return "(units)"
        return "" if self.measure is None else self.measure.name

    @property
    def adds_up(self) -> bool:
        """Say whether the measurement behind it can be summed over cells."""
        return self.kind not in ("quantile", "units")


COUNT = Statistic("count", "count")
UNITS = Statistic("units", "units")
RATIO = Statistic("ratio", "ratio")


def quantile_share(number: float) -> Fraction:
    """Read where a quantile lies, to one part in 10,000."""
    if not 0 <= number <= 1:
        raise SpecError(f"A quantile lies at a share from 0 to 1, such as 0.9, not at {number:g}.")
    return Fraction(round(number * _FINEST_SHARE), _FINEST_SHARE)
