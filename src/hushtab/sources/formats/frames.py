"""Data already in memory: pandas, Polars, and anything else that speaks Arrow."""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hushtab.errors import DataError
from hushtab.sources.formats.batch import Batch, Cells, batch_rows, locate


def read(frame: Any, fields: list[str]) -> tuple[str, Iterator[Batch]]:
    """Say what kind of frame this is, and give its rows in batches."""
    pandas = sys.modules.get("pandas")
    polars = sys.modules.get("polars")
    if pandas and isinstance(frame, pandas.DataFrame):
        return "pandas frame", _from_pandas(frame, fields)
    if polars and isinstance(frame, polars.LazyFrame | polars.DataFrame):
        return "Polars frame", _from_polars(frame.lazy(), fields)
    if hasattr(frame, "__arrow_c_stream__"):
        return "Arrow data", _from_arrow(frame, fields)
    raise DataError(
        f"Cannot read data of type {type(frame).__name__}. Pass a path, a list of paths, or a "
        "pandas, Polars, Arrow or Spark frame."
    )


def _from_pandas(frame: Any, fields: list[str]) -> Iterator[Batch]:
    columns = list(frame.columns)
    indexes = [name for name in frame.index.names if name is not None and name not in columns]
    positions = locate(fields, columns + indexes, "The frame")
    series = [
        frame.iloc[:, at]
        if at < len(columns)
        else frame.index.get_level_values(indexes[at - len(columns)]).to_series()
        for at in positions
    ]
    step = batch_rows(len(fields))
    for start in range(0, len(frame), step):
        cells = [_pandas_cells(column.iloc[start : start + step]) for column in series]
        yield Batch(dict(zip(fields, cells, strict=True)))


def _pandas_cells(series: Any) -> Cells:
    """Give a column's cells. Arrow never infers their type, since one odd cell could change it."""
    pandas = sys.modules["pandas"]
    if series.dtype == "category" and series.cat.categories.dtype.kind not in "iufb":
        series = series.astype(object)
    loose = series.dtype == object
    # Arrow would also turn some other objects into text, but only when every neighbour is text.
    if not loose or pandas.api.types.infer_dtype(series) == "string":
        try:
            cells = pa.array(series, pa.large_string() if loose else None, from_pandas=True)
            if not isinstance(cells.type, pa.BaseExtensionType):
                return cells
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            pass
    return [None if cell is pandas.NA else cell for cell in series.astype(object).tolist()]


def _from_polars(frame: Any, fields: list[str]) -> Iterator[Batch]:
    header = frame.collect_schema().names()
    positions = locate(fields, header, "The frame")
    collected = frame.select(sys.modules["polars"].nth(sorted(set(positions)))).collect()
    for part in collected.iter_slices(batch_rows(len(fields))):
        series = [part.get_column(header[at]) for at in positions]
        cells = [s.to_list() if s.dtype.is_object() else s.to_arrow() for s in series]
        yield Batch(dict(zip(fields, cells, strict=True)))


def _from_arrow(frame: Any, fields: list[str]) -> Iterator[Batch]:
    try:
        stream = pa.RecordBatchReader.from_stream(frame)
    except pa.ArrowException:
        raise DataError(f"A {type(frame).__name__} is not a table. Pass a whole frame.") from None
    positions = locate(fields, stream.schema.names, "The frame")
    step = batch_rows(len(fields))
    for batch in stream:
        for start in range(0, batch.num_rows, step):
            cells = [batch.column(at).slice(start, step) for at in positions]
            yield Batch(dict(zip(fields, cells, strict=True)))
