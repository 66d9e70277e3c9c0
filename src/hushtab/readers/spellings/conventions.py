"""A column's decimal mark, or its order of day and month, as its own cells show it.

Each cell gives a clue, from its own text and the spec alone. Cells with two readings are read only
if the clues leave exactly one convention. Otherwise the run stops, before anything is charged.

Why that is private: a row that is added can only rule out more conventions. So if two neighbouring
data sets both have exactly one left, it is the same one, and the rows that they share are read
alike. A convention that is merely assumed must be among those left, so it cannot change either.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hushtab.errors import DataError


class Ambiguity(NamedTuple):
    """A choice of convention, such as the decimal mark. `advice` says how to set it in the spec."""

    subject: str
    answers: tuple[str, ...]
    advice: str


DECIMAL_MARK = Ambiguity(
    "its decimal mark", (".", ","), 'Set decimal = "." or decimal = "," under [input].'
)
DATE_ORDER = Ambiguity(
    "the order of its day, month and year",
    ("day-first", "month-first", "year-first"),
    'Set dates = "day-first" or "month-first" under [input], or give the column a format, such as '
    '"%y/%m/%d".',
)
# No cell can show which century is meant, so a two-digit year that fits both stops the run.
CENTURY = Ambiguity(
    "the century of a two-digit year",
    ("earlier", "later"),
    "Bring the column's min and max within one century, or write the years in full.",
)
# A plain number shows that the column needs no unit: a duration in it is then just an unreadable
# cell.
DURATION_UNIT = Ambiguity(
    "the unit in which to count its durations",
    ("some unit", "none"),
    'Add format = "days", "hours", "minutes" or "seconds" to its entry in the spec.',
)


class Clue(NamedTuple):
    """What one cell shows of its column's convention: 1,5 rules out a decimal point."""

    rules_out: tuple[str, ...] = ()
    depends: bool = False  # whether the convention changes how this cell is read
    assumes: str | None = None  # the likely one, which serves this cell but proves nothing


@dataclass
class Evidence:
    """What a column's cells have shown of its convention so far. It is confidential.

    `ruled_out` maps each impossible convention to the first cell that excluded it. `dependent` has
    the first cells that could be read in two ways.
    """

    question: Ambiguity
    ruled_out: dict[str, str] = field(default_factory=dict)
    dependent: dict[str | None, str] = field(default_factory=dict)  # by what the cell assumes
    used: set[str] = field(default_factory=set)  # the conventions by which such cells were read

    def note(self, clue: Clue, cell: str) -> None:
        """Take in one cell's clue."""
        for answer in clue.rules_out:
            self.ruled_out.setdefault(answer, cell[:60])
        if clue.depends:
            self.dependent.setdefault(clue.assumes, cell[:60])

    def add(self, more: "Evidence") -> None:
        """Take in the clues of other rows."""
        self.ruled_out = more.ruled_out | self.ruled_out
        self.dependent = more.dependent | self.dependent
        self.used |= more.used

    def without_values(self) -> "Evidence":
        """Keep the clues, without the cells that gave them."""
        return replace(
            self,
            ruled_out=dict.fromkeys(self.ruled_out, ""),
            dependent=dict.fromkeys(self.dependent, ""),
        )

    @property
    def possible(self) -> list[str]:
        """List the conventions that no cell has ruled out."""
        return [answer for answer in self.question.answers if answer not in self.ruled_out]

    @property
    def answer(self) -> str | None:
        """Give the convention that the clues settle on, if they do."""
        left = self.possible
        for assumed in self.dependent:
            if assumed is not None:
                left = [answer for answer in left if answer == assumed]
        is_unproven = None in self.dependent and len(self.possible) > 1
        return left[0] if len(left) == 1 and not is_unproven else None

    def convention_to_use(self) -> str:
        """Choose how to read the next rows. Later clues may show that they must be read again."""
        chosen = self.answer or (self.possible or self.question.answers)[0]
        if self.dependent:
            self.used.add(chosen)
        return chosen

    def require_answer(self, name: str) -> None:
        """Stop the run if some cell of the column `name` needs a convention, and none is shown."""
        if not self.dependent or self.answer is not None:
            return
        doubtful = self.dependent.get(None) or next(iter(self.dependent.values()))
        if len(self.possible) > 1 and None in self.dependent:
            cause = f"nothing in it shows {self.question.subject}"
        else:
            cells = dict.fromkeys([*self.ruled_out.values(), *self.dependent.values()])
            shown = ", ".join(repr(cell) for cell in cells if cell)
            cause = f"its cells disagree on {self.question.subject}{shown and f' ({shown})'}"
        example = f", such as {doubtful!r}," if doubtful else ""
        raise DataError(
            f'Column "{name}" has ambiguous values{example or ","} and {cause}. '
            f"{self.question.advice} Nothing was spent."
        )
