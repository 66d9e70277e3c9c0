"""The Release: published counts, read as often as wanted at no further cost."""

import copy
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from hushtab.errors import HushtabError, advising
from hushtab.inference.algebra import parities
from hushtab.releases import estimates, querying, synthesis, tidy
from hushtab.releases.data import ReleaseData
from hushtab.releases.output import charts, report, workbook
from hushtab.releases.output import folder as folder_format
from hushtab.releases.querying import listed_answers
from hushtab.spec.model import Spec
from hushtab.spec.workload import TableNames
from hushtab.support import pages, progress
from hushtab.support.atomic import new_file, new_folder
from hushtab.support.words import counted

if TYPE_CHECKING:
    import pandas as pd


class Receipt(Protocol):
    """A ledger's hold on the noise of a release that is only in memory."""

    def saving(self) -> AbstractContextManager[None]:
        """Let the release be resumed if the block fails."""


class Release:
    """The result of `hushtab.release` or `hushtab.load`. All of it is safe to publish."""

    def __init__(self, contents: ReleaseData, _receipt: Receipt | None = None) -> None:
        self._contents = contents
        self._receipt = _receipt

    def __reduce__(self) -> tuple[type, tuple[ReleaseData]]:
        return Release, (self._contents,)  # a copy must not carry the ledger's path and token

    @property
    def spec(self) -> Spec:
        """Give the spec that the release was made from."""
        return self._contents.stated

    @property
    def mechanism(self) -> str:
        """Name the mechanism that ran."""
        return self._contents.mechanism

    @property
    def rho(self) -> float:
        """Give the budget that was spent."""
        return float(self._contents.budget.rho)

    @property
    def tables(self) -> Sequence[tuple[str, ...]]:
        """Give the columns of each requested table. A summary works them out on demand."""
        if self._contents.is_summary:
            return TableNames(self._contents.spec)
        layout = self._contents.workload.layout
        return [self._contents.spec.names(layout.axes_of(at)) for at in range(len(layout))]

    def counts(self, *by: str) -> np.ndarray:
        """Give a table's counts, with axes in the order asked and levels in declared order."""
        table = self._contents.one_table(by)
        return table.cut(self._contents.counts(table), 0)

    def parity(self, *by: str) -> float:
        """Count rows with an even number of these yes/no columns at yes, less those with odd.

        Divide by `parity()`, the number of rows, for the moment of the columns coded as +1 and -1.
        """
        table = self._contents.one_table(by)
        for name, at in zip(by, table.axes_of(0), strict=True):
            if table.sizes[at] != 2:
                raise HushtabError(f'A parity needs yes/no columns, and "{name}" is not one.')
        return float(parities.of_tables(table, self._contents.counts(table))[0])

    def stderr(self, *by: str) -> np.ndarray:
        """Give the standard error of each of those counts."""
        table = self._contents.one_table(by)
        outcome = self._contents.outcome
        if outcome.errors is None or outcome.unbiased is not None:
            remedy = "table()'s intervals, if any" if outcome.bounds is None else "error_bound()"
            if outcome.errors is not None:
                remedy += ", or .unbiased"
            raise HushtabError(
                f"These counts are not unbiased, so they have no standard error. Use {remedy}; "
                'or release with mechanism="optimal".'
            )
        return table.cut(np.sqrt(outcome.errors.variances(table)), 0)

    @property
    def unbiased(self) -> "Release":
        """Give the same release before projection or rounding: unbiased, with standard errors."""
        outcome = self._contents.outcome
        if outcome.errors is None:
            raise HushtabError(f"A release by `{self.mechanism}` has no unbiased counts.")
        if outcome.unbiased is None:
            return self
        listed = outcome.listed and replace(outcome.listed, values=outcome.listed.unbiased)
        unbiased = replace(outcome, counts=outcome.unbiased, unbiased=None, facts={}, listed=listed)
        return Release(replace(self._contents, outcome=unbiased), self._receipt)

    @property
    def facts(self) -> dict[str, Any]:
        """Say how the run went, such as which set was projected onto and whether that converged."""
        return copy.deepcopy(dict(self._contents.outcome.facts))

    def table(self, *by: str, population: bool = False) -> "pd.DataFrame":
        """Give a row for each cell: its labels, `count`, `low` and `high` (95%), and any `stderr`.

        With `population`, the interval also covers the error of having only a random sample.
        """
        spec = self._contents.spec
        table = spec.table(by)
        figures = estimates.count_figures(self._contents, table, population)
        return tidy.frame([spec.columns[at] for at in table], figures)

    def estimates(
        self, statistic: str, *by: str, name: str | None = None, population: bool = False
    ) -> "pd.DataFrame":
        """Give a statistic, such as "mean(income)": labels, `estimate`, `low`, `high` and `flag`.

        `name` chooses among entries of [[tables]] that are about different rows. With
        `population`, the 95% interval also covers the error of having only a random sample.
        """
        return estimates.estimates(self._contents, statistic, by, name, population)

    def query(self, sql: str) -> "pd.DataFrame":
        """Answer one SELECT, in a frame like that of `table`. It spends nothing."""

        return querying.query(self._contents, sql)

    def answers(self) -> "pd.DataFrame":
        """Answer the spec's queries, then the matrix's rows: `query`, `group` and figures."""

        with progress.shown():
            return listed_answers(self._contents)

    def error_bound(self, *by: str) -> float:
        """Give a 95% upper bound on a table's L1 error in counts, after `adaptive`."""
        bounds = self._contents.outcome.bounds
        table = self._contents.spec.table(by)
        if bounds is None:
            raise HushtabError("Only `adaptive` gives error bounds. See table() for intervals.")
        number = self._contents.table_numbers.get(frozenset(table))
        if number is None:
            raise HushtabError(
                f"The table by {list(by)} was not requested, so its error was not measured."
            )
        return float(bounds.values[number])

    def synthesize(self, rows: int | None = None) -> "pd.DataFrame":
        """Make up rows of declared levels that keep the release's tables. It spends nothing.

        By default there are as many as the release's own total. The same call gives the same rows.
        """
        with progress.shown():
            return synthesis.frame(self._contents, rows)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new release folder. It appears whole or not at all, and replaces nothing."""
        advice = "This Release is unharmed: call save() on it again."
        if self._receipt is None:
            advice += " If it is gone, with no figure seen or saved, releasing anew is safe."
        charge = nullcontext() if self._receipt is None else self._receipt.saving()
        with charge, advising(advice), progress.shown(), new_folder(folder) as staging:
            folder_format.write(self._contents, staging)

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write the tables as cross-tabs, with totals and margins of error, to a new .xlsx file."""
        if Path(path).suffix.lower() != ".xlsx":
            raise HushtabError(f"The workbook's name is {path}, but it must end in .xlsx.")
        with progress.shown(), new_file(Path(path).expanduser()) as staging:
            workbook.write_workbook(self._contents, staging)

    def _repr_html_(self) -> str:
        overview = report.overview(self._contents)
        overview["notes"] += overview["caveats"]
        drawn = charts.main_charts(self._contents, estimates.published(self._contents))[:2]
        return pages.in_notebook(
            "summary.html", title="Release", grids=[], charts=drawn, **overview
        )

    def __repr__(self) -> str:
        tables = counted(self._contents.table_count, "table")
        return f"<Release: {tables}, {self.mechanism}, rho {self.rho:.4g}>"


def load(folder: str | os.PathLike[str]) -> Release:
    """Open a release folder."""
    return Release(folder_format.read(folder))
