"""Matching a whole array of cells quickly. The result equals Matcher.level on each cell."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.sources.formats.batch import Cells
from hushtab.sources.levels.matching import BLANK, Matcher
from hushtab.sources.levels.recall import Recall
from hushtab.spec.columns.kinds import Bands, Dates, WholeNumbers
from hushtab.support.arrow import is_text, python_values, simplified

_SMALL_RANGE = 4096
_MANY_LEVELS = 20_000
# Text that needs no guess, by the decimal mark in force and whether the spec declared it.
_PLAIN_NUMBER = {
    (".", True): r"^-?[0-9]{1,15}(\.[0-9]{1,20})?$",
    (".", False): r"^-?[0-9]{1,15}(\.([0-9]{1,2}|[0-9]{4,20}))?$",
    (",", True): r"^-?[0-9]{1,15}$",
    (",", False): r"^-?[0-9]{1,15}$",
}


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
        matcher.recalls[kind] = Recall(partial(_of_values, matcher), kind, 2 * size)
    return matcher.recalls[kind].levels(values)


def _is_direct(matcher: Matcher, kind: pa.DataType) -> bool:
    if isinstance(matcher.kind, Dates):
        return pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return numeric and isinstance(matcher.kind, WholeNumbers | Bands)


def _of_values(matcher: Matcher, values: pa.Array) -> np.ndarray:
    kind = matcher.kind
    if isinstance(kind, Dates) and _is_direct(matcher, values.type):
        years, months = (part(values).fill_null(0).to_numpy() for part in (pc.year, pc.month))
        return np.where(_mask(values.is_null()), BLANK, kind.of_months(years, months))
    if _is_direct(matcher, values.type):
        return _of_numbers(matcher, values)
    found = np.empty(len(values), np.int32)
    plain = np.zeros(len(values), bool)
    if is_text(values.type) and isinstance(kind, WholeNumbers | Bands):
        plain = _mask(
            pc.match_substring_regex(values, _PLAIN_NUMBER[matcher.decimal, matcher.declared])
        )
        found[plain] = _of_numbers(matcher, values.filter(plain))
    found[~plain] = [matcher.level(cell) for cell in python_values(values.filter(~plain))]
    return found


def _of_numbers(matcher: Matcher, values: pa.Array) -> np.ndarray:
    assert isinstance(matcher.kind, WholeNumbers | Bands)
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    found = matcher.kind.of_numbers(numbers)
    found[np.isnan(numbers) | np.isin(numbers, matcher.missing_numbers)] = BLANK
    return found


def _mask(truths: pa.Array) -> np.ndarray:
    return truths.fill_null(False).to_numpy(zero_copy_only=False, writable=True)
