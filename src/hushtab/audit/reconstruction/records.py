"""Reconstructing whole records from published tables, area by area."""

import time
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from hushtab.audit.inputs import StatedBudget
from hushtab.audit.readers.published import Published, published
from hushtab.audit.reconstruction.areas import Area, AreaSolution
from hushtab.audit.results.risk import Risk, rate_fact
from hushtab.cells.layout import PAD, distinct_rows
from hushtab.errors import DataError, HushtabError
from hushtab.releases.tidy import label_series
from hushtab.support import progress

_FAIR_SHARES = 10  # of the time, for any one area


def reconstruct_records(
    tables: Any,
    data: Any,
    *,
    area: str | None = None,
    control: Any = None,
    rounded: int = 1,
    suppressed_below: int | None = None,
    noise: float = 0.0,
    budget: StatedBudget = None,
    seconds: float = 600.0,
) -> Risk:
    """Solve the tables for the records behind them, and score those against `data`.

    Without `control`, each area's guesses are also tried on the people of the next area.
    """
    seen = published(tables, budget, rounded, suppressed_below, noise)
    with progress.shown():
        people = seen.people(data, "data", strict=True)
        others = None if control is None else seen.people(control, "control")
        return records_risk(seen, people, others, area, seconds)


def records_risk(
    seen: Published, people: np.ndarray, others: np.ndarray | None, area: str | None, seconds: float
) -> Risk:
    if not seconds > 0:
        raise HushtabError(f"seconds is {seconds}, but it must be above 0.")
    column = None if area is None else seen.spec.table([area])[0]
    tables = [
        t for t in range(len(seen.layout)) if column is None or column in seen.layout.axes_of(t)
    ]
    columns = sorted(set(seen.layout.tables[tables].ravel().tolist()) - {PAD})
    if len(columns) <= (column is not None):
        raise DataError(
            "No table splits the areas further, so there are no records to reconstruct."
        )
    levels, notes = [0] if column is None else np.unique(people[column]).tolist(), []
    if others is None:
        if column is None or len(levels) < 2:
            raise DataError(
                "A control is needed: give people who were not in the data, or an area column."
            )
        others = people.copy()
        others[column] = np.roll(levels, 1)[np.searchsorted(levels, people[column])]
        notes.append(
            "The control for each area is the people of the next. If areas differ much, that "
            "overstates the leak."
        )
    guesses, deadline = list[AreaSolution](), time.monotonic() + seconds
    with progress.step("Reconstructing areas", len(levels)) as advance:
        for done, level in enumerate(levels):
            left = deadline - time.monotonic()
            if left > 0 or not guesses:
                share = min(1, _FAIR_SHARES / (len(levels) - done))
                guesses.append(Area(seen, tables, column, level).solved(left * share))
            advance(1)
    unfinished = len(levels) - sum(not guess.timed_out for guess in guesses)
    if unfinished:
        notes.append(
            f"Time ran out in {unfinished:,} of {len(levels):,} areas, so more may be recoverable."
        )
    codes = np.hstack([g.codes[columns][:, g.copies > 0] for g in guesses])
    copies, certain, confidence = (
        np.concatenate([getattr(g, name)[g.copies > 0] for g in guesses])
        for name in ("copies", "certain", "confidence")
    )
    keys = list(map(tuple, codes.T.tolist()))
    groups = [list(map(tuple, own[columns].T.tolist())) for own in (people, others)]
    matched = [
        np.minimum(copies, [tally[key] for key in keys]).astype(int)
        for tally in map(Counter, groups)
    ]
    # A match counts for more if the record is rare in the other areas.
    kinds = distinct_rows(codes[[c != column for c in columns]].T)[1] if keys else np.empty(0, int)
    odds = (confidence + 0.01) * copies.sum() / np.bincount(kinds, copies)[kinds]
    score_of = dict(zip(keys, np.log1p(odds), strict=True))
    labels = {
        seen.spec.columns[c].name: label_series(seen.spec.columns[c], own)
        for c, own in zip(columns, codes, strict=True)
    }
    figures = {
        "copies": copies,
        "certain": certain,
        "confidence": confidence,
        "correct": matched[0],
    }
    exposed = pd.DataFrame(
        {name + "_level" * (name in figures): x for name, x in labels.items()} | figures
    )
    return Risk(
        *([score_of.get(key, 0) for key in group] for group in groups),
        test="Reconstruction of records",
        budget=seen.guarantee,
        facts={
            "recovered": rate_fact(int(matched[0].sum()), len(groups[0])),
            "matched_in_control": rate_fact(int(matched[1].sum()), len(groups[1])),
            "certain": rate_fact(min(int(certain.sum()), len(groups[0])), len(groups[0])),
            "areas": len(levels),
            "areas_by_solver": sum(guess.by_solver for guess in guesses),
        },
        notes=notes,
        _exposed=exposed.sort_values(
            "confidence", ascending=False, kind="stable", ignore_index=True
        ),
        _doubt="The test ran out of time, so it shows nothing either way." if unfinished else "",
    )
