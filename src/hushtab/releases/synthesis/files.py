"""A sheet of synthetic rows as a frame, or as a CSV, Parquet, Stata or SPSS file."""

import csv
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab import limits
from hushtab.errors import HushtabError
from hushtab.releases import tidy
from hushtab.releases.synthesis.fields import Field, fields_of, id_fields
from hushtab.releases.synthesis.sheets import Sheet
from hushtab.spec.text import Level, as_text
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".parquet", ".dta", ".sav")
LABELLED = SUFFIXES[2:]  # always typed
MOST_LABELLED_CELLS = limits.SYNTHETIC_FRAME_CELLS // 10  # these are written from memory

_PLAIN_CODE = re.compile(r"0|-?[1-9][0-9]{0,8}")
_NAME_LENGTH = 32
# The words that Stata or SPSS does not take as a variable's name.
_RESERVED = re.compile(
    "all|and|by|byte|double|eq|float|ge|gt|if|in|int|le|long|lt|ne|not|or|str[0-9l]+|to|using|with",
    re.IGNORECASE,
)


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
    import pyreadstat

    fields = fields_of(sheet)
    if sheet.size * len(fields) > MOST_LABELLED_CELLS:
        raise HushtabError(
            f"A Stata or SPSS file may have {MOST_LABELLED_CELLS:,} cells. Ask for fewer --rows, "
            "or write Parquet."
        )
    table = pa.concat_tables(tables(sheet))
    names = _variable_names([own.name for own in fields])
    columns: dict[str, Any] = {}
    value_labels: dict[str, Any] = {}
    for name, own in zip(names, fields, strict=True):
        columns[name], labels = _coded(table[own.name], own)
        value_labels |= {name: labels} if labels else {}
    writer = pyreadstat.write_dta if is_stata else pyreadstat.write_sav
    rows = pa.table(columns).to_pandas()
    titles = [own.name[:80] for own in fields]
    try:
        writer(rows, str(path), column_labels=titles, variable_value_labels=value_labels)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        if "Unable to write" in str(error):  # all that ReadStat says of a failed write
            raise OSError("the disk may be full") from None
        raise HushtabError(f"The rows cannot be written in that format: {error}") from None


def _coded(values: pa.ChunkedArray, own: Field) -> tuple[pa.ChunkedArray, dict[int, str]]:
    """Give listed values as whole numbers with labels. Words are numbered from 1, in order."""
    listed: list[Level] = list(own.labels)
    texts = [as_text(int(value) if isinstance(value, bool) else value) for value in listed]
    if all(map(_PLAIN_CODE.fullmatch, texts)):
        codes = [*map(int, texts)]
    elif not any(re.fullmatch(r"[-+.0-9e]+", text) for text in texts):
        codes = list(range(1, len(listed) + 1))
    else:  # numbering these could be mistaken for their own numbers
        codes = []
    if not codes:
        return values.fill_null("") if pa.types.is_string(values.type) else values, {}
    places = pc.index_in(values, pa.array(listed, values.type))
    labels = dict(zip(codes, own.labels.values(), strict=True))
    is_telling = any(str(code) != label for code, label in labels.items())
    return pc.take(pa.array(codes, pa.int32()), places), labels if is_telling else {}


def _variable_names(names: Sequence[str]) -> list[str]:
    """Give names that both programs take, and warn of those that had to change."""
    found: list[str] = []
    for name in names:
        stem = re.sub("[^A-Za-z0-9_]", "_", name)
        stem = stem if stem[:1].isalpha() and not _RESERVED.fullmatch(stem) else f"v_{stem}"
        choices = (f"{stem[: _NAME_LENGTH - 7]}_{number}" for number in range(2, len(names) + 2))
        taken = {own.lower() for own in found}
        found.append(next(x for x in (stem[:_NAME_LENGTH], *choices) if x.lower() not in taken))
    if changed := [f'"{a}" is {b}' for a, b in zip(names, found, strict=True) if a != b]:
        text = f"Stata and SPSS do not take some names, so {', '.join(changed[:10])}."
        warnings.warn(text, RuntimeWarning, stacklevel=1)
    return found
