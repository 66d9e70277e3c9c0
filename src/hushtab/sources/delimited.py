"""CSV and its relatives.

The dialect comes from the header line and the spec alone, and every cell is read as text. DuckDB
reads regular files. Anything it refuses, or could read in its own way, goes to Python's slower
reader, which copes with more and knows the line of a fault. A test holds the two to the same rows.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from hushtab import limits
from hushtab.errors import DataError
from hushtab.sources import database, grids, text_files
from hushtab.sources.batch import Batch, NeedsCareError, batch_rows, fields_named, locate
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import fold

_DELIMITERS = ",;\t|"
_CHUNK = 1 << 24
_WHITE_SPACE = r"[\s\x0b\x1c-\x1f\x85\p{Z}]"


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    header: list[str]
    lines_before_rows: int
    has_header: bool = True

    def __str__(self) -> str:
        header = f"header on line {self.lines_before_rows}" if self.has_header else "no header"
        encoding = "UTF-8 or Windows-1252" if self.encoding == "utf-8" else self.encoding
        return f"text separated by {self.delimiter!r}, {header}, {encoding}"


def header_of(path: Path, options: InputKeys) -> list[str]:
    rows = [dialect.header for dialect in _candidates(path, [], options)]
    return rows[grids.first_wide_row(rows)] if rows else []


def dialect_of(path: Path, fields: list[str], options: InputKeys) -> Dialect:
    encoding = text_files.encoding_of(path, options.encoding)
    if options.names is not None:
        default = "\t" if ".tsv" in path.name.lower() else ","
        return Dialect(encoding, options.delimiter or default, options.names, options.skip, False)
    nearest = Dialect(encoding, ",", [], 0)
    for dialect in _candidates(path, fields, options):
        named = fields_named(fields, dialect.header)
        if named == len(fields):
            return dialect
        if not nearest.header or named > fields_named(fields, nearest.header):
            nearest = dialect
    return nearest


def _candidates(path: Path, fields: list[str], options: InputKeys) -> Iterator[Dialect]:
    """The dialect that each of the first lines would imply, if it were the header."""
    encoding = text_files.encoding_of(path, options.encoding)
    with text_files.open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(limits.FIELD_CHARACTERS), "")
        start = list(islice(lines, options.skip, options.skip + grids.HEADER_SEARCH))
    if not "".join(start).strip():
        raise DataError(f"{path} is empty. It needs at least a header line.")
    if "\0" in start[0]:
        raise DataError(f"{path} is not text, nor a format that hushtab reads. Save it as CSV.")
    for at, line in enumerate(start):
        splits = [(*_first_record(start[at:], d), d) for d in options.delimiter or _DELIMITERS]
        row, lines_used, delimiter = max(
            splits, key=lambda s: (fields_named(fields, s[0]), len(s[0]))
        )
        if not line.lower().startswith("sep="):
            yield Dialect(encoding, delimiter, row, options.skip + at + lines_used)


def _first_record(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    try:
        row, lines_used = next(_parsed(lines, delimiter))
    except csv.Error:
        return [], 1
    return [text_files.mended(cell) for cell in row], lines_used


def _parsed(lines: Iterable[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Each record, and how many lines it took. Spaces after a closing quote are forgiven."""
    if csv.field_size_limit() < limits.FIELD_CHARACTERS:
        csv.field_size_limit(limits.FIELD_CHARACTERS)
    padding = re.compile(f'" +(?={re.escape(delimiter)}|\r|\n|$)')
    records = partial(csv.reader, delimiter=delimiter, skipinitialspace=True, strict=True)
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    source = remembered()
    reader = records(source)
    while True:
        try:
            row = next(reader, None)
        except csv.Error:
            row = next(records(padding.sub('"', line) for line in chain(taken[:], source)))
        if row is None:
            return
        yield row, len(taken)
        taken.clear()


def read(
    path: Path, fields: list[str], options: InputKeys, careful: bool
) -> tuple[str, Iterator[Batch]]:
    dialect = dialect_of(path, fields, options)
    positions = locate(fields, dialect.header, str(path) if dialect.has_header else "[input] names")
    quick = not careful and _suits_duckdb(path, dialect)
    columns = (quick_columns if quick else careful_columns)(path, dialect, positions)
    decimal = "," if dialect.delimiter == ";" else "."
    return str(dialect), (
        Batch(dict(zip(fields, cells, strict=True)), decimal, short_rows=short)
        for cells, short in columns
    )


