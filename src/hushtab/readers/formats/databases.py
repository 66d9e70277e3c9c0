"""Tables of SQLite, DuckDB and PostgreSQL, and of whatever SQLAlchemy can reach.

Each is opened read-only, and read in one transaction that is never committed. A password never
reaches a message.
"""

import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from hushtab.errors import DataError, suggestion
from hushtab.readers.formats.batch import Batch, Cells, batch_rows, locate
from hushtab.readers.formats.passwords import refuse_mistyped_url, without_passwords
from hushtab.readers.formats.total_marks import holds_text
from hushtab.spec.schema import InputKeys
from hushtab.support import database

_URL = re.compile(r"([A-Za-z][A-Za-z0-9_]+)(\+[A-Za-z0-9_]+)?://(.*)", re.DOTALL)
_FILE_SUFFIXES = (".db", ".db3", ".ddb", ".duckdb", ".sqlite", ".sqlite3")
_ROWS_IN_PYTHON = 50_000
_MAY_QUOTE_DATA = " CONFIDENTIAL: this may depend on the data, so do not publish it."


class Database(ABC):
    """One open connection. `name` is safe to show."""

    def __init__(self, target: str, name: str, stack: ExitStack) -> None:
        self._target = target
        self.name = name
        with self._faults("Cannot connect to"):
            self._connect(stack)

    @abstractmethod
    def _connect(self, stack: ExitStack) -> None:
        """Connect and begin the transaction. `stack` will end both."""

    @abstractmethod
    def _tables(self) -> Sequence[Sequence[str]]:
        """List each table and view by the parts of its name, with the default schema first."""

    @abstractmethod
    def _header(self, query: str) -> list[str]:
        """Give the names of the columns of a query that has no rows."""

    @abstractmethod
    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        """Stream these columns of a table or subquery."""

    @abstractmethod
    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        """Choose, among columns that are not read, those in which a cell could say Total."""

    def _quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def _select(self, source: str, names: list[str]) -> str:
        return f"SELECT {', '.join(map(self._quoted, names))} FROM {source}"

    def read(self, fields: list[str], options: InputKeys) -> tuple[str, Iterator[Batch]]:
        """Say what is read, and give its rows in batches."""
        with self._faults("Cannot read"):
            if options.sql is None:
                source = ".".join(map(self._quoted, self._table(options.table)))
            else:
                source = f"(\n{options.sql.strip().rstrip(';')}\n) {self._quoted('data')}"
            header = self._header(f"SELECT * FROM {source} WHERE 1 = 0")
        where = f"{self.name}, " + ("its `sql`" if options.sql else f"table {source}")
        names = [header[at] for at in locate(fields, header, where)]
        unread = [own for own in header if own and own not in names and header.count(own) == 1]
        unread = [] if options.totals is False else unread
        return where, self._batches(source, header, dict(zip(fields, names, strict=True)), unread)

    def _batches(
        self, source: str, header: list[str], names: dict[str, str], unread: list[str]
    ) -> Iterator[Batch]:
        with self._faults("Cannot finish reading", _MAY_QUOTE_DATA):
            others = self._may_mark_totals(source, unread) if unread else []
            chosen = [*dict.fromkeys(names.values()), *others]
            for columns in self._columns(source, chosen):
                named = dict(zip(chosen, columns, strict=True))
                cells = {field: named[name] for field, name in names.items()}
                yield Batch(cells, header=header, unread=[(name, named[name]) for name in others])

    def _table(self, wanted: str | None) -> Sequence[str]:
        tables = self._tables()
        names = [parts[-1] for parts in tables]
        if wanted is None:
            raise DataError(
                f'{self.name} is a database. Give table = "..." or sql = "..." under [input]. Its '
                f"tables include: {', '.join(names[:10]) or 'none'}."
            )
        for spelt in (str, str.casefold):
            for parts in tables:
                if spelt(wanted) in (spelt(parts[-1]), spelt(".".join(parts))):
                    return parts
        hint = suggestion(wanted, names) or f" Its tables include: {', '.join(names[:10])}."
        raise DataError(f'{self.name} has no table "{wanted}".{hint}')

    @contextmanager
    def _faults(self, failed: str, caution: str = "") -> Iterator[None]:
        # Drivers share no class of errors. The new error is raised outside the handler, so that
        # it does not carry the old one, which may quote the password.
        try:
            yield
            return
        except (DataError, MemoryError):
            raise
        except Exception as error:
            cause = without_passwords(str(getattr(error, "orig", None) or error), self._target)
        cause = " ".join(cause.split())[:400].rstrip(".")
        raise DataError(f"{failed} {self.name}: {cause}. Nothing was spent.{caution}") from None


