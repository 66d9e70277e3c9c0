"""JSON Lines: one object a line. A file that holds one array of objects is read too."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hushtab.errors import DataError
from hushtab.sources import text_files
from hushtab.sources.batch import Batch, batch_rows, locate
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import fold

# Objects stay as pairs, so that a repeated key is seen; whole numbers stay text, of any length.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, strict=False)
_folded = lru_cache(maxsize=100_000)(lambda key: fold(text_files.mended(key)))


def header_of(path: Path, options: InputKeys) -> list[str]:
    """The first record's keys."""
    return [key for _, pairs in islice(_records(path, options), 1) for key, _ in pairs]


def read(
    path: Path, fields: list[str], options: InputKeys, careful: bool
) -> tuple[str, Iterator[Batch]]:
    return "JSON records", _batches(path, fields, options)


def _batches(path: Path, fields: list[str], options: InputKeys) -> Iterator[Batch]:
    records, seen = _records(path, options), set[str]()
    wanted = {fold(name) for name in fields}
    while block := list(islice(records, batch_rows(len(fields)) // 8)):
        rows = []
        for place, pairs in block:
            used = [(name, value) for key, value in pairs if (name := _folded(key)) in wanted]
            rows.append(dict(used))
            if len(rows[-1]) < len(used):
                names = [name for name, _ in used]
                locate([max(names, key=names.count)], [key for key, _ in pairs], f"{path}, {place}")
            seen.update(rows[-1])
        keys = {name: fold(name) for name in fields}
        yield Batch({name: [_cell(row.get(key)) for row in rows] for name, key in keys.items()})
    if seen != wanted and (first := header_of(path, options)):
        locate(fields, [*seen, *(key for key in first if _folded(key) not in seen)], str(path))


def _cell(value: Any) -> Any:
    return text_files.mended(value) if isinstance(value, str) else value


def _records(path: Path, options: InputKeys) -> Iterator[tuple[str, tuple[Any, ...]]]:
    with text_files.open_text(path, text_files.encoding_of(path, options.encoding)) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        first = list(islice(lines, 1))
        if first and first[0][1].lstrip().startswith("["):
            items = _parsed(first[0][1] + file.read(), path, first[0][0])
            values = ((f"record {number}", item) for number, item in enumerate(items, 1))
        else:
            values = (
                (f"line {n}", _parsed(line.strip(), path, n)) for n, line in chain(first, lines)
            )
        for place, value in values:
            if not isinstance(value, tuple):
                raise DataError(
                    f"{path}, {place}: this is not an object. Write each row as {{...}}."
                )
            yield place, value


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {line + error.lineno - 1}: not valid JSON ({error.msg}). Write one "
            "whole object on each line."
        ) from None
    except RecursionError:
        raise DataError(f"{path}, line {line}: nested too deeply. Flatten the record.") from None
