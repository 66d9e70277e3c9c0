"""Answering queries from a release. It spends nothing."""

import math
import warnings
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from hushtab.errors import SpecError
from hushtab.estimation.algebra.query_weights import QueryWeights, weights_for
from hushtab.estimation.amounts.moments import Interval, Reading
from hushtab.estimation.amounts.quantiles import Quantiles
from hushtab.estimation.base import QueryAnswers, Totals
from hushtab.kernel.cells.conditions import Condition, LevelNumber
from hushtab.releases import estimates, tidy
from hushtab.releases.data import ReleaseData
from hushtab.releases.figures import frame, kept_rows, of_totals
from hushtab.releases.publication import Publication
from hushtab.releases.row_limit import limit_of
from hushtab.spec.sql.selects import Figure, Select
from hushtab.spec.sql.statements import Statement, Total
from hushtab.spec.statistics.statistic import Filter, Statistic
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
    "if the column has a long tail. To publish it, list it under [[queries]] in the spec."
)


def query(contents: ReleaseData, sql: str) -> "pd.DataFrame":
    """Answer a query. One figure is called `count`; several go by their own names."""
    select = contents.spec.reader().read(sql)
    figures = {
        own: contents.flagged(_figure(contents, own, select.groups)) for own in select.figures
    }
    return frame(contents.spec, select, figures)


def all_answers(publication: Publication) -> "pd.DataFrame":
    """Answer the listed queries, entity by entity."""
    import pandas as pd

    frames = [listed_answers(part) for part in publication.parts.values()]
    return pd.concat([own for own in frames if len(own)] or frames, join="inner", ignore_index=True)


def listed_answers(contents: ReleaseData, arranged: bool = True) -> "pd.DataFrame":
    """Answer every query of the spec, then every row of the query matrix.

    Unless they are `arranged`, every group is given, whatever HAVING and LIMIT say.
    """
    import pandas as pd

    spec = contents.spec
    listed = contents.outcome.listed
    selected = cache(partial(_selected, contents))
    names: list[str] = []
    groups: list[str] = []
    parts = []
    with progress.step("Answering queries", len(spec.selects)) as advance:
        for keys, select in zip(spec.queries, spec.selects, strict=True):
            figures, rows = selected(select)
            cells = tidy.cell_labels([spec.columns[at] for at in select.groups], as_text)
            labels = np.array(["; ".join(cell) for cell in cells], object)
            rows = rows if arranged else np.arange(len(labels))
            for name, own in figures.items():
                title = keys.name or keys.sql
                names += [title if len(figures) == 1 else f"{title}: {name}"] * len(rows)
                groups += labels[rows].tolist()
                parts.append({key: values[rows] for key, values in contents.flagged(own).items()})
            advance(1)
    if listed is not None and (rest := len(listed.values) - contents.listed_starts[None]):
        totals = _listed(listed, contents.listed_starts[None], 1, rest)
        parts.append(_figures(contents, Statement("", (), (Total(Condition(), 0),)), totals))
        names += [f"matrix row {row}" for row in range(rest)]
        groups += [""] * rest
    shared = [key for key in (parts or [{}])[0] if all(key in part for part in parts)]
    numbers = {key: np.concatenate([part[key] for part in parts]) for key in shared}
    answers = pd.DataFrame({"query": names, "group": groups, **numbers})
    return answers.assign(limit=limit) if (limit := limit_of(spec)) else answers


def _selected(
    contents: ReleaseData, select: Select
) -> tuple[dict[str, dict[str, np.ndarray]], np.ndarray]:
    """Give each shown figure for every group, and the groups that the query keeps, in order."""
    figures = {own: _figure(contents, own, select.groups) for own in select.figures}
    return {own.name: figures[own] for own in select.shown}, kept_rows(
        contents.spec, select, figures
    )


