"""Whether the spec means a survey file's code or its value label.

Programs often make the label table from the rows, so one person can add to it. A cell is therefore
read from its own code, that code's label and the spec, and never from the other labels. Those
only show whether the spec could mean either, which stops the run.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hushtab.readers.formats.batch import Cells
from hushtab.readers.levels.matching import BLANK, Matcher
from hushtab.readers.spellings import dates, notation
from hushtab.spec.columns.kinds import NO_LEVEL, Categories
from hushtab.spec.text import as_text, fold, whole_number
from hushtab.support import arrow


class Labelled(NamedTuple):
    """Cells as the spec has them, with how many are in doubt or have a label that is not text."""

    cells: Cells
    in_doubt: int = 0
    undecodable: int = 0


def as_the_spec_has_them(
    cells: Cells, labels: Mapping[Any, str], matcher: Matcher, setting: str | None
) -> Labelled:
    """Swap codes for labels where the spec means the label."""
    if setting == "codes":
        return Labelled(cells)
    swaps, doubtful = labels, set()
    if setting is None and isinstance(matcher.kind, Categories):
        swaps = {code: text for code, text in labels.items() if _means_label(code, text, matcher)}
        doubtful = _listed_in_doubt(labels, swaps, matcher)
    elif setting is None:
        # In a range, words label a point of it. A figure is the value that a code stands for.
        swaps = {code: label for code, label in labels.items() if _is_figure(label)}
        if not swaps:
            return Labelled(cells)
        doubtful = _ranged_in_doubt(labels, swaps, matcher)
    values = cells if isinstance(cells, list) else arrow.python_values(arrow.simplified(cells))
    spoilt = {code for code, label in swaps.items() if "\ufffd" in label}
    counts = (
        sum(value in codes for value in values) if codes else 0 for codes in (doubtful, spoilt)
    )
    return Labelled([swaps.get(value, value) for value in values], *counts)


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


def _listed_in_doubt(
    labels: Mapping[Any, str], swaps: Mapping[Any, str], matcher: Matcher
) -> set[Any]:
    """Find the codes that would be read by code where the others are by label, or the reverse."""
    listed = {code for code in labels if matcher.level(code) >= 0}
    kept = {
        code for code in listed - swaps.keys() if matcher.level(labels[code]) != matcher.level(code)
    }
    listed_labels = [label for label in labels.values() if matcher.level(label) >= 0]
    if len(listed_labels) > len(listed):
        return kept
    doubtful = listed & swaps.keys()
    if any(map(_is_figure, listed_labels)):
        # Such as 1, 2 and 5 under the codes 1 to 3, where the spec lists 1, 2 and 3.
        is_encoded = _looks_encoded(labels)
        doubtful |= {
            code
            for code in kept
            if (is_encoded or _is_figure(labels[code]))
            and not _is_recoded(code, matcher)
            and not _is_named(matcher.level(code), labels[code], matcher)
        }
    return doubtful


def _ranged_in_doubt(
    labels: Mapping[Any, str], figures: Mapping[Any, str], matcher: Matcher
) -> set[Any]:
    """Find the ambiguous codes of a numeric range. `figures` are the labels that are numbers."""
    moved = {code for code, label in figures.items() if matcher.level(label) != matcher.level(code)}
    inside = {code for code in labels if matcher.level(code) >= 0}
    if len(inside) == len(labels) == len(matcher.column.values) and moved:
        return moved  # the range is just that of the codes
    # A word is read by its code, which misleads if the other codes are not their own values.
    return inside - figures.keys() if moved or _looks_encoded(labels) else set()


def _looks_encoded(labels: Mapping[Any, str]) -> bool:
    """Say whether the codes number the labels in sorted order, as when made from the rows."""
    by_label = sorted(labels, key=labels.__getitem__)
    return any(by_label == [*range(first, first + len(labels))] for first in (0, 1))
