"""SPSS, Stata and SAS files, with their value labels.

A missing value reads as blank, and its code goes beside it, in case the spec lists that as a level.
"""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from hushtab.errors import DataError
from hushtab.readers.formats import total_marks
from hushtab.readers.formats.batch import Batch, Cells, Missing, batch_rows, locate
from hushtab.readers.formats.packages import survey_text
from hushtab.readers.formats.packages.survey_dates import DateFormat, date_format
from hushtab.spec.schema import InputKeys

# None of these reaches past a first line, where a text file would have somebody's record.
FIRST_BYTES = {
    "sav": rb"\$FL[23]",
    "por": rb"[^\r\n]{0,60}SPSS PORT FILE",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "xport": rb"HEADER RECORD\*{7}LIB|\*\*COMPRESSED\*\*",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
}
FIRST_BYTES_LENGTH = 80
_READERS = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".xpt": "xport",
    ".sas7bdat": "sas7bdat",
}
SUFFIXES = tuple(_READERS)
_NUMBER_TYPES = {"float": pa.float32(), "double": pa.float64()}

_WITH_MISSING_CODES = ("sav", "dta", "sas7bdat")  # for the others, the library gives only blanks
_SYSTEM_MISSING = "."


class _UndecodableError(DataError):
    """The library met bytes that it cannot turn into text."""


