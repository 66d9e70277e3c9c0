"""Parsing cross-tabs as statistical offices publish them, with titles, footnotes and wide rows.

Each becomes a long frame of text, with a column of labels for each dimension, and `count`. A
cross-tab seldom says which variable its headings belong to, so they are matched against the data's
values. The columns of row labels on its left are called stubs.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any

import pandas as pd

from hushtab.audit.readers.text_tables import text_frame
from hushtab.errors import DataError
from hushtab.readers.formats import files, grids
from hushtab.readers.formats.spreadsheets import workbooks
from hushtab.readers.formats.text import text_files
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold
from hushtab.support import public_text

Grid = list[list[str]]

TOTAL = re.compile(
    r"((grand |sub-? ?)?totals?( \(.*\))*:?|(all|total)( (persons|people|ages|areas|categories))?)"
    r"( ?([*†‡¹²³]+|\[.*\]))?"  # a footnote's mark
)
MARKS = frozenset(
    {*"xscdufz*-:#~.", "..", "...", "**", "***", "--", "np", "n.p.", "supp", "suppressed"}
)
RANGE = re.compile(r"(?:(?P<sign><=?|≤) *|(?P<low>[0-9]+) *(?:-|to) *)(?P<high>[0-9]+)")
_COUNT_NAMES = ("count", "counts", "n", "freq", "frequency", "number", "value", "obs_value")
_DIGITS = re.compile(r"[-+]?[0-9][0-9 ,.']*")


@dataclass(frozen=True)
class Naming:
    """What is needed to tell which of the data's columns a cross-tab's labels belong to.

    `fields` maps each case-folded name to the real one. `holding` lists the columns whose values
    match some labels.
    """

    fields: dict[str, str]
    holding: Callable[[Sequence[str]], list[str]]


def is_mark(text: str) -> bool:
    """Say whether a cell holds a mark for a count that is withheld, such as x, [c] or (D)."""
    return fold(text).strip("[]()") in MARKS


def long_frames(table: Any, name: str, naming: Naming) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a name and a long frame for the table in a frame or text file, or for each sheet."""
    if isinstance(table, pd.DataFrame):
        if "count" in map(fold, map(str, table.columns)):
            yield name, text_frame(table, ["count"], name)
            return
        text = table.to_csv(index=any(table.index.names) or table.index.dtype.kind == "O")
        yield name, _long(list(csv.reader(io.StringIO(text))), name, naming, ".")
        return
    with files.opened(Path(table), InputKeys()) as (reader, path, options):
        if reader is workbooks:
            for sheet, rows in workbooks.sheets_in(path, options):
                grid = [[as_text(cell) for cell in row] for row in rows]
                if any(_DIGITS.fullmatch(cell) for row in grid for cell in row[1:]):
                    yield (
                        f'{name}, sheet "{sheet}"',
                        _long(grid, f'{name}, sheet "{sheet}"', naming, "."),
                    )
            return
        grid, delimiter = _text_grid(path)
    if any(fold(cell) == "count" for cell in (grid or [[]])[grids.first_wide_row(grid or [[""]])]):
        yield name, text_frame(table, ["count"], name)
    else:
        yield name, _long(grid, name, naming, "," if delimiter == ";" else ".")


def _text_grid(path: Path) -> tuple[Grid, str]:
    with text_files.text_file(path, None, has_header=True).open_text() as text:
        whole = "".join(map(text_files.mended, text))
    try:
        grid = public_text.grid_of(whole, strict=False)
        return grid.rows, grid.separator
    except csv.Error as error:
        raise DataError(f"{path} cannot be read as a table: {error}.") from None


def _long(grid: Grid, name: str, naming: Naming, decimal: str) -> pd.DataFrame:
    grid = _first_block(grid, name)
    top, stubs = _header(grid, naming)
    heads, hints = _heads(grid, top, stubs)
    body = _body(grid[top + 1 :], stubs)
    if not body or not heads:
        raise DataError(f'{name} has no column "count", and is no cross-tab of counts either.')
    names: list[str] = []
    for place, stated in enumerate(grid[top][:stubs]):
        levels = [row[place] for row in body]
        names.append(
            naming.fields.get(fold(stated)) or _named(levels, [stated, *hints], names, name, naming)
        )
    if len(heads) == 1 and all(
        TOTAL.fullmatch(fold(x)) or fold(x) in _COUNT_NAMES for x in heads[0]
    ):
        heads = []
    for levels in heads:
        names.append(_named(levels, hints, names, name, naming))
    width = len(heads[0]) if heads else 1
    rows = [
        [*row[:stubs], *(headings[at] for headings in heads), row[stubs + at]]
        for row in body
        for at in range(width)
    ]
    frame = pd.DataFrame(rows, columns=[*names, "count"], dtype=object)
    frame.attrs["decimal"] = decimal
    return frame


