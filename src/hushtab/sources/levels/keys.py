"""Reading the cells of a column whose levels are still to be found, as text in one normal form."""

import datetime
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from hushtab import limits
from hushtab.sources.formats.batch import Cells
from hushtab.sources.levels.matching import BLANK_WORDS, plain_value
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import NO_LEVEL, Categories
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold, normal_form, prefix_of
from hushtab.support import arrow


class KeyReader:
    """Gives each cell's key, or null if it could never be a level. It looks at that cell alone."""

    def __init__(self, column: Column, options: InputKeys) -> None:
        assert isinstance(column.kind, Categories)
        self._kind = column.kind
        self._uses_labels = options.labelled != "codes"
        missing = (*options.missing, *column.missing, column.other or "")
        self._blanks = BLANK_WORDS | {fold(as_text(value)) for value in missing}

    def read(self, cells: Cells, labels: Mapping[Any, str]) -> pa.Array:
        """Give the keys as Arrow text. A value label stands for its code."""
        labels = labels if self._uses_labels else {}
        index = None
        if not isinstance(cells, list):
            cells = arrow.simplified(cells)
            if not pa.types.is_dictionary(cells.type) and not pa.types.is_nested(cells.type):
                cells = cells.dictionary_encode()
            if pa.types.is_dictionary(cells.type):
                index = cells.indices
                cells = arrow.simplified(cells.dictionary)
            cells = arrow.python_values(cells)
        if labels:
            cells = [labels.get(cell, cell) for cell in cells]
        keys = pa.array(map(self._key, cells), pa.string())
        return keys if index is None else keys.take(index)

    def _key(self, cell: Any) -> str | None:
        value = plain_value(cell)
        if isinstance(value, datetime.date):
            value = value.isoformat().replace("T00:00:00", "").replace("T", " ")
        text = "" if value is None else as_text(value)
        whole = fold(text.encode(errors="backslashreplace").decode())
        if whole in self._blanks and self._kind.of_text(whole) == NO_LEVEL:
            return None
        key = prefix_of(whole, self._kind.prefix)
        is_plain = key == fold(key) and key.isprintable() and 0 < len(key) <= limits.KEY_CHARACTERS
        return normal_form(key) if is_plain else None
