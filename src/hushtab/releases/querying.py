"""Answering queries from a release. It spends nothing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hushtab import limits, progress
from hushtab.errors import SpecError
from hushtab.inference.approximation import Approximation
from hushtab.inference.backed import Backed
from hushtab.inference.histogram import Histogram
from hushtab.inference.linear import Weighed, weighed
from hushtab.inference.mixture import Mixture
from hushtab.releases import tidy
from hushtab.releases.contents import Contents
from hushtab.spec.layout import Layout, padded
from hushtab.spec.sql import SqlReader
from hushtab.spec.statements import Condition, Statement, Total
from hushtab.spec.text import as_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Totals:
    """Published and unbiased values by [total, group]; covariances by [total, total, group]."""

    values: np.ndarray
    unbiased: np.ndarray
    covariances: np.ndarray


def query(contents: Contents, sql: str) -> "pd.DataFrame":
    statement = SqlReader(contents.terms.columns).read(sql)
    columns = [contents.terms.columns[at] for at in statement.groups]
    return tidy.frame(columns, _answered(contents, statement))


def listed_answers(contents: Contents) -> "pd.DataFrame":
    """Every query of the spec, then every row of the query matrix."""
    import pandas as pd

    terms, listed = contents.terms, contents.answers.listed
    names, groups, parts, known = list[str](), list[str](), [], {}
    with progress.step("Answering queries", len(terms.statements)) as advance:
        for keys, statement in zip(terms.queries, terms.statements, strict=True):
            if statement.text not in known:
                known[statement.text] = _answered(contents, statement)
            parts.append(known[statement.text])
            labels = tidy.cell_labels([terms.columns[at] for at in statement.groups], as_text)
            groups += ["; ".join(cell) for cell in labels]
            names += [keys.name or keys.sql] * (len(groups) - len(names))
            advance(1)
    if listed is not None and (rest := len(listed.values) - contents.listed_starts[None]):
        totals = _listed(contents, contents.listed_starts[None], 1, rest)
        parts.append(_figures(contents, Statement("", (), (Total(Condition(), 0),)), totals))
        names, groups = names + [f"matrix row {row}" for row in range(rest)], groups + [""] * rest
    figures = {key: np.concatenate([part[key] for part in parts]) for key in (parts or [{}])[0]}
    return pd.DataFrame({"query": names, "group": groups, **figures})


def _answered(contents: Contents, statement: Statement) -> dict[str, np.ndarray]:
    summary = contents.answers.counts
    if not isinstance(summary, Approximation):
        return _figures(contents, statement, _totals(contents, statement))
    table = weighed(contents.domain, statement)
    layout = _plain(contents, table)
    _require_few(table.groups, layout)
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


def _plain(contents: Contents, table: Weighed) -> Layout:
    return Layout(contents.domain.columns, padded([[axis.column for axis in table.axes]]))


def _require_few(groups: int, table: Layout) -> None:
    if groups * table.cells > limits.QUERY_EFFORT:
        raise SpecError(
            "The query has too many groups to work out each one's error. Read the table instead."
        )


def _totals(contents: Contents, statement: Statement) -> Totals:
    answers, domain = contents.answers, contents.domain
    if answers.listed is not None and statement.text in contents.listed_starts:
        groups = int(np.prod([contents.terms.sizes[at] for at in statement.groups]))
        return _listed(
            contents, contents.listed_starts[statement.text], len(statement.totals), groups
        )
    if answers.errors is not None:
        try:
            return _measured(contents, statement, weighed(domain, statement))
        except SpecError:
            if not isinstance(answers.counts, Histogram):
                raise
    model, used = answers.counts, Layout(domain.columns, padded([statement.columns]))
    if isinstance(model, Backed) and model.holds(used)[0]:
        table = weighed(domain, statement)
        cells = model.read(_plain(contents, table))
    else:
        model, table = (
            model.model if isinstance(model, Backed) else model,
            weighed(domain, statement, merge=True),
        )
        cells = (
            model.viewed(table.axes).ravel()
            if isinstance(model, Mixture)
            else model.read(table.layout)
        )
    values = table.totals(cells)
    return Totals(values, values * np.nan, np.full((len(values), *values.shape), np.nan))


def _listed(contents: Contents, start: int, totals: int, groups: int) -> Totals:
    listed = contents.answers.listed
    assert listed is not None
    values, unbiased, variances = (
        array[start : start + totals * groups].reshape(totals, groups)
        for array in (listed.values, listed.unbiased, listed.variances)
    )
    return Totals(values, unbiased, np.eye(totals)[:, :, None] * variances)


def _measured(contents: Contents, statement: Statement, table: Weighed) -> Totals:
    answers = contents.answers
    assert answers.errors is not None
    layout = _plain(contents, table)
    unbiased = table.totals((answers.unbiased or answers.counts).read(layout))
    others = {column for total in statement.totals for column, _ in total.by_level()}
    # Groups differ in their error only if the query, or a nesting, treats their levels differently.
    alike = not others & set(statement.groups) and not contents.domain.has_families
    groups = 1 if alike else table.groups
    _require_few(groups, layout)
    whiten, covariances = answers.errors.whitener(layout), []
    for group in range(groups):
        noises = np.array(
            [whiten(weights * (table.group_of == group)) for weights in table.weights]
        )
        covariances.append(noises @ noises.T)
    by_group = np.repeat(np.stack(covariances, axis=-1), table.groups // groups, axis=-1)
    return Totals(table.totals(answers.counts.read(layout)), unbiased, by_group)


def _figures(contents: Contents, statement: Statement, totals: Totals) -> dict[str, np.ndarray]:
    z, covariances = contents.critical_value, totals.covariances
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(statement.totals) == 1:
            value, stderr = totals.values[0], np.sqrt(covariances[0, 0])
            low, high = totals.unbiased[0] - z * stderr, totals.unbiased[0] + z * stderr
        else:
            above, below = totals.values
            ratio = np.where(below > 0, above / below, np.nan)
            spread = (
                covariances[0, 0] - 2 * ratio * covariances[0, 1] + ratio**2 * covariances[1, 1]
            )
            stderr = np.sqrt(np.maximum(spread, 0)) / below
            value, low, high = np.clip([ratio, *_fieller(totals, z)], *statement.span)
    if contents.answers.unbiased is None and contents.answers.errors is not None:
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
