"""A substitute for a control group: each area's guesses are tried on the next area's people."""

from dataclasses import replace

import numpy as np

from hushtab.audit.readers.people import People
from hushtab.audit.results.drift import FEWEST_PEOPLE, Drift
from hushtab.errors import DataError
from hushtab.kernel.cells.layout import distinct_rows


def moved_to_next_area(people: People, column: int | None) -> People:
    """Relabel everyone as living in the neighbouring area, to serve as a control group."""
    levels = np.empty(0) if column is None else np.unique(people.codes[column])
    if len(levels) < 2:
        raise DataError(
            "A control is needed: give people who were not in the data, or an area column."
        )
    moved = people.codes.copy()
    moved[column] = np.roll(levels, 1)[np.searchsorted(levels, moved[column])]
    return replace(people, codes=moved)


def drift_between_areas(people: People, column: int | None, columns: list[int]) -> Drift | None:
    """Check whether areas differ too much to be each other's control, and if so say how much.

    The test is whether half of an area's people reveal where the other half lives. Any useful table
    shows such differences between areas, and they are no leak about a person.
    """
    if len(people) < FEWEST_PEOPLE:
        return None
    both = people, moved_to_next_area(people, column)
    (known, unknown), (known_moved, unknown_moved) = (group.halves("placebo") for group in both)
    groups = known, known_moved, unknown, unknown_moved
    kinds = distinct_rows(np.hstack([group.codes[columns] for group in groups]).T)[1]
    home, moved, *scored = np.split(kinds, np.cumsum([group.rows for group in groups])[:-1])
    at_home, away = (np.bincount(these, minlength=kinds.max() + 1) + 0.5 for these in (home, moved))
    return Drift.found([], tuple(unknown.means(np.log(at_home / away)[these]) for these in scored))
