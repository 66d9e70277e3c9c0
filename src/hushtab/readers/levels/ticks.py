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
        return np.array([blank if own is None else option in own for own in self.ticked], np.int32)


class TickReader:
    """Reads the one field that these columns share. Each is an option, numbered as it comes."""

    def __init__(self, columns: Sequence[Column], options: InputKeys) -> None:
        self._options = {
            parts_of(as_text(spelling)): number
            for number, column in enumerate(columns)
            for spelling in column.tick
        }
        self._longest = max(map(len, self._options))
        missing = (*options.missing, *columns[0].missing)
        self._blanks = {(fold(as_text(own)),) for own in (*BLANK_WORDS, *missing)} | {()}

    def read(self, cells: Cells) -> Answers:
        """Read each cell by itself."""
        if not isinstance(cells, list):
            cells = arrow.simplified(cells)
            if pa.types.is_dictionary(cells.type):
                cells = cells.dictionary_decode()
            cells = arrow.python_values(cells)
        numbers: dict[Any, int] = {}
        keys = (own if type(own) in (str, bytes) else _text(own) for own in cells)
        index = np.fromiter((numbers.setdefault(own, len(numbers)) for own in keys), np.int64)
        answers = [self._answer(parts_of(_text(own))) for own in numbers]
        return Answers(index, [own[0] for own in answers], [own[1] for own in answers])

    def _answer(self, parts: tuple[str, ...]) -> tuple[frozenset[int] | None, list[str]]:
        """An option may hold a comma itself, so the longest run of parts that is one is taken."""
        if parts in self._blanks and parts not in self._options:
            return None, []
        ticked, unlisted = set(), []
        at = 0
        while at < len(parts):
            runs = (parts[at : at + size] for size in range(self._longest, 0, -1))
            run = next((own for own in runs if own in self._options), None)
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
    """Split a list, and fold its parts."""
    parts = (fold(own.strip(_WRAPPING)) for own in _SEPARATORS.split(text))
    return tuple(own for own in parts if own)


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple | set | np.ndarray):
        values = cell.ravel() if isinstance(cell, np.ndarray) else cell
        return SEVERAL.join(as_text(own) for own in map(plain_value, values) if own is not None)
    value = plain_value(cell)
    return "" if value is None else as_text(value)
