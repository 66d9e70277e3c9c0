"""The Release: published counts, read as often as wanted at no further cost."""

import copy
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from hushtab import limits
from hushtab.errors import HushtabError, advising
from hushtab.estimation.algebra import parities
from hushtab.releases import estimates, measured, querying, regression, tidy
from hushtab.releases.data import ReleaseData
from hushtab.releases.figures import count_figures
from hushtab.releases.output import charts, report, workbook
from hushtab.releases.output import folder as folder_format
from hushtab.releases.publication import Publication
from hushtab.releases.querying import all_answers
from hushtab.releases.row_limit import marked
from hushtab.releases.synthesis.sheets import sheets_of
from hushtab.spec.model import Spec
from hushtab.support import pages, progress
from hushtab.support.atomic import new_file, new_folder
from hushtab.support.words import counted

if TYPE_CHECKING:
    import pandas as pd


class ChargeReceipt(Protocol):
    """A ledger's hold on the noise of a release that is only in memory."""

    def saving(self) -> AbstractContextManager[None]:
        """Let the release be resumed if the block fails."""


class Release:
    """The result of `hushtab.release` or `hushtab.load`. All of it is safe to publish."""

    def __init__(self, contents: Publication, _receipt: ChargeReceipt | None = None) -> None:
        self._publication = contents
        self._receipt = _receipt

    def __reduce__(self) -> tuple[type, tuple[Publication]]:
        return Release, (self._publication,)  # a copy must not carry the ledger's path and token

    @property
    def _contents(self) -> ReleaseData:
        return self._publication.main

    @property
    def spec(self) -> Spec:
        """Give the spec that the release was made from, with any levels and limits it found."""
        return self._publication.stated

    @property
    def mechanism(self) -> str:
        """Name the mechanism that ran, or each of them if the entities' differ."""
        return self._publication.mechanism

    @property
    def rho(self) -> float:
        """Give the budget that was spent."""
        return float(self._publication.budget.rho)

    @property
    def tables(self) -> Sequence[tuple[str, ...]]:
        """Give the columns of each requested table. A summary works them out on demand."""
        names = [part.table_names for part in self._publication.parts.values()]
        return names[0] if len(names) == 1 else [by for own in names for by in own]

    def counts(self, *by: str) -> np.ndarray:
        """Give a table's counts, with axes in the order asked and levels in declared order."""
        part = self._publication.part_for(by)
        table = part.one_table(by)
        return table.cut(part.counts(table), 0)

    def parity(self, *by: str) -> float:
        """Count rows with an even number of these columns at their second level, less the rest.

        Divide by `parity()`, the number of rows, for the moment of the columns coded as +1 and -1.
        """
        part = self._publication.part_for(by)
        table = part.one_table(by)
        for name, at in zip(by, table.axes_of(0), strict=True):
            if table.sizes[at] != 2:
                raise HushtabError(f'A parity needs yes/no columns, and "{name}" is not one.')
        return float(parities.of_tables(table, part.counts(table))[0])

    def stderr(self, *by: str) -> np.ndarray:
        """Give the standard error of each of those counts."""
        part = self._publication.part_for(by)
        table = part.one_table(by)
        outcome = part.outcome
        if part.counts_are_figures:
            raise HushtabError(
                "Weighted or scaled counts have no standard error. Use table()'s intervals."
            )
        if outcome.errors is None or outcome.unbiased is not None:
            remedy = "table()'s intervals" + ("" if outcome.bounds is None else " or error_bound()")
            if outcome.errors is not None:
                remedy += ", or .unbiased"
            raise HushtabError(
                f"These counts are not unbiased, so they have no standard error. Use {remedy}; "
                'or release with mechanism="optimal".'
            )
        return table.cut(np.sqrt(outcome.errors.variances(table)), 0)

    @property
    def unbiased(self) -> "Release":
        """Give the same release before projection or rounding. Unweighted counts are unbiased."""
        parts = self._publication.parts
        for part in parts.values():
            if part.outcome.errors is None and not part.counts_are_figures:
                raise HushtabError(f"A release by `{part.mechanism}` has no unbiased counts.")
        unbiased = {entity: part.unbiased() for entity, part in parts.items()}
        if unbiased == parts:
            return self
        return Release(replace(self._publication, parts=unbiased), self._receipt)

    @property
    def facts(self) -> dict[str, Any]:
        """Say how the run went: the levels and limits found, and what the mechanism reports."""
        publication = self._publication
        own = {entity: dict(part.outcome.facts) for entity, part in publication.parts.items()}
        return copy.deepcopy({**publication.facts, **own.get("", {"entities": own})})

    def table(self, *by: str, population: bool = False) -> "pd.DataFrame":
        """Give a row for each cell: its labels, `count`, `low` and `high` (95%), and any `stderr`.

        With `population`, the interval also covers the error of having only a random sample.
        """
        part = self._publication.part_for(by)
        spec = part.spec
        table = spec.table(by)
        figures = count_figures(part, table, population)
        return marked(tidy.frame([spec.columns[at] for at in table], figures), spec)

    def estimates(
        self, statistic: str, *by: str, name: str | None = None, population: bool = False
    ) -> "pd.DataFrame":
        """Give a statistic, such as "mean(income)": labels, `estimate`, `low`, `high` and `flag`.

        `name` chooses among entries of [[tables]] that are about different rows. With
        `population`, the 95% interval also covers the error of having only a random sample.
        """
        part = self._publication.part_for(by, statistic, name)
        return marked(estimates.estimates(part, statistic, by, name, population), part.spec)

    def query(self, sql: str) -> "pd.DataFrame":
        """Answer one SELECT, in a frame like that of `table`. It spends nothing."""
        part = self._publication.part_for_query(sql)
        return marked(querying.query(part, sql), part.spec)

    def answers(self) -> "pd.DataFrame":
        """Answer the spec's queries, then the matrix's rows: `query`, `group` and figures."""
        with progress.shown():
            return all_answers(self._publication)

    def error_bound(self, *by: str) -> float:
        """Give a 95% upper bound on a table's L1 error in counts, after `adaptive`."""
        part = self._publication.part_for(by)
        bounds = part.outcome.bounds
        table = part.spec.table(by)
        if bounds is None:
            raise HushtabError("Only `adaptive` gives error bounds. See table() for intervals.")
        number = part.measured_numbers.get(frozenset(table))
        if number is None:
            raise HushtabError(
                f"The table by {list(by)} was not requested, so its error was not measured."
            )
        return float(bounds.values[number])

    def measurements(self) -> Any:
        """List the noisy tables that `adaptive` fitted its model to, for fitting another.

        Each is a frame: a tuple of levels for each column, `count` and `stderr`. If its
        attrs["centred"], row and column means were then taken from the counts and their noise.
        With [entities], it gives a list for each, by name.
        """
        found = {entity: measured.frames(own) for entity, own in self._publication.parts.items()}
        if not any(found.values()):
            raise HushtabError(
                "Only `adaptive` keeps its measurements, in folders of format 2 on. After "
                "`projection`, see .unbiased."
            )
        return found.get("", found)

    def synthesize(self, rows: int | None = None, *, typed: bool = False) -> Any:
        """Make up rows that keep the release's tables. It spends nothing.

        They hold declared levels or, if `typed`, the input's own fields: numbers, dates, codes and
        nulls. By default there are as many as the release's own total. The same call gives the
        same rows. With [entities], it gives a frame for each, by name, and `rows` counts units.

        Ordinary intervals on these rows are too narrow. `regress` gives ones that hold.
        """
        from hushtab.releases.synthesis.writers import frame  # Arrow is slow to import

        with progress.shown():
            sheets = sheets_of(self._publication, rows, typed, limits.SYNTHETIC_FRAME_CELLS)
            frames = {sheet.entity: frame(sheet) for sheet in sheets}
        return frames.get("", frames)

    def regress(self, formula: str, family: str | None = None) -> "pd.DataFrame":
        """Fit a linear ("gaussian") or logistic ("binomial") model. It spends nothing.

        It gives `estimate`, `low` and `high` for each term. The 95% intervals are for the
        population: they hold both the noise and the error of having only a random sample. The
        default family is that of the same formula in [[models]], or else "gaussian".
        """
        with progress.shown():
            return regression.regress(self._publication, formula, family)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new release folder. It appears whole or not at all, and replaces nothing."""
        advice = "This Release is unharmed: call save() on it again."
        if self._receipt is None:
            advice += " If it is gone, with no figure seen or saved, releasing anew is safe."
        charge = nullcontext() if self._receipt is None else self._receipt.saving()
        with charge, advising(advice), progress.shown(), new_folder(folder) as staging:
            folder_format.write(self._publication, staging)

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write the tables as cross-tabs, with totals and margins of error, to a new .xlsx file."""
        if Path(path).suffix.lower() != ".xlsx":
            raise HushtabError(f"The workbook's name is {path}, but it must end in .xlsx.")
        with progress.shown(), new_file(Path(path).expanduser()) as staging:
            workbook.write_workbook(self._publication, staging)

    def _repr_html_(self) -> str:
        overview = report.overview(self._publication)
        overview["notes"] += overview["caveats"]
        drawn = charts.main_charts(self._contents, estimates.published(self._contents))[:2]
        return pages.in_notebook("summary.html", grids=[], charts=drawn, **overview)

    def __repr__(self) -> str:
        tables = counted(self._publication.table_count, "table")
        return f"<Release: {tables}, {self.mechanism}, rho {self.rho:.4g}>"


def load(folder: str | os.PathLike[str]) -> Release:
    """Open a release folder."""
    return Release(folder_format.read(folder))