class _Sqlite(Database):
    """Python's own driver gives each cell as stored. ADBC's would guess types from early rows."""

    def _connect(self, stack: ExitStack) -> None:
        path = Path(self._target).absolute().as_posix().removeprefix("/")
        uri = f"file:///{quote(os.fsencode(path), safe='/:')}?mode=ro"
        self._connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        self._connection.execute("BEGIN")

    def _tables(self) -> Sequence[Sequence[str]]:
        sql = "SELECT CAST(name AS BLOB) FROM sqlite_master WHERE type IN ('table', 'view')"
        return [[name.decode(errors="replace")] for (name,) in self._connection.execute(sql)]

    def _header(self, query: str) -> list[str]:
        return [column[0] for column in self._connection.execute(query).description or ()]

    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        """Any column may hold text, and SQLite searches them sooner than it hands them over."""
        cells = ", ".join(f"{self._quoted(name)} LIKE '%total%'" for name in names)
        found = self._connection.execute(f"SELECT 1 FROM {source} WHERE 1 IN ({cells}) LIMIT 1")
        return names if found.fetchall() else []

    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        self._connection.text_factory = bytes  # so that no odd byte can stop the run
        return _fetched(self._connection.execute(self._select(source, names)), len(names))


class _DuckDb(Database):
    def _connect(self, stack: ExitStack) -> None:
        self._connection = stack.enter_context(database.connection(Path(self._target)))
        self._connection.execute("BEGIN")

    def _tables(self) -> Sequence[Sequence[str]]:
        return self._connection.execute(
            "SELECT table_catalog, table_schema, table_name FROM information_schema.tables "
            "ORDER BY table_schema <> 'main'"
        ).fetchall()

    def _table(self, wanted: str | None) -> Sequence[str]:
        """Also find schema.table, though the full name starts with the file's."""
        for parts in self._tables():
            if wanted == ".".join(parts[1:]):
                return parts
        return super()._table(wanted)

    def _header(self, query: str) -> list[str]:
        return [column[0] for column in self._connection.execute(query).description or ()]

    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        kinds = self._connection.sql(self._select(source, names)).types
        texts = [str(kind) == "VARCHAR" or str(kind).startswith("ENUM") for kind in kinds]
        return list(compress(names, texts))

    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        result: Any = self._connection.sql(self._select(source, names))
        return (batch.columns for batch in result.to_arrow_reader(batch_rows(len(names))))


