"""Published tables as an attacker sees them, from a release or from any tool's files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hushtab.audit.arguments import StatedBudget, guarantee_from, require_count
from hushtab.audit.readers.behind_release import for_reading
from hushtab.audit.readers.other_tools import Source, bounds_of, tables_in
from hushtab.audit.readers.people import People, people_of
from hushtab.errors import HushtabError
from hushtab.kernel.cells.counting import add_counts
from hushtab.kernel.cells.layout import Layout
from hushtab.kernel.guarantee import Guarantee
from hushtab.releases.data import ReleaseData
from hushtab.releases.release import Release, load
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.text import as_text, table_title
from hushtab.spec.workload import scored_tables
from hushtab.support.words import counted


@dataclass(frozen=True, eq=False)
class PublishedTables:
    """What an attacker knows of some tables, as arrays over all their cells, end to end.

    Each count lies from `low` to `high` (which differ if it was rounded or suppressed), apart from
    added noise with variance `noise`.
    """

    spec: CheckedSpec
    layout: Layout
    low: np.ndarray
    high: np.ndarray
    noise: np.ndarray  # a variance; zero throughout if the bounds are certain
    guarantee: Guarantee | None = None
    is_release: bool = False
    suppressed: np.ndarray | None = None  # whether each cell was withheld
    reading: CheckedSpec | None = None  # the spec for reading the data, if not `spec`

    @classmethod
    def exact(cls, spec: CheckedSpec, layout: Layout, counts: np.ndarray) -> "PublishedTables":
        """Make tables of true counts, with no rounding, suppression or noise."""
        return cls(spec, layout, counts.astype(float), counts.astype(float), np.zeros(len(counts)))

    @property
    def middle(self) -> np.ndarray:
        """The middle of each cell's range, or NaN where it has no upper bound."""
        return np.where(self.high < np.inf, (self.low + self.high) / 2, np.nan)

    @property
    def spread(self) -> np.ndarray:
        """The variance of `middle`, from noise and rounding."""
        return self.noise + (self.high - self.low) ** 2 / 12

    def cells_of(self, codes: np.ndarray, table: int) -> np.ndarray:
        """Find each row's cell in one table, as an index into the arrays of all cells."""
        cells = np.zeros(codes.shape[1], np.int64)
        for column in self.layout.axes_of(table):
            cells = cells * self.spec.sizes[column] + codes[column]
        return cells + self.layout.offsets[table]

    def name_of(self, cell: int) -> tuple[str, str]:
        """Return the title of a cell's table, and the cell's labels."""
        layout = self.layout
        table = int(np.searchsorted(layout.offsets, cell, "right")) - 1
        columns = [self.spec.columns[at] for at in layout.axes_of(table)]
        levels = np.unravel_index(cell - layout.offsets[table], [column.size for column in columns])
        labels = (
            f"{c.name} = {as_text(c.levels[at])}" for c, at in zip(columns, levels, strict=True)
        )
        title = table_title(tuple(column.name for column in columns))
        return title, ", ".join(labels) or title

    def mismatch(self, true: np.ndarray) -> str:
        """Describe the cells whose true counts are out of bounds, if any are and have no noise."""
        wrong = np.flatnonzero((true < self.low) | (true > self.high))
        if self.noise.any() or not len(wrong):
            return ""
        cell = int(wrong[np.argmax(self.low[wrong] - true[wrong])])
        return (
            f"The tables do not match the data in {counted(len(wrong), 'cell')}, such as "
            f"{self.name_of(cell)[1]}, where the data has {true[cell]:,.0f}. Remove any subtotals, "
            "and say how the counts were rounded or suppressed."
        )

    def people(self, data: Any, name: str, strict: bool = False) -> People:
        """Read people from `data`, coding their values as these tables do.

        With `strict`, another tool's tables must have a label for every row of its data.
        """
        is_strict = strict and not self.is_release
        return people_of(self.reading or self.spec, data, name, is_strict, self.spec.entity)

    def exactly_of(self, people: People) -> "PublishedTables":
        """Count these people into the same tables, with no rounding, suppression or noise."""
        counts = np.zeros(self.layout.cells, np.int64)
        if len(self.layout):
            add_counts(people.codes, self.layout, counts)
        return PublishedTables.exact(self.spec, self.layout, counts)


def of_contents(contents: ReleaseData) -> PublishedTables:
    """Read a release's tables as an attacker who has its folder would."""
    if contents.spec.weight is not None:
        raise HushtabError(
            "These tables hold survey weights, and the audits need counts of records. "
            "`audit tables` takes them, and `hushtab review` tries the rest on unweighted counts."
        )
    outcome = contents.outcome
    layout = scored_tables(contents.spec)
    if outcome.errors is None:
        counts = contents.counts(layout)
        noise = np.full(layout.cells, 1 / (2 * float(contents.budget.rho)))
    # An attacker would use the unbiased counts: they are in the folder too, and the others are
    # derived from them.
    else:
        counts = (outcome.unbiased or outcome.counts).read(layout)
        noise = outcome.errors.variances(layout)
    counts = counts.astype(float)
    return PublishedTables(
        contents.spec, layout, counts, counts, noise + 1e-9, contents.guarantee, True
    )


def no_tables(contents: ReleaseData) -> PublishedTables:
    """Make an empty set of tables for a release, to attack its other statistics alone."""
    nothing = PublishedTables.exact(contents.spec, contents.problem.layout_of(), np.zeros(0))
    return replace(nothing, guarantee=contents.guarantee, is_release=True)


def release_in(tables: Any) -> Release | None:
    """Return `tables` as a Release if it is one or the folder of one, and otherwise None."""
    if isinstance(tables, str | os.PathLike) and (Path(tables) / "release.json").exists():
        return load(tables)
    return tables if isinstance(tables, Release) else None


def published(
    tables: Any,
    data: Any,
    spec: Spec | None,
    budget: StatedBudget = None,
    rounded: int = 1,
    suppressed_below: int | None = None,
    noise: float = 0.0,
) -> PublishedTables:
    """Read a Release, its folder, or another tool's tables. `spec` says how to read the `data`."""
    if (release := release_in(tables)) is not None:
        reading = checked_spec_of(for_reading(release._publication, spec))
        found = replace(of_contents(release._contents), reading=reading)
    elif isinstance(tables, PublishedTables):
        found = tables
    else:
        require_count("rounded", rounded, 1, 10**6)
        require_count(
            "suppressed_below", 1 if suppressed_below is None else suppressed_below, 1, 10**6
        )
        found = _of_another_tool(tables, Source(data, spec), rounded, suppressed_below, noise)
    return found if budget is None else replace(found, guarantee=guarantee_from(budget))


def _of_another_tool(
    given: Any, source: Source, rounded: int, suppressed_below: int | None, noise: float
) -> PublishedTables:
    tables = tables_in(given, source)
    spec = source.spec_for(tables)
    layout, low, high, variances, suppressed = bounds_of(spec, tables, suppressed_below)
    if noise or variances.any() or (low < 0).any() or (low % 1).any():
        variances = np.where(variances > 0, variances, noise**2 or variances.max() or 1)
    elif rounded > 1:
        low, high = np.maximum(low - rounded // 2, 0), high + (rounded - 1) // 2 + (rounded + 1) % 2
    return PublishedTables(spec, layout, low, high, variances, suppressed=suppressed)
