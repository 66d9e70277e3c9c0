"""Lengths of time, as numbers of a unit that the spec names."""

import datetime
import re
from typing import Any

import numpy as np
import pyarrow as pa

from hushtab.readers.formats.batch import Cells
from hushtab.readers.spellings.conventions import Clue
from hushtab.spec.columns.calendar import SECONDS_IN
from hushtab.support import arrow

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
# As pandas, Python and PostgreSQL print them, the days and the time each have their own sign.
_CLOCK = re.compile(
    r"(?:(?P<days>[+-]?[0-9]{1,9}) days?,? ?)?"
    rf"(?:(?P<sign>[+-]?)(?P<hours>[0-9]{{1,9}}):(?P<minutes>[0-5][0-9])(?::(?P<seconds>{_NUMBER}))?)?"
)
_ISO = re.compile(
    rf"(?P<sign>-?)p(?:(?P<days>{_NUMBER})d)?"
    rf"(?:t(?:(?P<hours>{_NUMBER})h)?(?:(?P<minutes>{_NUMBER})m)?(?:(?P<seconds>{_NUMBER})s)?)?"
)
_DAYS_IN_A_MONTH = 30  # as databases reckon an interval
_TYPED = (datetime.timedelta, np.timedelta64, pa.MonthDayNano)


def clue(cells: Cells) -> Clue:
    """Say whether some cells are typed as durations, and whether others are plain numbers."""
    if isinstance(cells, list):
        has_numbers = any(map(_is_number, cells))
        has_durations = any(issubclass(kind, _TYPED) for kind in set(map(type, cells)))
        return Clue(("some unit",) if has_numbers else (), depends=has_durations)
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return Clue(depends=pa.types.is_duration(kind) or pa.types.is_interval(kind))


def _is_number(cell: Any) -> bool:
    return cell.isdigit() if isinstance(cell, str) else type(cell) in (int, float) and cell == cell


def as_numbers(cells: Cells, unit: str) -> Cells:
    """Turn each duration into a number of this unit, and leave every other cell as it is."""
    if not isinstance(cells, list):
        cells = arrow.simplified(cells)
        if pa.types.is_duration(cells.type):
            ticks = np.timedelta64(SECONDS_IN[unit], "s") / np.timedelta64(1, cells.type.unit)
            counts = cells.view(pa.int64()).cast(pa.float64(), safe=False)
            return pa.array(counts.to_numpy(zero_copy_only=False) / ticks)
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return cells
        cells = arrow.python_values(cells)
    return [
        cell if (seconds := _seconds(cell, unit)) is None else seconds / SECONDS_IN[unit]
        for cell in cells
    ]


def _seconds(cell: Any, unit: str) -> float | None:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, np.timedelta64):
        return float(cell.astype("m8[us]") / np.timedelta64(1, "s"))
    if isinstance(cell, pa.MonthDayNano):
        days = cell.months * _DAYS_IN_A_MONTH + cell.days
        return float(days * SECONDS_IN["days"] + cell.nanoseconds / 1e9)
    if isinstance(cell, datetime.time):  # a workbook's h:mm, which is under a day
        cell = cell.isoformat()
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return _of_text(cell.strip().lower(), unit) if isinstance(cell, str) else None


def _of_text(text: str, unit: str) -> float | None:
    found = _CLOCK.fullmatch(text) or _ISO.fullmatch(text)
    if not found or not any(found[part] for part in SECONDS_IN):
        return None
    is_short_clock = found.re is _CLOCK and found["hours"] and not found["seconds"]
    if is_short_clock and unit in ("minutes", "seconds"):
        return None  # 1:30 could be hours and minutes, or minutes and seconds
    days, *time = (float(found[part] or 0) * seconds for part, seconds in SECONDS_IN.items())
    sign = -1 if found["sign"] == "-" else 1
    return days + sign * sum(time) if found.re is _CLOCK else sign * (days + sum(time))
