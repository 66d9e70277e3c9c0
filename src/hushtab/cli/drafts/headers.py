"""The column names that `init` may copy into a spec.

Text files and worksheets do not mark their header, so their first row may be a person's record.
No message here quotes a cell.
"""

import csv
import json
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hushtab.cli import output
from hushtab.errors import DataError
from hushtab.readers.formats import files
from hushtab.readers.formats.batch import Cells
from hushtab.readers.formats.columnar import parquet
from hushtab.readers.formats.headings import Headings
from hushtab.readers.formats.packages import surveys
from hushtab.readers.formats.text import delimited, fixed_width, json_lines, text_files
from hushtab.readers.levels.matching import BLANK_WORDS, plain_value
from hushtab.readers.spellings import dates, notation
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold
from hushtab.support import arrow

_ROWS_COMPARED = 1000
_NO_ANSWER = {*BLANK_WORDS, "unknown", "refused", "missing", "not stated", "?", "-"}
_SECOND_ROW = (
    "The second row has no respondent id. If it names answers or items, and is no person's record, "
    "add --header-rows 2 to list them."
)
_YEAR = re.compile(r"(19|20)\d\d")


class Names(NamedTuple):
    """The names that a spec can use, and notes on those that it cannot.

    `questions` has each survey question that spans several columns, with its items' names and
    labels.
    """

    usable: list[str]
    questions: dict[str, dict[str, str]]
    notes: list[str]


def column_names(path: Path, options: InputKeys, public: bool, vouched: bool) -> Names:
    """List a file's column names. `vouched` is the user's word that line 1 is the header."""
    headings = Headings(options.names) if options.names else files.headings_of(path, options)
    header = [name.strip() for name in headings.top]
    if not _is_sure(headings, path, options):
        header = _vetted(header, path, options, public, vouched)
    usable = _usable(header, path)
    is_safe = public or vouched or headings.is_surely_all_header
    questions = _questions(headings, usable) if is_safe else {}
    notes = _notes(header, headings) + [_SECOND_ROW] * (not is_safe)
    for note in notes:
        output.warn(note)
    return Names([n for name in usable for n in (name, *questions.get(name, ()))], questions, notes)


def _is_sure(headings: Headings, path: Path, options: InputKeys) -> bool:
    """Say whether the format, the user or a survey tool's own names mark the header."""
    reader = files.reader_for(path, options)
    is_described = reader is fixed_width and not options.widths
    is_given = options.names or options.header_rows or is_described
    return bool(is_given) or reader in (parquet, surveys) or headings.is_surely_a_tool_header


def _questions(headings: Headings, usable: list[str]) -> dict[str, dict[str, str]]:
    """Map each question of several columns to its items' names and labels.

    An item is named by its label alone if that is unique, and otherwise as "question - label".
    """
    uses = Counter(map(fold, [*headings.top, *(label for _, label in headings.items.values())]))
    found: dict[str, dict[str, str]] = {}
    for at in (at for run in headings.groups.values() for at in run if at in headings.items):
        question, label = headings.items[at]
        if question in usable and fold(label) != "response":
            name = label if uses[fold(label)] == 1 else f"{question} - {label}"
            found.setdefault(question, {})[name] = label
    first_labels = (headings.items.get(first, ("", "")) for first in headings.groups)
    plain = {question for question, label in first_labels if fold(label) == "response"}
    return {question: items for question, items in found.items() if question not in plain}


def _notes(header: list[str], headings: Headings) -> list[str]:
    places: dict[str, list[int]] = {}
    grouped = {at for run in headings.groups.values() for at in run[1:]}
    for at in (at for at in range(len(header)) if at not in grouped):
        places.setdefault(fold(header[at]), []).append(at + 1)
    notes = [
        f"{json.dumps(header[positions[0] - 1])} is the name of columns {_some(positions)}, so it "
        "was left out. Rename all but one."
        for name, positions in places.items()
        if name and len(positions) > 1
    ]
    if blank := places.get(""):
        subject = f"Column {blank[0]} has" if len(blank) == 1 else f"Columns {_some(blank)} have"
        notes.append(f"{subject} no name. If the header has two rows, add --header-rows 2.")
    return notes


def _some(numbers: list[int]) -> str:
    *first, last = [*map(str, numbers[:10]), *(["more"] * (len(numbers) > 10))]
    return f"{', '.join(first)} and {last}"


