"""Tidy tables: one row for each cell, as a frame, as CSV and as Parquet."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hushtab.releases.contents import FIGURES
from hushtab.spec.columns import Column
from hushtab.spec.text import Level, as_text

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_PLAIN_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def headers(columns: Sequence[Column]) -> list[str]:
    """The columns' names, changed only where one would clash with a figure's."""
    taken = {*FIGURES, *(column.name for column in columns)}
    names = []
    for column in columns:
        name = column.name
        while name.casefold() in FIGURES or (name != column.name and name in taken):
            name += "_level"
        taken.add(name)
        names.append(name)
    return names


def spreadsheet_text(level: Level) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = as_text(level)
    runs = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if runs and not _PLAIN_NUMBER.fullmatch(text) else text


def label_series(column: Column, codes: np.ndarray) -> "pd.Series":
    import pandas as pd

    mixed = len({type(level) for level in column.levels}) > 1
    levels = pd.Series(column.levels, dtype=object if mixed else None)
    return levels.take(codes).reset_index(drop=True)


def label_array(column: Column, codes: np.ndarray) -> "pa.Array":
    import pyarrow as pa

    mixed = len({type(level) for level in column.levels}) > 1
    if mixed or isinstance(column.levels[0], str):
        texts = pa.array([as_text(level) for level in column.levels])
        return pa.DictionaryArray.from_arrays(codes.astype(np.int32), texts)
    return pa.array(column.levels).take(codes)


def _cell_codes(columns: Sequence[Column]) -> Iterable[np.ndarray]:
    sizes = [column.size for column in columns]
    for place, size in enumerate(sizes):
        run = np.repeat(np.arange(size, dtype=np.int32), math.prod(sizes[place + 1 :]))
        yield np.tile(run, math.prod(sizes[:place]))


def cell_labels(
    columns: Sequence[Column], spelt: Callable[[Level], str]
) -> Iterator[tuple[str, ...]]:
    return product(*([spelt(level) for level in column.levels] for column in columns))


def frame(columns: Sequence[Column], figures: Mapping[str, np.ndarray]) -> "pd.DataFrame":
    import pandas as pd

    labels = map(label_series, columns, _cell_codes(columns))
    return pd.DataFrame({**dict(zip(headers(columns), labels, strict=True)), **figures})


def write_csv(path: Path, columns: Sequence[Column], figures: Mapping[str, np.ndarray]) -> None:
    labels = cell_labels(columns, spreadsheet_text)
    numbers = zip(*map(_written, figures.values()), strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*map(spreadsheet_text, headers(columns)), *figures])
        writer.writerows(cell + row for cell, row in zip(labels, numbers, strict=True))


def _written(numbers: np.ndarray) -> list[object]:
    """Six decimals keep margins in agreement; an unknown figure is left blank."""
    if numbers.dtype.kind != "f":
        return numbers.tolist()
    return ["" if x != x else x for x in (numbers.round(6) + 0.0).tolist()]


def write_parquet(path: Path, columns: Sequence[Column], figures: Mapping[str, np.ndarray]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = headers(columns)
    labels = dict(zip(names, map(label_array, columns, _cell_codes(columns)), strict=True))
    table = pa.table(labels | {k: pa.array(v, from_pandas=True) for k, v in figures.items()})
    pq.write_table(table, path, use_dictionary=[*names, "stderr"], write_statistics=False)


def write_parquet_parts(path: Path, parts: Iterator["pa.Table"]) -> None:
    import pyarrow.parquet as pq

    first = next(parts)
    with pq.ParquetWriter(path, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
