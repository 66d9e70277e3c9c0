"""SPSS, Stata and SAS files, with their value labels. Declared missing values read as blank."""

import datetime
import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from hushtab.errors import DataError
from hushtab.sources.formats import survey_text
from hushtab.sources.formats.batch import Batch, Cells, batch_rows, locate
from hushtab.spec.schema import InputKeys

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

_SPSS_EPOCH = datetime.date(1582, 10, 14)
_EPOCH = datetime.date(1960, 1, 1)
_SAS_DAYS = r"(DATE|[YMD]{4,6}[BCDNPS]?|MONYY|YYMON|WEEKDAT.|WORDDAT.|JULIAN|(E|B|IS)8601DA)[\d.]*$"
_SPSS_DATES = [(r"([AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR)", _SPSS_EPOCH, 86_400)]
_SAS_DATES = [(r"(DATETIME|DATEAMPM|(E|B|IS)8601DT)", _EPOCH, 86_400), (_SAS_DAYS, _EPOCH, 1)]
# For each program: a display format, the day it counts from, and its units in a day.
_DATE_FORMATS = {
    "sav": _SPSS_DATES,
    "por": _SPSS_DATES,
    "dta": [(r"%-?t?d", _EPOCH, 1), (r"%-?t[cC]", _EPOCH, 86_400_000)],
    "xport": _SAS_DATES,
    "sas7bdat": _SAS_DATES,
}


class _UndecodableError(DataError):
    """The library met bytes that it cannot turn into text."""


class _Survey:
    """One file and its header. Columns go by the library's names, which are not yet decoded."""

    def __init__(self, path: Path, options: InputKeys) -> None:
        self._path = path
        self._options = options
        self._program = _READERS[path.suffix.lower()]
        # A portable file has its own table of characters, which the library always applies.
        self._undecoded = {} if self._program == "por" else {"encoding": survey_text.EVERY_BYTE}
        extra = {"user_missing": True} if self._program == "sav" else {}
        self._meta = self._read(metadataonly=True, **self._undecoded, **extra)[1]
        self._decoder = survey_text.Decoder(
            survey_text.known_encoding(options.encoding or self._declared_encoding(), path),
            cuts_characters=self._program in ("sav", "sas7bdat"),
        )
        self.names: list[str] = self._meta.column_names
        self.header = [self._text(name) for name in self.names]

    def labels(self) -> dict[str, dict[Any, str]]:
        """Give each column's labelled codes, less those declared missing."""
        if self._options.catalog is not None and self._program in ("sas7bdat", "xport"):
            return self._catalog_labels(self._path.parent / self._options.catalog)
        return {
            name: {
                self._text(code): self._text(label)
                for code, label in found.items()
                if not self._is_missing(name, code)
            }
            for name, found in self._meta.variable_value_labels.items()
        }

    def columns(self, names: list[str], start: int, rows: int) -> tuple[list[Cells], int]:
        """Give some rows of these columns, and how many cells were not text and so are blank."""
        try:
            data = self._rows(names, start, rows, **self._undecoded)
            columns = [self._decoded(name, data[name]) for name in names]
        except _UndecodableError:
            columns = [self._by_halves(name, start, rows) for name in names]
        undecodable = sum(
            column.count(None)
            for name, column in zip(names, columns, strict=True)
            if self._is_text(name)
        )
        return list(map(self._typed, names, columns)), undecodable

    def _by_halves(self, name: str, start: int, rows: int) -> list[Any]:
        """Close in on each cell that the library fails on even in Latin-1: Stata's long text."""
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
            return [None if value != value else value for value in values]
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
        to_date = _date_converter(self._program, self._meta.original_variable_types.get(name) or "")
        if to_date is not None:
            return [None if value is None else to_date(value) for value in values]
        storage = self._meta.readstat_variable_types[name]
        return pa.array(values, _NUMBER_TYPES.get(storage, pa.int64()))

    def _catalog_labels(self, catalog: Path) -> dict[str, dict[Any, str]]:
        formats = _call("sas7bcat", catalog)[1].value_labels
        formats = {name.rstrip(".0123456789"): found for name, found in formats.items()}
        return {
            name: {code: label for code, label in found.items() if not self._is_missing(name, code)}
            for name, form in self._meta.variable_to_label.items()
            if (found := formats.get(self._text(form).rstrip(".0123456789")))
        }

    def _declared_encoding(self) -> str:
        if self._program == "dta":
            return survey_text.stata_encoding(self._path)
        if self._program == "sav":
            return survey_text.spss_encoding(self._path)
        if self._program == "sas7bdat":
            return self._read(metadataonly=True)[1].file_encoding or "utf-8"
        return "utf-8"

    def _is_missing(self, name: str, code: Any) -> bool:
        if isinstance(code, str) != self._is_text(name):
            return True  # a tagged missing value, such as Stata's .a
        return any(r["lo"] <= code <= r["hi"] for r in self._meta.missing_ranges.get(name, ()))

    def _is_text(self, name: str) -> bool:
        return self._meta.readstat_variable_types[name] == "string"

    def _text(self, value: Any) -> Any:
        """Give a name, code or label from the header, decoded if it is text."""
        return self._decoder.name(value) if self._undecoded and isinstance(value, str) else value

    def _rows(self, names: list[str], start: int, rows: int, **keywords: Any) -> dict[str, Any]:
        return self._read(usecols=names, row_offset=start, row_limit=rows, **keywords)[0]

    def _read(self, **keywords: Any) -> tuple[Any, Any]:
        return _call(self._program, self._path, disable_datetime_conversion=True, **keywords)


