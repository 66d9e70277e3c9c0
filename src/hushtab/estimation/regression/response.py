"""A regression's response as numbers, and which of two levels counts as 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hushtab.errors import SpecError
from hushtab.spec.columns.column import Column
from hushtab.spec.schema import Family
from hushtab.spec.text import Level, as_text, fold

_YES = {"yes", "true"}
_NO = {"no", "false", "0"}
# These say yes and no only side by side: "f" beside "m", or 1 beside 2, says neither.
_PAIRS = (("y", "n"), ("t", "f"), ("1", "-1"))


def response_of(
    text: str, values: Any, family: Family, column: Column | None, codes: np.ndarray | None
) -> tuple[np.ndarray, str]:
    """Return each cell's response as a number, and a description such as "died = 1".

    A response that is just a column comes with that `column`, and each cell's level in `codes`.
    """
    categories = getattr(values, "categories", None)
    if categories is not None and len(categories) != 2:
        raise SpecError(
            f'The response "{text}" has {len(categories):,} categories, and needs two, or numbers. '
            f"Compare it with one level, as in I({text} == {categories[0]!r})."
        )
    numbers = np.asarray(values if categories is None else values.codes, float)
    if categories is None and family != "binomial":
        return numbers, text
    distinct, cells = np.unique(numbers, return_index=True)
    if len(distinct) != 2:
        raise SpecError(
            f'For "binomial", the response "{text}" must have just two values. Compare it with a '
            f"number, as in I({text} > 1)."
        )
    if column is None or codes is None:
        chosen, label = 1, distinct[1] if categories is None else categories.tolist()[1]
    else:
        labels = [column.levels[at] for at in codes[cells]]
        declared = [column.values[at] for at in codes[cells]]
        chosen = next(at for at in (_yes_among(labels), _yes_among(declared), 1) if at is not None)
        text, label = column.name, labels[chosen]
    return (numbers == distinct[chosen]).astype(float), f"{text} = {as_text(label)}"


def _yes_among(levels: Sequence[Level]) -> int | None:
    """Return the index of whichever of two levels means yes, or None if spelling does not tell."""
    words = [fold(as_text(level)) for level in levels]
    for pair in _PAIRS:
        if set(words) == set(pair):
            return words.index(pair[0])
    first, second = ((word in _YES) - (word in _NO) for word in words)
    return None if first == second else int(second > first)
