"""Finding the files that the user means, and the reader for each."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from hushtab.errors import DataError
from hushtab.sources.formats import delimited, json_lines, parquet, surveys, text_files, workbooks
from hushtab.sources.formats.batch import Batch
from hushtab.sources.formats.databases import refuse_mistyped_url
from hushtab.sources.formats.versioned import refuse_versioned_tables
from hushtab.spec.schema import InputKeys

PathLike = str | os.PathLike[str]

_BY_FIRST_BYTES = {b"PAR1": parquet, b"PK\x03\x04": workbooks, b"\xd0\xcf\x11\xe0": workbooks}
_BY_SUFFIX = {
    ".parquet": parquet,
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".ods"), workbooks),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_lines),
}


def paths_in(patterns: Sequence[PathLike]) -> list[Path]:
    """Give the files that these paths, folders and patterns name. Refuse one that comes twice."""
    if not patterns:
        raise DataError("No data was given. Pass at least one file.")
    paths = [path for pattern in patterns for path in _matches(Path(pattern).expanduser())]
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
            found = [
                path
                for path in sorted(pattern.rglob("*.parquet"))
                if path.is_file()
                and not any(part[0] in "._" for part in path.relative_to(pattern).parts)
            ]
            if not found:
                refuse_versioned_tables([pattern])
                raise DataError(
                    f"{pattern} is a folder with no Parquet files. Name the files, or use a "
                    f'pattern such as "{pattern / "*.csv"}".'
                )
            return found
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
    with _readable(path), path.open("rb") as file:
        start = file.read(4)
    if path.suffix.lower() in surveys.SUFFIXES:
        return surveys
    is_compressed = path.suffix.lower() in text_files.COMPRESSED_SUFFIXES
    suffix = (path.with_suffix("") if is_compressed else path).suffix.lower()
    by_name = _BY_SUFFIX.get(suffix, delimited)
    has_header = options is None or options.names is None
    # Many programs give the name .xls to text, so for that name the bytes must decide.
    if by_name is json_lines or (by_name is delimited and not has_header and suffix != ".xls"):
        return by_name
    return _BY_FIRST_BYTES.get(start, by_name)


def header_of(path: Path, options: InputKeys) -> list[str]:
    """Give the names of a file's columns, whatever its format."""
    with _readable(path):
        return reader_for(path, options).header_of(path, options)


def read(
    paths: Sequence[Path], fields: list[str], options: InputKeys, careful: bool, notes: list[str]
) -> Iterator[Batch]:
    """Yield every file's rows, adding to `notes` how each file was read."""
    for path in paths:
        with _readable(path):
            reader = reader_for(path, options)
            if reader is delimited:  # the only format with both a quick and a careful reader
                how, batches = delimited.read(path, fields, options, careful)
            else:
                how, batches = reader.read(path, fields, options)
            notes.append(f"{path}: {how}")
            yield from batches


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
