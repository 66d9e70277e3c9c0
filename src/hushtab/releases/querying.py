"""Answering queries from a release. It spends nothing."""

import math
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hushtab.errors import SpecError
from hushtab.inference.algebra.query_weights import QueryWeights, weights_for
from hushtab.inference.base import QueryAnswers, Totals
from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData
from hushtab.spec.sql.reader import SqlReader
from hushtab.cells.conditions import Condition
from hushtab.spec.sql.statements import Statement
from hushtab.spec.sql.statements import Total
from hushtab.spec.text import as_text
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd

_SUM_AS_PUBLISHED = (
    "This folder of format 1 published this sum or mean from adjusted counts, so it can be far "
    "off. It is given as published. For the right figure use .unbiased, or --unbiased."
)
_SUM_FROM_A_MODEL = (
    "This sum or mean was not measured. It comes from a model of the counts, and can be far off "
    "if the column has a long tail. Do not publish it: list it under [[queries]] in the spec."
)


def query(contents: ReleaseData, sql: str) -> "pd.DataFrame":
    statement = SqlReader(contents.spec.columns).read(sql)
    columns = [contents.spec.columns[at] for at in statement.groups]
    return tidy.frame(columns, _answered(contents, statement))


def listed_answers(contents: ReleaseData) -> "pd.DataFrame":
    """Every query of the spec, then every row of the query matrix."""
    import pandas as pd

    spec, listed = contents.spec, contents.outcome.listed
    names, groups, parts, known = list[str](), list[str](), [], {}
    with progress.step("Answering queries", len(spec.statements)) as advance:
        for keys, statement in zip(spec.queries, spec.statements, strict=True):
            if statement.text not in known:
                known[statement.text] = _answered(contents, statement)
            parts.append(known[statement.text])
            labels = tidy.cell_labels([spec.columns[at] for at in statement.groups], as_text)
            groups += ["; ".join(cell) for cell in labels]
            names += [keys.name or keys.sql] * (len(groups) - len(names))
            advance(1)
    if listed is not None and (rest := len(listed.values) - contents.listed_starts[None]):
        totals = _listed(listed, contents.listed_starts[None], 1, rest)
        parts.append(_figures(contents, Statement("", (), (Total(Condition(), 0),)), totals))
        names, groups = names + [f"matrix row {row}" for row in range(rest)], groups + [""] * rest
    figures = {key: np.concatenate([part[key] for part in parts]) for key in (parts or [{}])[0]}
    return pd.DataFrame({"query": names, "group": groups, **figures})


def _answered(contents: ReleaseData, statement: Statement) -> dict[str, np.ndarray]:
    totals = _totals(contents, statement)
    if statement.is_sum and totals.margins is None:
        totals = _undistorted(contents, statement, totals)
    return _figures(contents, statement, totals)


def _totals(contents: ReleaseData, statement: Statement) -> Totals:
    """Read a query's totals from the best source that the release has for it."""
    outcome = contents.outcome
    shape = len(statement.totals), math.prod(contents.spec.sizes[at] for at in statement.groups)
    if outcome.sums is not None and statement.text in contents.sum_starts:
        return _listed(outcome.sums, contents.sum_starts[statement.text], *shape)
    if outcome.listed is not None and statement.text in contents.listed_starts:
        return _listed(outcome.listed, contents.listed_starts[statement.text], *shape)
    if outcome.errors is not None:
        try:
            return _measured(contents, weights_for(contents.domain, statement))
        except SpecError:
            if statement.is_sum or not outcome.counts.answers_any_count:
                raise
    return outcome.counts.totals(contents.domain, statement, contents.critical_value)


def _undistorted(contents: ReleaseData, statement: Statement, totals: Totals) -> Totals:
    """Take a sum from before projection or rounding, which leave a little in every empty cell."""
    if np.isnan(totals.unbiased).any():
        warnings.warn(_SUM_FROM_A_MODEL, RuntimeWarning, stacklevel=1)
        return totals
    was_published = contents.from_format_1 and statement.text in contents.listed_starts
    if was_published and contents.outcome.unbiased is not None:
        warnings.warn(_SUM_AS_PUBLISHED, RuntimeWarning, stacklevel=1)
        return totals
    return replace(totals, values=totals.unbiased)


def _listed(listed: QueryAnswers, start: int, totals: int, groups: int) -> Totals:
    values, unbiased, variances = (
        array[start : start + totals * groups].reshape(totals, groups)
        for array in (listed.values, listed.unbiased, listed.variances)
    )
    return Totals(values, unbiased, np.eye(totals)[:, :, None] * variances)


def _measured(contents: ReleaseData, table: QueryWeights) -> Totals:
    outcome = contents.outcome
    assert outcome.errors is not None
    layout = table.plain_layout(contents.domain)
    unbiased = table.totals((outcome.unbiased or outcome.counts).read(layout))
    covariances = outcome.errors.covariances(layout, table)
    return Totals(table.totals(outcome.counts.read(layout)), unbiased, covariances)


def _figures(contents: ReleaseData, statement: Statement, totals: Totals) -> dict[str, np.ndarray]:
    """Give each group's figure and 95% interval, and its standard error if it is unbiased."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(statement.totals) == 1:
            figures = _of_total(totals, contents.critical_value)
        else:
            figures = _of_ratio(totals, contents.critical_value, statement.span)
    if contents.outcome.unbiased is not None or contents.outcome.errors is None:
        del figures["stderr"]
        if totals.margins is None:
            _stretch_to_hold(figures, statement)
    return {name: figure * statement.factor for name, figure in figures.items()}


def _of_total(totals: Totals, z: float) -> dict[str, np.ndarray]:
    value = totals.values[0]
    stderr = np.sqrt(np.maximum(totals.covariances[0, 0], 0))
    if totals.margins is None:
        centre, margin = totals.unbiased[0], z * stderr
    else:
        centre, margin = value, totals.margins[0]
    return {"count": value, "low": centre - margin, "high": centre + margin, "stderr": stderr}


def _of_ratio(totals: Totals, z: float, span: tuple[float, float]) -> dict[str, np.ndarray]:
    above, below = totals.values
    covariances = totals.covariances
    ratio = np.where(below > 0, above / below, np.nan)
    spread = covariances[0, 0] - 2 * ratio * covariances[0, 1] + ratio**2 * covariances[1, 1]
    value, low, high = np.clip([ratio, *_fieller(totals, z)], *span)
    stderr = np.sqrt(np.maximum(spread, 0)) / below
    return {"count": value, "low": low, "high": high, "stderr": stderr}


def _stretch_to_hold(figures: dict[str, np.ndarray], statement: Statement) -> None:
    """Stretch the unbiased interval to hold the adjusted figure. No count is below zero."""
    value = figures["count"]
    if len(statement.totals) == 1 and statement.totals[0].column is None:
        figures["low"] = np.maximum(figures["low"], 0)
    for end, outer in (("low", np.minimum), ("high", np.maximum)):
        figures[end] = np.where(np.isnan(value), figures[end], outer(figures[end], value))


def _fieller(totals: Totals, z: float) -> tuple[np.ndarray, np.ndarray]:
    """The ratios r for which (above - r * below) is within z standard errors of zero."""
    (above, below), covariances = totals.unbiased, totals.covariances
    a = below**2 - z**2 * covariances[1, 1]
    b = above * below - z**2 * covariances[0, 1]
    c = above**2 - z**2 * covariances[0, 0]
    root = np.sqrt(np.maximum(b**2 - a * c, 0))
    return np.where(a <= 0, -np.inf, (b - root) / a), np.where(a <= 0, np.inf, (b + root) / a)
