"""The Plan: the accuracy that a spec will get."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hushtab import mechanisms
from hushtab.mechanisms.auto import Auto
from hushtab.mechanisms.base import Mechanism
from hushtab.planning.floors import unbiased_floor
from hushtab.spec.layout import Layout, padded
from hushtab.spec.model import Spec, terms_of

if TYPE_CHECKING:
    import pandas as pd


class Plan:
    """Predicted error, in counts. Made by `hushtab.plan`, which reads no data."""

    def __init__(self, mechanism: str, measured: Mechanism, basis: str, reason: str) -> None:
        assert measured.errors is not None
        self._job, self._errors = measured.job, measured.errors
        self._query_variances = measured.query_variances
        self.mechanism = mechanism
        self.basis, self.reason = basis, reason
        self.rho = float(measured.job.rho)

    @cached_property
    def _table_variances(self) -> np.ndarray:
        return self._errors.table_variances(self._job.workload.layout)

    @property
    def rmse(self) -> float:
        """The root mean squared error over all cells of the requested tables, and any queries."""
        return math.sqrt(
            (self._table_variances.sum() + self._query_variances.sum()) / self._answers
        )

    @property
    def _answers(self) -> int:
        return self._job.workload.layout.cells + len(self._query_variances)

    @cached_property
    def floor_rmse(self) -> float:
        """An `rmse` that no unbiased mechanism can beat at this rho."""
        return unbiased_floor(self._job) * math.sqrt(
            self._job.workload.layout.cells / self._answers
        )

    def stderr(self, *by: str) -> np.ndarray:
        """The standard error of each cell of a table, with axes in the order asked."""
        table = Layout(self._job.domain.columns, padded([self._job.terms.table(by)]))
        return table.cut(np.sqrt(self._errors.variances(table)), 0)

    def tables(self) -> "pd.DataFrame":
        """One row for each requested table: `by`, `cells`, `weight` and `rmse`."""
        import pandas as pd

        layout = self._job.workload.layout
        return pd.DataFrame(
            {
                "by": [self._job.terms.names(layout.axes_of(t)) for t in range(len(layout))],
                "cells": layout.table_cells,
                "weight": self._job.workload.weights,
                "rmse": np.sqrt(self._table_variances / layout.table_cells),
            }
        )

    def __repr__(self) -> str:
        return f"<Plan: {self.mechanism}, rho {self.rho:.4g}, RMSE {self.rmse:.4g}>"


def plan(spec: Spec, mechanism: str | None = None, *, rows: int | None = None) -> Plan:
    """Predict the error of a release, without reading any data.

    `rows` is a public, rough number of rows, which lets `auto` say what it will choose.
    """
    terms, reason = terms_of(spec), ""
    name, prepared = mechanisms.chosen(terms, mechanism)
    if isinstance(prepared, Auto):
        choice = prepared.choice(terms.release.rows if rows is None else rows)
        name, prepared = mechanisms.chosen(terms, choice.mechanism or name)
        reason = choice.reason
    if prepared.errors is None:
        job = prepared.job
        reference = "laplace" if job.is_pure else "gaussian" if job.has_queries else "optimal"
        basis = f"if `{reference}` measured everything; a model's own error depends on the data"
        return Plan(name, mechanisms.chosen(terms, reference)[1], basis, reason)
    adjusted = name == "projection" or terms.release.whole
    return Plan(name, prepared, "before projection or rounding" if adjusted else "exact", reason)
