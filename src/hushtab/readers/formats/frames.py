"""Data already in memory: pandas, Polars, and anything else that speaks Arrow."""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hushtab.errors import DataError
from hushtab.readers.formats.arrow_types import readable, unreadable
from hushtab.readers.formats.batch import Batch, Cells, batch_rows, locate
from hushtab.readers.formats.total_marks import holds_text


def read(frame: Any, fields: list[str]) -> tuple[str, Iterator[Batch]]:
    """Say what kind of frame this is, and give its rows in batches."""
    pandas = sys.modules.get("pandas")
    polars = sys.modules.get("polars")
    if pandas and isinstance(frame, pandas.DataFrame):
        return "pandas frame", _from_pandas(frame, fields)
    if polars and isinstance(frame, polars.LazyFrame | polars.DataFrame):
        return "Polars frame", _explained(
            _from_polars(frame.lazy(), fields), polars.exceptions.PolarsError
        )
    if hasattr(frame, "__arrow_c_stream__"):
        return "Arrow data", _explained(_from_arrow(frame, fields), OSError)
    raise DataError(
        f"Cannot read data of type {type(frame).__name__}. Pass a path, a list of paths, or a "
        "pandas, Polars, Arrow or Spark frame."
    )


def _explained(batches: Iterator[Batch], failure: type[Exception]) -> Iterator[Batch]:
    """Turn a failure part way through a lazy frame or a stream into a DataError."""
    try:
        yield from batches
    except (pa.ArrowException, failure) as error:
        raise DataError(
            f"The frame cannot be read ({error}). Nothing was spent. CONFIDENTIAL: this may "
            "depend on the data, so do not publish it."
        ) from None


def _polars_cells(series: Any, field: str) -> Cells:
    if series.dtype.is_object() or str(series.dtype) in ("Int128", "UInt128"):  # not in Arrow
        return series.to_list()
    try:
        return readable(series.to_arrow(), field)
    except pa.ArrowException:
        raise unreadable(field, series.dtype) from None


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
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    read = {(columns + indexes)[at] for at in positions}
    others = [
        level.to_series() for level in levels if level.dtype.kind in "OU" and level.name not in read
    ]
    others += [
        frame.iloc[:, at]
        for at, kind in enumerate(frame.dtypes)
        if kind.kind in "OU" and at not in positions
    ]
    header = [_title(name) for name in [*frame.index.names, *columns]]
    step = batch_rows(len(fields) + len(others))
    for start in range(0, len(frame), step):
        cells = [_pandas_cells(column.iloc[start : start + step]) for column in series]
        unread = [
            (_title(other.name), _unread_cells(other.iloc[start : start + step]))
            for other in others
        ]
        yield Batch(dict(zip(fields, cells, strict=True)), header=header, unread=unread)


def _unread_cells(series: Any) -> Cells:
    """Convert a column that is only searched for Total, keeping a categorical compact."""
    if series.dtype != "category" or len(series.cat.categories) > len(series):
        return _pandas_cells(series)
    names = [str(name).encode(errors="replace") for name in series.cat.categories]
    codes = series.cat.codes.to_numpy()
    return pa.DictionaryArray.from_arrays(codes, pa.array(names, pa.string()), mask=codes < 0)


def _title(name: Any) -> str:
    return "" if name is None else str(name)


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
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            pass
        else:
            if not isinstance(cells.type, pa.BaseExtensionType):
                return readable(cells, _title(series.name))
    return [None if cell is pandas.NA else cell for cell in series.astype(object).tolist()]


def _from_polars(frame: Any, fields: list[str]) -> Iterator[Batch]:
    polars = sys.modules["polars"]
    schema = frame.collect_schema()
    header = schema.names()
    positions = locate(fields, header, "The frame")
    texts = (polars.String, polars.Categorical, polars.Enum)
    others = [
        at for at, kind in enumerate(schema.dtypes()) if kind in texts and at not in positions
    ]
    collected = frame.select(polars.nth(sorted({*positions, *others}))).collect()
    for part in collected.iter_slices(batch_rows(len(fields) + len(others))):
        series = [part.get_column(header[at]) for at in positions]
        cells = list(map(_polars_cells, series, fields))
        unread = [(header[at], part.get_column(header[at]).to_arrow()) for at in others]
        yield Batch(dict(zip(fields, cells, strict=True)), header=header, unread=unread)


def _from_arrow(frame: Any, fields: list[str]) -> Iterator[Batch]:
    try:
        stream = pa.RecordBatchReader.from_stream(frame)
    except pa.ArrowException:
        raise DataError(f"A {type(frame).__name__} is not a table. Pass a whole frame.") from None
    header = stream.schema.names
    positions = locate(fields, header, "The frame")
    others = [
        at
        for at, column in enumerate(stream.schema)
        if holds_text(column.type) and at not in positions
    ]
    step = batch_rows(len(fields) + len(others))
    for batch in stream:
        for start in range(0, batch.num_rows, step):
            cells = [readable(batch.column(at).slice(start, step), header[at]) for at in positions]
            unread = [(header[at], batch.column(at).slice(start, step)) for at in others]
            yield Batch(dict(zip(fields, cells, strict=True)), header=header, unread=unread)
