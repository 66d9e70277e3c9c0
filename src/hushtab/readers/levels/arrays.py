"""Finding the level (category) of every cell in an array, quickly.

The result is the same as matching the cells one at a time.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.readers.formats.batch import Cells
from hushtab.readers.levels.matching import BLANK, Matcher
from hushtab.readers.levels.recall import LevelCache
from hushtab.spec.columns import calendar
from hushtab.spec.columns.kinds import Bands, Dates, WholeNumbers
from hushtab.support.arrow import is_text, python_values, simplified

_SMALL_RANGE = 4096
_MANY_LEVELS = 20_000
# Text that Arrow reads just as a Matcher does, by the decimal mark in force.
_PLAIN_NUMBER = {".": r"^-?[0-9]{1,15}(\.[0-9]{1,20})?$", ",": r"^-?[0-9]{1,15}$"}


def levels(matcher: Matcher, cells: Cells) -> tuple[np.ndarray, np.ndarray | None]:
    """Return (levels, index): cell i has levels[index[i]], or levels[i] if there is no index."""
    if isinstance(cells, list):
        return np.fromiter(map(matcher.level, cells), np.int32, len(cells)), None
    cells = simplified(cells)
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _through_dictionary(matcher, cells)
    if pa.types.is_signed_integer(kind) and len(cells) and not cells.null_count:
        numbers = cells.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        low = 0 if low > 0 and high < _SMALL_RANGE else low
        if high - low < min(_SMALL_RANGE, len(cells)):
            # Only a short cut: each number is matched just as it would be on the paths below.
            found = _of_values(matcher, pa.array(range(low, high + 1), pa.int64()))
            return found, np.subtract(numbers, low, dtype=np.int64) if low else numbers
    if _is_direct(matcher, kind) or pa.types.is_nested(kind):
        return _of_values(matcher, cells), None
    return _through_dictionary(matcher, cells.dictionary_encode())


def numbers(matcher: Matcher, cells: Cells) -> np.ndarray:
    """Parse every cell as a number, or NaN, just as the matcher would one at a time."""
    if isinstance(cells, list):
        return np.fromiter(map(matcher.number, cells), float, len(cells))
    cells = simplified(cells)
    if _is_direct(matcher, cells.type):
        return _floats(cells)
    if pa.types.is_nested(cells.type):
        return np.full(len(cells), np.nan)
    cells = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    values = simplified(cells.dictionary)
    found = np.empty(len(values))
    plain = _plain_numbers(matcher, values)
    found[plain] = _floats(values.filter(plain)) if plain.any() else ()
    found[~plain] = numbers(matcher, python_values(values.filter(~plain)))
    return np.append(found, np.nan)[cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()]


def _plain_numbers(matcher: Matcher, values: pa.Array) -> np.ndarray:
    """Mark the text that is a plain number, in a column of numbers."""
    if not is_text(values.type) or not isinstance(matcher.kind, WholeNumbers | Bands):
        return np.zeros(len(values), bool)
    return _mask(pc.match_substring_regex(values, _PLAIN_NUMBER[matcher.decimal]))


def _floats(values: pa.Array) -> np.ndarray:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _through_dictionary(
    matcher: Matcher, cells: pa.DictionaryArray
) -> tuple[np.ndarray, np.ndarray]:
    found = np.append(_of_distinct(matcher, simplified(cells.dictionary)), matcher.level(None))
    index = cells.indices
    if index.null_count:
        index = index.cast(pa.int64()).fill_null(len(found) - 1)
    return found, index.to_numpy()


def _of_distinct(matcher: Matcher, values: pa.Array) -> np.ndarray:
    kind = values.type
    size = matcher.column.size
    if size < _MANY_LEVELS or not (is_text(kind) or pa.types.is_integer(kind)):
        return _of_values(matcher, values)
    if kind not in matcher.recalls:
        matcher.recalls[kind] = LevelCache(partial(_of_values, matcher), kind, 2 * size)
    return matcher.recalls[kind].levels(values)


def _is_direct(matcher: Matcher, kind: pa.DataType) -> bool:
    if isinstance(matcher.kind, Dates):
        return pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return numeric and isinstance(matcher.kind, WholeNumbers | Bands)


def _of_values(matcher: Matcher, values: pa.Array) -> np.ndarray:
    kind = matcher.kind
    if isinstance(kind, Dates) and _is_direct(matcher, values.type):
        parts = (part(values).fill_null(1).to_numpy() for part in (pc.year, pc.month, pc.day))
        return np.where(_mask(values.is_null()), BLANK, kind.of_days(calendar.days_of(*parts)))
    if _is_direct(matcher, values.type):
        return _of_numbers(matcher, values)
    found = np.empty(len(values), np.int32)
    plain = _plain_numbers(matcher, values)
    if plain.any():
        found[plain] = _of_numbers(matcher, values.filter(plain))
    found[~plain] = [matcher.level(cell) for cell in python_values(values.filter(~plain))]
    return found


def _of_numbers(matcher: Matcher, values: pa.Array) -> np.ndarray:
    assert isinstance(matcher.kind, WholeNumbers | Bands)
    floats = _floats(values)
    found = matcher.kind.of_numbers(floats)
    found[np.isnan(floats) | np.isin(floats, matcher.missing_numbers)] = BLANK
    return found


def _mask(truths: pa.Array) -> np.ndarray:
    return truths.fill_null(False).to_numpy(zero_copy_only=False, writable=True)