def _figure(contents: ReleaseData, figure: Figure, by: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Read a figure as it was listed, or else as a statistic, or else from the tables of counts."""
    statement = figure.statement
    statistic = figure.statistic
    interval = None
    if statistic is not None and not (statement and statement.text in contents.listed_starts):
        interval = estimates.interval_of(contents, statistic, by, figure.where)
    if interval is None and statement is not None:
        return _answered(contents, statement)
    assert statistic is not None
    if interval is None:
        interval = quantile_of_counts(contents, statistic, by, figure.where)
    return dict(zip(("count", "low", "high"), figure.factor * np.array(interval), strict=True))


def quantile_of_counts(
    contents: ReleaseData, statistic: Statistic, by: tuple[int, ...], where: Filter
) -> Interval:
    """Read a column's quantile from each group's counts of its levels."""
    value = statistic.measure and statistic.measure.value
    if statistic.at is None or not isinstance(value, LevelNumber) or where.condition.uses_amounts:
        raise estimates.not_measured(contents, statistic, by)
    if value.column in by:
        raise SpecError("A query cannot take the quantile of a column that it groups by.")
    share = float(statistic.at)
    statement = Statement("", (*by, value.column), (Total(where.condition),))
    totals = _totals(contents, statement)
    is_known = not np.isnan(totals.unbiased).any()
    order = np.argsort(value.numbers)[: np.count_nonzero(~np.isnan(value.numbers))]
    numbers = value.numbers[order]
    counts, variances = (
        own.reshape(-1, len(value.numbers))[:, order]
        for own in (totals.unbiased if is_known else totals.values, totals.covariances)
    )
    short = np.cumsum(counts, axis=1) < share * counts.sum(axis=1, keepdims=True)
    chosen = numbers.take(np.count_nonzero(short, axis=1), mode="clip")
    if not is_known:
        return Interval(chosen, chosen * np.nan, chosen * np.nan)
    signs = np.nan_to_num((value.numbers <= chosen[:, None]) - share + 0 * value.numbers)
    variances = variances * _correlation(contents, statement, signs, totals)[:, None]
    edges = np.broadcast_to((numbers[1:] + numbers[:-1]) / 2, (len(chosen), len(numbers) - 1))
    sizes = np.ones(len(chosen))
    overall = np.cumsum(counts.sum(axis=0))
    pooled = numbers.take([np.count_nonzero(overall < share * overall[-1])], mode="clip")
    quantiles = Quantiles(
        np.array([share]),
        chosen[:, None],
        pooled,
        edges,
        counts,
        variances,
        sizes,
        *numbers[[0, -1]],
    )
    return estimates.on_levels(
        statistic, quantiles.interval(share, Reading(contents.critical_value))
    )


def _correlation(
    contents: ReleaseData, statement: Statement, signs: np.ndarray, totals: Totals
) -> np.ndarray:
    """Give each group's variance of a signed sum of counts, over that if they were independent."""
    if contents.outcome.errors is None:
        return np.ones(len(signs))
    query = weights_for(contents.domain, statement)
    signed = query.weights[0] * signs.ravel()[query.group_of]
    by_group = QueryWeights(query.axes, len(signs), query.group_of // signs.shape[1], [signed])
    true = contents.outcome.errors.covariances(query.plain_layout(contents.domain), by_group)[0, 0]
    independent = (signs**2 * totals.covariances.reshape(signs.shape)).sum(axis=1)
    return np.divide(true, independent, out=np.ones(len(signs)), where=independent > 0)


def _answered(contents: ReleaseData, statement: Statement) -> dict[str, np.ndarray]:
    totals = _totals(contents, statement)
    if statement.is_sum and totals.margins is None and contents.spec.weight is None:
        totals = _undistorted(contents, statement, totals)
    return _figures(contents, statement, totals)


def _totals(contents: ReleaseData, statement: Statement) -> Totals:
    """Read a query's totals from the best source that the release has for it."""
    outcome = contents.outcome
    shape = len(statement.totals), math.prod(contents.spec.sizes[at] for at in statement.groups)
    if outcome.sums is not None and statement.text in contents.sum_starts:
        return _listed(outcome.sums, contents.sum_starts[statement.text], *shape)
    if outcome.calibration is not None:
        return _calibrated(contents, statement)
    if outcome.listed is not None and statement.text in contents.listed_starts:
        totals = _listed(outcome.listed, contents.listed_starts[statement.text], *shape)
        if outcome.errors is not None and outcome.errors.suits_queries and shape[0] > 1:
            query = weights_for(contents.domain, statement, merge=True)
            totals = replace(totals, covariances=outcome.errors.covariances(query.layout, query))
        return totals
    if outcome.errors is not None:
        try:
            return _measured(contents, weights_for(contents.domain, statement))
        except SpecError:
            if statement.is_sum or not outcome.counts.answers_any_count:
                raise
    asked = contents.domain, statement, contents.critical_value
    totals = outcome.counts.totals(*asked)
    if outcome.errors is None and outcome.unbiased is not None:
        before = outcome.unbiased.totals(*asked)  # whole counts were fitted to these
        if before.margins is not None:
            return replace(totals, margins=before.margins + np.abs(totals.values - before.values))
    return totals


def _calibrated(contents: ReleaseData, statement: Statement) -> Totals:
    """Read a query from a model, with the covariances that the model's measured errors imply."""
    outcome = contents.outcome
    query, cells = outcome.counts.table_for(contents.domain, statement)
    values = query.totals(cells)
    covariances = outcome.calibration.covariances(query, cells, contents.critical_value)
    return Totals(values, values, covariances)


def _undistorted(contents: ReleaseData, statement: Statement, totals: Totals) -> Totals:
    """Take a sum from before projection or rounding, which leave a little in every empty cell."""
    is_measured = contents.outcome.sums is not None and statement.text in contents.sum_starts
    is_modelled = contents.outcome.calibration is not None and not is_measured
    if is_modelled or np.isnan(totals.unbiased).any():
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
    outcome = contents.outcome
    is_unbiased = outcome.unbiased is None and outcome.errors is not None
    is_weighted = contents.spec.weight is not None
    return of_totals(statement, totals, contents.critical_value, is_unbiased, is_weighted)
