"""Refusing a spec with more levels than memory holds, before any of them is made."""

from collections.abc import Mapping, Sized
from typing import Any

from hushtab import limits
from hushtab.errors import SpecError

_IN_A_YEAR = {"year": 1, "quarter": 4, "month": 12, "week": 52, "day": 365}


def require_few_levels(document: Any) -> None:
    """Refuse a raw spec with too many levels in all. Any other faults are reported later."""
    columns = document.get("columns") if isinstance(document, Mapping) else None
    declared = columns.values() if isinstance(columns, Mapping) else ()
    sizes = [_size(keys) for keys in declared if isinstance(keys, Mapping)]
    total = sum(min(size, limits.LEVELS) for size in sizes)
    if total > limits.ALL_LEVELS:
        raise SpecError(
            f"its columns have about {total:,} levels between them, and the limit is "
            f"{limits.ALL_LEVELS:,}. Group them, for example with edges = [...]."
        )


def _size(keys: Mapping[str, Any]) -> int:
    try:
        for key in ("values", "edges"):
            if isinstance(keys.get(key), Sized):
                return len(keys[key])
        if keys.get("dates"):
            years = int(str(keys["max"])[:4]) - int(str(keys["min"])[:4])
            return max(0, years) * _IN_A_YEAR[keys["dates"]]
        return 0 if keys.get("bands") else max(0, int(keys["max"]) - int(keys["min"]) + 1)
    except (LookupError, TypeError, ValueError, OverflowError):
        return 0