def _first_block(grid: Grid, name: str) -> Grid:
    """Drop empty rows and columns, and any notes or other table that stand apart to the right."""
    width = max(map(len, grid), default=0)
    grid = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in grid]
    used: list[int] = []
    for at in (at for at in range(width) if any(row[at] for row in grid)):
        if used and at > used[-1] + 1 and not _holds_counts([row[at] for row in grid]):
            break
        used.append(at)
    if not used:
        raise DataError(f"{name} is empty.")
    return [kept for row in grid if any(kept := [row[at] for at in used])]


def _holds_counts(column: list[str]) -> bool:
    """Say whether a column holds only counts (or suppression marks) below its heading."""
    body = list(dropwhile(lambda cell: not _is_figure(cell), filter(None, column)))
    return bool(body) and all(map(_is_figure, body))


def _header(grid: Grid, naming: Naming) -> tuple[int, int]:
    """Find the last row of the header, and the number of columns of labels."""

    def named(row: list[str]) -> int:
        return next(
            (at for at, cell in enumerate(row) if fold(cell) not in naming.fields), len(row)
        )

    starts = [at for at, row in enumerate(grid[: grids.HEADER_SEARCH]) if named(row)]
    if starts:
        top = max(at for at in starts if at <= starts[0] + 3)
        return top, named(grid[top])
    top = next(
        (at for at, row in enumerate(grid) if sum(map(bool, row[1:])) > 1),
        grids.first_wide_row(grid),
    )
    is_text = [
        any(cell and not _is_figure(cell) for cell in column)
        for column in zip(*(row for row in grid[top + 1 :] if any(row[1:])), strict=True)
    ]
    return top, max(1, [*is_text, False].index(False))


def _heads(grid: Grid, top: int, stubs: int) -> tuple[Grid, list[str]]:
    """Return the rows of headings, with merged cells filled in, and the header's other text."""
    heads: Grid = []
    hints = []
    for at, row in enumerate(grid[: top + 1]):
        distinct = {cell for cell in row[stubs:] if cell}
        is_heading = len(distinct) > 1 or (at == top and distinct)
        hints += row[:stubs] if is_heading else row
        if is_heading:
            filled = list(row[stubs:])
            for place, heading in enumerate(filled):
                above = heads[-1][place] if heads else ""
                if not heading:
                    filled[place] = (
                        above if TOTAL.fullmatch(fold(above)) else filled[max(place - 1, 0)]
                    )
            heads.append(filled)
    return heads, hints


def _body(rows: Grid, stubs: int) -> Grid:
    """Drop the notes at the foot, and repeat each outer label down its rows."""
    last = max((at for at, row in enumerate(rows) if any(map(_is_figure, row[stubs:]))), default=-1)
    body: Grid = []
    for row in (list(cells) for cells in rows[: last + 1]):
        if not any(row[:stubs]) and not any(map(_DIGITS.fullmatch, row)):  # units, or a rule
            continue
        for place in range(stubs):
            if row[place]:
                continue
            if place and TOTAL.fullmatch(fold(row[place - 1])):
                row[place] = row[place - 1]
            elif body and place < stubs - 1:
                row[place] = body[-1][place]
        body.append(row)
    return body


def _is_figure(text: str) -> bool:
    return bool(_DIGITS.fullmatch(text) or RANGE.fullmatch(fold(text))) or is_mark(text)


def _named(levels: list[str], hints: list[str], taken: list[str], name: str, naming: Naming) -> str:
    """Find the data's column that these are levels of. Words in the header settle a tie."""
    levels = [
        level for level in dict.fromkeys(levels) if level and not TOTAL.fullmatch(fold(level))
    ]
    found = [column for column in naming.holding(levels) if column not in taken]
    words = fold(" ; ".join(hints))
    hinted = [column for column in found if re.search(rf"\b{re.escape(fold(column))}\b", words)]
    if len(hinted or found) == 1:
        return (hinted or found)[0]
    shown = ", ".join(f'"{level}"' for level in levels[:4])
    if found:
        raise DataError(
            f"In {name}, the labels {shown} could be levels of {' or '.join(found[:5])}. Write the "
            "column's name in a cell above them."
        )
    raise DataError(
        f'{name} has no column "count", and its labels {shown} are not the levels of any column '
        "of the data. If they are bands or other names for its values, give a spec that has them."
    )
