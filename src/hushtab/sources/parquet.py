"""Parquet, streamed through DuckDB."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from hushtab.errors import DataError
from hushtab.sources import database
from hushtab.sources.batch import Batch, batch_rows, locate
from hushtab.spec.schema import InputKeys

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def header_of(path: Path, options: InputKeys) -> list[str]:
    """The file's own names. DuckDB would rename a repeated one, and so hide it."""
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            return pq.read_schema(file).names
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from None


def read(
    path: Path, fields: list[str], options: InputKeys, careful: bool
) -> tuple[str, Iterator[Batch]]:
    header = header_of(path, options)
    partitions = {name: value for name, value in _partitions(path) if name not in header}
    positions = locate(fields, [*header, *partitions], str(path))
    constants = ["NULL" if v == _HIVE_NULL else database.quoted(v) for v in partitions.values()]
    selected = [*(f"#{at + 1}" for at in range(len(header))), *(f"{c}::VARCHAR" for c in constants)]
    return "Parquet", _batches(path, fields, [selected[at] for at in positions])


def _partitions(path: Path) -> Iterator[tuple[str, str]]:
    """Folders named column=value stand for a column, as Spark and Hive write them."""
    for folder in path.absolute().parents:
        name, equals, value = folder.name.partition("=")
        if not equals:
            return
        yield unquote(name), unquote(value)


def _batches(path: Path, fields: list[str], selected: list[str]) -> Iterator[Batch]:
    import duckdb

    source = f"read_parquet({database.literal_path(path)}, hive_partitioning = false)"
    try:
        with database.connection() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            result = connection.sql(f"SELECT {', '.join(selected)} FROM {source}")
            for batch in result.to_arrow_reader(batch_rows(len(fields))):
                yield Batch(dict(zip(fields, batch.columns, strict=True)))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> DataError:
    cause = str(error).splitlines()[0]
    return DataError(f"{path} cannot be read as Parquet ({cause}). Export it again.")
