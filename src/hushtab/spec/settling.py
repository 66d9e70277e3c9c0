"""Writing the levels and bounds that a release found from the data into its spec."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hushtab.spec.columns.kinds import NO_LEVEL, Bands, Categories
from hushtab.spec.model import Spec, checked_spec_of, routes_of
from hushtab.spec.statistics.measures import WEIGHT
from hushtab.spec.text import fold


@dataclass
class Bounds:
    """Bounds that were found: each entity's `max_rows`, and keys for each measure or the weight."""

    max_rows: dict[str, int] = field(default_factory=dict)
    amounts: dict[str, dict[str, float]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.max_rows or self.amounts)


def settled(
    spec: Spec,
    found: Mapping[str, Sequence[str]],
    bounds: Bounds | None = None,
    edges: Mapping[str, Sequence[float]] | None = None,
) -> Spec:
    """Give the spec with these levels and edges for its columns, and these bounds."""
    bounds = bounds or Bounds()
    checked = checked_spec_of(spec)
    document = spec.to_dict()
    for name, texts in found.items():
        column = checked.columns[checked.positions[name]]
        assert isinstance(column.kind, Categories)
        key: Callable[[str], str] = str if column.kind.exact else fold
        labels = {key(str(level)) for level in column.levels}
        new = [t for t in texts if column.kind.of_text(t) == NO_LEVEL and key(t) not in labels]
        keys = document["columns"][name]
        del keys["discover"]
        keys |= {"values": [*column.values, *sorted(new)], "other": column.other, "found": True}
    for name, cuts in (edges or {}).items():
        kind = checked.columns[checked.positions[name]].kind
        assert isinstance(kind, Bands)
        known = sorted({*kind.edges[1:-1], *cuts})
        spelt = [int(edge) if kind.is_whole else float(edge) for edge in known]
        document["columns"][name] |= {"edges": spelt, "found": True}
    for entity, limit in bounds.max_rows.items():
        keys = document["entities"][entity] if entity else document["privacy"]
        keys |= {"max_rows": limit, "scaled": True}
        keys.pop("max_rows_cap", None)
    for name, ends in bounds.amounts.items():
        if name == WEIGHT:
            document["survey"]["max_weight"] = ends["max"]
        else:
            document["measures"][name] |= ends
    # the budget was shared out for these choices of which figures to measure
    return Spec(document, _routes=routes_of(spec))
