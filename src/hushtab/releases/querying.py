"""Answering queries from a release. It spends nothing."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hushtab import limits
from hushtab.cells.layout import Layout, padded
from hushtab.errors import SpecError
from hushtab.inference.algebra.query_weights import QueryWeights, weights_for
from hushtab.inference.listed import QueryAnswers
from hushtab.inference.measured.polynomial import ParityPolynomial, require_few_groups
from hushtab.inference.models.histogram.model import Histogram
from hushtab.inference.models.mixture.model import Mixture
from hushtab.inference.models.mixture.with_tables import TablesWithModel
from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData
from hushtab.spec.sql.reader import SqlReader
from hushtab.spec.sql.statements import Condition, Statement, Total
from hushtab.spec.text import as_text
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd

_SUM_FROM_A_MODEL = (
    "This sum or mean was not measured. It comes from a model of the counts, and can be far off "
    "if the column has a long tail. Do not publish it: list it under [[queries]] in the spec."
)


@dataclass(frozen=True, eq=False)
class Totals:
    """Published and unbiased values by [total, group]; covariances by [total, total, group]."""

    values: np.ndarray
    unbiased: np.ndarray
    covariances: np.ndarray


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
    summary = contents.outcome.counts
    if not isinstance(summary, ParityPolynomial):
        return _figures(contents, statement, _totals(contents, statement))
    require_few_groups(statement)
    table = weights_for(contents.domain, statement)
    layout = _plain(contents, table)
    values, margins = np.array(
        [
            [
                summary.total(layout, weights * (table.group_of == group), contents.critical_value)
                for group in range(table.groups)
            ]
            for weights in table.weights
        ]
    ).transpose(2, 0, 1)
    unknown = np.full((len(values), *values.shape), np.nan)
    figures = _figures(contents, statement, Totals(values, values * np.nan, unknown))
    if len(values) == 1:
        figures["low"], figures["high"] = (
            figures["count"] + side * margins[0] * statement.factor for side in (-1, 1)
        )
    return figures


def _plain(contents: ReleaseData, table: QueryWeights) -> Layout:
    return Layout(contents.domain.columns, padded([[axis.column for axis in table.axes]]))


def _totals(contents: ReleaseData, statement: Statement) -> Totals:
    """Read a query's totals from the best source that the release has for it."""
    answers = contents.outcome
    shape = len(statement.totals), math.prod(contents.spec.sizes[at] for at in statement.groups)
    if answers.sums is not None and statement.text in contents.sum_starts:
        totals = _listed(answers.sums, contents.sum_starts[statement.text], *shape)
    elif answers.listed is not None and statement.text in contents.listed_starts:
        totals = _listed(answers.listed, contents.listed_starts[statement.text], *shape)
    elif answers.errors is None:
        totals = _modelled(contents, statement)
    else:
        try:
            totals = _measured(contents, weights_for(contents.domain, statement))
        except SpecError:
            if statement.is_sum or not isinstance(answers.counts, Histogram):
                raise
            totals = _modelled(contents, statement)
    if not statement.is_sum:
        return totals
    if np.isnan(totals.unbiased).any():
        warnings.warn(_SUM_FROM_A_MODEL, RuntimeWarning, stacklevel=1)
        return totals
    # Projection and rounding leave a little in empty cells, which a sum would multiply.
    return replace(totals, values=totals.unbiased)


def _modelled(contents: ReleaseData, statement: Statement) -> Totals:
    domain, model = contents.domain, contents.outcome.counts
    used = Layout(domain.columns, padded([statement.columns]))
    if (
        isinstance(model, TablesWithModel)
        and used.cells <= limits.QUERY_CELLS
        and model.holds(used)[0]
    ):
        table = weights_for(domain, statement)
        cells = model.read(_plain(contents, table))
    else:
        model = model.model if isinstance(model, TablesWithModel) else model
        table = weights_for(domain, statement, merge=True)
        cells = (
            model.viewed(table.axes).ravel()
            if isinstance(model, Mixture)
            else model.read(table.layout)
        )
    values = table.totals(cells)
    return Totals(values, values * np.nan, np.full((len(values), *values.shape), np.nan))


def _listed(listed: QueryAnswers, start: int, totals: int, groups: int) -> Totals:
    values, unbiased, variances = (
        array[start : start + totals * groups].reshape(totals, groups)
        for array in (listed.values, listed.unbiased, listed.variances)
    )
    return Totals(values, unbiased, np.eye(totals)[:, :, None] * variances)


def _measured(contents: ReleaseData, table: QueryWeights) -> Totals:
    answers = contents.outcome
    assert answers.errors is not None
    layout = _plain(contents, table)
    unbiased = table.totals((answers.unbiased or answers.counts).read(layout))
    covariances = answers.errors.covariances(layout, table)
    return Totals(table.totals(answers.counts.read(layout)), unbiased, covariances)


def _figures(contents: ReleaseData, statement: Statement, totals: Totals) -> dict[str, np.ndarray]:
    z, covariances = contents.critical_value, totals.covariances
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(statement.totals) == 1:
            value, stderr = totals.values[0], np.sqrt(np.maximum(covariances[0, 0], 0))
            low, high = totals.unbiased[0] - z * stderr, totals.unbiased[0] + z * stderr
        else:
            above, below = totals.values
            ratio = np.where(below > 0, above / below, np.nan)
            spread = (
                covariances[0, 0] - 2 * ratio * covariances[0, 1] + ratio**2 * covariances[1, 1]
            )
            stderr = np.sqrt(np.maximum(spread, 0)) / below
            value, low, high = np.clip([ratio, *_fieller(totals, z)], *statement.span)
    if contents.outcome.unbiased is None and contents.outcome.errors is not None:
        figures = {"count": value, "low": low, "high": high, "stderr": stderr}
    else:
        is_count = len(statement.totals) == 1 and statement.totals[0].column is None
        low = np.maximum(low, 0) if is_count else low
        low, high = (
            np.where(np.isnan(value), end, near(end, value))
            for end, near in ((low, np.minimum), (high, np.maximum))
        )
        figures = {"count": value, "low": low, "high": high}
    return {name: figure * statement.factor for name, figure in figures.items()}


def _fieller(totals: Totals, z: float) -> tuple[np.ndarray, np.ndarray]:
    """The ratios r for which (above - r * below) is within z standard errors of zero."""
    (above, below), covariances = totals.unbiased, totals.covariances
    a = below**2 - z**2 * covariances[1, 1]
    b = above * below - z**2 * covariances[0, 1]
    c = above**2 - z**2 * covariances[0, 0]
    root = np.sqrt(np.maximum(b**2 - a * c, 0))
    return np.where(a <= 0, -np.inf, (b - root) / a), np.where(a <= 0, np.inf, (b + root) / a)
