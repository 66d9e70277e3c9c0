"""Checks that every audit makes of what it is given."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from hushtab.errors import DataError, HushtabError, suggestion
from hushtab.kernel.guarantee import Guarantee

StatedBudget = Mapping[str, float] | Guarantee | None
UNIQUE_WIDTH = 50  # rows this wide do not repeat by chance


class MissingExtraError(HushtabError):
    """An optional package is not installed."""


def imported(module: str, extra: str) -> Any:
    """Import an optional module, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtraError(
            f'This needs the extra `{extra}`. In a clone of hushtab, run: pip install ".[{extra}]"'
        ) from None


def numbers(values: Any, name: str, dimensions: Collection[int], gaps: bool = False) -> np.ndarray:
    """Convert to a float array with an allowed number of dimensions. `gaps` permits NaN."""
    try:
        array = np.asarray(values, float)
    except (ValueError, TypeError):
        raise DataError(f"{name} must be an array of numbers, with rows of one length.") from None
    if array.ndim not in dimensions or not array.size:
        wanted = " or ".join(map(str, dimensions))
        raise DataError(
            f"{name} has shape {array.shape}, but needs {wanted} dimensions, none empty."
        )
    bad = np.isinf(array) if gaps else ~np.isfinite(array)
    if bad.any():
        raise DataError(
            f"{name} holds {bad.sum():,} values that are NaN or infinite, the first at position "
            f"{', '.join(map(str, np.argwhere(bad)[0]))}. Remove or mend them."
        )
    return array


def require_choice(name: str, value: str, known: Collection[str]) -> None:
    """Refuse a value that is not among those known, and suggest the nearest."""
    if value not in known:
        hint = suggestion(str(value), known)
        raise HushtabError(f'There is no {name} "{value}".{hint} Choose from: {", ".join(known)}.')


def require_count(name: str, value: Any, least: int, most: int) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise HushtabError(
            f"{name} is {value!r}, but it must be a whole number from {least:,} to {most:,}."
        )


def require_apart(
    first: Sequence, second: Sequence, names: tuple[str, str], is_unique: bool = False
) -> int:
    """Refuse two groups of people that overlap, and otherwise count the rows that they share.

    Different people can have equal rows, so some overlap is allowed: more if rows often repeat
    within a group, and none if they never do and `is_unique` says that they cannot by chance.
    """
    counts = Counter(first), Counter(second)
    shared = sum(min(n, counts[1][key]) for key, n in counts[0].items())
    repeats = [sum(n for n in tally.values() if n > 1) / max(tally.total(), 1) for tally in counts]
    fewer, more = sorted([len(first), len(second)])
    by_chance = max(repeats) * more * 3
    allowed = by_chance + (0 if is_unique and not by_chance else max(3, fewer // 100))
    if shared > allowed or (shared == fewer and max(repeats) < 0.5):
        raise DataError(
            f"{shared:,} of the {names[0]} are also among the {names[1]}. The groups must be "
            "different people: remove them from one."
        )
    return shared


def guarantee_from(budget: StatedBudget) -> Guarantee | None:
    """Check a budget as the user stated it, and give the guarantee that it claims, if any."""
    if budget is None or isinstance(budget, Guarantee):
        return budget
    forms = [{"rho"}, {"epsilon"}, {"epsilon", "delta"}]
    if (
        not isinstance(budget, Mapping)
        or set(budget) not in forms
        or not all(0 <= x < np.inf for x in budget.values())
        or budget.get("delta", 0) >= 1
    ):
        raise HushtabError(
            f'budget is {budget!r}. Give {{"epsilon": 1, "delta": 1e-9}} or {{"rho": 0.1}}, with '
            "nothing negative and delta below 1."
        )
    return Guarantee(budget.get("rho"), budget.get("epsilon"), budget.get("delta", 0.0))