def _vetted(
    header: list[str], path: Path, options: InputKeys, public: bool, vouched: bool
) -> list[str]:
    """Return a presumed header, or refuse it if it may be a person's record."""
    reader = files.reader_for(path, options)
    if reader is json_lines:
        if not public and not vouched:
            _caution("The names are the keys of the first record.")
    elif vouched:
        header = header if _is_first_row(header, path, options) else _lone_name(path, options)
    elif public:
        if any(notation.numbers(fold(name)) and not _YEAR.fullmatch(name) for name in header):
            raise _doubtful(path)
    elif _looks_like_a_header(header, path, options):
        _caution("The first line, below any title, was taken for the header.")
    else:
        raise _doubtful(path)
    return header


def texts_of(cells: Cells) -> list[str]:
    """Give the cells that are not null, as text."""
    values = cells if isinstance(cells, list) else arrow.python_values(arrow.simplified(cells))
    return [as_text(value) for value in map(plain_value, values) if value is not None]


def _usable(header: list[str], path: Path) -> list[str]:
    uses = Counter(map(fold, header))
    names = [name for name in header if name and uses[fold(name)] == 1]
    if not names:
        raise DataError(f"{path} has no usable header. Give the columns with --names a,b,c.")
    return names


def _looks_like_a_header(header: list[str], path: Path, options: InputKeys) -> bool:
    """Say whether the row is plainly unlike the rows below it."""
    if any(name and (_is_figure(name) or fold(name) in _NO_ANSWER) for name in header):
        return False
    names = _usable(header, path)
    try:
        below = _first_cells(names, path, options)
    except DataError:  # its message could quote the row
        return False
    if any(fold(name) in map(fold, cells) for name, cells in below.items()):
        return False
    if any(_nearly_all(list(map(_is_figure, cells))) for cells in below.values()):
        return True
    if len(names) == 1 or not all(map(_is_identifier, names)):
        return False
    has_other_style = any(
        _nearly_all([not _is_identifier(cell) for cell in cells]) for cells in below.values()
    )
    return _is_first_row(header, path, options) and (has_other_style or not any(below.values()))


def _first_cells(names: list[str], path: Path, options: InputKeys) -> dict[str, list[str]]:
    """Give each column's first cells that hold an answer."""
    below: dict[str, list[str]] = {name: [] for name in names}
    for batch in islice(files.read([path], names, options, careful=True, notes=[]), 1):
        for name, cells in batch.cells.items():
            texts = texts_of(cells[:_ROWS_COMPARED])
            below[name] = [text.strip() for text in texts if fold(text) not in _NO_ANSWER]
    return below


def _is_first_row(header: list[str], path: Path, options: InputKeys) -> bool:
    """Say whether the header is the very first row: if so, skipping a line changes it."""
    try:
        later = files.header_of(path, options.model_copy(update={"skip": options.skip + 1}))
    except DataError:
        return True
    return [name.strip() for name in later] != header


def _lone_name(path: Path, options: InputKeys) -> list[str]:
    """Read the header of a file of one column, in which a later record holds a separator."""
    if files.reader_for(path, options) is delimited:
        with text_files.text_file(path, options.encoding, has_header=True).open_text() as file:
            line = text_files.mended(next(islice(file, options.skip, None))).strip()
        if line and not line.lower().startswith("sep="):
            return next(csv.reader([line]))
    raise DataError(f"The first row of {path} is not a header. Pass over it with --skip.")


def _is_figure(text: str) -> bool:
    """Say whether text is a number, a date, or something like "90+"."""
    has_only_digits = any(map(str.isdigit, text)) and not any(map(str.isalpha, text))
    is_date = any(map(str.isdigit, text)) and bool(dates.spans(fold(text), None))
    return has_only_digits or is_date or bool(notation.numbers(fold(text)))


def _is_identifier(text: str) -> bool:
    """Say whether text is written as programs name columns."""
    return (text[:1].islower() or "_" in text) and "@" not in text


def _nearly_all(truths: list[bool]) -> bool:
    return bool(truths) and sum(truths) >= 0.9 * len(truths)


def _caution(source: str) -> None:
    output.warn(f"{source} Before you publish the spec, check that no name is part of a record.")


def _doubtful(path: Path) -> DataError:
    return DataError(
        f"The first line of {path} may be a person's record and not a header, so nothing was "
        "drafted. If it is the header, add --header. If there is none, give the columns with "
        "--names a,b,c, and for records of fixed width --widths 4,5,2. Pass over a title with "
        "--skip."
    )