class _PackageFile:
    """One file and its header. Columns go by the library's names, which are not yet decoded."""

    def __init__(self, path: Path, options: InputKeys) -> None:
        self._path = path
        self._options = options
        self._program = _program_of(path)
        # A portable file has its own table of characters, which the library always applies.
        self._undecoded = {} if self._program == "por" else {"encoding": survey_text.EVERY_BYTE}
        self._meta = self._read(metadataonly=True, **self._undecoded)[1]
        self._decoder = survey_text.Decoder(
            survey_text.known_encoding(options.encoding or self._declared_encoding(), path),
            cuts_characters=self._program in ("sav", "sas7bdat"),
        )
        self.names: list[str] = self._meta.column_names
        self.header = [self._text(name) for name in self.names]

    def labels(self) -> dict[str, dict[Any, str]]:
        """Give each column's labelled codes, with those that are missing values."""
        found = self._meta.variable_value_labels
        if self._options.catalog is not None and self._program in ("sas7bdat", "xport"):
            found = self._catalog_labels(self._path.parent / self._options.catalog)
        return {
            name: {
                self._code(name, self._text(code)): self._text(by_code[code]) for code in by_code
            }
            for name, by_code in found.items()
            if name in self._meta.readstat_variable_types
        }

    def may_mark_totals(self, name: str, labels: dict[str, Any]) -> bool:
        """Say whether a column holds text, or has a value label that says Total."""
        return self._is_text(name) or any(map(total_marks.is_mark, labels.get(name, {}).values()))

    def batch(
        self,
        names: dict[str, str],
        others: list[str],
        labels: dict[str, Any],
        start: int,
        rows: int,
    ) -> Batch:
        """Give some rows. `names` has each field's column, and `labels` each column's labels.

        `others` are read only to find totals.
        """
        columns = self._columns(list(dict.fromkeys(names.values())) + others, start, rows)
        unread = [
            (
                self._text(name),
                [labels.get(name, {}).get(value, value) for value in columns.pop(name)],
            )
            for name in others
        ]
        cells, valid, missing, as_dates = {}, {}, {}, {}
        for field, name in names.items():
            values = columns[name]
            codes = self._missing_codes(name, values)
            by_code = labels.get(name, {})
            missing[field] = Missing(
                codes, {c: by_code[c] for c in by_code if self.is_missing(name, c)}
            )
            valid[field] = {
                code: by_code[code] for code in by_code if code not in missing[field].labels
            }
            values = [None if at in codes else value for at, value in enumerate(values)]
            cells[field] = self._typed(name, values)
            if (dates := self._date_format(name)) and not dates.is_whole:
                as_dates[field] = dates.read
        undecodable = sum(
            column.count(None) for name, column in columns.items() if self._is_text(name)
        )
        return Batch(
            cells,
            ".",
            valid,
            undecodable=undecodable,
            missing=missing,
            as_dates=as_dates,
            header=self.header,
            unread=unread,
            floats_by_format=self._program != "dta",
        )

    def is_missing(self, name: str, code: Any) -> bool:
        """Say whether the file declares that a code is a missing value."""
        if isinstance(code, str) != self._is_text(name):
            return True  # a tagged missing value, such as Stata's .a
        ranges = self._meta.missing_ranges.get(name, ())
        return any(self._text(span["lo"]) <= code <= self._text(span["hi"]) for span in ranges)

    def _missing_codes(self, name: str, values: list[Any]) -> dict[int, Any]:
        found = {value for value in set(values) - {None} if self.is_missing(name, value)}
        return {at: value for at, value in enumerate(values) if value in found} if found else {}

    def _code(self, name: str, value: Any) -> Any:
        """Spell a missing number as its package does: . or .a or .A."""
        if self._is_text(name):
            return value
        if isinstance(value, str):
            return f".{value.lstrip('.')}"
        return _SYSTEM_MISSING if value is None or value != value else value

    def _columns(self, names: list[str], start: int, rows: int) -> dict[str, list[Any]]:
        try:
            data = self._rows(names, start, rows, **self._undecoded)
            return {name: self._decoded(name, data[name]) for name in names}
        except _UndecodableError:
            return {name: self._by_halves(name, start, rows) for name in names}

    def _by_halves(self, name: str, start: int, rows: int) -> list[Any]:
        """Read a column by bisection, to isolate the cells that fail even as Latin-1.

        Only Stata's long strings do that.
        """
        try:
            return self._decoded(name, self._rows([name], start, rows, **self._undecoded)[name])
        except _UndecodableError:
            if rows == 1:
                return self._lone_cell(name, start)
        half = rows // 2
        return self._by_halves(name, start, half) + self._by_halves(name, start + half, rows - half)

    def _lone_cell(self, name: str, row: int) -> list[Any]:
        try:  # sound text may just have outgrown the library's buffer as Latin-1
            (cells,) = self._rows([self._text(name)], row, 1).values()
        except (_UndecodableError, ValueError):
            return [None]
        return list(cells)

    def _decoded(self, name: str, values: Any) -> list[Any]:
        """Give a column's values. In a column of text, None stands for bytes that are not text."""
        if not self._is_text(name):
            return [x if type(x) is float and x == x else self._code(name, x) for x in values]
        texts = [value if isinstance(value, str) else "" for value in values]
        # Stata's strL columns have no width, and the library always decodes them as UTF-8.
        is_strl = self._program == "dta" and not self._meta.variable_storage_width[name]
        if is_strl or not self._undecoded:
            return texts
        decoded = {text: self._decoder.cell(text) for text in set(texts)}
        return [decoded[text] for text in texts]

    def _typed(self, name: str, values: list[Any]) -> Cells:
        if self._is_text(name):
            return values
        if (dates := self._date_format(name)) and dates.is_whole:
            return [None if value is None else dates.read(value, "day") for value in values]
        storage = self._meta.readstat_variable_types[name]
        return pa.array(values, _NUMBER_TYPES.get(storage, pa.int64()))

    def _date_format(self, name: str) -> DateFormat | None:
        """Find a column's date format. We convert dates, as the library fails on one bad date."""
        form = self._meta.original_variable_types.get(name) or ""
        return None if self._is_text(name) else date_format(self._program, form)

    def _catalog_labels(self, catalog: Path) -> dict[str, dict[Any, str]]:
        formats = _call("sas7bcat", catalog, **self._undecoded)[1].value_labels
        formats = {_format_name(name): found for name, found in formats.items()}
        named = self._meta.variable_to_label.items()
        return {name: found for name, form in named if (found := formats.get(_format_name(form)))}

    def _declared_encoding(self) -> str:
        if self._program == "dta":
            return survey_text.stata_encoding(self._path)
        if self._program == "sav":
            return survey_text.spss_encoding(self._path)
        if self._program == "sas7bdat":
            try:
                return self._read(metadataonly=True)[1].file_encoding or "utf-8"
            except _UndecodableError:  # of a name or a label
                return survey_text.sas_encoding(self._path)
        return "utf-8"

    def _is_text(self, name: str) -> bool:
        return self._meta.readstat_variable_types[name] == "string"

    def _text(self, value: Any) -> Any:
        """Give a name, code or label from the header, decoded if it is text."""
        return self._decoder.name(value) if self._undecoded and isinstance(value, str) else value

    def _rows(self, names: list[str], start: int, rows: int, **keywords: Any) -> dict[str, Any]:
        return self._read(usecols=names, row_offset=start, row_limit=rows, **keywords)[0]

    def _read(self, **keywords: Any) -> tuple[Any, Any]:
        if self._program in _WITH_MISSING_CODES:
            keywords["user_missing"] = True
        return _call(self._program, self._path, disable_datetime_conversion=True, **keywords)


