"""Whether the spec means a survey file's code or its value label.

Programs often make the label table from the rows, so one person can add to it. A cell is therefore
read from its own code, that code's label and the spec, and never from the other labels.
"""

from collections.abc import Mapping
from typing import Any

from hushtab.readers.formats.batch import Cells
from hushtab.readers.levels.matching import BLANK, Matcher
from hushtab.readers.spellings import dates, notation
from hushtab.spec.columns.kinds import NO_LEVEL, Categories
from hushtab.spec.text import as_text, fold, whole_number
from hushtab.support import arrow


def as_the_spec_has_them(
    cells: Cells, labels: Mapping[Any, str], matcher: Matcher, setting: str | None
) -> tuple[Cells, int]:
    """Swap codes for labels where the spec means the label, and count the cells in doubt."""
    if setting == "codes":
        return cells, 0
    if setting != "labels" and not isinstance(matcher.kind, Categories):
        # In a range, words label a point of it. A figure is the value that a code stands for.
        labels = {code: label for code, label in labels.items() if _is_figure(label)}
        if not labels:
            return cells, 0
    values = cells if isinstance(cells, list) else arrow.python_values(arrow.simplified(cells))
    if setting == "labels" or not isinstance(matcher.kind, Categories):
        return [labels.get(value, value) for value in values], 0
    swaps = {code: label for code, label in labels.items() if _means_label(code, label, matcher)}
    doubtful = _codes_in_doubt(labels, swaps, matcher)
    return [swaps.get(value, value) for value in values], sum(v in doubtful for v in values)


def _is_figure(label: str) -> bool:
    return bool(notation.numbers(fold(label)) or dates.spans(fold(label), None))


def _means_label(code: Any, label: str, matcher: Matcher) -> bool:
    assert isinstance(matcher.kind, Categories)
    by_code = matcher.level(code)
    if by_code < 0:
        return by_code != BLANK or matcher.level(label) >= 0
    by_label = matcher.kind.of_text(label)
    if by_label in (NO_LEVEL, by_code):
        return False
    # The two name different levels. Labels win, as one added label can renumber every code,
    # unless the spec gives the code this very label, or groups it under a name of its own.
    if _is_named(by_code, label, matcher):
        return False
    return not (_is_recoded(code, matcher) and _is_named(by_label, label, matcher))


def _is_named(level: int, label: str, matcher: Matcher) -> bool:
    return fold(as_text(matcher.column.levels[level])) == fold(label)


def _is_recoded(code: Any, matcher: Matcher) -> bool:
    value = matcher.column.values[min(matcher.level(code), len(matcher.column.values) - 1)]
    is_word = isinstance(value, str) and whole_number(fold(value)) is None
    return is_word and fold(as_text(value)) not in (fold(as_text(code)), "true", "false")


def _codes_in_doubt(
    labels: Mapping[Any, str], swaps: Mapping[Any, str], matcher: Matcher
) -> set[Any]:
    """Codes read against the run of the whole table. This looks at every label, only to warn."""
    listed = {code for code in labels if matcher.level(code) >= 0}
    spoilt = {code for code, label in swaps.items() if "\ufffd" in label}  # by an odd byte
    if sum(matcher.level(label) >= 0 for label in labels.values()) <= len(listed):
        return spoilt | (listed & swaps.keys())
    kept = listed - swaps.keys()
    return spoilt | {code for code in kept if matcher.level(labels[code]) != matcher.level(code)}
