"""Published tables as an attacker sees them, from a release or from any tool's tidy files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hushtab.audit.inputs import StatedBudget, guarantee_from, require_count
from hushtab.audit.readers.text_tables import BLANKS, numbers_in, text_frame
from hushtab.cells.layout import Layout, padded, plain_axes
from hushtab.core.guarantee import Guarantee
from hushtab.errors import DataError, HushtabError
from hushtab.releases.data import FIGURES, ReleaseData
from hushtab.releases.release import Release, load
from hushtab.sources.engines import local
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.text import fold
from hushtab.spec.workload import scored_tables

_SUPPRESSED = {"x", "*", "s", "c", "-", "..", "...", "suppressed"}


@dataclass(frozen=True, eq=False)
class Published:
    """These are published tables, flat over the layout's cells.

    Each true count is from `low` to `high`, but for noise.
    """

    spec: CheckedSpec
    layout: Layout
    low: np.ndarray
    high: np.ndarray
    noise: np.ndarray  # a variance; zero throughout if the bounds are certain
    guarantee: Guarantee | None = None
    is_release: bool = False

    @classmethod
    def exact(cls, spec: CheckedSpec, layout: Layout, counts: np.ndarray) -> "Published":
        """Publish true counts, with no rounding, suppression or noise."""
        return cls(spec, layout, counts.astype(float), counts.astype(float), np.zeros(len(counts)))

    @property
    def middle(self) -> np.ndarray:
        """Give the middle of each cell's range, or NaN where the cell is suppressed."""
        return np.where(self.high < np.inf, (self.low + self.high) / 2, np.nan)

    @property
    def spread(self) -> np.ndarray:
        """Give the variance of `middle`, from noise or rounding."""
        return self.noise + (self.high - self.low) ** 2 / 12

    def cells_of(self, codes: np.ndarray, table: int) -> np.ndarray:
        """Give each row's flat cell in one table."""
        cells = np.zeros(codes.shape[1], np.int64)
        for column in self.layout.axes_of(table):
            cells = cells * self.spec.sizes[column] + codes[column]
        return cells + self.layout.offsets[table]

    def people(self, data: Any, name: str, strict: bool = False) -> np.ndarray:
        """Read people under these tables' labels, as codes[column, row].

        With `strict`, another tool's tables must have a label for every row of its data.
        """
        return codes_of(self.spec, data, name, strict and not self.is_release)


def codes_of(spec: CheckedSpec, data: Any, name: str, strict: bool = False) -> np.ndarray:
    """Read data as codes[column, row]. With `strict`, refuse a value that has no level."""
    with local.opened(spec, data) as (rows, report):
        people = rows.people()
    if report.kept == 0 or (report.without_level and strict):
        causes = " ".join(report.warnings()).split(" To keep them")[0]
        raise DataError(f"The {name} and the tables have mismatched labels, or no rows. {causes}")
    return people


def of_contents(contents: ReleaseData) -> Published:
    """Give a release's tables as an attacker who has its folder sees them."""
    if contents.spec.weight is not None:
        raise HushtabError(
            "These tables hold survey weights, and the audits need counts of records. "
            "`hushtab review` audits an unweighted trial of the same tables."
        )
    outcome = contents.outcome
    layout = scored_tables(contents.spec)
    if outcome.errors is None:
        counts = contents.counts(layout)
        noise = np.full(layout.cells, 1 / (2 * float(contents.budget.rho)))
    else:  # the unbiased counts are in the folder too, and hold all that the others do
        counts = (outcome.unbiased or outcome.counts).read(layout)
        noise = outcome.errors.variances(layout)
    counts = counts.astype(float)
    return Published(contents.spec, layout, counts, counts, noise + 1e-9, contents.guarantee, True)


