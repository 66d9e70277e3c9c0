"""Delta Lake, Hudi and Iceberg tables, whose folders keep old versions of every row."""

import os
from collections.abc import Sequence
from pathlib import Path

from hushtab.errors import DataError

# What each format keeps at the top of a table's folder.
_MARKS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json*": "an Iceberg",
}


def refuse_versioned_tables(paths: Sequence[Path]) -> None:
    """Refuse any file or folder that lies within such a table, by its own path or by a link."""
    places = {Path(form(path)) for path in paths for form in (os.path.abspath, os.path.realpath)}
    folders = {folder for place in places for folder in (place, *place.parents)}
    for folder in sorted(filter(os.path.isdir, folders)):
        for mark, kind in _MARKS.items():
            if _holds(folder, mark):
                raise DataError(
                    f"{folder} is {kind} table. Its files hold old and deleted rows too, so people "
                    "would be counted several times. Load the table with its own reader, and pass "
                    "the frame to hushtab in Python; or export it to another folder."
                )


def _holds(folder: Path, mark: str) -> bool:
    try:
        return any(folder.glob(mark))
    except OSError:  # a folder above the data may be closed to this user
        return False
