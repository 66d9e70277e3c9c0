"""A column's spec entry, drafted from labels or rows that the user declared public."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hushtab.readers.formats.batch import SEVERAL
from hushtab.readers.levels.matching import BLANK_WORDS
from hushtab.readers.spellings import dates, notation
from hushtab.spec.columns.calendar import year_of
from hushtab.spec.text import as_text, fold, whole_number

Keys = dict[str, Any]

OTHER = "Other or not stated"
WIDEST_RANGE = 150
_MOST_LISTED = 200
_FEW = 12  # more different numbers than this are a range
_MOST_TICKS = 40
_WIDEST_SCALE = 10
_NEARLY_ALL = 0.9
_CENTURY = "years of two digits were put in the past: check the century of min and max"
_LIST_SEPARATORS = (SEVERAL, ";", "|", ",")


@dataclass(frozen=True)
class Draft:
    """What is known of one column. A `measure` is suggested for it if it is an amount.

    Where no `keys` are known, `unfinished` ones are shown in a comment, for the user to fill in.
    """

    keys: Keys | None = None
    measure: Keys | None = None
    remark: str = ""
    unfinished: Keys | None = None


def from_labels(labels: Mapping[Any, str]) -> Draft:
    """List the labelled codes, and the points of a scale between its labelled ends."""
    codes = [_plain(code) for code in labels if fold(as_text(code))]
    if len(codes) < 2:
        return Draft(remark="only one code has a label, so the labels do not give its range")
    return Draft(listed([*codes, *_points_between(codes)], labels))


def from_rows(tally: Counter[str], labels: Mapping[Any, str]) -> Draft:
    """Draft levels that cover the values in public rows, and every labelled code."""
    spellings: dict[str, str] = {}
    for text, _ in tally.most_common():
        if fold(text) not in {*BLANK_WORDS, fold(OTHER)} - {"none"}:
            spellings.setdefault(fold(text), text.strip())
    codes = [_plain(code) for code in labels if fold(as_text(code))]
    labelled = {fold(as_text(code)) for code in codes}
    numbers = {key: found[0] for key in spellings if (found := notation.numbers(key))}
    bare = [key for key in spellings if _unpadded(key) not in labelled and key not in labelled]
    is_coded = any(re.match(r"0\d", key) for key in spellings)
    values = np.array([numbers[key] for key in bare if key in numbers])
    if not is_coded and len(values) > _FEW and len(values) >= _NEARLY_ALL * len(bare):
        return _numeric(values[np.isfinite(values)], labels)
    if codes and not any(isinstance(code, str) for code in codes):
        return Draft(
            listed([*codes, *_points_between(codes), *map(_plain, values.tolist())], labels)
        )
    if codes:
        return Draft(listed([*codes, *(spellings[key] for key in bare[:_MOST_LISTED])], labels))
    this_year = datetime.date.today().year
    years = _years(spellings, range(this_year - 99, this_year + 1))
    if years and not numbers and len(years) >= _NEARLY_ALL * len(spellings):
        keys = {"dates": "year", "min": min(years), "max": max(years), "other": OTHER}
        has_short_years = years != _years(spellings, range(this_year + 1, this_year + 101))
        return Draft(keys, remark=_CENTURY if has_short_years else "")
    if options := _ticked(list(spellings.values())):
        return Draft({"ticks": options})
    if not 0 < len(spellings) <= _MOST_LISTED:
        return Draft()
    order = sorted(spellings, key=lambda key: (numbers.get(key, math.inf), key))
    wholes = [whole_number(key) for key in order]
    is_plain = not is_coded and None not in wholes and len(set(wholes)) == len(wholes)
    return Draft({"values": wholes if is_plain else [spellings[k] for k in order], "other": OTHER})


def listed(codes: list[Any], labels: Mapping[Any, str]) -> Keys:
    """Write the spec keys for these codes, in order.

    A code with no label is its own label. A label that several codes share gains the code.
    """
    codes = sorted(set(codes))
    texts = {code: labels.get(code, as_text(code)) for code in codes}
    uses = Counter(map(fold, texts.values())) + Counter(["", fold(OTHER)])
    names = [
        text if uses[fold(text)] == 1 and text.strip() else f"{text} ({code})"
        for code, text in texts.items()
    ]
    return {"values": codes, "labels": names, "other": OTHER}


def by_number(labels: Mapping[str, str]) -> dict[Any, str]:
    """Give a codebook's codes as numbers, if all are whole and none then repeats."""
    numbers = [whole_number(fold(code)) for code in labels]
    if None in numbers or len(set(numbers)) < len(numbers):
        return dict(labels)
    return dict(zip(numbers, labels.values(), strict=True))


