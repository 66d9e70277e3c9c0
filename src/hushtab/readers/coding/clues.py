"""Searching a batch's cells for signs of their column's decimal mark or date order.

A clue is what one cell shows: 1,5 rules out a decimal point, and 31/01/2024 rules out month-first.
Cells that cannot show anything new are skipped without being parsed.
"""

import datetime
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.errors import DataError
from hushtab.readers.formats.batch import Cells
from hushtab.readers.levels.matching import plain_value
from hushtab.readers.levels.read_report import ReadReport
from hushtab.readers.spellings.conventions import Ambiguity, Clue, Evidence
from hushtab.spec.text import as_text
from hushtab.support import arrow

# cells read first; they usually settle the mark, so most of the rest can be skipped
_FIRST_LOOK = 32


def note_decimal_marks(
    evidence: Evidence, cells: Cells, clue_of: Callable[[str], Clue], holds_fractions: bool
) -> None:
    """Record in `evidence` what each text cell shows of the column's decimal mark."""
    if isinstance(cells, list):
        _note(evidence, (text for text in _texts(cells) if not text.isalnum()), clue_of)
        return
    cells = arrow.simplified(cells)
    if pa.types.is_dictionary(cells.type):
        entries = arrow.simplified(cells.dictionary)
        if not _is_written(entries.type) or not _may_tell(evidence, entries, holds_fractions).any():
            return
        cells = entries.take(cells.indices.unique())  # an entry that no row has says nothing
    if not _is_written(cells.type):
        return
    for part in (cells[:_FIRST_LOOK], cells[_FIRST_LOOK:]):
        if (telling := _may_tell(evidence, part, holds_fractions)).any():
            _note(evidence, _texts(arrow.python_values(part.filter(telling).unique())), clue_of)


def with_dictionary(cells: Cells) -> Cells:
    """Dictionary-encode text, so that each distinct value is searched and matched once."""
    if isinstance(cells, list) or not arrow.is_text(cells.type):
        return cells
    return arrow.simplified(cells).dictionary_encode()


def note_date_orders(evidence: Evidence, cells: Cells, clue_of: Callable[[str], Clue]) -> None:
    """Record what the cells show of the date order. Typed and ISO dates show nothing."""
    if not isinstance(cells, list):
        cells = arrow.simplified(cells)
        is_coded = pa.types.is_dictionary(cells.type)
        entries = arrow.simplified(cells.dictionary) if is_coded else cells
        if pa.types.is_temporal(entries.type) or pa.types.is_nested(entries.type):
            return
        if arrow.is_text(entries.type) and not _is_not_iso(entries).true_count:
            return
        cells = arrow.python_values(
            entries.take(cells.indices.unique()) if is_coded else cells.unique()
        )
    values = (value for value in map(plain_value, cells) if not isinstance(value, datetime.date))
    _note(evidence, dict.fromkeys(as_text(value) for value in values if value is not None), clue_of)


def columns_read_too_soon(report: ReadReport) -> list[tuple[str, Ambiguity]]:
    """Stop the run if a column is ambiguous. Otherwise list those that must be read again.

    Such a column revealed its decimal mark or date order only after some of its rows had been read
    with a different one.
    """
    misread = []
    for entity in report.by_entity.values():
        for (name, question, _), evidence in entity.conventions.items():
            evidence.require_answer(name)
            if evidence.used - {evidence.answer}:
                misread.append((name, question))
    return misread


def require_same_rows(first: ReadReport, second: ReadReport) -> None:
    """Stop the run if a second pass got different rows, as it does from a one-off stream."""
    rows = [[part.rows_read for part in report.by_entity.values()] for report in (first, second)]
    if rows[0] != rows[1] or columns_read_too_soon(second):
        name, question = columns_read_too_soon(first)[0]
        raise DataError(
            f'Column "{name}" shows {question.subject} only after some ambiguous values, and the '
            f"data cannot be read twice. {question.advice} Nothing was spent."
        )


def _note(evidence: Evidence, texts: Iterable[str], clue_of: Callable[[str], Clue]) -> None:
    for text in texts:
        evidence.note(clue_of(text), text)


def _texts(cells: list[Any]) -> Iterator[str]:
    return map(plain_value, dict.fromkeys(cell for cell in cells if isinstance(cell, str | bytes)))


def _is_written(kind: pa.DataType) -> bool:
    return arrow.is_text(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_not_iso(texts: pa.Array) -> pa.Array:
    return pc.invert(pc.match_substring_regex(texts, "^([0-9]{4}-|$)"))


def _may_tell(evidence: Evidence, texts: pa.Array, holds_fractions: bool) -> np.ndarray:
    """Mark the cells that may show something new about the decimal mark, from a few bytes."""
    _, offset_buffer, byte_buffer = texts.buffers()
    nothing = np.zeros(len(texts), bool)
    if not len(texts) or byte_buffer is None:
        return nothing
    is_large = pa.types.is_large_string(texts.type) or pa.types.is_large_binary(texts.type)
    offsets: np.ndarray = np.frombuffer(
        offset_buffer, np.int64 if is_large else np.int32, texts.offset + len(texts) + 1
    )[texts.offset :]
    raw = byte_buffer[int(offsets[0]) : int(offsets[-1])].to_pybytes()
    is_ascii = raw.isascii()  # other scripts have marks of their own
    marks = [mark for mark in ".," if mark.encode() in raw]
    if is_ascii and not marks:
        return nothing
    if not is_ascii or marks != evidence.possible or len(marks) > 1:
        return np.diff(offsets) > 0
    has_doubt = holds_fractions and None in evidence.dependent
    return _may_cast_doubt(np.frombuffer(byte_buffer, np.uint8), offsets, marks[0], has_doubt)


def _may_cast_doubt(
    data: np.ndarray, offsets: np.ndarray, mark: str, has_doubt: bool
) -> np.ndarray:
    """Mark the cells in which `mark`, the known decimal one, might stand for thousands.

    In a cell that ends in a digit, it must then have exactly three digits after it. If the column
    already `has_doubt` from a cell like 1.234, another adds nothing.
    """

    def byte_at(places: np.ndarray) -> np.ndarray:
        return data.take(places, mode="clip")

    lengths = np.diff(offsets)
    telling = ~_are_digits(byte_at(offsets[1:] - 1)) & (lengths > 0)
    has_three = byte_at(offsets[1:] - len(".000")) == ord(mark)
    if has_doubt and has_three.any():
        has_three &= (lengths > len("999.000")) | ~_are_digits(byte_at(offsets[:-1]))
    rows = np.flatnonzero(has_three)
    starts, ends = offsets[rows], offsets[rows + 1]
    starts = starts + (byte_at(starts) == ord("-"))
    is_short = ends - starts <= len("999.000")
    has_two_marks = byte_at(ends - len(".000.000")) == ord(mark)
    has_two_marks |= byte_at(ends - len(".00.000")) == ord(mark)
    telling[rows] |= ~_are_digits(byte_at(starts)) | (has_two_marks & ~is_short)
    if not has_doubt:
        telling[rows] |= is_short & (byte_at(starts) != ord("0"))
    return telling


def _are_digits(characters: np.ndarray) -> np.ndarray:
    return (characters >= ord("0")) & (characters <= ord("9"))
