"""Headers of several rows, as survey tools write them.

The top row alone says which tool wrote a file, and which columns belong together. Whether a later
row is a heading is then asked of that row alone, so that nobody's record moves anybody else's.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from hushtab.errors import DataError
from hushtab.readers.formats.batch import SEVERAL, Cells, Fault, fields_named, locate
from hushtab.spec.text import as_text, fold

Row = Sequence[Any]
Places = dict[str, tuple[int, ...]]  # the columns that each field is read from

NO_RESPONDENT = Fault(
    "had no respondent id, and so looked like SurveyMonkey's second header row, left out. If they "
    "are people, set header_rows under [input]"
)
UNKNOWN_HEADINGS = Fault(
    "looked like Qualtrics' header rows, but were read as people. Set header_rows = 3 under "
    "[input]",
    leaves_out=False,
)

_MONKEY_IDS = ("respondentid", "collectorid")
_MONKEY_WORDS = {"response", "open-ended response"}
# Qualtrics' own columns, which its second row spells out: "Start Date" under StartDate.
_QUALTRICS_TIMES = ("startdate", "enddate", "recordeddate")
_QUALTRICS_MARKS = (*_QUALTRICS_TIMES, "responseid", "durationinseconds", "ipaddress", "v1")
_IMPORT_ID = re.compile(r"""\s*\{\s*["']ImportId["']""")
_WORDS = re.compile(r"\D{3,}")
_UNNAMED = re.compile(r"\s*(Unnamed: [0-9]+)?\s*")  # the second is how pandas saves a blank name


@dataclass(frozen=True)
class Headings:
    """A header's top row, and any header rows `below` it.

    `is_declared` means that the spec gave their number, so nothing is inferred.
    """

    top: Sequence[str]
    below: Sequence[Sequence[str]] = ()
    is_declared: bool = True

    @classmethod
    def of(cls, rows: Sequence[Row], declared: int | None) -> "Headings":
        """Read the header that starts with the first of these rows."""
        top, *below = ([_text(cell) for cell in row] for row in rows[: declared or 2])
        if declared is not None:
            return cls(top + [""] * (max(map(len, [top, *below])) - len(top)), below)
        alone = cls(top, (), is_declared=False)
        if below and alone._could_be_second(below[0]):
            return cls(top, below, is_declared=False)
        return alone

    @property
    def is_of_a_survey_tool(self) -> bool:
        """Say whether the top row has Qualtrics' or SurveyMonkey's standard column names."""
        return not self.is_declared and (self._id is not None or bool(self._marks))

    @property
    def is_surely_a_tool_header(self) -> bool:
        """Say whether the top row has so many survey tool names that it is no record."""
        return self.is_of_a_survey_tool and (self._id is not None or len(self._marks) > 1)

    @property
    def is_surely_all_header(self) -> bool:
        """Say whether the lower rows are declared, or have words that no record would."""
        return self.is_declared or all(map(_has_monkey_words, self.below))

    @cached_property
    def groups(self) -> dict[int, range]:
        """Map the first column of each question that spans several columns to all of them."""
        if not (len(self.below) if self.is_declared else self._id is not None):
            return {}
        runs = map(range, self._named, [*self._named[1:], len(self.top)])
        return {run.start: run for run in runs if len(run) > 1}

    @cached_property
    def items(self) -> dict[int, tuple[str, str]]:
        """Map each column that has a label in a lower header row to its question and that label."""
        first_of = {at: first for first, run in self.groups.items() for at in run}
        found = {}
        for at in range(len(self.top) if self.below else 0):
            question = _cell(self.top, first_of.get(at, at))
            labels = (_cell(row, at) for row in self.below)
            label = next((text for text in labels if text and text != question), "")
            if label and not _IMPORT_ID.match(label):
                found[at] = question, label
        return found

    def count_named(self, fields: Sequence[str]) -> int:
        """Count the fields that this header names."""
        return fields_named(fields, [*self.top, *(name for name, _ in self._item_names())])

    def places(self, fields: Sequence[str], where: str) -> Places:
        """Find each field: a name in the top row, an item's label, or "question - label"."""
        upper = set(map(fold, self.top))
        lower = [(name, at) for name, at in self._item_names() if fold(name) not in upper]
        uses = Counter(fold(name) for name, _ in lower)
        for field in (field for field in fields if uses[fold(field)] > 1):
            question, label = self.items[next(at for n, at in lower if fold(n) == fold(field))]
            raise DataError(
                f'{where} has "{field}" under several questions. Name one, as in '
                f'from = "{question} - {label}".'
            )
        places = [tuple(self.groups.get(at, [at])) for at in range(len(self.top))]
        places += [(at,) for _, at in lower]
        found = locate(fields, [*self.top, *(name for name, _ in lower)], where)
        return {field: places[at] for field, at in zip(fields, found, strict=True)}

    def is_heading(self, row: Row) -> bool:
        """Say whether a row is one of a survey tool's lower header rows, wherever it lies."""
        if self._marks and self._is_of_qualtrics(row):
            return True
        if not self._lacks_id(row):
            return False
        return _has_monkey_words(row) or [*map(_text, row)] in self.below

    def may_be_heading(self, row: Row) -> bool:
        """Say whether a row would have been taken for a heading, had it come first."""
        return self._id is not None and not _cell(row, self._id) and self._could_be_second(row)

    def unknown_in(self, rows: Sequence[Row]) -> bool:
        """Say whether Qualtrics' lower header rows follow a top row that is not Qualtrics'."""
        return not self.is_declared and not self._marks and any(map(_is_import_ids, rows[:2]))

    @cached_property
    def _squeezed(self) -> list[str]:
        return [*map(_squeezed, self.top)]

    @cached_property
    def _id(self) -> int | None:
        names = self._squeezed
        return next((names.index(name) for name in _MONKEY_IDS if name in names), None)

    @cached_property
    def _marks(self) -> dict[int, str]:
        return {at: name for at, name in enumerate(self._squeezed) if name in _QUALTRICS_MARKS}

    def _could_be_second(self, row: Row) -> bool:
        """Say whether a row could be SurveyMonkey's second header row, which has no respondent id.

        Unnamed columns at the end show nothing alone: any record can widen a worksheet.
        """
        if not self._lacks_id(row):
            return False
        end = self._named[-1] + 1
        has_gaps = end - self._named[0] > len(self._named)
        return has_gaps or any(_text(cell).strip() for cell in row[end:])

    @cached_property
    def _named(self) -> list[int]:
        return [at for at, name in enumerate(self.top) if not _UNNAMED.fullmatch(name)]

    def _lacks_id(self, row: Row) -> bool:
        """Say whether a row's respondent id is blank, or repeats the name as a merged cell does."""
        return self._id is not None and _cell(row, self._id) in ("", self.top[self._id].strip())

    def _is_of_qualtrics(self, row: Row) -> bool:
        cells = {name: _cell(row, at) for at, name in self._marks.items()}
        if any(_squeezed(cell) == name.replace("v1", "responseid") for name, cell in cells.items()):
            return True
        if any(map(_IMPORT_ID.match, cells.values())):
            return True
        # In another language the row has different words where a response has times.
        words = [cell for name, cell in cells.items() if name in (*_QUALTRICS_TIMES, "responseid")]
        is_worded = len(set(words)) == len(words) > 1 and all(map(_WORDS.fullmatch, words))
        return is_worded and not cells.get("responseid", "R_").startswith("R_")

    def _item_names(self) -> Iterator[tuple[str, int]]:
        for at, (question, label) in self.items.items():
            yield label, at
            yield f"{question} - {label}", at


def positions_in(places: Places) -> list[int]:
    """List the columns to read."""
    return [at for positions in places.values() for at in positions]


def by_field(places: Places, columns: Sequence[Cells]) -> dict[str, Cells]:
    """Map each field to its cells, joining those of a question that spans several columns."""
    waiting = iter(columns)
    parts = {field: [next(waiting) for _ in positions] for field, positions in places.items()}
    return {
        field: group[0] if len(group) == 1 else _joined(group) for field, group in parts.items()
    }


def _joined(columns: Sequence[Cells]) -> list[Any]:
    lists = [column.to_pylist() if isinstance(column, pa.Array) else column for column in columns]
    filled = ([cell for cell in row if _text(cell).strip()] for row in zip(*lists, strict=True))
    return [
        answers[0] if len(answers) == 1 else SEVERAL.join(map(_text, answers)) for answers in filled
    ]


def _has_monkey_words(row: Row) -> bool:
    return any(fold(_text(cell)) in _MONKEY_WORDS for cell in row)


def _is_import_ids(row: Row) -> bool:
    return any(_IMPORT_ID.match(_text(cell)) for cell in row)


def _text(cell: Any) -> str:
    return "" if cell is None else as_text(cell)


def _cell(row: Row, at: int) -> str:
    return _text(row[at]).strip() if at < len(row) else ""


def _squeezed(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text[:40].lower())