def _years(texts: Iterable[str], century: range) -> list[int]:
    """List the year of each date. A year of two digits is put within `century`."""
    return [year_of(day) for text in texts for day, _ in dates.spans(text, None, century)[:1]]


def _points_between(codes: list[Any]) -> list[int]:
    """List the unlabelled points of a scale such as 1 = Not at all, 5 = Fully.

    Codes such as 1, 2, 8, 9 are no scale, so nothing is filled in.
    """
    if not all(isinstance(code, int) for code in codes):
        return []
    answers = sorted(code for code in codes if code >= 0)
    known = set(answers)
    return [
        point
        for low, high in pairwise(answers)
        if high - low <= _WIDEST_SCALE and low - 1 not in known
        if high + 1 not in known or low == answers[0]
        for point in range(low + 1, high)
    ]


def _numeric(values: np.ndarray, labels: Mapping[Any, str]) -> Draft:
    """Draft a numeric column as a range or as bins, from its public values.

    A labelled code that is far from the other values is taken to mean no answer.
    """
    codes = sorted(_plain(code) for code in labels if not isinstance(code, str))
    reach = 0.1 * np.ptp(values)
    near = [code for code in codes if values.min() - reach <= code <= values.max() + reach]
    missing = {"missing": far} if (far := [code for code in codes if code not in near]) else {}
    values = np.append(values, near)
    if (values % 1 == 0).all() and np.ptp(values) <= WIDEST_RANGE and abs(values).max() < 1e15:
        ends = {"min": int(values.min()), "max": int(values.max())}
        named = listed([*range(ends["min"], ends["max"] + 1)], labels)
        pairs = zip(map(str, named["values"]), named["labels"], strict=True)
        telling = {code: label for code, label in pairs if code != label}
        return Draft(ends | ({"labels": telling} if telling else {}) | missing | {"other": OTHER})
    inner = {float(f"{edge:.2g}") for edge in np.quantile(values, np.arange(1, 10) / 10)}
    edges = sorted({0.0 if values.min() >= 0 else -math.inf, *inner, math.inf})
    bounds = {"min": -_rounded_up(-values.min()), "max": _rounded_up(values.max())}
    return Draft({"edges": edges} | missing | {"other": OTHER}, bounds | missing)


def _rounded_up(number: float) -> float:
    """Round up to a loose bound: 0, or else 1, 2 or 5 times a power of ten."""
    if number <= 0:
        return 0
    power = 10.0 ** math.floor(math.log10(number))
    return _plain(next(step * power for step in (1, 2, 5, 10) if step * power >= number))


def _ticked(answers: list[str]) -> list[Any]:
    """List the options, if the answers look like tick-all-that-apply lists."""
    for separator in _LIST_SEPARATORS:
        lists = [
            [part.strip() for part in answer.split(separator) if part.strip()] for answer in answers
        ]
        uses = Counter(part for parts in lists for part in set(parts))
        alone = {parts[0] for parts in lists if len(parts) == 1}
        recurs = sum(count > 1 for count in uses.values()) >= 0.7 * len(uses)
        is_list = separator == SEVERAL or (recurs and any(uses[part] > 1 for part in alone))
        if is_list and max(map(len, lists), default=0) > 1 and len(uses) <= _MOST_TICKS:
            return sorted({fold(part): part for part in uses}.values())
    return []


def _unpadded(folded: str) -> str:
    return folded if (number := whole_number(folded)) is None else str(number)


def _plain(code: Any) -> Any:
    return int(code) if isinstance(code, float) and code.is_integer() and abs(code) < 1e18 else code
