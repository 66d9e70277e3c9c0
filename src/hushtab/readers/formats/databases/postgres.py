"""PostgreSQL, through ADBC or through a driver of SQLAlchemy's.

Drivers differ in what they make of a type: one gives money in cents, and some fail on a date of
infinity. So the catalogue decides how each column is selected, and both routes read alike.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hushtab.errors import DataError
from hushtab.readers.formats.batch import Cells, batch_rows
from hushtab.readers.formats.databases.alchemy import Alchemy
from hushtab.readers.formats.databases.catalogue import DeclaredColumn, TableName
from hushtab.readers.formats.databases.connection import Database, close_quietly, imported
from hushtab.spec.schema import InputKeys

_SETTINGS = ("SET DateStyle = ISO", "SET extra_float_digits = 3")
_EXACT_IN_A_FLOAT = 2**53
_LONGEST_SECONDS = 9e12  # what 64 bits of microseconds hold


def _numbers(cells: Cells) -> Cells:
    """Turn the server's digits into numbers. Every route gives a cell the same value."""
    digits = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    with suppress(pa.ArrowInvalid):
        floats = digits.cast(pa.float64())
        values = floats.drop_null().to_numpy()
        if (np.abs(values) < _EXACT_IN_A_FLOAT).all():
            return floats if (values % 1).any() else floats.cast(pa.int64())
        return digits.cast(pa.int64())
    return [None if text is None else Decimal(text) for text in digits.to_pylist()]


def _durations(cells: Cells) -> Cells:
    """Turn seconds into durations."""
    floats = pa.array(cells, pa.float64()) if isinstance(cells, list) else cells
    seconds = floats.to_numpy(zero_copy_only=False).clip(-_LONGEST_SECONDS, _LONGEST_SECONDS)
    micros = np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64)
    return pa.array(micros, pa.duration("us"), mask=np.isnan(seconds))


def _in_calendar(kind: str) -> str:
    """Write SQL that moves infinity, and any year that Python lacks, to the calendar's ends."""
    first, last = f"'0001-01-01'::{kind}", f"'9999-12-31'::{kind}"
    return (
        f"CASE WHEN {{0}} < {first} THEN {first} WHEN {{0}} > {last} THEN {last} "
        f"ELSE {{0}}::{kind} END"
    )


class _Reading(NamedTuple):
    """The SQL that selects a column named {0}, and what is then done to its cells."""

    sql: str
    convert: Callable[[Cells], Cells] = lambda cells: cells


_AS_TEXT = _Reading("{0}::text")
_BY_TYPE = {
    **{kind: _Reading(f"{{0}}::{kind}") for kind in ("int2", "int4", "int8", "float4", "float8")},
    "bool": _Reading("{0}::bool"),
    "numeric": _Reading("{0}::text", _numbers),
    "money": _Reading("{0}::numeric::text", _numbers),
    "date": _Reading(_in_calendar("date")),
    "timestamp": _Reading(_in_calendar("timestamp")),
    "timestamptz": _Reading(_in_calendar("timestamp")),  # in the session's zone
    "interval": _Reading("extract(epoch FROM {0})::float8", _durations),
}


class _Type(NamedTuple):
    """A row of pg_type."""

    oid: int
    name: str
    category: str


