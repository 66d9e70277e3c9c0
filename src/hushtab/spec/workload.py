"""The requested tables, listed once each with their weights."""

from dataclasses import dataclass

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.layout import PAD, Layout, ascending, combinations, distinct_rows, plain_axes
from hushtab.spec.model import Terms


@dataclass(frozen=True, eq=False)
class Workload:
    """Axis i of `layout` is column i. Tables and their columns are in the spec's order."""

    layout: Layout
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.layout)


def workload_of(terms: Terms) -> Workload:
    total = sum(request.count for request in terms.requests)
    if total > limits.TABLES:
        raise SpecError(
            f"The spec asks for {total:,} tables, and the limit is {limits.TABLES:,}. Lower "
            "`all`, or narrow it with of = [...]."
        )
    tables = np.full((total, max(1, *(r.order for r in terms.requests))), PAD, np.int32)
    start = 0
    for request in terms.requests:
        columns = np.array(request.columns, np.int32)
        block = columns if request.named else columns[combinations(len(columns), request.order)]
        tables[start : start + request.count, : request.order] = block
        start += request.count
    counts = [request.count for request in terms.requests]
    weights = np.repeat([request.weight for request in terms.requests], counts)
    named = np.repeat([request.named for request in terms.requests], counts)
    # A table asked for twice counts once: as named with `by` if it was, at its largest weight.
    _, rank = distinct_rows(ascending(tables))
    best_first = np.lexsort((-weights, ~named, rank))
    kept = np.sort(best_first[np.diff(rank[best_first], prepend=-1) > 0])
    return Workload(Layout(plain_axes(terms.sizes), tables[kept]), weights[kept])
