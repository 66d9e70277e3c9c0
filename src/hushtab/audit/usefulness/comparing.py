"""`hushtab.utility`: a release's synthetic rows, compared with the real ones."""

import os
import warnings
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from hushtab.audit.readers.behind_release import for_reading, require_same_data
from hushtab.audit.seeds import generator
from hushtab.audit.usefulness import scores
from hushtab.audit.usefulness.result import Comparison, Spread, Utility
from hushtab.errors import DataError
from hushtab.estimation.records.whole import total_of
from hushtab.readers.engines import local
from hushtab.readers.engines.rows import Rows
from hushtab.releases.publication import Publication
from hushtab.releases.release import Release, load
from hushtab.releases.synthesis.sheets import Sheet, sheets_of
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.text import as_text, table_title
from hushtab.spec.workload import scored_tables
from hushtab.support import progress

_FEWEST_ROWS = 8
_MOST_ROWS = 300_000  # of each kind; more are sampled
_MOST_PAIRED = 40  # columns
_MOST_TABLES = 500


def utility(
    release: Release | str | os.PathLike[str], data: Any, *, spec: Spec | None = None
) -> Utility:
    """Compare a release's synthetic rows with the data. It spends nothing, and is confidential.

    `spec` is needed only for its [input], which a release's folder does not store.
    """
    publication = (release if isinstance(release, Release) else load(release))._publication
    checked = checked_spec_of(for_reading(publication, spec))
    with progress.shown(), local.opened(checked, data) as (rows, _):
        return utility_of(publication, checked, rows)


def utility_of(publication: Publication, checked: CheckedSpec, rows: Rows) -> Utility:
    """Compare each entity's rows, which have been read under `checked`."""
    views = {view.entity: view for view in checked.views}
    real = {entity: _real(rows.of(views[entity]), views[entity]) for entity in publication.parts}
    for entity, (_, _, count) in real.items():
        require_same_data(publication.parts[entity], count)
    totals = [total_of(part.domain, part.outcome.counts) for part in publication.parts.values()]
    wanted = None if min(totals) >= _FEWEST_ROWS and max(totals) <= _MOST_ROWS else _MOST_ROWS
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        sheets = sheets_of(publication, wanted, typed=True)
    return Utility(
        [_compared(own, *real[own.entity]) for own in sheets if own.entity in real and own.size > 3]
    )


def _real(rows: Rows, view: CheckedSpec) -> tuple[np.ndarray, np.ndarray, int]:
    """Give the codes and amounts of the rows or a sample, and the number of rows.

    Lines with a frequency or a survey weight are drawn in proportion to it.
    """
    batches = list(rows.batches())
    if sum(map(len, batches)) < 1:
        raise DataError("No row of the data could be read. Run `hushtab check` to see why.")
    codes = np.hstack([own.codes for own in batches])
    amounts = np.hstack([own.amounts for own in batches])
    copies = amounts[-1] if view.has_frequency else np.ones(codes.shape[1])
    count = int(copies.sum())
    if count < _FEWEST_ROWS:
        raise DataError(f"A comparison needs at least {_FEWEST_ROWS} rows.")
    rng = generator("real rows")
    if view.weight is not None:
        weights = copies * np.nan_to_num(view.weight.value.of(codes, amounts)) + 1e-300
        chosen = rng.choice(len(weights), _MOST_ROWS, p=weights / weights.sum())
    else:
        people = rng.choice(count, min(count, _MOST_ROWS), replace=False)
        chosen = np.searchsorted(np.cumsum(copies), people, side="right")
    return codes[:, chosen], amounts[:, chosen], count


def _compared(sheet: Sheet, real: np.ndarray, amounts: np.ndarray, count: int) -> Comparison:
    spec = sheet.spec
    pieces = [piece.rows for piece in sheet.pieces()]
    made = np.hstack([own.levels for own in pieces])
    columns = [at for at in np.unique(spec.records.finest).tolist() if spec.sizes[at] > 1] or [0]
    paired = columns[:_MOST_PAIRED]
    pairs = list(combinations(paired, 2))
    layout = scored_tables(spec)
    chosen = generator("tables").permutation(len(layout))[:_MOST_TABLES]
    tables = [own for own in map(layout.axes_of, np.sort(chosen)) if own]
    errors: dict[tuple[int, ...], float] = {}
    with progress.step("Comparing rows", len(pairs) + len(tables)) as advance:
        for table in (*pairs, *tables, *((at,) for at in columns)):
            errors[table] = errors.get(table) or scores.distance(real, made, table, spec.sizes)
            advance(len(table) > 1)
    matrix = np.array([[errors[tuple(sorted({a, b}))] for b in paired] for a in paired])
    share = scores.equal_subsample(real, made, pairs or [(columns[0],)], spec.sizes)
    sizes = [spec.sizes[at] for at in columns]
    return Comparison(
        entity=sheet.entity,
        real_rows=count,
        compared_rows=real.shape[1],
        spreads=[*_values(sheet, pieces, amounts), *_levels(spec, columns, real, made, errors)],
        paired=spec.names(paired),
        pair_errors=matrix,
        tables={table_title(spec.names(table)): errors[table] for table in tables},
        propensity=scores.propensity(real[columns], made[columns], sizes),
        subsample=round(share * min(real.shape[1], count)),
    )


def _levels(
    spec: CheckedSpec,
    columns: list[int],
    real: np.ndarray,
    made: np.ndarray,
    errors: dict[tuple[int, ...], float],
) -> Iterator[Spread]:
    for at in columns:
        column = spec.columns[at]
        shares = (
            np.bincount(own[at], minlength=column.size) / own.shape[1] for own in (real, made)
        )
        labels = [as_text(level) for level in column.levels]
        yield Spread(column.name, labels, next(shares), next(shares), errors[at,], column.ordered)


def _values(sheet: Sheet, pieces: list[Any], amounts: np.ndarray) -> Iterator[Spread]:
    """Compare the numbers of each measure, and of each column whose own values were read."""
    spec = sheet.spec
    for at in spec.amounts_of(sheet.entity):
        amount = spec.amounts[at]
        if amount.column is not None:
            made = np.hstack([own.exact.get(spec.positions[amount.column], []) for own in pieces])
        elif amount in spec.measures:
            made = np.hstack([own.amounts[at] for own in pieces])
        else:
            continue
        real, made = (own[~np.isnan(own)] for own in (amounts[at], made))
        if len(real) and len(made):
            points = np.unique(np.quantile(real, np.linspace(0, 0.99, 100)))
            below = (np.searchsorted(np.sort(x), points, "right") / len(x) for x in (real, made))
            gap = float(scipy.stats.ks_2samp(real, made, method="asymp").statistic)
            means = float(real.mean()), float(made.mean())
            name = amount.column or amount.name
            yield Spread(name, points.tolist(), next(below), next(below), gap, True, means)