class _Postgres(Database):
    """The catalogue and the types, whichever driver runs the queries."""

    @abstractmethod
    def _rows(self, query: str) -> Sequence[Sequence[Any]]:
        """Run a query with a small result."""

    @abstractmethod
    def _stream(self, query: str, width: int) -> Iterator[list[Cells]]:
        """Run a query, and give its columns in batches."""

    def _has_no_encoding(self) -> bool:
        return self._rows("SELECT current_setting('server_encoding')")[0][0] == "SQL_ASCII"

    def _source(self, options: InputKeys) -> str:
        is_utf8 = (options.encoding or "").lower() in ("utf-8", "utf8")
        if not (options.sql or "").isascii() and not is_utf8 and self._has_no_encoding():
            raise DataError(
                f"{self.name} does not record its encoding (it is SQL_ASCII), so the accented text "
                'in `sql` may match no row. If its text is UTF-8, add encoding = "utf-8" under '
                "[input]. If not, write the bytes, as in E'refus\\xe9'. Nothing was spent."
            )
        return super()._source(options)

    def _tables(self, wanted: str | None) -> list[TableName]:
        rows = self._rows(
            "SELECT nspname::text, relname::text, pg_table_is_visible(c.oid) FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE relkind IN ('r', 'p', 'v', 'm', 'f') "
            "AND nspname NOT IN ('pg_catalog', 'information_schema')"
        )
        return [TableName((schema, name), is_visible) for schema, name, is_visible in rows]

    def _types(self, source: str, names: list[str]) -> list[_Type]:
        """Find the columns' types without reading a row. COALESCE unwraps a domain's base type."""
        kinds = ", ".join(f"pg_typeof(COALESCE(d.{self._quoted(name)}, NULL))" for name in names)
        rows = self._rows(
            "SELECT t.oid::int8, typname::text, typcategory::text FROM (SELECT 1) one "
            f"LEFT JOIN (SELECT * FROM {source} LIMIT 0) d ON true "
            f"CROSS JOIN unnest(ARRAY[{kinds}]::oid[]) WITH ORDINALITY k (oid, place) "
            "JOIN pg_type t ON t.oid = k.oid ORDER BY place"
        )
        return [_Type(*row) for row in rows]

    def _declared(self, table: TableName) -> list[DeclaredColumn]:
        source = self._table_source(table)
        names = self._header(source)
        return [
            DeclaredColumn(name, "enum", self._labels(kind))
            if kind.category == "E"
            else DeclaredColumn(name, "array" if kind.category == "A" else kind.name)
            for name, kind in zip(names, self._types(source, names), strict=True)
        ]

    def _labels(self, enum: _Type) -> list[str]:
        query = f"SELECT enumlabel::text FROM pg_enum WHERE enumtypid = {enum.oid}"
        return [label for (label,) in self._rows(f"{query} ORDER BY enumsortorder")]

    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        kinds = zip(names, self._types(source, names), strict=True)
        return [name for name, kind in kinds if kind.category in "SE"]  # strings and enums

    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        readings = [_BY_TYPE.get(kind.name, _AS_TEXT) for kind in self._types(source, names)]
        selected = [
            f"{reading.sql.format(self._quoted(name))} AS {self._quoted(name)}"
            for name, reading in zip(names, readings, strict=True)
        ]
        for columns in self._stream(f"SELECT {', '.join(selected)} FROM {source}", len(names)):
            yield [reading.convert(cells) for reading, cells in zip(readings, columns, strict=True)]


class AdbcPostgres(_Postgres):
    """The quick route, for a URL that names no driver."""

    def _connect(self, stack: ExitStack) -> None:
        connection = imported("adbc_driver_postgresql.dbapi").connect(self._target, autocommit=True)
        stack.callback(close_quietly, connection)
        self._cursor = connection.cursor()
        stack.callback(close_quietly, self._cursor)
        # With no encoding to convert from, the server would fail on one cell that is not UTF-8.
        encoding = "SQL_ASCII" if self._has_no_encoding() else "UTF8"
        self._cursor.executescript(f"SET client_encoding = '{encoding}'")
        for statement in ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", *_SETTINGS):
            self._cursor.executescript(statement)

    def _result(self, query: str) -> pa.Table:
        self._cursor.execute(query)
        return self._cursor.fetch_arrow_table()

    def _rows(self, query: str) -> Sequence[Sequence[Any]]:
        return list(zip(*(cells.to_pylist() for cells in self._result(query).columns), strict=True))

    def _header(self, source: str) -> list[str]:
        return self._result(f"SELECT * FROM {source} WHERE 1 = 0").schema.names

    def _stream(self, query: str, width: int) -> Iterator[list[Cells]]:
        self._cursor.execute(query)
        step = batch_rows(width)
        for batch in self._cursor.fetch_record_batch():
            for start in range(0, len(batch), step):
                yield batch.slice(start, step).columns


class AlchemyPostgres(_Postgres, Alchemy):
    """The route for a URL that names a driver. Each of those agrees an encoding with the server."""

    _rows, _stream = Alchemy._rows, Alchemy._stream

    def _connect(self, stack: ExitStack) -> None:
        super()._connect(stack)
        self._connection.execution_options(postgresql_readonly=True)
        for statement in _SETTINGS:
            self._connection.exec_driver_sql(statement)