def published(
    tables: Any,
    budget: StatedBudget = None,
    rounded: int = 1,
    suppressed_below: int | None = None,
    noise: float = 0.0,
) -> Published:
    """Read a Release, its folder, or tidy tables: CSV files, a folder of them, or frames."""
    is_path = isinstance(tables, str | os.PathLike)
    if is_path and (Path(tables) / "release.json").exists():
        tables = load(tables)
    if isinstance(tables, Release | Published):
        found = of_contents(tables._contents) if isinstance(tables, Release) else tables
    else:
        require_count("rounded", rounded, 1, 10**6)
        require_count(
            "suppressed_below", 1 if suppressed_below is None else suppressed_below, 1, 10**6
        )
        if is_path and Path(tables).is_dir():
            tables = sorted(Path(tables).glob("*.csv"))
        listed = tables if isinstance(tables, list | tuple) else [tables]
        frames = [_frame(table, number) for number, table in enumerate(listed, 1)]
        found = _of_frames(frames, rounded, suppressed_below, noise)
    return found if budget is None else replace(found, guarantee=guarantee_from(budget))


def _frame(table: Any, number: int) -> pd.DataFrame:
    """Read the labels as text; `count`, NaN if it is suppressed; and its stated `high`, if any."""
    name = f"Table {number}" if isinstance(table, pd.DataFrame) else str(table)
    frame = text_frame(table, ["count"], name)
    labels = frame[[own for own in frame if own not in FIGURES]]
    if len(frame) > 1 and (labels.empty or labels.duplicated().any()):
        raise DataError(
            f"{name} lists one cell twice. Remove the repeat, or add the missing label."
        )
    if len(frame) > 1 and labels.map(fold).isin(["total"]).any(axis=None):
        raise DataError(f'{name} has rows labelled "Total". Give totals as tables of their own.')
    below = frame["count"].str.extract(r"^< *([0-9]+)$")[0].astype(float)
    frame.loc[below.notna(), "count"] = ""
    stderr = numbers_in(frame[["stderr"]], name)[:, 0] if "stderr" in frame else 0
    counts = numbers_in(frame[["count"]], name, BLANKS | _SUPPRESSED)[:, 0]
    is_note = (labels == "").any(axis=1) & np.isnan(counts) & below.isna()  # such as a footnote
    return labels.assign(count=counts, high=below - 1, stderr=np.nan_to_num(stderr))[~is_note]


def _spec_of(frames: list[pd.DataFrame], bys: list[list[str]]) -> CheckedSpec:
    """Make a spec whose levels are the labels in the tables. Its budget means nothing."""
    levels: dict[str, dict[str, None]] = {}
    for frame in frames:
        for name in frame.columns.difference(FIGURES, sort=False):
            levels.setdefault(name, {}).update(dict.fromkeys(frame[name]))
    if not levels:
        raise DataError("No table has a column of labels.")
    columns = {
        name: {"values": [x for x in own if x.strip()]}
        | ({"other": "(blank)"} if "" in own else {})
        for name, own in levels.items()
    }
    keys = {"privacy": {"rho": 1}, "columns": columns, "tables": [{"by": by} for by in bys]}
    return checked_spec_of(Spec(keys, _source="The tables"))


def _of_frames(
    frames: list[pd.DataFrame], rounded: int, suppressed_below: int | None, noise: float
) -> Published:
    bys = [[name for name in frame if name not in FIGURES] for frame in frames]
    spec = _spec_of(frames, bys)
    layout = Layout(plain_axes(spec.sizes), padded([spec.table(by) for by in bys]))
    low, high, variances = np.zeros((3, layout.cells))  # a cell that is not listed is empty
    for table, (frame, by) in enumerate(zip(frames, bys, strict=True)):
        cells = np.zeros(len(frame), np.int64)
        for name in by:
            column = spec.columns[spec.positions[name]]
            cells = (
                cells * column.size + pd.Index(column.values).get_indexer(frame[name]) % column.size
            )
        cells += layout.offsets[table]
        hidden = frame["high"].fillna(np.inf if suppressed_below is None else suppressed_below - 1)
        low[cells], high[cells] = frame["count"].fillna(0), frame["count"].fillna(hidden)
        variances[cells] = frame["stderr"] ** 2
    if noise or variances.any() or (low < 0).any() or (low % 1).any():
        variances = np.where(variances > 0, variances, noise**2 or variances.max() or 1)
    elif rounded > 1:
        low, high = np.maximum(low - rounded // 2, 0), high + (rounded - 1) // 2 + (rounded + 1) % 2
    return Published(spec, layout, low, high, variances)
