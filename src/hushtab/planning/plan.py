"""The Plan: the accuracy that a spec will get, and the floors under it."""

import math
import warnings
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hushtab import mechanisms
from hushtab.cells.layout import Layout, padded
from hushtab.core.budget import Budget
from hushtab.errors import HushtabError
from hushtab.mechanisms.amounts.combined import least_budget
from hushtab.mechanisms.common.base import Choice, Mechanism
from hushtab.mechanisms.common.forecast import Forecast
from hushtab.mechanisms.common.problem import Problem, TooManyCells
from hushtab.mechanisms.polynomial import Polynomial
from hushtab.planning import verdict
from hushtab.planning.comparison import Option, options_for
from hushtab.planning.floors import Floor, floors_of
from hushtab.planning.spectrum import spectrum_of
from hushtab.planning.statistics import (
    STATISTIC_HEADER,
    STATISTIC_KEYS,
    statistic_grid,
    statistic_rows,
)
from hushtab.spec.checked import JUST_THE_TOTAL, CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.text import table_title
from hushtab.support import pages

if TYPE_CHECKING:
    import pandas as pd


class Plan:
    """Predicted error, in counts. Made by `hushtab.plan`, which reads no data."""

    def __init__(
        self,
        spec: CheckedSpec,
        choice: Choice,
        prepared: Mechanism,
        forecast: Forecast,
        basis: str,
        rows: int | None,
    ) -> None:
        self._spec = spec
        self._prepared = prepared
        self._forecast = forecast
        self._problem = prepared.problem
        self._rows = rows
        self._kind = mechanisms.named_kind(spec, choice.mechanism)
        self.mechanism = self._kind.name
        self.basis = basis
        self.reason = choice.reason
        self.rho = float(self._problem.budget.rho)
        self.epsilon = verdict.epsilon_of(self._problem, self._problem.budget)
        self.approximation = forecast.approximation or 0.0

    @property
    def rmse(self) -> float:
        """Give the root mean squared error over all requested cells, and any queries."""
        return self._forecast.rmse

    @property
    def floor_rmse(self) -> float:
        """Give an `rmse` that no unbiased mechanism can beat if it is zCDP at this `rho`.

        On an (epsilon, delta) spec, `laplace` usually has a larger rho, and may beat it.
        """
        return self._floors[0].rmse

    @cached_property
    def _floors(self) -> list[Floor]:
        problem = self._forecast.problem  # with only the budget that goes to the plain counts
        return floors_of(problem, spectrum_of(problem), self._forecast.answers, self._rows)

    @cached_property
    def _options(self) -> list[Option]:
        return options_for(self._spec, self._rows)

    @cached_property
    def _needed(self) -> Budget | None:
        return least_budget(self._kind, self._problem)

    @property
    def needed_rho(self) -> float | None:
        """Give the least rho that meets the spec's target margins, if it has any."""
        return None if self._needed is None else float(self._needed.rho)

    @property
    def needed_epsilon(self) -> float | None:
        """Give the least epsilon that meets the spec's target margins, if it has any."""
        return None if self._needed is None else verdict.epsilon_of(self._problem, self._needed)

    @property
    def verdict(self) -> str:
        """Say in a sentence whether the targets are met, or how near its floor the noise is."""
        if self._needed is not None:
            return verdict.on_targets(self._spec, self._prepared, self._needed, self._rows) + "."
        if self._has_only_statistics:
            return "These margins are for the declared bounds; loose ones will give less."
        said = verdict.closeness(self.rmse, self._floors[0], verdict.is_loose(self._problem))
        if self._kind.is_model:
            said = f"If everything were measured: {said[0].lower()}{said[1:]}"
        return said + "."

    @cached_property
    def _floor_notes(self) -> list[str]:
        return verdict.on_pure_noise(self._spec, self._problem, self._forecast)

    @property
    def _has_only_statistics(self) -> bool:
        """Say whether the plain counts are beside the point: only a total, or weighted."""
        is_total = self._problem.spec.requests == (JUST_THE_TOTAL,)
        return bool(self._spec.tabulations) and (is_total or self._spec.weight is not None)

    @cached_property
    def _statistics(self) -> list[dict[str, Any]]:
        return statistic_rows(self._spec, self._prepared.statistics(self._rows), self._rows)

    def statistics(self) -> "pd.DataFrame":
        """Give each `statistic`, `by`, `where`, 95% `margin` in its own units, and `target`.

        A margin is for the declared bounds, and `basis` says what else it assumes.
        """
        import pandas as pd

        return pd.DataFrame(self._statistics, columns=STATISTIC_KEYS)

    @property
    def advice(self) -> list[str]:
        """Say what would make the tables more accurate."""
        return verdict.advice(self._forecast)

    def rows_needed(self, relative: float) -> int:
        """Give the rows at which every table's 95% margin is this share of its mean cell."""
        _require_share("relative", relative)
        cells = self._forecast.workload.layout.table_cells
        return math.ceil((self._forecast.margins * cells).max() / relative)

    def detectable(self, fpr: float = 0.01) -> float:
        """Give the most members that any test can find, as a share, at this false-positive rate."""
        return self._problem.guarantee.detectable(_require_share("fpr", fpr))

    def belief(self, prior: float = 0.5) -> float:
        """Bound what a belief about one person can rise to, but for one release in a million."""
        return self._problem.guarantee.belief(_require_share("prior", prior))

    def stderr(self, *by: str) -> np.ndarray:
        """Give the standard error of each cell of a table, with axes in the order asked."""
        table = Layout(self._problem.domain.columns, padded([self._problem.spec.table(by)]))
        return table.cut(np.sqrt(self._forecast.errors.variances(table)), 0)

    def tables(self) -> "pd.DataFrame":
        """Give each table's `by`, `cells`, `weight`, `rmse`, `margin` and `target`."""
        import pandas as pd

        workload = self._forecast.workload
        return pd.DataFrame(
            {
                "by": [self._forecast.names(table) for table in range(len(workload))],
                "cells": workload.layout.table_cells,
                "weight": workload.weights,
                "rmse": self._forecast.table_rmse,
                "margin": self._forecast.margins,
                "target": np.where(workload.margins < np.inf, workload.margins, np.nan),
            }
        )

    def floors(self) -> "pd.DataFrame":
        """Give lower bounds on `rmse`: each one's `name`, `rmse`, whom it `covers`, a `note`."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self._floors))

    def compare(self) -> "pd.DataFrame":
        """Give each `mechanism` that applies: `rmse`, `basis`, `seconds` and `gigabytes`."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self._options))

    def _repr_html_(self) -> str:
        forecast = self._forecast
        margins = self._forecast.margins
        details = [
            ("Mechanism", f"{self.mechanism}: {self.reason}" if self.reason else self.mechanism),
            ("Budget", f"epsilon {self.epsilon:.4g} (rho {self.rho:.4g})"),
            ("RMSE", f"{self.rmse:,.2f} counts a cell ({self.basis})"),
            ("Verdict", self.verdict),
            ("Risk", " ".join(self._problem.guarantee.in_words())),
        ]
        tables = [
            [
                table_title(forecast.names(at)),
                f"{forecast.workload.layout.table_cells[at]:,}",
                f"±{margins[at]:,.1f}",
            ]
            for at in np.argsort(-margins, kind="stable")[: pages.MOST_ROWS]
        ]
        grids = [
            (["Table (noisiest first)", "Cells", "95% margin"], tables),
            (
                ["Floor", "Holds for", "Note", "RMSE"],
                [[f.name, f.covers, f.note, f"{f.rmse:,.2f}"] for f in self._floors],
            ),
        ]
        if self._statistics:
            grids.insert(0, (list(STATISTIC_HEADER), statistic_grid(self._statistics)))
        return pages.in_notebook(
            "summary.html",
            title="Plan",
            details=details,
            notes=self._floor_notes,
            grids=grids,
            charts=[],
        )

    def __repr__(self) -> str:
        return f"<Plan: {self.mechanism}, rho {self.rho:.4g}, RMSE {self.rmse:.4g}>"


