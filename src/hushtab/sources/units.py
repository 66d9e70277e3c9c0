"""Which rows belong to one unit. With row_limit.py, this is part of the privacy claim.

An id is compared as text, ignoring case, spacing, leading zeros and a final ".0", so a person
stays one person across files and formats. A row with a blank id is left out: it could belong to
anyone, so no limit could be enforced on it.
"""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hushtab.sources import arrays
from hushtab.sources.batch import Cells
from hushtab.sources.matching import BLANK_WORDS, plain_value
from hushtab.spec.text import Level, as_text, fold

_LEADING_ZEROS = re.compile(r"^0+(?=[0-9]+$)")
_ALREADY_PLAIN = r"^[1-9A-Za-z][0-9A-Za-z_@-]*$"


def unit_id(cell: Any) -> str:
    value = plain_value(cell)
    text = fold("" if value is None else as_text(value))
    return _LEADING_ZEROS.sub("", text.encode(errors="backslashreplace").decode())


def unit_ids(cells: Cells, missing: Sequence[Level]) -> pa.Array:
    """`unit_id` of each cell, with null for a blank one."""
    ids = _texts(cells)
    blanks = pa.array([*BLANK_WORDS, *map(unit_id, missing)], pa.string())
    return pc.if_else(pc.is_in(ids, blanks), None, ids)


def _texts(cells: Cells) -> pa.Array:
    if isinstance(cells, list):
        return pa.array(map(unit_id, cells), pa.string())
    cells = arrays.simplified(cells)
    if pa.types.is_dictionary(cells.type):
        return _texts(cells.dictionary).take(cells.indices).fill_null("")
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.string()).fill_null("")
    if not arrays.is_text(cells.type):
        return _texts(arrays.python_values(cells))
    cells = cells.cast(pa.string()).fill_null("")
    odd = pc.invert(pc.match_substring_regex(cells, _ALREADY_PLAIN))
    mended = _texts(arrays.python_values(cells.filter(odd)))
    return pc.replace_with_mask(pc.ascii_lower(cells), odd, mended)
