"""Small tables of text and numbers, read with the same care as the data."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hushtab.errors import DataError
from hushtab.readers.formats.batch import locate
from hushtab.readers.formats.text import delimited
from hushtab.readers.spellings import notation
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold, tidied

BLANKS = frozenset({"", "na", "n/a", "nan", "none", "null"})


def text_frame(table: Any, needed: list[str], name: str) -> pd.DataFrame:
    """Read a frame or a delimited file as text. `needed` columns are found whatever their case."""
    if isinstance(table, pd.DataFrame):
        frame = table.astype(object).fillna("").map(as_text).rename(columns=str)
        decimal = "."
    else:
        frame, decimal = _read(Path(table), needed)
    known = {fold(column): column for column in needed}
    frame = frame.rename(columns=lambda column: known.get(fold(column), column.strip()))
    if absent := [column for column in needed if column not in frame]:
        raise DataError(f'{name} has no column "{absent[0]}".')
    locate(list(frame), list(frame), name)  # refuses a repeated name
    frame = frame.map(str.strip).reset_index(drop=True)
    frame.attrs["decimal"] = decimal
    return frame


def _read(path: Path, needed: list[str]) -> tuple[pd.DataFrame, str]:
    try:
        dialect = delimited.dialect_of(path, needed, InputKeys())
        named = [
            at for at, heading in enumerate(dialect.header) if heading.strip() or not (at or needed)
        ]
        blocks = list(delimited.careful_columns(dialect, named))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    for fault, place, _ in (finding for block in blocks for finding in block.findings):
        if fault.leaves_out:
            raise DataError(f"{place}: an audit needs every row, but this one {fault.text}.")
    parts = [block.columns for block in blocks]
    cells = [[text for part in parts for text in part[at].to_pylist()] for at in range(len(named))]
    frame = pd.DataFrame(np.array(cells, object).T, columns=[dialect.header[at] for at in named])
    return frame, "," if dialect.delimiter == ";" else "."


def numbers_in(frame: pd.DataFrame, name: str, blanks: Collection[str] = BLANKS) -> np.ndarray:
    """Read every cell as a number, or NaN if it is among `blanks`. All share one decimal mark."""
    places, texts = pd.factorize(frame.to_numpy().ravel())

    def read(mark: str) -> list[list[float]]:
        return [
            [math.nan] if fold(x) in blanks else notation.numbers(tidied(x), mark, True)
            for x in texts
        ]

    found = read(".")
    if frame.attrs["decimal"] == "," and all(other := read(",")):
        if all(found) and (
            odd := [x for x, a, b in zip(texts, found, other, strict=True) if a != b]
        ):
            raise DataError(
                f'{name} holds "{odd[0]}", which could be two numbers. Save it with commas '
                "between fields."
            )
        found = other
    if not all(found):
        raise DataError(
            f'{name} holds "{texts[found.index([])]}", which is not a number. Write it as '
            "1234.5, or blank."
        )
    return np.array(found, float)[places].reshape(frame.shape)
