"""A whole SELECT, once read: its figures, and how their rows are kept, ordered and cut."""

from collections.abc import Sequence
from dataclasses import dataclass

from hushtab.kernel.cells.conditions import Condition
from hushtab.spec.statistics.figure import Figure


@dataclass(frozen=True, eq=False)
class SortKey:
    """One entry of ORDER BY: a figure, or the position of a grouping column."""

    item: Figure | int
    descending: bool
    nulls_first: bool


@dataclass(frozen=True, eq=False)
class Select:
    """What a query shows, for which groups, and in what order."""

    text: str  # spelt one way, whatever the spacing and case it came in
    groups: tuple[int, ...]
    shown: Sequence[Figure]
    figures: Sequence[Figure]  # those, and the ones that only HAVING or ORDER BY use
    having: Condition | None  # its amounts are `figures`, by position
    order: Sequence[SortKey]
    kept: slice
    entity: str | None  # if it is named after FROM

    @property
    def is_one_figure(self) -> bool:
        """Say whether its result is always a single number."""
        is_whole = not self.having and self.kept == slice(0, None)
        return len(self.figures) == 1 and not self.groups and is_whole