def header_of(path: Path, options: InputKeys) -> list[str]:
    """Give the names of the file's columns."""
    return _Survey(path, options).header


def value_labels(path: Path, options: InputKeys) -> dict[str, dict[Any, str]]:
    """Give each column's labelled codes. They may come from the rows, so they are private."""
    survey = _Survey(path, options)
    titles = dict(zip(survey.names, survey.header, strict=True))
    return {titles[name]: labels for name, labels in survey.labels().items()}


def read(path: Path, fields: list[str], options: InputKeys) -> tuple[str, Iterator[Batch]]:
    """Say how the file is read, and give its rows in batches."""
    survey = _Survey(path, options)
    names = [survey.names[at] for at in locate(fields, survey.header, str(path))]
    labels = survey.labels()
    labelled = {
        field: labels[name] for field, name in zip(fields, names, strict=True) if name in labels
    }

    def batches() -> Iterator[Batch]:
        step = 2 * batch_rows(len(fields))
        for start in count(0, step):
            columns, undecodable = survey.columns(names, start, step)
            cells = dict(zip(fields, columns, strict=True))
            yield Batch(cells, value_labels=labelled, undecodable=undecodable)
            if len(columns[0]) < step:
                return

    return f"survey file, with value labels for {len(labelled)} of the columns read", batches()


def _date_converter(program: str, form: str) -> Callable[[float], Any] | None:
    """Give a format's converter to dates, if any. The library fails a file on one bad date."""
    for pattern, epoch, per_day in _DATE_FORMATS[program]:
        if re.match(pattern, form):
            return lambda value: _date(epoch, value // per_day)
    if program == "dta" and re.match("%-?tm", form):
        return lambda value: f"{1960 + value // 12:.0f}-{1 + value % 12:02.0f}"
    return None


def _date(epoch: datetime.date, days: float) -> datetime.date | str:
    try:
        return epoch + datetime.timedelta(days)
    except (OverflowError, ValueError):
        return "(out of range)"


def _call(reader: str, path: Path, **keywords: Any) -> tuple[Any, Any]:
    import pyreadstat

    try:
        return getattr(pyreadstat, f"read_{reader}")(str(path), output_format="dict", **keywords)
    except UnicodeDecodeError:
        raise _UndecodableError(f"{path} cannot be read: its header is not text.") from None
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        kind = _UndecodableError if "convert string" in str(error) else DataError
        raise kind(f"{path} cannot be read ({error}). Export it again.") from None
