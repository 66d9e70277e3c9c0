"""The databases that are one file: SQLite and DuckDB."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hushtab.readers.formats.batch import Cells, batch_rows
from hushtab.readers.formats.databases.catalogue import DeclaredColumn, TableName
from hushtab.readers.formats.databases.connection import Database, fetched
from hushtab.support import database


class Sqlite(Database):
    """Reads SQLite by Python's driver, since ADBC's would guess types from the first rows."""

    def _connect(self, stack: ExitStack) -> None:
        path = Path(self._target).absolute().as_posix().removeprefix("/")
        uri = f"file:///{quote(os.fsencode(path), safe='/:')}?mode=ro"
        self._connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        # Text comes as UTF-8 whatever the file's encoding. As bytes, no odd cell can stop the run.
        self._connection.text_factory = bytes
        self._connection.execute("BEGIN")

    def _texts(self, query: str, *parameters: str) -> list[list[str]]:
        rows = self._connection.execute(query, parameters)
        return [[cell.decode(errors="replace") for cell in row] for row in rows]

    def _tables(self, wanted: str | None) -> list[TableName]:
        rows = self._texts(
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
            "AND name NOT GLOB 'sqlite_*'"
        )
        return [TableName((name,)) for (name,) in rows]

    def _header(self, source: str) -> list[str]:
        cursor = self._connection.execute(f"SELECT * FROM {source} WHERE 1 = 0")
        return [column[0] for column in cursor.description or ()]

    def _declared(self, table: TableName) -> list[DeclaredColumn]:
        query = "SELECT name, lower(type) FROM pragma_table_xinfo(?) WHERE hidden <> 1"
        return [DeclaredColumn(name, kind) for name, kind in self._texts(query, *table.parts)]

    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        """Keep all the columns if any cell says Total. Searching is quicker than fetching them."""
        cells = ", ".join(f"{self._quoted(name)} LIKE '%total%'" for name in names)
        found = self._connection.execute(f"SELECT 1 FROM {source} WHERE 1 IN ({cells}) LIMIT 1")
        return names if found.fetchall() else []

    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        return fetched(self._connection.execute(self._select(source, names)), len(names))


class DuckDb(Database):
    """Reads a DuckDB file, as Arrow arrays in the columns' declared types."""

    def _connect(self, stack: ExitStack) -> None:
        self._connection = stack.enter_context(database.connection(Path(self._target)))
        self._connection.execute("BEGIN")

    def _tables(self, wanted: str | None) -> list[TableName]:
        rows = self._connection.execute(
            "SELECT table_catalog, table_schema, table_name FROM information_schema.tables"
        ).fetchall()
        return [TableName(parts, is_default=parts[1] == "main") for parts in rows]

    def _header(self, source: str) -> list[str]:
        cursor = self._connection.execute(f"SELECT * FROM {source} WHERE 1 = 0")
        return [column[0] for column in cursor.description or ()]

    def _declared(self, table: TableName) -> list[DeclaredColumn]:
        unrun: Any = self._connection.sql(f"SELECT * FROM {self._table_source(table)}")
        return [
            DeclaredColumn(name, kind.id, kind.children[0][1] if kind.id == "enum" else ())
            for name, kind in zip(unrun.columns, unrun.types, strict=True)
        ]

    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        kinds = self._connection.sql(self._select(source, names)).types
        return list(compress(names, [kind.id in ("varchar", "enum") for kind in kinds]))

    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        kinds = self._connection.sql(self._select(source, names)).types
        selected = [  # these two types would come as DuckDB's own bytes
            self._quoted(name) + ("::VARCHAR" if str(kind) in ("BIT", "BIGNUM") else "")
            for name, kind in zip(names, kinds, strict=True)
        ]
        result: Any = self._connection.sql(f"SELECT {', '.join(selected)} FROM {source}")
        return (batch.columns for batch in result.to_arrow_reader(batch_rows(len(names))))
