"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hushtab.errors import DataError, suggestion
from hushtab.sources.formats import grids
from hushtab.sources.formats.batch import Batch, Fault, fields_named, locate
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text

Rows = list[list[Any]]

_OUT_OF_RANGE = Fault("had a date or a duration too large to read, left out")


class _UnreadableRow(list[Any]):
    """Blanks that keep the place of a row which the library could not convert."""


def header_of(path: Path, options: InputKeys) -> list[str]:
    """Give the names of the columns of the first sheet that has rows."""
    rows = next((rows for _, rows in _sheets(path, options) if rows), [])
    candidates = [[as_text(cell) for cell in row] for row in rows[options.skip :][:100]]
    return candidates[grids.first_wide_row(candidates)] if candidates else []


def read(path: Path, fields: list[str], options: InputKeys) -> tuple[str, Iterator[Batch]]:
    """Find the sheet with the spec's columns. Say which it is, and give its rows in batches."""
    sheets = [
        (name, rows, *_header(rows, fields, options)) for name, rows in _sheets(path, options)
    ]
    sheets = [sheet for sheet in sheets if sheet[1]] or sheets
    name, rows, header, first = max(sheets, key=lambda s: (fields_named(fields, s[2]), -s[3]))
    # A codebook names the columns too, but lower down and under another header.
    rivals = [
        f'"{rival}"'
        for rival, _, names, start in sheets
        if _names_all(fields, names) and (start == first or set(names) - {""} == set(header) - {""})
    ]
    if len(rivals) > 1:
        raise DataError(
            f"{path}: sheets {', '.join(rivals)} all have the spec's columns. Choose one with "
            'sheet = "..." under [input].'
        )
    where = f'{path}, sheet "{name}"'
    positions = locate(fields, header, where)
    records = (_OUT_OF_RANGE if isinstance(row, _UnreadableRow) else row for row in rows[first:])
    blocks = grids.columns_of(enumerate(records, first + 1), header, positions, where)
    return f'sheet "{name}", data from row {first + 1}', (
        Batch(dict(zip(fields, block.columns, strict=True)), findings=block.findings)
        for block in blocks
    )


def _names_all(fields: list[str], header: list[Any]) -> bool:
    return fields_named(fields, header) == len(fields)


def _header(rows: Rows, fields: list[str], options: InputKeys) -> tuple[list[Any], int]:
    """Give the header, and the number of rows before the data."""
    if options.names is not None:
        return options.names, options.skip
    candidates = range(options.skip, min(len(rows), options.skip + grids.HEADER_SEARCH))
    if not candidates:
        return [], 0
    best = max(candidates, key=lambda at: fields_named(fields, rows[at]))
    return rows[best], best + 1


def _sheets(path: Path, options: InputKeys) -> Iterator[tuple[str, Rows]]:
    """Yield the sheet that the spec names, or else every visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet is not None:
            names = [sheet.name for sheet in sheets if sheet.name == options.sheet]
        if not names:
            hint = suggestion(options.sheet or "", book.sheet_names)
            raise DataError(
                f'{path} has no sheet "{options.sheet or "to read"}".{hint} Its sheets are: '
                f"{', '.join(book.sheet_names)}."
            )
        for name in names:
            sheet = book.get_sheet_by_name(name)
            rows = list(_rows_of(sheet))
            _fill_merged(rows, sheet.merged_cell_ranges or [])
            yield name, rows
    except CalamineError as error:
        raise DataError(
            f"{path} cannot be read as a workbook ({error}). If it is a zip archive, unpack it; "
            "if it has a password, save a copy without one."
        ) from None


def _rows_of(sheet: Any) -> Iterator[list[Any]]:
    """Yield rows from cell A1, converted one at a time so that a bad cell costs only its row."""
    if sheet.start is None:
        return
    leading_blanks = [""] * sheet.start[1]
    rows = sheet.iter_rows()
    for _ in range(sheet.end[0] + 1):
        try:
            row = leading_blanks + next(rows)
        except BaseException as error:
            # The library's panics are no Exception, and their class cannot be imported.
            if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
                raise
            row = _UnreadableRow([""] * (sheet.end[1] + 1))
        yield row


def _fill_merged(rows: Rows, ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """Copy the value of a cell that is merged down several rows into each of them."""
    for (top, left), (bottom, right) in ranges:
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            if left < len(row):
                row[left] = rows[top][left]
