"""A table of synthetic rows as a frame, or as a CSV, Parquet, Stata or SPSS file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hushtab import limits
from hushtab.errors import HushtabError
from hushtab.releases import csv_files, tidy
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
            yield pa.table({field.name: field.array(piece) for field in fields})
            advance(len(piece))


def frame(sheet: Sheet) -> "pd.DataFrame":
    """Give the rows as a frame. Typed, its columns are as pandas would read them from a file."""
    import pandas as pd

    if sheet.sampler is not None:
        return pa.concat_tables(tables(sheet)).to_pandas(date_as_object=False)
    pieces = list(sheet.pieces())
    codes = np.hstack([piece.rows.levels for piece in pieces])
    ids = {field.name: np.hstack([field.array(p) for p in pieces]) for field in id_fields(sheet)}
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
        header = [field.name for field in fields_of(sheet)]
        csv_files.write_csv(path, header, (table.columns for table in tables(sheet)))
    else:
        _write_labelled(sheet, path, is_stata=suffix == ".dta")


def _write_labelled(sheet: Sheet, path: Path, is_stata: bool) -> None:
    fields = fields_of(sheet)
    if sheet.size * len(fields) > MOST_LABELLED_CELLS:
        raise HushtabError(
            f"A Stata or SPSS file may have {MOST_LABELLED_CELLS:,} cells. Ask for fewer --rows, "
            "or write Parquet."
        )
    labelled.write(pa.concat_tables(tables(sheet)), fields, path, is_stata)
