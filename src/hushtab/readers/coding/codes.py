"""Columns of codes, such as ZIP codes: restoring lost leading zeros, and refusing ambiguity."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hushtab.errors import DataError
from hushtab.readers.formats.batch import Cells
from hushtab.readers.levels.code_forms import forms_of
from hushtab.readers.levels.matching import plain_value
from hushtab.readers.levels.read_report import CODE_OR_LABEL, ColumnReport, ReadReport
from hushtab.spec.columns.column import Column
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold
from hushtab.support import arrow

_DOUBTS_SHOWN = 5
_DIGITS = re.compile(r"\s*([0-9]+)(\.[0-9]*)?\s*")


def read_codes(
    column: Column,
    cells: Cells,
    labels: Mapping[Any, str],
    options: InputKeys,
    report: ColumnReport,
) -> Cells:
    """Replace codes by their `labels`, and pad them to any declared number of digits.

    Where mixed lengths (1001 and 01001) or endings (250.0 and 250.00) would make the column
    ambiguous, those that occur are recorded in the report.
    """
    digits = options.digits.get(column.name)
    is_watched = report.doubts_lengths or report.doubts_endings
    if not (labels or is_watched or isinstance(digits, int)):
        return cells
    missing = {fold(as_text(code)) for code in (*options.missing, *column.missing)}
    texts, index = _distinct_texts(cells, labels)
    if is_watched:
        is_used = np.zeros(len(texts), bool)  # a frame's categories may have no rows
        is_used[index.drop_null().to_numpy()] = True
        spellings = [f"{code}{ending}" for code in missing for ending in ("", ".0", ".00")]
        report.forms.add(forms_of(texts.filter(is_used), spellings))
    if isinstance(digits, int):
        codes = map(_text, arrow.python_values(texts))
        padded = [code if fold(code) in missing else _padded(code, digits) for code in codes]
        texts = pa.array(padded, pa.string())
    elif not labels and not _is_text(cells):
        return cells  # a typed value, such as true, matches more than its text does
    return pa.DictionaryArray.from_arrays(index, texts, safe=False)


def refuse_doubtful_codes(report: ReadReport) -> None:
    """Stop if a column's codes could be read in two ways, and name the keys that settle it."""
    doubts = [doubt for part in report.by_entity.values() for doubt in _doubts(part) if doubt]
    if doubts:
        raise DataError(
            f"{' '.join(doubts[:_DOUBTS_SHOWN])} Nothing was spent. CONFIDENTIAL: this depends on "
            "the data, so do not publish it."
        )


def _doubts(report: ReadReport) -> Iterator[str | None]:
    labelled = [f'Column "{name}"' for name, read in report.columns.items() if read.code_or_label]
    labelled += [title for title, oddities in report.amounts.items() if oddities[CODE_OR_LABEL]]
    if labelled:
        yield (
            f"{', '.join(labelled[:_DOUBTS_SHOWN])}: the spec could mean the file's codes or their "
            'value labels, which read differently. Under [input], set labelled = "codes" or '
            'labelled = "labels". List any code that means no answer under `missing`.'
        )
    for name, column in report.columns.items():
        yield column.forms.length_doubt(name) if column.doubts_lengths else None
        yield column.forms.ending_doubt(name) if column.doubts_endings else None


def _is_text(cells: Cells) -> bool:
    return not isinstance(cells, list) and (
        arrow.is_text(cells.type) or pa.types.is_binary(cells.type)
    )


def _distinct_texts(cells: Cells, labels: Mapping[Any, str]) -> tuple[pa.Array, pa.Array]:
    """Dictionary-encode cells: return the distinct texts (or labels), and each cell's index."""
    if not isinstance(cells, list):
        cells = arrow.simplified(cells)
        cells = arrow.python_values(cells) if pa.types.is_nested(cells.type) else cells
    if isinstance(cells, list):
        values = (labels.get(cell, cell) for cell in cells) if labels else cells
        cells, labels = pa.array(map(_text, values), pa.string()), {}
    cells = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    distinct, index = arrow.simplified(cells.dictionary), cells.indices.cast(pa.int32())
    if not labels and _is_text(distinct):
        return distinct, index
    if not labels and pa.types.is_integer(distinct.type):
        return distinct.cast(pa.string()), index
    values = arrow.python_values(distinct)
    values = (labels.get(value, value) for value in values) if labels else values
    return pa.array(map(_text, values), pa.string()), index


def _text(cell: Any) -> str:
    value = plain_value(cell)
    return "" if value is None else as_text(value).encode(errors="backslashreplace").decode()


def _padded(code: str, digits: int) -> str:
    found = _DIGITS.fullmatch(code)
    return found[1].zfill(digits) + (found[2] or "") if found else code
