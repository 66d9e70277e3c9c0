"""Membership tests on published tables and on synthetic rows."""

from typing import Any

import numpy as np

from hushtab.audit.inputs import StatedBudget, require_apart
from hushtab.audit.readers.published import Published, codes_of, published
from hushtab.audit.readers.synthetic import synthetic_codes
from hushtab.audit.results.risk import Risk
from hushtab.audit.seeds import generator
from hushtab.cells.counting import add_counts
from hushtab.errors import DataError
from hushtab.spec.model import Spec
from hushtab.support import progress, threads
from hushtab.support.compiled import compiled

_MOST_SCORED = 10_000
_MOST_SEARCHED = 200_000
_MOST_STEPS = 60_000
_PRIOR_COUNT = 0.5
_RULED_OUT = 10


def trace_tables(
    tables: Any,
    members: Any,
    nonmembers: Any,
    reference: Any = None,
    *,
    budget: StatedBudget = None,
) -> Risk:
    """Test whether a person's cells are fuller than the `reference` people predict.

    Without a reference, half of the non-members serve as one.
    """
    seen = published(tables, budget)
    with progress.shown():
        inside = seen.people(members, "members", True)
        outside = seen.people(nonmembers, "non-members")
        others = None if reference is None else seen.people(reference, "reference")
        return tables_risk(seen, inside, *control_and_reference(inside, outside, others))


def tables_risk(
    seen: Published, inside: np.ndarray, outside: np.ndarray, others: np.ndarray
) -> Risk:
    """Run `trace_tables` on codes of the members, the control and the reference, in that order."""
    counts = np.zeros(seen.layout.cells, np.int64)
    add_counts(others, seen.layout, counts)
    ratio = inside.shape[1] / others.shape[1]
    variances = (counts + _PRIOR_COUNT) * ratio * (1 + ratio) + seen.spread
    evidence = np.nan_to_num((seen.middle - ratio * counts - 0.5) / variances)
    evidence[seen.high + seen.noise == 0] = -_RULED_OUT  # an empty cell rules a person out
    scores = (
        sum(evidence[seen.cells_of(own, t)] for t in range(len(seen.layout)))
        for own in (inside, outside)
    )
    return Risk(
        *scores,
        test="Membership from tables",
        budget=seen.guarantee,
        facts={"tables": len(seen.layout)},
    )


def trace_rows(
    spec: Spec,
    synthetic: Any,
    members: Any,
    nonmembers: Any,
    reference: Any = None,
    *,
    budget: StatedBudget = None,
) -> Risk:
    """Test whether a person is nearer to some synthetic row than to any `reference` person.

    Synthetic rows may hold values as the data does, or else the spec's levels.
    """
    with progress.shown():
        checked, rows = synthetic_codes(spec, synthetic)
        inside = codes_of(checked, members, "members")
        outside = codes_of(checked, nonmembers, "non-members")
        others = None if reference is None else codes_of(checked, reference, "reference")
        return rows_risk(rows, inside, *control_and_reference(inside, outside, others), budget)


def rows_risk(
    synthetic: np.ndarray,
    inside: np.ndarray,
    outside: np.ndarray,
    others: np.ndarray,
    budget: StatedBudget,
) -> Risk:
    """Run `trace_rows` on codes of the synthetic rows, members, control and reference."""
    people = np.hstack([inside[:, :_MOST_SCORED], outside[:, :_MOST_SCORED]])
    # To share a rare level says more than to share a common one.
    tallies = (
        np.bincount(own, minlength=int(all_.max()) + 1)[all_]
        for own, all_ in zip(others, people, strict=True)
    )
    surprise = np.log((others.shape[1] + 1) / (np.array(list(tallies)) + _PRIOR_COUNT))
    steps = _MOST_STEPS / surprise.sum(axis=0).max()  # small whole numbers are added far faster
    weights = (surprise * steps).astype(np.uint16)

    def likeness(rows: np.ndarray) -> np.ndarray:
        best = np.empty(people.shape[1])
        searched = np.ascontiguousarray(rows[:, :_MOST_SEARCHED], people.dtype)
        threads.over_ranges(
            lambda a, b: _nearest(people, weights, searched, best, a, b),
            np.arange(len(best) + 1) * searched.size,
        )
        return best

    with progress.step("Finding the nearest rows"):
        scores = (likeness(synthetic) - likeness(others)) / steps
    members, control = np.split(scores, [min(inside.shape[1], _MOST_SCORED)])
    notes = []
    if max(inside.shape[1], outside.shape[1]) > _MOST_SCORED or synthetic.shape[1] > _MOST_SEARCHED:
        notes.append(
            f"At most the first {_MOST_SCORED:,} of each group, and {_MOST_SEARCHED:,} synthetic "
            "rows, were used."
        )
    return Risk(members, control, test="Membership from synthetic rows", budget=budget, notes=notes)


@compiled()
def _nearest(
    people: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    best: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill `best` with the most weight that each person shares with any one row."""
    shared = np.empty(rows.shape[1], np.uint16)
    for person in range(start, stop):
        shared[:] = 0
        for column in range(len(rows)):
            level = people[column, person]
            weight = weights[column, person]
            levels = rows[column]
            for row in range(len(shared)):
                shared[row] += weight if levels[row] == level else np.uint16(0)
        most = np.uint16(0)
        for row in range(len(shared)):
            most = max(most, shared[row])
        best[person] = most


def control_and_reference(
    inside: np.ndarray, outside: np.ndarray, others: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Check that both groups are apart from the members. With no reference, halve the control."""
    for name, own in {"non-members": outside, "reference": others}.items():
        if own is not None:
            keys = [list(map(tuple, group.T.tolist())) for group in (inside, own)]
            require_apart(keys[0], keys[1], ("members", name))
    if others is not None:
        return outside, others
    if outside.shape[1] < 2:
        raise DataError("With no reference, at least two non-members are needed.")
    shuffled = generator("control and reference").permutation(outside, axis=1)
    return np.ascontiguousarray(shuffled[:, ::2]), np.ascontiguousarray(shuffled[:, 1::2])
