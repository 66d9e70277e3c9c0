"""A sheet of synthetic rows as a frame, or as a CSV, Parquet, Stata or SPSS file."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab import limits
from hushtab.errors import HushtabError
from hushtab.releases import tidy
from hushtab.releases.synthesis import labelled
from hushtab.releases.synthesis.fields import fields_of, id_fields
from hushtab.releases.synthesis.sheets import Sheet
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".parquet", ".dta", ".sav")
LABELLED = SUFFIXES[2:]  # always typed
MOST_LABELLED_CELLS = limits.SYNTHETIC_FRAME_CELLS // 10  # these are written from memory


def tables(sheet: Sheet) -> Iterator[pa.Table]:
    """Give the rows as Arrow tables, a piece at a time."""
    fields = fields_of(sheet)
    with progress.step("Making rows", sheet.size) as advance:
        for piece in sheet.pieces():
            yield pa.table({own.name: own.array(piece) for own in fields})
            advance(len(piece))


def frame(sheet: Sheet) -> "pd.DataFrame":
    """Give the rows as a frame. Typed, its columns are as pandas would read them from a file."""
    import pandas as pd

    if sheet.typist is not None:
        return pa.concat_tables(tables(sheet)).to_pandas(date_as_object=False)
    pieces = list(sheet.pieces())
    codes = np.hstack([piece.rows.levels for piece in pieces])
    ids = {own.name: np.hstack([own.array(p) for p in pieces]) for own in id_fields(sheet)}
    columns = {at: sheet.spec.columns[at] for at in sheet.columns}
    levels = {
        column.name: tidy.label_series(column, codes[at])
        for at, column in columns.items()
        if column.field or not sheet.entity
    }
    return pd.DataFrame(ids | levels)


def write(sheet: Sheet, path: Path, suffix: str) -> None:
    """Write the rows in the format that a suffix names."""
    if suffix == ".parquet":
        tidy.write_parquet_parts(path, tables(sheet))
    elif suffix == ".csv":
        _write_csv(sheet, path)
    else:
        _write_labelled(sheet, path, is_stata=suffix == ".dta")


def _write_csv(sheet: Sheet, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(tidy.spreadsheet_text(own.name) for own in fields_of(sheet))
        for table in tables(sheet):
            texts = [_csv_texts(own.combine_chunks(), table.num_columns) for own in table.columns]
            lines = pc.binary_join_element_wise(*texts, ",")
            file.writelines(f"{line}\r\n" for line in lines.to_pylist())


def _csv_texts(values: pa.Array, columns: int) -> pa.Array:
    """Spell each cell. A blank that is alone on its line is quoted, so that it is still a row."""
    blank = "" if columns > 1 else '""'
    if pa.types.is_integer(values.type) or pa.types.is_date(values.type):
        return values.cast(pa.string()).fill_null(blank)
    coded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    texts = [_quoted(tidy.spreadsheet_text(value)) for value in coded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(coded.indices).fill_null(blank)


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",\r\n]', text) else text


def _write_labelled(sheet: Sheet, path: Path, is_stata: bool) -> None:
    fields = fields_of(sheet)
    if sheet.size * len(fields) > MOST_LABELLED_CELLS:
        raise HushtabError(
            f"A Stata or SPSS file may have {MOST_LABELLED_CELLS:,} cells. Ask for fewer --rows, "
            "or write Parquet."
        )
    labelled.write(pa.concat_tables(tables(sheet)), fields, path, is_stata)