def header_of(path: Path, options: InputKeys) -> list[str]:
    """Give the names of the file's columns."""
    return _PackageFile(path, options).header


def value_labels(path: Path, options: InputKeys) -> dict[str, dict[Any, str]]:
    """Give each column's labelled codes. They may come from the rows, so they are private."""
    survey = _PackageFile(path, options)
    titles = dict(zip(survey.names, survey.header, strict=True))
    return {
        titles[name]: {code: by_code[code] for code in by_code if not survey.is_missing(name, code)}
        for name, by_code in survey.labels().items()
    }


def read(path: Path, fields: list[str], options: InputKeys) -> tuple[str, Iterator[Batch]]:
    """Say how the file is read, and give its rows in batches."""
    survey = _PackageFile(path, options)
    positions = locate(fields, survey.header, str(path))
    names = {field: survey.names[at] for field, at in zip(fields, positions, strict=True)}
    labels = survey.labels()
    labelled = sum(name in labels for name in names.values())
    unread = (
        []
        if options.totals is False
        else [name for name in survey.names if name not in names.values()]
    )
    others = [name for name in unread if survey.may_mark_totals(name, labels)]

    def batches() -> Iterator[Batch]:
        step = 2 * batch_rows(len(fields) + len(others))
        for start in count(0, step):
            yield (batch := survey.batch(names, others, labels, start, step))
            if len(batch.cells[fields[0]]) < step:
                return

    return f"survey file, with value labels for {labelled} of the columns read", batches()


def _program_of(path: Path) -> str:
    """Name the library's reader, by the file's first bytes or else its suffix."""
    with path.open("rb") as file:
        start = file.read(FIRST_BYTES_LENGTH)
    if start.startswith(b"**COMPRESSED**"):
        raise DataError(f"{path} is a SAS CPORT file, which only SAS reads. Export it as XPORT.")
    found = (program for program, mark in FIRST_BYTES.items() if re.match(mark, start))
    return next(found, None) or _READERS[path.suffix.lower()]


def _format_name(form: str) -> str:
    return form.rstrip(".0123456789").upper()


def _call(reader: str, path: Path, **keywords: Any) -> tuple[Any, Any]:
    import pyreadstat

    try:
        return getattr(pyreadstat, f"read_{reader}")(str(path), output_format="dict", **keywords)
    except UnicodeDecodeError:
        raise _UndecodableError(f"{path} cannot be read: its header is not text.") from None
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        kind = _UndecodableError if "convert string" in str(error) else DataError
        raise kind(f"{path} cannot be read ({error}). Export it again.") from None