def _require_share(name: str, value: float) -> float:
    if not 0 < value < 1:
        raise HushtabError(f"{name} is {value}, but it must be between 0 and 1, such as 0.05.")
    return value


def plan(
    spec: Spec, mechanism: str | None = None, *, rows: int | None = None, ledger: bool = False
) -> Plan:
    """Predict the error of a release, without reading any data.

    `rows` is a public, rough number of rows. It lets `auto` say what it will choose, and gives the
    floors that hold for every mechanism. `ledger` says that the release will be charged to one.
    """
    checked = checked_spec_of(spec)
    if rows is not None and not (isinstance(rows, int | np.integer) and 1 <= rows <= 10**15):
        raise HushtabError(f"rows is {rows!r}, but it must be a whole number from 1 to 10^15.")
    rows = checked.release.rows if rows is None else int(rows)
    prepared, choice = _resolved(checked, mechanism, rows, bool(ledger))
    try:
        mechanisms.require_runnable(prepared)
    except TooManyCells as refusal:
        warnings.warn(f"This can be planned, but not released. {refusal}", RuntimeWarning, 2)
    forecast = prepared.forecast()
    if forecast is None:
        name, forecast = _if_measured(checked, prepared.problem)
        basis = f"if `{name}` measured everything; a model's own error depends on the data"
    elif checked.weight is not None:
        basis = "if weights reach max_weight"
    elif forecast.approximation is not None:
        basis = "noise alone"
    elif forecast.is_projected or checked.release.whole:
        basis = "before projection or rounding"
    else:
        basis = "exact"
    return Plan(checked, choice, prepared, forecast, basis, rows)


def _resolved(
    spec: CheckedSpec, name: str | None, rows: int | None, has_ledger: bool
) -> tuple[Mechanism, Choice]:
    """Make the mechanism that would run, as far as that can be known, and say why it would."""
    mechanism = mechanisms.chosen(spec, name, has_ledger=has_ledger)
    if spec.has_targets:
        return mechanism, mechanisms.named_kind(spec, name).choice_for_targets(spec)
    choice = mechanism.choice(rows)
    if choice.mechanism not in (None, mechanism.name):
        mechanism = mechanisms.chosen(spec, choice.mechanism)
    return mechanism, Choice(mechanism.name, choice.reason)


def _if_measured(spec: CheckedSpec, problem: Problem) -> tuple[str, Forecast]:
    """Predict the error of measuring everything, which a model's plan shows in place of its own."""
    if problem.is_summary:  # the same noise as `optimal`, with no need to list the tables
        exact = Polynomial(problem, problem.spec.order).forecast()
        return "optimal", replace(exact, approximation=None)
    name = "laplace" if problem.budget.is_pure else "gaussian" if problem.has_queries else "optimal"
    forecast = mechanisms.chosen(spec, name).forecast()
    assert forecast is not None
    return name, forecast
