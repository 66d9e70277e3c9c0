"""Reading the cells of a column whose levels are still to be found, as text.

The text is in one normal form, unless the column is `exact`.
"""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from hushtab import limits
from hushtab.readers.formats.batch import Cells
from hushtab.readers.levels.matching import BLANK_WORDS, plain_value
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import NO_LEVEL, Categories
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold, normal_form, prefix_of
from hushtab.support import arrow


class KeyReader:
    """Turns each cell, by itself, into a candidate level (a key), or null if it cannot be one."""

    def __init__(self, column: Column, options: InputKeys) -> None:
        assert isinstance(column.kind, Categories)
        self._kind = column.kind
        self._other = fold(column.other or "")
        missing = (*options.missing, *column.missing, column.blank or "")
        self._blanks = BLANK_WORDS | {fold(as_text(value)) for value in missing}

    def read(self, cells: Cells) -> tuple[pa.Array, np.ndarray]:
        """Turn the cells into candidate levels, as Arrow text, and mark the blanks."""
        index = None
        if not isinstance(cells, list):
            cells = arrow.simplified(cells)
            if not pa.types.is_dictionary(cells.type) and not pa.types.is_nested(cells.type):
                cells = cells.dictionary_encode()
            if pa.types.is_dictionary(cells.type):
                index = cells.indices
                cells = arrow.simplified(cells.dictionary)
            cells = arrow.python_values(cells)
        texts = [*map(self._key, cells), ""]  # the last is for a null index
        keys = pa.array([text or None for text in texts], pa.string())
        is_blank = np.array([text == "" for text in texts])
        if index is None:
            return keys[:-1], is_blank[:-1]
        places = index.cast(pa.int64()).fill_null(len(cells)).to_numpy()
        return keys.take(places), is_blank[places]

    def _key(self, cell: Any) -> str | None:
        """Normalise one cell: "" for a blank, and None if it could never be a level."""
        value = plain_value(cell)
        if isinstance(value, datetime.date):
            value = value.isoformat().replace("T00:00:00", "").replace("T", " ")
        text = "" if value is None else as_text(value)
        whole = fold(text.encode(errors="backslashreplace").decode())
        is_kept_out = whole == self._other or whole in self._blanks
        if is_kept_out and self._kind.of_text(text if self._kind.exact else whole) == NO_LEVEL:
            return None if whole == self._other else ""
        if self._kind.exact:
            return text if text.isprintable() and len(text) <= limits.KEY_CHARACTERS else None
        key = prefix_of(whole, self._kind.prefix)
        is_plain = key == fold(key) and key.isprintable() and 0 < len(key) <= limits.KEY_CHARACTERS
        return normal_form(key) if is_plain else None
