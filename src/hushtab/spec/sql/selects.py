"""A whole SELECT, once read: its figures, and how their rows are kept, ordered and cut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushtab.spec.statistics.figure import Figure


@dataclass(frozen=True, eq=False)
class Having:
    """A NumPy function of operands: each a number, a figure, or another of these."""

    function: Callable[..., Any]
    operands: tuple["Having | Figure | float", ...]

    def holds(self, value_of: Callable[[Figure], np.ndarray]) -> np.ndarray:
        """Say, for each group, whether its published figures pass."""

        def evaluated(operand: "Having | Figure | float") -> Any:
            if isinstance(operand, Having):
                return operand.holds(value_of)
            return value_of(operand) if isinstance(operand, Figure) else operand

        return self.function(*map(evaluated, self.operands))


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
    having: Having | None
    order: Sequence[SortKey]
    kept: slice
    entity: str | None  # if it is named after FROM

    @property
    def is_one_figure(self) -> bool:
        """Say whether its result is always a single number."""
        is_whole = not self.having and self.kept == slice(0, None)
        return len(self.figures) == 1 and not self.groups and is_whole
