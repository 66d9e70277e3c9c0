"""Finding the files that the user means, and the reader for each."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import ModuleType

from hushtab.errors import DataError
from hushtab.readers.formats.batch import Batch, RowJudge
from hushtab.readers.formats.columnar import folders, parquet
from hushtab.readers.formats.columnar.versioned import refuse_versioned_tables
from hushtab.readers.formats.containers import Container, container_of
from hushtab.readers.formats.grids import HEADER_SEARCH
from hushtab.readers.formats.headings import Headings
from hushtab.readers.formats.locations import local_path
from hushtab.readers.formats.packages import surveys
from hushtab.readers.formats.passwords import refuse_mistyped_url
from hushtab.readers.formats.spreadsheets import workbooks
from hushtab.readers.formats.text import delimited, fixed_width, json_lines, text_files
from hushtab.spec.schema import InputKeys

PathLike = str | os.PathLike[str]

_BY_FIRST_BYTES = {
    rb"PAR1": parquet,
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": workbooks,
    **dict.fromkeys(surveys.FIRST_BYTES.values(), surveys),
}
_NOT_UTF8 = (
    "The file is not UTF-8, so it was read as Windows-1252. If its letters come out wrong, name "
    'its encoding, such as "cp1251" or "cp949": encoding under [input], or --encoding for init.'
)
_STREAMED = (delimited, fixed_width, json_lines)
_BY_SUFFIX = {
    ".parquet": parquet,
    **dict.fromkeys(surveys.SUFFIXES, surveys),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".ods"), workbooks),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_lines),
}


def paths_in(patterns: Sequence[PathLike]) -> list[Path]:
    """Give the files that these paths, folders and patterns name. Refuse one that comes twice."""
    if not patterns:
        raise DataError("No data was given. Pass at least one file.")
    places = [Path(local_path(os.fspath(pattern))).expanduser() for pattern in patterns]
    paths = [path for place in places for path in _matches(place)]
    refuse_versioned_tables(paths)
    seen: dict[object, Path] = {}
    for path in paths:
        if not path.is_file():
            raise DataError(f"{path} is not a regular file. Save the data to a file first.")
        status = path.stat()
        identity = (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
        if identity in seen:
            raise DataError(
                f"{path} is given twice, so its people would be counted twice and protected "
                "half as well. Give it once."
            )
        seen[identity] = path
    return paths


def _matches(pattern: Path) -> list[Path]:
    try:
        if pattern.is_dir():
            return folders.parts_in(pattern)
        if pattern.exists():
            return [pattern]
        found = [Path(name) for name in sorted(glob.glob(str(pattern), recursive=True))]
    except (OSError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        refuse_mistyped_url(str(pattern))
        raise DataError(f"Cannot look for {str(pattern)[:200]!r}: {error}.") from None
    if not found:
        refuse_mistyped_url(str(pattern))
        raise DataError(f"{pattern}: no such file. Check the path.")
    return found


def reader_for(path: Path, options: InputKeys | None = None) -> ModuleType:
    """Give the module for this format, by the file's first bytes, or else its name.

    Text with no header starts with somebody's record, so there the name alone decides.
    """
    options = options or InputKeys()
    named = Container(path).inner_name.suffix.lower()
    has_header = not (options.names or options.widths or options.dictionary)
    with _readable(path):
        container = container_of(path, _shows_format(named, has_header))
        with container.open() as file:
            start = file.read(surveys.FIRST_BYTES_LENGTH)
    suffix = container.inner_name.suffix.lower()
    by_name = _BY_SUFFIX.get(suffix, delimited)
    is_described = options.dictionary is not None and suffix not in (".csv", ".tsv", ".tab")
    if by_name is delimited and (options.widths or is_described):
        by_name = fixed_width
    if not _shows_format(suffix, has_header):
        return by_name
    return next(
        (reader for mark, reader in _BY_FIRST_BYTES.items() if re.match(mark, start)), by_name
    )


def _shows_format(suffix: str, has_header: bool) -> bool:
    """Say whether a file's first bytes may decide its format: only if they are no record."""
    by_name = _BY_SUFFIX.get(suffix, delimited)
    # Many programs give the name .xls to text, so for that name the bytes must decide.
    return by_name is not json_lines and (
        has_header or by_name is not delimited or suffix == ".xls"
    )


@contextmanager
def opened(path: Path, options: InputKeys) -> Iterator[tuple[ModuleType, Path, InputKeys]]:
    """Give a file's reader, and the path and options to call it with."""
    with _readable(path):
        reader = reader_for(path, options)
        if reader in _STREAMED:
            yield reader, path, options
            return
        if options.catalog is not None:  # it is beside the packed file, and not the copy
            catalog = str(path.absolute().parent / options.catalog)
            options = options.model_copy(update={"catalog": catalog})
        with container_of(path, has_header=True).unpacked() as plain:
            yield reader, plain, options


def header_of(path: Path, options: InputKeys) -> list[str]:
    """Give the names of a file's columns, whatever its format."""
    with opened(path, options) as (reader, plain, settings):
        return reader.header_of(plain, settings)


def headings_of(path: Path, options: InputKeys) -> Headings:
    """Give a file's header. Only text and worksheets can have one of several rows."""
    with opened(path, options) as (reader, plain, settings):
        if reader in (delimited, workbooks):
            return reader.headings_of(plain, settings)
        return Headings(reader.header_of(plain, settings))


def encoding_hint(path: Path, options: InputKeys, with_rows: bool = False) -> str:
    """Advise on `encoding` if a text file's header is not UTF-8, or else give "".

    `with_rows` looks at every line, and is only for a public file.
    """
    if options.encoding is not None or reader_for(path, options) not in _STREAMED:
        return ""
    has_header = not (options.names or options.dictionary)
    with text_files.text_file(path, None, has_header).open_text() as file:
        lines = file if with_rows else islice(file, options.skip + HEADER_SEARCH)
        garbled = (mended for line in lines if (mended := text_files.mended(line)) != line)
        if with_rows:
            is_garbled = any(garbled)
        else:
            top = "".join(garbled)
            names = header_of(path, options) if top and has_header else []
            is_garbled = any(not name.isascii() and name in top for name in names)
    return _NOT_UTF8 if is_garbled else ""


def read(
    paths: Sequence[Path],
    fields: list[str],
    options: InputKeys,
    careful: bool,
    notes: list[str],
    judge: RowJudge | None = None,
) -> Iterator[Batch]:
    """Yield every file's rows, adding to `notes` how each file was read."""
    for path in paths:
        with opened(path, options) as (reader, plain, settings):
            try:
                if reader is delimited:  # the only format with both a quick and a careful reader
                    how, batches = delimited.read(plain, fields, settings, careful, judge)
                else:
                    how, batches = reader.read(plain, fields, settings)
            except DataError as error:
                if hint := encoding_hint(path, options):
                    raise DataError(f"{error} {hint}") from None
                raise
            notes.append(f"{path}: {how}")
            yield from batches


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
