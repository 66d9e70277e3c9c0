"""SPSS, Stata and SAS files, with their value labels. Declared missing values read as blank."""

import datetime
import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hushtab.errors import DataError
from hushtab.sources.batch import Batch, batch_rows, locate
from hushtab.spec.schema import InputKeys

_READERS = {".sav": "sav", ".zsav": "sav", ".por": "por", ".dta": "dta", ".xpt": "xport"}
_READERS[".sas7bdat"] = "sas7bdat"
SUFFIXES = tuple(_READERS)

_SPSS_EPOCH, _EPOCH = datetime.date(1582, 10, 14), datetime.date(1960, 1, 1)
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


def header_of(path: Path, options: InputKeys) -> list[str]:
    return _read(path, options, metadataonly=True)[1].column_names


def value_labels(path: Path, options: InputKeys) -> dict[str, dict[Any, str]]:
    """Each column's labelled codes, less those declared missing. These describe no row."""
    extra = {"user_missing": True} if _program(path) == "sav" else {}
    meta = _read(path, options, metadataonly=True, **extra)[1]
    labels = meta.variable_value_labels
    if options.catalog is not None and _program(path) in ("sas7bdat", "xport"):
        formats = _call("sas7bcat", path.parent / options.catalog)[1].value_labels
        formats = {name.rstrip(".0123456789"): found for name, found in formats.items()}
        used = {name: form.rstrip(".0123456789") for name, form in meta.variable_to_label.items()}
        labels = {name: formats[form] for name, form in used.items() if form in formats}

    def is_missing(name: str, code: Any) -> bool:
        if isinstance(code, str) != (meta.readstat_variable_types[name] == "string"):
            return True  # a tagged missing value, such as Stata's .a
        return any(r["lo"] <= code <= r["hi"] for r in meta.missing_ranges.get(name, ()))

    return {
        name: {code: label for code, label in found.items() if not is_missing(name, code)}
        for name, found in labels.items()
    }


def read(
    path: Path, fields: list[str], options: InputKeys, careful: bool
) -> tuple[str, Iterator[Batch]]:
    header = header_of(path, options)
    names = [header[at] for at in locate(fields, header, str(path))]
    labels = value_labels(path, options)
    labelled = {
        field: labels[name] for field, name in zip(fields, names, strict=True) if name in labels
    }

    def batches() -> Iterator[Batch]:
        step = 2 * batch_rows(len(fields))
        for start in count(0, step):
            data, meta = _read(path, options, usecols=names, row_offset=start, row_limit=step)
            cells = [_cells(data[name], name, meta, _program(path)) for name in names]
            yield Batch(dict(zip(fields, cells, strict=True)), value_labels=labelled)
            if len(cells[0]) < step:
                return

    return f"survey file, with value labels for {len(labelled)} of the columns read", batches()


def _cells(values: Any, name: str, meta: Any, program: str) -> list[Any]:
    form = meta.original_variable_types.get(name) or ""
    if meta.readstat_variable_types[name] == "string":
        return list(values)
    convert = _converter(program, form, meta.readstat_variable_types[name])
    return [None if value is None or value != value else convert(value) for value in values]


def _converter(program: str, form: str, storage: str) -> Callable[[float], Any]:
    """Dates are worked out here, because the library fails a whole file on one impossible date."""
    for pattern, epoch, per_day in _DATE_FORMATS[program]:
        if re.match(pattern, form):
            return lambda value: _date(epoch, value // per_day)
    if program == "dta" and re.match("%-?tm", form):
        return lambda value: f"{1960 + value // 12:.0f}-{1 + value % 12:02.0f}"
    return np.float32 if storage == "float" else lambda value: value


def _date(epoch: datetime.date, days: float) -> datetime.date | str:
    try:
        return epoch + datetime.timedelta(days)
    except (OverflowError, ValueError):
        return "(out of range)"


def _program(path: Path) -> str:
    return _READERS[path.suffix.lower()]


def _read(path: Path, options: InputKeys, **keywords: Any) -> tuple[Any, Any]:
    if options.encoding is not None and _program(path) != "por":
        keywords["encoding"] = options.encoding
    return _call(_program(path), path, disable_datetime_conversion=True, **keywords)


def _call(reader: str, path: Path, **keywords: Any) -> tuple[Any, Any]:
    import pyreadstat

    try:
        return getattr(pyreadstat, f"read_{reader}")(str(path), output_format="dict", **keywords)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeDecodeError) as error:
        raise DataError(
            f"{path} cannot be read ({error}). Export it again, or name its text encoding with "
            'encoding = "..." under [input].'
        ) from None
