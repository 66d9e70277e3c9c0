"""The Figure: one number for each group, whether a table, a query or a session asks for it."""

import math
from dataclasses import dataclass, field, replace

from hushtab.spec.sql.statements import Statement
from hushtab.spec.statistics.statistic import COUNT, Filter, Statistic


@dataclass(frozen=True, eq=False)
class Figure:
    """`factor` times a statistic of the rows that meet `where`, for each group of `by`."""

    statistic: Statistic
    by: tuple[int, ...] = ()
    where: Filter = field(default_factory=Filter)
    name: str = ""  # its heading in a query's result
    factor: float = 1.0
    weight: float = 1.0  # how much its error matters, relative to that of other figures
    target: float = math.inf  # the 95% margin that is wanted
    sides: tuple["Figure", ...] = ()  # for a ratio, the totals above and below the line
    statement: Statement | None = None  # how to read it from a table of counts, if it can be

    @property
    def parts(self) -> tuple["Figure", ...]:
        """List the figures that must be measured to give it. Most need only themselves."""
        parts = self.sides or [Figure(part, self.by, self.where) for part in self.statistic.parts]
        return tuple(replace(part, weight=self.weight) for part in parts) or (self,)

    @property
    def is_plain_count(self) -> bool:
        """Say whether it counts all the rows of each group, as a table of counts does."""
        return self.statistic == COUNT and not self.where.text

    @property
    def key(self) -> str:
        """Name it, however it was spelt, so that a session pays for it once. Ledgers store this."""
        if self.statement is not None and self.statement.text:
            return self.statement.text
        what = self.statistic.kind, self.statistic.measured, self.statistic.at, self.factor
        sides = "".join(f" | {side.key}" for side in self.sides)
        return f"{what} | {self.where.text} | {self.by}{sides}"