class _Postgres(Database):
    def _connect(self, stack: ExitStack) -> None:
        driver = _imported("adbc_driver_postgresql.dbapi")
        connection = driver.connect(self._target, autocommit=True)
        stack.callback(_close_quietly, connection)
        self._cursor = connection.cursor()
        stack.callback(_close_quietly, self._cursor)
        self._cursor.executescript("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self._cursor.executescript("SET DateStyle = ISO")

    def _result(self, query: str) -> pa.Table:
        self._cursor.execute(query)
        return self._cursor.fetch_arrow_table()

    def _tables(self) -> Sequence[Sequence[str]]:
        found = self._result(
            "SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = "
            "relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN "
            "('pg_catalog', 'information_schema') ORDER BY NOT pg_table_is_visible(c.oid)"
        )
        return list(zip(*found.to_pydict().values(), strict=True))

    def _header(self, query: str) -> list[str]:
        self._schema = self._result(query).schema
        return self._schema.names

    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        return [name for name in names if holds_text(self._schema.field(name).type)]

    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        def column(name: str) -> str:
            """Take most types as text, since the driver fails on a date of infinity."""
            field = self._schema.field(name)
            kinds = (pa.types.is_signed_integer, pa.types.is_floating, pa.types.is_boolean)
            is_plain = any(test(field.type) for test in kinds)
            return self._quoted(name) + ("" if is_plain else "::text")

        self._cursor.execute(f"SELECT {', '.join(map(column, names))} FROM {source}")
        step = batch_rows(len(names))
        for batch in self._cursor.fetch_record_batch():
            for start in range(0, len(batch), step):
                yield batch.slice(start, step).columns


class _Alchemy(Database):
    def _connect(self, stack: ExitStack) -> None:
        self._library = _imported("sqlalchemy")
        engine = self._library.create_engine(self._target, poolclass=self._library.NullPool)
        connection = engine.connect()
        stack.callback(_close_quietly, connection)
        offered = engine.dialect.get_isolation_level_values(connection.connection.dbapi_connection)
        levels = [own for own in ("REPEATABLE READ", "SERIALIZABLE") if own in offered]
        isolation = {"isolation_level": levels[0]} if levels else {}
        self._connection = connection.execution_options(postgresql_readonly=True, **isolation)

    def _quoted(self, name: str) -> str:
        rules = self._connection.dialect.identifier_preparer
        inside = name.replace(rules.escape_quote, rules.escape_to_quote)
        return f"{rules.initial_quote}{inside}{rules.final_quote}"

    def _run(self, query: str) -> Any:
        statement = self._library.text(query.replace(":", r"\:"))
        return self._connection.execute(statement, execution_options={"stream_results": True})

    def _tables(self) -> Sequence[Sequence[str]]:
        return self._in_schema(None)

    def _in_schema(self, schema: str | None) -> list[list[str]]:
        inspector = self._library.inspect(self._connection)
        names = inspector.get_table_names(schema) + inspector.get_view_names(schema)
        return [[name] if schema is None else [schema, name] for name in names]

    def _table(self, wanted: str | None) -> Sequence[str]:
        """Look in another schema only if it is named, since most are not ours to list."""
        schema, dot, name = (wanted or "").partition(".")
        if dot and [wanted] not in self._tables() and [schema, name] in self._in_schema(schema):
            return [schema, name]
        return super()._table(wanted)

    def _header(self, query: str) -> list[str]:
        with self._run(query) as result:
            return list(result.keys())

    def _may_mark_totals(self, source: str, names: list[str]) -> list[str]:
        """Leave out what the driver says is not text. It may fail on one odd date."""
        with self._run(f"{self._select(source, names)} WHERE 1 = 0") as result:
            kinds = [column[1] for column in result.cursor.description]
        driver = self._connection.dialect.loaded_dbapi
        others = [getattr(driver, own) for own in ("NUMBER", "DATETIME") if hasattr(driver, own)]
        return list(compress(names, [kind is None or kind not in others for kind in kinds]))

    def _columns(self, source: str, names: list[str]) -> Iterator[list[Cells]]:
        return _fetched(self._run(self._select(source, names)), len(names))


_BY_FIRST_BYTES: dict[tuple[int, bytes], type[Database]] = {
    (0, b"SQLite format 3\0"): _Sqlite,
    (8, b"DUCK"): _DuckDb,
}


def target_of(data: Any) -> str | None:
    """Give the URL or path of a database, if that is what the data is."""
    items = data if isinstance(data, list | tuple) else [data]
    texts = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    found = [t for t in texts if _URL.fullmatch(t) or t.lower().endswith(_FILE_SUFFIXES)]
    if found and len(items) > 1:
        raise DataError("A database must be given by itself. Join its tables with `sql`.")
    return found[0] if found else None


@contextmanager
def opened(target: str) -> Iterator[Database]:
    """Connect to a database file or URL."""
    url = _URL.fullmatch(target)
    with ExitStack() as stack:
        if url is None or url[1] in ("sqlite", "duckdb"):
            path = target if url is None else unquote(url[3].partition("?")[0].removeprefix("/"))
            path = os.path.expanduser(path)
            yield _kind_of_file(path)(path, path, stack)
        else:
            kind = _Postgres if url[1] in ("postgresql", "postgres") and not url[2] else _Alchemy
            place = url[3].rpartition("@")[2].partition("?")[0]
            yield kind(target, without_passwords(f"{url[1]}://{place}", target), stack)


def _kind_of_file(path: str) -> type[Database]:
    try:
        with open(path, "rb") as file:
            start = file.read(16)
    except OSError as error:
        refuse_mistyped_url(path)
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    for (offset, mark), kind in _BY_FIRST_BYTES.items():
        if start.startswith(mark, offset):
            return kind
    raise DataError(f"{path} is not a SQLite or DuckDB file. If it is text, name it .csv.")


def _imported(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise DataError(
            'This database needs the extra `database`. In the clone, run: pip install ".[database]"'
        ) from None


def _close_quietly(opened: Any) -> None:
    with suppress(Exception):  # a dropped connection has been reported already
        opened.close()


def _fetched(cursor: Any, width: int) -> Iterator[list[Cells]]:
    while rows := cursor.fetchmany(min(_ROWS_IN_PYTHON, batch_rows(width))):
        yield [_cells(list(column)) for column in zip(*rows, strict=True)]


def _cells(values: list[Any]) -> Cells:
    """Use Arrow for a column of one plain type. Either way, each cell reads the same."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and (kind := kinds.pop()) in (int, str, bytes):
        with suppress(OverflowError, UnicodeError):
            return pa.array(values, {int: pa.int64(), str: pa.string(), bytes: pa.binary()}[kind])
    return values
