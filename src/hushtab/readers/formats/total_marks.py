"""Finding the cells that say Total, called marks. It is quickest on data that has none."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.readers.formats.batch import Cells
from hushtab.support import arrow

_WORDS = re.compile(
    r"((?i:(grand |overall |sub[- ]?)?totals?)|(.* |(?i:sub-?))(Totals?|TOTALS?)"
    r"|(Totals?|TOTALS?)( (?i:for|all) | ?: | - ).{1,40}|(?i:sub-?totals?):? .{1,40}"
    r"|(Totals?|TOTALS?) [A-Z0-9]\w*)( ?:| \(.*\))?"
)
_LETTERS = np.frombuffer(b"otal", np.uint32)[0]
_SHORT, _PIECE = 1 << 12, 1 << 18  # bytes
_LONGEST = 200  # characters; anything longer is prose


def has_letters(text: str | bytes | pa.Buffer) -> bool:
    """Say whether text has "otal" or "OTAL", a quick test that every Total label passes."""
    if isinstance(text, str):
        return "otal" in text or "OTAL" in text
    if isinstance(text, bytes) and len(text) < _SHORT:
        return b"otal" in text or b"OTAL" in text
    # Comparing four bytes at a time, from each of four starts, is quicker than searching.
    raw = np.frombuffer(text, np.uint8)
    for start in range(0, len(raw), _PIECE):
        piece = raw[start : start + _PIECE + 3] | np.uint8(0x20)  # in lower case
        for shifted in (piece[shift:] for shift in range(4)):
            if (shifted[: len(shifted) // 4 * 4].view(np.uint32) == _LETTERS).any():
                return True
    return False


def is_mark(cell: Any) -> bool:
    """Say whether a cell is a label such as Total, Grand total or North Total."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if not isinstance(cell, str) or not has_letters(cell):
        return False
    words = " ".join(cell.split())
    return len(words) <= _LONGEST and _WORDS.fullmatch(words) is not None


def holds_text(kind: pa.DataType) -> bool:
    """Say whether a column of this type could hold a mark."""
    if pa.types.is_dictionary(kind):
        return holds_text(kind.value_type)
    return arrow.is_text(kind) or pa.types.is_string_view(kind)


def marks_in(cells: Cells) -> dict[Any, np.ndarray]:
    """Map each cell value that says Total to the numbers of the rows that have it."""
    if isinstance(cells, list | tuple):
        return _in_list(cells)
    cells = arrow.simplified(cells)
    if pa.types.is_dictionary(cells.type):
        found = marks_in(cells.dictionary)
        index = cells.indices.cast(pa.int64()).fill_null(-1).to_numpy() if found else []
        rows = {mark: np.flatnonzero(np.isin(index, entries)) for mark, entries in found.items()}
        return {mark: numbers for mark, numbers in rows.items() if len(numbers)}
    is_large = cells.type in (pa.large_string(), pa.large_binary())
    if not len(cells) or not (is_large or cells.type in (pa.string(), pa.binary())):
        return {}
    _, offsets, text = cells.buffers()
    starts = np.frombuffer(
        offsets, np.int64 if is_large else np.int32, cells.offset + len(cells) + 1
    )
    if text is None or not has_letters(text[starts[cells.offset] : starts[-1]]):
        return {}
    raw = cells.view(pa.large_binary() if is_large else pa.binary())
    near = pc.or_(pc.match_substring(raw, "otal"), pc.match_substring(raw, "OTAL"))
    places = pc.indices_nonzero(near).to_numpy().astype(np.int64)
    found = _in_list(raw.take(places).to_pylist())
    return {mark: places[among] for mark, among in found.items()}


def _in_list(cells: list[Any] | tuple[Any, ...]) -> dict[Any, np.ndarray]:
    try:
        if not has_letters("".join(cells)):
            return {}
    except TypeError:  # not every cell is text
        pass
    rows: dict[str | bytes, list[int]] = {}
    for at, cell in enumerate(cells):
        if isinstance(cell, str | bytes) and has_letters(cell):
            rows.setdefault(cell, []).append(at)
    return {cell: np.array(numbers) for cell, numbers in rows.items() if is_mark(cell)}
