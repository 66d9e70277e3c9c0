"""Small public text files, such as a spec or a lookup table.

The separator is judged from many lines, so private records must never be read this way.
"""

import codecs
import csv
import io
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import webencodings

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100


class TextGrid(NamedTuple):
    """Rows of cells, the number of the line that each row ends on, and what parted the cells."""

    rows: list[list[str]]
    lines: list[int]
    separator: str


def marked_encoding(start: bytes) -> str | None:
    """Name the codec that a file's byte-order mark calls for. That codec drops the mark."""
    if start[:4] in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):  # the web has no UTF-32
        return "utf-32"
    name = webencodings.decode(start[:4], "windows-1252")[1].name
    return {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}.get(name)


def read_text(path: Path) -> str:
    """Read a file as UTF-8, unless a byte-order mark says otherwise."""
    raw = path.read_bytes()
    return raw.decode(marked_encoding(raw) or "utf-8")


def grid_of(
    text: str, is_header: Callable[[list[str]], bool] | None = None, strict: bool = True
) -> TextGrid:
    """Split text into cells. With `strict`, a stray quote raises `csv.Error`.

    If a line passes `is_header`, the grid starts there, and the separator is the one that gives it
    most cells. Otherwise the grid has every line, and the separator is the one that splits most.
    """
    lines = list(io.StringIO(text, newline=""))
    above, separator = _layout(lines[:_LINES_SEARCHED], is_header)
    reader = csv.reader(islice(lines, above, None), delimiter=separator, strict=strict)
    grid = TextGrid([], [], separator)
    for row in reader:
        grid.rows.append(row)
        grid.lines.append(above + reader.line_num)
    return grid


def _layout(lines: list[str], is_header: Callable[[list[str]], bool] | None) -> tuple[int, str]:
    """Find the number of lines above the grid, and its separator."""
    for at, line in enumerate(lines):
        splits = {mark: next(csv.reader([line], delimiter=mark), []) for mark in _SEPARATORS}
        widest = max(splits, key=lambda mark: len(splits[mark]))
        if is_header is not None and line.strip() and is_header(splits[widest]):
            return at, widest

    def rows_split(mark: str) -> tuple[int, bool]:
        """A comma loses a tie, since it is also found in numbers and in prose."""
        return sum(len(row) > 1 for row in csv.reader(lines, delimiter=mark)), mark != ","

    return 0, max(_SEPARATORS, key=rows_split)
