"""Tick all that apply: which of a question's options one cell lists."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hushtab.readers.formats.batch import SEVERAL, Cells
from hushtab.readers.levels.matching import BLANK, BLANK_WORDS, plain_value
from hushtab.spec.columns.column import Column
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold
from hushtab.support import arrow

_SEPARATORS = re.compile(rf"[,;|\r\n{SEVERAL}]")
_WRAPPING = " \"'[]{}"  # as in a list that a program printed


class Answers(NamedTuple):
    """The distinct answers among some cells: cell i has answer `of_cell[i]`.

    Each is the options that it ticks, or None for no answer, and whatever else it holds.
    """

    of_cell: np.ndarray
    ticked: list[frozenset[int] | None]
    unlisted: list[list[str]]

    def levels(self, option: int, keeps_blanks: bool) -> np.ndarray:
        """Give each answer's level for one option: 0 for No, 1 for Yes, or BLANK."""
        blank = BLANK if keeps_blanks else 0
        return np.array(
            [blank if ticks is None else option in ticks for ticks in self.ticked], np.int32
        )


class TickReader:
    """Reads a tick-all-that-apply field into its options, one for each of these columns."""

    def __init__(self, columns: Sequence[Column], options: InputKeys) -> None:
        self._options = {
            parts_of(as_text(spelling)): number
            for number, column in enumerate(columns)
            for spelling in column.tick
        }
        self._longest = max(map(len, self._options))
        missing = (*options.missing, *columns[0].missing)
        self._blanks = {(fold(as_text(word)),) for word in (*BLANK_WORDS, *missing)} | {()}

    def read(self, cells: Cells) -> Answers:
        """Read each cell by itself."""
        if not isinstance(cells, list):
            cells = arrow.simplified(cells)
            if pa.types.is_dictionary(cells.type):
                cells = cells.dictionary_decode()
            cells = arrow.python_values(cells)
        numbers: dict[Any, int] = {}
        keys = (cell if type(cell) in (str, bytes) else _text(cell) for cell in cells)
        index = np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)
        answers = [self._answer(parts_of(_text(key))) for key in numbers]
        return Answers(index, [answer[0] for answer in answers], [answer[1] for answer in answers])

    def _answer(self, parts: tuple[str, ...]) -> tuple[frozenset[int] | None, list[str]]:
        """Sort a list's parts into the options ticked (None for a blank) and the unknown text.

        An option may hold a comma itself, so the longest run of parts that names one is taken.
        """
        if parts in self._blanks and parts not in self._options:
            return None, []
        ticked, unlisted = set(), []
        at = 0
        while at < len(parts):
            runs = (parts[at : at + size] for size in range(self._longest, 0, -1))
            run = next((words for words in runs if words in self._options), None)
            words = [(word,) for word in parts[at].split()]  # as XLSForm lists them
            if run is not None:
                ticked.add(self._options[run])
            elif all(word in self._options for word in words):
                ticked.update(self._options[word] for word in words)
            else:
                unlisted.append(parts[at])
            at += len(run or [at])
        return frozenset(ticked), unlisted


def parts_of(text: str) -> tuple[str, ...]:
    """Split a list of answers at its separators, and normalise the case and spacing of each."""
    parts = (fold(part.strip(_WRAPPING)) for part in _SEPARATORS.split(text))
    return tuple(part for part in parts if part)


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple | set | np.ndarray):
        values = cell.ravel() if isinstance(cell, np.ndarray) else cell
        return SEVERAL.join(as_text(item) for item in map(plain_value, values) if item is not None)
    value = plain_value(cell)
    return "" if value is None else as_text(value)
