"""Membership tests on published tables and on synthetic rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hushtab.audit.inputs import StatedBudget, require_apart
from hushtab.audit.readers.behind_release import for_reading
from hushtab.audit.readers.people import People, people_of
from hushtab.audit.readers.published import Published, no_tables, published, release_in
from hushtab.audit.readers.synthetic import synthetic_codes
from hushtab.audit.results.drift import Drift, Placebo, Scores, drift_between
from hushtab.audit.results.risk import Risk
from hushtab.audit.statistics.tracing.amounts import (
    Figures,
    amount_scores,
    exact_figures,
    figures_in,
)
from hushtab.errors import DataError
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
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
    spec: Spec | None = None,
) -> Risk:
    """Test whether a person's cells are fuller than the `reference` people predict.

    A release's other statistics are used too. Without a reference, half of the non-members serve as
    one. `spec` says how to read the people.
    """
    release = release_in(tables)
    if release is not None and (contents := release._contents).spec.weight is not None:
        reading = checked_spec_of(for_reading(release._publication, spec))
        tables = replace(no_tables(contents), reading=reading)  # its counts are statistics too
    else:
        tables = release or tables
    figures = [] if release is None else figures_in(release._contents)
    seen = published(tables, members, spec, budget)
    with progress.shown():
        inside = seen.people(members, "members", True)
        outside = seen.people(nonmembers, "non-members")
        others = None if reference is None else seen.people(reference, "reference")
        return tables_risk(seen, Groups.of(inside, outside, others), figures)


@dataclass(frozen=True, eq=False)
class Groups:
    """The members, a control to compare them with, and other people whom the attacker knows."""

    members: People
    control: People
    reference: People
    is_random: bool = False  # whether all three were dealt at random, so that no drift can be

    @classmethod
    def of(cls, inside: People, outside: People, others: People | None) -> "Groups":
        """Check that the groups are apart. With no reference, halve the control."""
        for name, own in {"non-members": outside, "reference": others}.items():
            if own is not None:
                keys = [list(map(tuple, group.codes.T.tolist())) for group in (inside, own)]
                require_apart(keys[0], keys[1], ("members", name))
        if others is not None:
            return cls(inside, outside, others)
        if len(outside) < 2:
            raise DataError("With no reference, at least two non-members are needed.")
        return cls(inside, *outside.halves("control and reference"))

    def drift(self, spec: CheckedSpec, attack: Placebo) -> Drift | None:
        """Say how the control differs from the members, if it does."""
        return None if self.is_random else drift_between(spec, self.members, self.control, attack)


def tables_risk(seen: Published, groups: Groups, figures: Sequence[Figures] = ()) -> Risk:
    """Run `trace_tables` on tables, statistics and people that have already been read."""

    def scores(tables: Published, amounts: Sequence[Figures], rows: int, people: People) -> Scores:
        scored = people, groups.control
        found = _table_scores(tables, rows, groups.reference, *scored)
        if not amounts:
            return found
        more = amount_scores(seen.spec, amounts, rows, groups.reference, *scored)
        return tuple(map(np.add, found, more))

    def placebo(inside: People, left_out: People) -> Scores:
        exact = exact_figures(seen.spec, inside) if figures else []
        return scores(seen.exactly_of(inside), exact, inside.rows, left_out)

    facts = {"tables": len(seen.layout), "statistics": len(figures)}
    facts = {name: count for name, count in facts.items() if count}
    return Risk(
        *scores(seen, figures, groups.members.rows, groups.members),
        test=f"Membership from {' and '.join(facts)}",
        budget=seen.guarantee,
        facts=facts,
        _drift=groups.drift(seen.spec, placebo),
    )


def _table_scores(seen: Published, rows: int, reference: People, *groups: People) -> Scores:
    counts = seen.exactly_of(reference).low
    ratio = rows / reference.rows
    variances = (counts + _PRIOR_COUNT) * ratio * (1 + ratio) + seen.spread
    evidence = np.nan_to_num((seen.middle - ratio * counts - 0.5) / variances)
    evidence[seen.high + seen.noise == 0] = -_RULED_OUT  # an empty cell rules a person out
    tables = range(len(seen.layout))
    return tuple(
        own.totals(sum((evidence[seen.cells_of(own.codes, t)] for t in tables), np.zeros(own.rows)))
        for own in groups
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
        inside = people_of(checked, members, "members")
        outside = people_of(checked, nonmembers, "non-members")
        others = None if reference is None else people_of(checked, reference, "reference")
        return rows_risk(checked.views[-1], rows, Groups.of(inside, outside, others), budget)


def rows_risk(
    spec: CheckedSpec, synthetic: np.ndarray, groups: Groups, budget: StatedBudget
) -> Risk:
    """Run `trace_rows` on the codes of synthetic rows, and people who have already been read."""

    def scores(rows: np.ndarray, people: People) -> Scores:
        return _row_scores(rows, groups.reference.codes, people, groups.control)

    notes = []
    most = max(groups.members.rows, groups.control.rows)
    if most > _MOST_SCORED or synthetic.shape[1] > _MOST_SEARCHED:
        notes.append(
            f"At most the first {_MOST_SCORED:,} rows of each group, and {_MOST_SEARCHED:,} "
            "synthetic rows, were used."
        )
    return Risk(
        *scores(synthetic, groups.members),
        test="Membership from synthetic rows",
        budget=budget,
        notes=notes,
        _drift=groups.drift(spec, lambda inside, left_out: scores(inside.codes, left_out)),
    )


def _row_scores(synthetic: np.ndarray, others: np.ndarray, *groups: People) -> Scores:
    scored = [
        own.only(np.arange(len(own))[: max(1, _MOST_SCORED * len(own) // own.rows)])
        for own in groups
    ]
    people = np.hstack([own.codes for own in scored])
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
    return tuple(map(People.means, scored, np.split(scores, [scored[0].rows])))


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
