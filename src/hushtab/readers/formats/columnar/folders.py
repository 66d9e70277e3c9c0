"""The parts of a folder of Parquet files. Hive and Athena give them no suffix."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from hushtab.errors import DataError
from hushtab.readers.formats.columnar.versioned import refuse_versioned_tables
from hushtab.readers.formats.containers import NOT_DATA

# What writers and people leave beside the parts.
_SIDE_FILES = re.compile(
    r"(.*manifest|metadata|schema|notes?)\b.*|.*\.(crc|md5|sha\d+|toml|ya?ml|log|sql|ipynb)",
    re.IGNORECASE,
)
# These have Parquet's first bytes, and no rows that belong to the table.
_SUMMARIES_AND_DRAFTS = {"_metadata", "_common_metadata", "_temporary"}


def parts_in(folder: Path) -> list[Path]:
    """List a folder's Parquet files. Refuse the folder if another file in it may hold rows."""
    refuse_versioned_tables([folder])
    parts, hidden, others = [], [], []
    for path in sorted(_files_under(folder)):
        names = path.relative_to(folder).parts
        if any(name[0] == "." or (name[0] == "_" and "=" not in name) for name in names):
            if _SUMMARIES_AND_DRAFTS.isdisjoint(names) and _starts_as_parquet(path):
                hidden.append(path)
        elif _starts_as_parquet(path) or path.suffix.lower() == ".parquet":
            parts.append(path)
        elif not _holds_no_rows(path):
            others.append(path)
    if not parts:
        raise DataError(
            f"{folder} is a folder with no Parquet files. Name the files, or use a pattern such "
            f'as "{folder / "*.csv"}".'
        )
    refuse_versioned_tables(parts)
    if others:
        raise DataError(
            f"{others[0]} is not Parquet, and may hold rows that the rest of its folder lacks. "
            f'Move it out, or name the files with a pattern such as "{folder}/**/*.parquet".'
        )
    if hidden:
        warnings.warn(
            f"Parquet files whose path has a name that starts with . or _ were not read, as in "
            f"Spark and Hive: {len(hidden):,}, such as {hidden[0]}. Rename any that hold rows.",
            RuntimeWarning,
            stacklevel=1,
        )
    return parts


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield every file under a folder, following links once. An unlistable folder raises."""

    def fail(error: OSError) -> None:
        raise error

    visited = set()
    for place, subfolders, names in os.walk(folder, onerror=fail, followlinks=True):
        subfolders.sort()
        if (real := os.path.realpath(place)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        yield from (Path(place, name) for name in names)


def _starts_as_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _holds_no_rows(path: Path) -> bool:
    is_note = NOT_DATA.fullmatch(path.name) or _SIDE_FILES.fullmatch(path.name)
    return bool(is_note) or path.stat().st_size == 0
