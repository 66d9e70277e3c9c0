"""Records of fixed width: one a line, cut as the spec's `widths` or a DDI codebook says."""

from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hushtab.errors import DataError
from hushtab.readers.formats import total_marks
from hushtab.readers.formats.batch import Batch, Fault, Finding, batch_rows, locate
from hushtab.readers.formats.codebooks import CodebookVariable, variables_in
from hushtab.readers.formats.text import text_files
from hushtab.spec.schema import InputKeys

_LINES_IN_A_BATCH = 20_000
_LONE_RETURN = Fault("had a carriage return within the line, left out. End lines with line feeds")


def header_of(path: Path, options: InputKeys) -> list[str]:
    """Give the names of the columns."""
    return [variable.name for variable in _layout(path, options)[0]]


def read(path: Path, fields: list[str], options: InputKeys) -> tuple[str, Iterator[Batch]]:
    """Say how the file is read, and give its rows in batches."""
    variables, skipped = _layout(path, options)
    where = "[input] names" if options.names else options.dictionary or str(path)
    positions = locate(fields, [variable.name for variable in variables], where)
    chosen = {field: variables[at] for field, at in zip(fields, positions, strict=True)}
    return "text of fixed width", _batches(_file(path, options), variables, chosen, skipped)


def _file(path: Path, options: InputKeys) -> text_files.TextFile:
    return text_files.text_file(path, options.encoding, has_header=False)


def _layout(path: Path, options: InputKeys) -> tuple[list[CodebookVariable], int]:
    """Give the columns, and the number of lines before the records."""
    if options.widths is None:
        codebook = path.parent / (options.dictionary or "")
        variables = [variable for variable in variables_in(codebook) if variable.place is not None]
        if not variables:
            raise DataError(f"{codebook} gives no positions. Remove dictionary, or give widths.")
        return variables, options.skip
    places = [range(*ends) for ends in pairwise([0, *accumulate(options.widths)])]
    if options.names is not None:
        return list(map(CodebookVariable, options.names, places)), options.skip
    with _file(path, options).open_text(newline="\n") as file:
        line = text_files.mended(next(islice(file, options.skip, None), ""))
    return [
        CodebookVariable(line[at.start : at.stop].strip(), at) for at in places
    ], options.skip + 1


def _batches(
    file: text_files.TextFile,
    variables: list[CodebookVariable],
    chosen: dict[str, CodebookVariable],
    skipped: int,
) -> Iterator[Batch]:
    last_start = max(variable.place.start for variable in chosen.values() if variable.place)
    header = [variable.name for variable in variables]
    step = min(batch_rows(len(chosen)), _LINES_IN_A_BATCH)
    with file.open_text(newline="\n") as text:
        numbered = islice(enumerate(text, 1), skipped, None)
        while block := list(islice(numbered, step)):
            records, findings = [], []
            for number, line in block:
                line = line.rstrip("\r\n")
                if "\r" in line:
                    findings.append(Finding(_LONE_RETURN, f"{file.path}, line {number}"))
                elif line.strip(" \t\x1a"):
                    records.append(text_files.mended(line))
            lines = pa.array(records, pa.large_string())
            short = pc.sum(pc.less_equal(pc.utf8_length(lines), last_start)).as_py() or 0
            cells = {field: _cut(lines, column) for field, column in chosen.items()}
            unread = []
            if total_marks.has_letters("".join(records)):
                unread = [
                    (column.name, _cut(lines, column))
                    for column in variables
                    if column not in chosen.values()
                ]
            yield Batch(
                cells,
                short_rows=short,
                findings=findings,
                header=header,
                unread=unread,
                known_points=[field for field, variable in chosen.items() if variable.decimals],
            )


def _cut(lines: pa.Array, variable: CodebookVariable) -> pa.Array:
    """Give one column's cells, with any decimal point that the codebook implies."""
    assert variable.place is not None
    cells = pc.utf8_slice_codeunits(lines, variable.place.start, variable.place.stop)
    cells = pc.utf8_trim(cells, " ")
    if not (places := variable.decimals):
        return cells
    padded = pc.replace_substring_regex(cells, r"^(-?)([0-9]+)$", rf"\1{'0' * places}\2")
    return pc.replace_substring_regex(padded, rf"^(-?[0-9]+)([0-9]{{{places}}})$", r"\1.\2")