def careful_columns(
    path: Path, dialect: Dialect, positions: list[int]
) -> Iterator[tuple[list[pa.Array], int]]:
    rows = _numbered_rows(path, dialect)
    for columns, short in grids.columns_of(rows, dialect.header, positions, str(path)):
        yield (
            [
                pa.array([text_files.mended(cell).lstrip(" ") for cell in cells], pa.large_string())
                for cells in columns
            ],
            short,
        )


def _numbered_rows(path: Path, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    with text_files.open_text(path, dialect.encoding) as file:
        lines, line = islice(file, dialect.lines_before_rows, None), dialect.lines_before_rows + 1
        try:
            for row, lines_used in _parsed(lines, dialect.delimiter):
                if row != ["\x1a"]:  # the end-of-file mark of old programs
                    yield line, row
                line += lines_used
        except csv.Error as error:
            too_long = f", or a field is over the limit of {limits.FIELD_CHARACTERS:,} characters"
            raise DataError(
                f"{path}, line {line}: a quote opens here and is not closed at the end of its "
                f"field{too_long if 'limit' in str(error) else ''}. Close it, and write any quote "
                'inside a field as "".'
            ) from None


def _suits_duckdb(path: Path, dialect: Dialect) -> bool:
    """False if the file holds anything that the two readers treat differently."""
    if (
        not dialect.encoding.startswith("utf-8")
        or dialect.lines_before_rows != dialect.has_header
        or dialect.delimiter not in _DELIMITERS
        or text_files.compression_of(path) not in (None, "gzip")
    ):
        return False
    ends = re.escape(dialect.delimiter.encode()) + rb"\r\n"
    padded_quote = re.compile(rb'[%s] +"|" +[%s]' % (ends, ends))
    with text_files.open_bytes(path) as file:
        while chunk := file.read(_CHUNK) + file.readline():
            if b"\0" in chunk or b"\x1a" in chunk:
                return False
            if b"\r" in chunk and not chunk.count(b"\r") == chunk.count(b"\r\n") == chunk.count(
                b"\n"
            ):
                return False
            spaced = b'"' in chunk and (b' "' in chunk or b'" ' in chunk)
            if spaced and padded_quote.search(b"\n" + chunk + b"\n"):
                return False
    return True


def quick_columns(
    path: Path, dialect: Dialect, positions: list[int]
) -> Iterator[tuple[list[pa.Array], int]]:
    import duckdb

    names = [f"c{at}" for at in range(len(dialect.header))]
    first, first_name = (
        names[positions[0]],
        database.quoted(dialect.header[positions[0]].lstrip(" ")),
    )
    # A row is looked at whole only if it might be empty, or might repeat the header.
    might_be_empty = f"({first} IS NULL OR regexp_full_match({first}, '{_WHITE_SPACE}*'))"
    query = f"""
        SELECT {", ".join(f"ltrim({names[at]}, ' ')" for at in positions)},
               CASE WHEN {might_be_empty} OR ltrim({first}, ' ') = {first_name}
                    THEN [{", ".join(names)}] END
        FROM read_csv({database.literal_path(path)}, auto_detect = false, strict_mode = true,
            columns = {{{", ".join(f"{name}: 'VARCHAR'" for name in names)}}},
            header = {dialect.has_header}, delim = {database.quoted(dialect.delimiter)},
            quote = '"', escape = '"', hive_partitioning = false,
            compression = '{text_files.compression_of(path) or "none"}')"""
    try:
        with database.connection() as connection:
            for batch in connection.sql(query).to_arrow_reader(batch_rows(len(positions))):
                yield _records(batch, dialect).columns[:-1], 0
    except (duckdb.Error, pa.ArrowException, OSError):
        raise NeedsCareError from None


def _records(batch: pa.RecordBatch, dialect: Dialect) -> pa.RecordBatch:
    suspects = batch.columns[-1]
    if suspects.null_count == len(suspects):
        return batch
    names = [fold(name) for name in dialect.header]
    keep = suspects.is_null().to_numpy(zero_copy_only=False, writable=True)
    keep[~keep] = [
        not grids.is_empty(row) and [fold(cell or "") for cell in row] != names
        for row in suspects.drop_null().to_pylist()
    ]
    return batch.filter(keep)
