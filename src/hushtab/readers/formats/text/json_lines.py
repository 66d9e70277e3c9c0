"""JSON Lines: one object a line. A file that holds one array of objects is read too."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from hushtab.errors import DataError, suggestion
from hushtab.readers.formats import total_marks
from hushtab.readers.formats.batch import Batch, Fault, Finding, batch_rows
from hushtab.readers.formats.text import text_files
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import fold

# Objects stay as pairs, so that a repeated key is seen; whole numbers stay text, of any length.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, strict=False)
_folded = lru_cache(maxsize=100_000)(lambda key: fold(text_files.mended(key)))

_NOT_AN_OBJECT = Fault("held no valid JSON object, left out. Write one whole {...} on each line")
_REPEATED_KEY = Fault("had one of the spec's keys twice, left out")

_DEEPEST = 100  # levels of lists and objects; Python's decoder fails on a great many
_BRACKET_OR_TEXT = re.compile(r'[][{}]|"(?:[^"\\]+|\\.)*+"', re.DOTALL)

_Pairs = tuple[tuple[str, Any], ...]


def header_of(path: Path, options: InputKeys) -> list[str]:
    """Give the first record's keys."""
    objects = (pairs for _, pairs in _records(path, options) if pairs is not None)
    return [key for key, _ in next(objects, ())]


def read(path: Path, fields: list[str], options: InputKeys) -> tuple[str, Iterator[Batch]]:
    """Say how the file is read, and give its rows in batches."""
    return "JSON records", _batches(path, fields, options)


def _batches(path: Path, fields: list[str], options: InputKeys) -> Iterator[Batch]:
    records = _records(path, options)
    keys = {name: fold(name) for name in fields}
    wanted = set(keys.values())
    seen: set[str] = set()
    rows_read = 0
    while block := list(islice(records, batch_rows(len(fields)) // 8)):
        rows: list[dict[str, Any]] = []
        findings = []
        marked: dict[int, dict[str, Any]] = {}
        for place, pairs in block:
            if pairs is None:
                findings.append(Finding(_NOT_AN_OBJECT, f"{path}, {place}"))
                continue
            used = [(name, value) for key, value in pairs if (name := _folded(key)) in wanted]
            row = dict(used)
            seen.update(row)
            if len(row) < len(used):
                findings.append(Finding(_REPEATED_KEY, f"{path}, {place}"))
            else:
                if total_marks.has_letters(
                    "".join([cell for _, cell in pairs if type(cell) is str])
                ):
                    marked[len(rows)] = dict(pairs)
                rows.append(row)
        rows_read += len(rows)
        cells = {name: [_cell(row.get(key)) for row in rows] for name, key in keys.items()}
        header = [*dict.fromkeys(key for record in marked.values() for key in record)]
        unread = [
            (text_files.mended(key), [marked.get(at, {}).get(key) for at in range(len(rows))])
            for key in header
            if _folded(key) not in wanted
        ]
        yield Batch(cells, findings=findings, header=header, unread=unread)
    if rows_read and seen != wanted:
        others = {text_files.mended(key) for key in header_of(path, options)} - set(fields)
        findings = [
            Finding(_absent_key(name, others), str(path), rows_read)
            for name in fields
            if keys[name] not in seen
        ]
        yield Batch({name: [] for name in fields}, findings=findings)


def _absent_key(name: str, others: set[str]) -> Fault:
    """Report a key that no record has. A refusal would tell whether one person had the key."""
    return Fault(
        f'had no key "{name}", which no record in the file has.{suggestion(name, others)} It was '
        "read as blank",
        leaves_out=False,
    )


def _cell(value: Any) -> Any:
    return text_files.mended(value) if isinstance(value, str) else value


def _records(path: Path, options: InputKeys) -> Iterator[tuple[str, _Pairs | None]]:
    """Yield each record's place and its pairs, or None for a record that is no object."""
    file = text_files.text_file(path, options.encoding, has_header=False)
    items = _array_in(file)
    if items is not None:
        for number, item in enumerate(items, 1):
            yield f"record {number}", item if isinstance(item, tuple) else None
        return
    with file.open_text() as lines:
        for number, line in enumerate(lines, 1):
            if text := line.strip():
                yield f"line {number}", _object_in(text)


def _decoded(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        return _DECODER.decode(_shallow(text))


def _shallow(text: str) -> str:
    """Put null for whatever is nested too deeply. No level is ever read from so far down."""
    kept = []
    depth = start = 0
    for token in _BRACKET_OR_TEXT.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == _DEEPEST:
                kept += [text[start : token.start()], "null"]
                start = len(text)
        elif token[0] in "]}":
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return "".join([*kept, text[start:]])


def _object_in(line: str) -> _Pairs | None:
    try:
        value = _decoded(line)
    except json.JSONDecodeError:
        return None
    return value if isinstance(value, tuple) else None


def _array_in(file: text_files.TextFile) -> list[Any] | None:
    """Give the items, if the whole file is one array. Only a .json file can be a damaged array."""
    with file.open_text() as lines:
        numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        number, first = next(numbered, (0, ""))
        if not first.lstrip().startswith("["):
            return None
        text = first + lines.read()
    try:
        return list(_decoded(text))
    except json.JSONDecodeError as error:
        cause = f"line {number + error.lineno - 1}: not valid JSON ({error.msg})"
    if {".jsonl", ".ndjson"} & {suffix.lower() for suffix in file.container.inner_name.suffixes}:
        return None
    raise DataError(
        f"{file.path}, {cause}. Mend the array or, if each line is a record, name the file .jsonl."
    )
