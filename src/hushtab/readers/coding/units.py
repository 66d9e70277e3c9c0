"""Which rows belong to one unit. With cells/units.py, this is part of the privacy claim.

An id is compared as text, ignoring case, spacing, leading zeros and a final ".0", so a person
stays one person across files and formats. A row with a blank id is left out: it could belong to
anyone, so no limit could be enforced on it. So is a row whose id is a float too long to be exact.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.errors import DataError
from hushtab.readers.formats.batch import Cells
from hushtab.readers.levels.matching import BLANK_WORDS, plain_value
from hushtab.readers.levels.report import ReadReport
from hushtab.spec.text import Level, as_text, fold, whole_number
from hushtab.support import arrow

_LEADING_ZEROS = re.compile(r"^0+(?=[0-9]+$)")
_BETWEEN_PARTS = "\n"  # no id has one, since its spacing is tidied
_ALREADY_PLAIN = r"^[1-9A-Za-z][0-9A-Za-z_@-]*$"


def unit_id(cell: Any) -> str:
    """Give the id as text that is the same in every format, or "" if the cell names nobody."""
    value = plain_value(cell)
    if isinstance(value, float):
        kind = type(cell) if isinstance(cell, np.floating) else float
        value = value if abs(value) < _first_inexact(kind) else None
    if not isinstance(value, str):
        value = "" if value is None else as_text(value)
    text = fold(value)
    return _LEADING_ZEROS.sub("", text.encode(errors="backslashreplace").decode())


def unit_ids(columns: Sequence[Cells], missing: Sequence[Level]) -> pa.Array:
    """Give each row's id, or null if any part is blank. A number stands for its own text."""
    blanks = [*BLANK_WORDS, *map(unit_id, missing)]
    cells = columns[0] if isinstance(columns[0], list) else arrow.simplified(columns[0])
    if len(columns) == 1 and not isinstance(cells, list) and pa.types.is_signed_integer(cells.type):
        numbers = cells.cast(pa.int64())
        codes = [
            n for text in blanks if str(n := whole_number(text)) == text and abs(n or 0) < 2**63
        ]
        return _blanked(numbers, codes) if codes else numbers
    parts = [_blanked(_texts(_exact(own)), blanks) for own in columns]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, _BETWEEN_PARTS)


def _exact(cells: Cells) -> Cells:
    """Blank the floats that are too long to be exact, while their own type still says so."""
    if isinstance(cells, list):
        return cells
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if not pa.types.is_floating(kind):
        return cells
    ids = cells.cast(kind).to_numpy(zero_copy_only=False)
    return pa.array(ids, mask=~(abs(ids) < _first_inexact(ids.dtype)))


def _blanked(ids: pa.Array, blanks: Sequence[Any]) -> pa.Array:
    return pc.if_else(pc.is_in(ids, pa.array(blanks, ids.type)), None, ids)


def note_float_ids(cells: Cells, floats_by_format: bool, report: ReadReport) -> None:
    """Count the ids in a column whose type is a float, and those of them too long to be exact."""
    if isinstance(cells, list):
        return
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_floating(kind):
        ids = cells.cast(kind).drop_null().to_numpy(zero_copy_only=False)
        ids = ids[np.isfinite(ids)]
        report.floated_blanks += 0 if floats_by_format else len(cells) - ids.size
        report.float_units += ids.size
        report.inexact_units += int(np.count_nonzero(abs(ids) >= _first_inexact(ids.dtype)))


def require_exact_ids(unit: str | None, report: ReadReport) -> None:
    """Refuse a float column that was rounded as a whole before it got here.

    A stray long id costs only its row. But one blank makes pandas round every id, and leaving
    those rows out would let that one person remove all the others.
    """
    if any(
        own.inexact_units
        and (own.floated_blanks or 2 * own.inexact_units > max(own.float_units, 2))
        for own in report.by_entity.values()
    ):
        raise DataError(
            f'The unit id "{unit}" is stored as a float, and has ids too long for a float to hold '
            "exactly, so different people may share one. Nothing was spent. Load the ids from "
            f'their source as text, as with pandas.read_csv(..., dtype={{"{unit}": str}}). '
            "CONFIDENTIAL: this depends on the data, so do not publish it."
        )


def _first_inexact(kind: Any) -> int:
    """Give the first whole number that a float of this type cannot tell from the next."""
    return 2 ** (int(np.finfo(kind).nmant) + 1)


def _texts(cells: Cells) -> pa.Array:
    if isinstance(cells, list):
        return pa.array(map(unit_id, cells), pa.string())
    cells = arrow.simplified(cells)
    if pa.types.is_dictionary(cells.type):
        return _texts(cells.dictionary).take(cells.indices).fill_null("")
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.string()).fill_null("")
    if pa.types.is_binary(cells.type):
        with suppress(pa.ArrowInvalid):  # a short cut: the last path would give the same
            cells = cells.cast(pa.string())
    if not arrow.is_text(cells.type):
        return _texts(arrow.python_values(cells))
    cells = cells.cast(pa.string()).fill_null("")
    odd = pc.invert(pc.match_substring_regex(cells, _ALREADY_PLAIN))
    mended = _texts(arrow.python_values(cells.filter(odd)))
    return pc.replace_with_mask(pc.ascii_lower(cells), odd, mended)
