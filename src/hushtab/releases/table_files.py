"""The `tables/` part of a release folder."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hushtab import progress, threads
from hushtab.releases import tidy
from hushtab.releases.contents import Contents
from hushtab.spec.layout import PAD, Layout
from hushtab.spec.text import as_text

MOST_CSV_CELLS = 1_000_000
MOST_FILES = 5_000
_CELLS_AT_ONCE = 1_000_000


def write_tables(contents: Contents, folder: Path) -> list[dict[str, Any]]:
    """Write every requested table, and return the entries that list the files."""
    layout = contents.workload.layout
    (folder / "tables").mkdir()
    with progress.step("Writing tables", layout.cells) as advance:
        if len(layout) > MOST_FILES:
            _write_together(contents, folder / "tables" / "all.parquet", advance)
            return [{"file": "tables/all.parquet", "tables": len(layout)}]
        as_csv = layout.cells <= MOST_CSV_CELLS

        def write(table: int) -> dict[str, Any]:
            names = contents.terms.names(layout.axes_of(table))
            columns = [contents.terms.columns[at] for at in layout.axes_of(table)]
            number = str(table + 1).zfill(len(str(len(layout))))
            file = f"tables/{number}-{_stem(names)}.{'csv' if as_csv else 'parquet'}"
            figures = contents.figures(contents.one_table(names))
            (tidy.write_csv if as_csv else tidy.write_parquet)(folder / file, columns, figures)
            advance(layout.table_cells[table])
            bounds = contents.answers.bounds
            bound = {} if bounds is None else {"l1_bound": math.ceil(bounds.values[table])}
            return {"file": file, "by": list(names), **bound}

        if as_csv or contents.terms.nestings or contents.terms.rules:  # these grow shared caches
            return [write(table) for table in range(len(layout))]
        return [write(0), *threads.each(write, range(1, len(layout)))]


def _stem(names: tuple[str, ...]) -> str:
    """Only letters and digits reach a file name. The number before it keeps names apart."""
    stem = "-".join(re.sub(r"[\W_]+", "_", name).strip("_") for name in names)
    return stem.encode()[:120].decode(errors="ignore") or "total"


def _write_together(contents: Contents, path: Path, advance: progress.Advance) -> None:
    def parts() -> Iterator[Any]:
        for tables, part in contents.workload.layout.in_parts(_CELLS_AT_ONCE):
            yield _long_rows(contents, part, tables + 1)
            advance(part.cells)

    tidy.write_parquet_parts(path, parts())


def _long_rows(contents: Contents, part: Layout, numbers: np.ndarray) -> Any:
    """Rows of: table, column_1, level_1, column_2, level_2, ..., and the figures."""
    import pyarrow as pa

    columns = contents.terms.columns
    names = pa.array([column.name for column in columns])
    labels = pa.array([as_text(level) for column in columns for level in column.levels])
    fields = {}
    for place, (column, level) in zip(
        reversed(range(part.tables.shape[1])), part.positions(), strict=True
    ):
        label = part.axis_offsets[column] + level
        fields[f"level_{place + 1}"] = labels.take(pa.array(label, mask=column == PAD))
        fields[f"column_{place + 1}"] = names.take(pa.array(column, mask=column == PAD))
    fields["table"] = pa.array(np.repeat(numbers, part.table_cells))
    figures = {k: pa.array(v, from_pandas=True) for k, v in contents.figures(part).items()}
    return pa.table(dict(reversed(fields.items())) | figures)
