"""A stand-in for a control group: each area is given the people of the next."""

from dataclasses import replace

import numpy as np

from hushtab.audit.readers.people import People
from hushtab.audit.results.drift import FEWEST_PEOPLE, Drift
from hushtab.errors import DataError
from hushtab.kernel.cells.layout import distinct_rows


def moved_to_next_area(people: People, column: int | None) -> People:
    """Make a control group from the members themselves."""
    levels = np.empty(0) if column is None else np.unique(people.codes[column])
    if len(levels) < 2:
        raise DataError(
            "A control is needed: give people who were not in the data, or an area column."
        )
    moved = people.codes.copy()
    moved[column] = np.roll(levels, 1)[np.searchsorted(levels, moved[column])]
    return replace(people, codes=moved)


def drift_between_areas(people: People, column: int | None, columns: list[int]) -> Drift | None:
    """Run a placebo: do half of an area's people show where the other half lives?

    Real areas differ, and any useful table shows how. That is no leak about a person.
    """
    if len(people) < FEWEST_PEOPLE:
        return None
    both = people, moved_to_next_area(people, column)
    (known, unknown), (known_moved, unknown_moved) = (own.halves("placebo") for own in both)
    groups = known, known_moved, unknown, unknown_moved
    kinds = distinct_rows(np.hstack([own.codes[columns] for own in groups]).T)[1]
    own, moved, *scored = np.split(kinds, np.cumsum([own.rows for own in groups])[:-1])
    at_home, away = (np.bincount(these, minlength=kinds.max() + 1) + 0.5 for these in (own, moved))
    return Drift.found([], tuple(unknown.means(np.log(at_home / away)[these]) for these in scored))
