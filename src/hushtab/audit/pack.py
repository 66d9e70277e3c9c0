"""The review pack: a release's true errors and its audits, beside those of the exact tables."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hushtab.audit.inputs import MissingExtraError, imported
from hushtab.audit.readers.behind_release import for_reading, require_same_data
from hushtab.audit.readers.published import Published, of_contents
from hushtab.audit.reconstruction.column import column_risk
from hushtab.audit.reconstruction.records import records_risk
from hushtab.audit.results import page
from hushtab.audit.results.risk import Risk
from hushtab.audit.seeds import generator
from hushtab.audit.tracing.tabular import control_and_reference, rows_risk, tables_risk
from hushtab.audit.usefulness.comparing import utility_of
from hushtab.audit.usefulness.result import Utility
from hushtab.cells.layout import Layout
from hushtab.errors import DataError, HushtabError
from hushtab.inference.base import WeightedRecords
from hushtab.mechanisms import kind_named
from hushtab.releases.data import ReleaseData
from hushtab.releases.output import report
from hushtab.releases.publication import Publication
from hushtab.releases.release import Release, load
from hushtab.releases.synthesis.records import records_of
from hushtab.sources.engines import local
from hushtab.sources.engines.rows import Rows
from hushtab.sources.levels.coded import Coded
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.sql.row_rules import row_rule
from hushtab.spec.text import table_title
from hushtab.spec.workload import scored_tables
from hushtab.support import pages, progress
from hushtab.support.atomic import new_folder
from hushtab.support.words import rounded
from hushtab.workflows import releasing
from hushtab.workflows.truth import ExactStatistics

_FEWEST_ROWS = 8
_MOST_ROWS = 2_000_000
_MOST_SYNTHETIC_CELLS = 1_000_000
_MOST_LISTED = 25
_NOT_FOR_COUNTS = ("measures", "survey", "queries", "input")


@dataclass(frozen=True, eq=False)
class _Study:
    """A release, the people behind it, and two groups of people who are not."""

    contents: ReleaseData
    members: np.ndarray
    control: np.ndarray
    reference: np.ndarray


def review(
    release: Release | str | os.PathLike[str],
    data: Any,
    folder: str | os.PathLike[str],
    *,
    spec: Spec | None = None,
    control: Any = None,
    area: str | None = None,
    secret: str | None = None,
    seconds: float = 300.0,
) -> dict[str, Any]:
    """Write a confidential folder for the review board, and return what its review.json holds.

    `spec` is needed only for its [input], which a release does not store. Without `control`, the
    membership tests run on a trial release of a random half of the data.
    """
    publication = (release if isinstance(release, Release) else load(release))._publication
    checked = checked_spec_of(for_reading(publication, spec))
    main = publication.main
    main.spec.table([name for name in (area, secret) if name is not None])
    views = {view.entity: view for view in checked.views}
    with progress.shown(), new_folder(folder, private=True) as staging:
        with local.opened(checked, data) as (rows, whole_reading):
            people = rows.of(views[main.spec.entity]).people()
            if people.shape[1] < _FEWEST_ROWS:
                causes = " ".join(whole_reading.warnings())
                raise DataError(f"A review needs at least {_FEWEST_ROWS} rows. {causes}")
            require_same_data(main, people.shape[1])
            scored = [_scored(p, views[n], rows.of(views[n])) for n, p in publication.parts.items()]
            useful = _utility(publication, checked, rows)
        errors = pd.concat([tables for tables, _ in scored], ignore_index=True)
        others = None
        if control is not None:
            with local.opened(checked, control) as (rows, _):
                others = rows.of(views[main.spec.entity]).people()
        audits, notes = _audits(main, people, others, area, secret, seconds)
        reading = whole_reading.by_entity[main.spec.entity]
        if checked.linked:
            notes.append(f'The audits attack the tables of "{main.spec.entity}".')
        if reading.over_limit:
            notes.append("The row limit chose its rows afresh, so the errors include that chance.")
        statistics = [row for _, own in scored for row in own]
        document = _document(reading, errors, audits, notes) | {"statistics": statistics}
        document["utility"] = None if useful is None else useful.to_dict()
        if useful is not None:
            (staging / "utility.html").write_text(useful._page(), encoding="utf-8")
        html = _page(publication, document, whole_reading, errors, audits)
        (staging / "review.html").write_text(html, encoding="utf-8")
        (staging / "review.json").write_text(json.dumps(document, indent=1) + "\n")
        page.write_csv(errors, staging / "errors.csv")
    return document


def _utility(publication: Publication, checked: CheckedSpec, rows: Rows) -> Utility | None:
    """Compare synthetic rows with the real ones, if the release can make them in good time."""
    if not all(map(_has_quick_rows, publication.parts.values())):
        return None
    try:
        return utility_of(publication, checked, rows)
    except HushtabError:  # such as a release of statistics alone
        return None


def _has_quick_rows(contents: ReleaseData) -> bool:
    is_small = contents.workload.layout.cells <= _MOST_SYNTHETIC_CELLS
    return is_small or kind_named(contents.mechanism).is_model


def _scored(
    part: ReleaseData, view: CheckedSpec, rows: Rows
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Give the true errors of one entity's tables, and of its statistics."""
    layout = scored_tables(part.spec)
    exact = ExactStatistics(view, rows.batches(with_beyond=True) if view.tabulations else ())
    true = rows.totals(layout) if view.weight is None else exact.counts(layout)
    return _true_errors(part, layout, true), exact.errors_of(part) if view.tabulations else []


def _document(
    reading: ReadReport, errors: pd.DataFrame, audits: list[tuple[Risk, Risk]], notes: list[str]
) -> dict[str, Any]:
    coverage = None
    if not errors.coverage.isna().any():
        coverage = float(np.average(errors.coverage, weights=errors.cells))
    return {
        "confidential": True,
        "rows": {
            "read": reading.rows_read,
            "kept": reading.kept,
            "unusable": reading.unusable,
            "over_limit": reading.over_limit,
        },
        "rmse": float(np.sqrt(np.average(errors.rmse**2, weights=errors.cells))),
        "l1": float(errors.l1.mean()),
        "coverage": coverage,
        "audits": [{"exact": exact.to_dict(), "release": own.to_dict()} for exact, own in audits],
        "notes": notes,
    }


def _page(
    publication: Publication,
    document: dict[str, Any],
    reading: ReadReport,
    errors: pd.DataFrame,
    audits: list[tuple[Risk, Risk]],
) -> str:
    def percent(share: float | None) -> str:
        return "" if share is None or np.isnan(share) else f"{share:.0%}"

    worst = errors.sort_values("l1", ascending=False)[:_MOST_LISTED]
    tables = [
        [
            x.table,
            f"{x.cells:,}",
            f"{x.rmse:,.1f}",
            f"{x.worst:,.0f}",
            f"{x.l1:.1%}",
            percent(x.coverage),
        ]
        for x in worst.itertuples()
    ]
    statistics = [
        [
            x["table"],
            x["statistic"],
            rounded(x["rmse"]),
            rounded(x["worst"]),
            percent(x["coverage"]),
        ]
        for x in document["statistics"]
        if x["groups"]
    ]
    return pages.rendered(
        "review.html",
        **report.overview(publication) | {"review": document, "warnings": reading.warnings()},
        errors=tables,
        statistics=statistics,
        audits=[
            (exact, own, page.section(exact, "Exact data"), page.section(own, "The release"))
            for exact, own in audits
        ],
    )


def _counted(people: np.ndarray, layout: Any) -> np.ndarray:
    return WeightedRecords(people, np.ones(people.shape[1], np.int64)).read(layout)


def _true_errors(contents: ReleaseData, layout: Layout, true: np.ndarray) -> pd.DataFrame:
    figures = contents.figures(layout)
    errors = np.abs(figures["count"] - true)
    starts = layout.offsets[:-1]
    cells = layout.table_cells
    covered = np.where(
        np.isnan(figures["low"]), np.nan, (figures["low"] <= true) & (true <= figures["high"])
    )
    return pd.DataFrame(
        {
            "table": [
                table_title(contents.spec.names(layout.axes_of(t))) for t in range(len(layout))
            ],
            "cells": cells,
            "rmse": np.sqrt(np.add.reduceat(errors**2.0, starts) / cells),
            "worst": np.maximum.reduceat(errors, starts),
            "l1": np.add.reduceat(errors, starts) / max(true.sum() / len(layout), 1e-300),
            "coverage": np.add.reduceat(covered, starts) / cells,
        }
    )


def _study(contents: ReleaseData, people: np.ndarray, others: np.ndarray | None) -> _Study:
    if others is not None:
        return _Study(contents, people, *control_and_reference(people, others, None))
    shuffled = generator("trial half").permutation(people, axis=1)[:, : 2 * _MOST_ROWS]
    members, control, reference = (
        np.ascontiguousarray(shuffled[:, at::step]) for at, step in [(0, 2), (1, 4), (3, 4)]
    )
    trial = _trial(_counts_alone(contents), contents, members)
    return _Study(trial, members, control, reference)


def _trial(spec: Spec, contents: ReleaseData, people: np.ndarray) -> ReleaseData:
    """Release these people's counts, by the mechanism that made `contents`."""
    rows = local.rows_from(checked_spec_of(spec), Coded(people, np.empty((0, people.shape[1]))))
    return releasing.trial(releasing.scheduled(spec, contents.mechanism), rows).main


def _counts_alone(contents: ReleaseData) -> Spec:
    """Give a spec of plain counts, by the columns of every table and statistic."""
    spec = contents.spec
    if not spec.amounts and not spec.tabulations and not spec.entity:
        return contents.stated
    keys = {k: v for k, v in contents.stated.to_dict().items() if k not in _NOT_FOR_COUNTS}
    keys["columns"] = {name: _by_level(own) for name, own in keys.get("columns", {}).items()}
    keys["impossible"] = [
        own for own in keys.get("impossible", []) if not _uses_measures(own, spec)
    ]
    layout = scored_tables(spec)
    tables = [*map(layout.axes_of, range(len(layout))), *(own.by for own in spec.tabulations)]
    keys["tables"] = [{"by": spec.names(by)} for by in dict.fromkeys(tables)]
    if not keys.get("columns") and not spec.hierarchy:
        keys["columns"] = {spec.columns[0].name: {"values": ["all"]}}
    if not spec.privacy.has_budget:
        unit = {k: v for k, v in keys["privacy"].items() if k != "delta"}
        keys["privacy"] = unit | {"rho": float(contents.budget.rho)}
    return Spec.from_dict(keys)


def _by_level(column: dict[str, Any]) -> dict[str, Any]:
    """Give a column's keys, so that its own values are not asked for."""
    return column | {"shape": False} if "shape" in column or "bands" in column else column


def _uses_measures(rule: dict[str, Any], spec: CheckedSpec) -> bool:
    sql = rule.get("sql")
    return sql is not None and bool(row_rule("", sql, spec.columns, spec.measures).amounts)


def _both(
    contents: ReleaseData, people: np.ndarray, test: Callable[[Published], Risk]
) -> tuple[Risk, Risk]:
    seen = of_contents(contents)
    return test(Published.exact(seen.spec, seen.layout, _counted(people, seen.layout))), test(seen)


def _audits(
    contents: ReleaseData,
    people: np.ndarray,
    others: np.ndarray | None,
    area: str | None,
    secret: str | None,
    seconds: float,
) -> tuple[list[tuple[Risk, Risk]], list[str]]:
    """Run each audit that applies, on the exact data and then on the release, with notes."""
    notes = []
    if contents.spec.tabulations:
        contents = _trial(_counts_alone(contents), contents, people)
        notes.append(
            "The audits attack counts, not amounts. So they use a trial release of the plain "
            "counts behind every table and statistic, with the whole budget."
        )
    if others is None:
        notes.append(
            "No control group was given. So the membership and secret-column tests use a trial "
            "release of a random half of the rows, which was not kept. The rest are the control."
        )
    found = _membership_audits(contents, _study(contents, people, others), secret)
    if area is None:
        notes.append("Records were not reconstructed. To try that, name the column of small areas.")
        return found, notes
    try:
        imported("ortools", "audit")
    except MissingExtraError as error:
        return found, [*notes, f"Records were not reconstructed. {error}"]
    records = _both(
        contents, people, lambda seen: records_risk(seen, people, others, area, seconds / 2)
    )
    return [*found, records], notes


def _membership_audits(
    contents: ReleaseData, study: _Study, secret: str | None
) -> list[tuple[Risk, Risk]]:
    """Attack the tables, then a secret column, and then the synthetic rows."""
    groups = study.members, study.control, study.reference
    tests: list[Callable[[Published], Risk]] = [lambda seen: tables_risk(seen, *groups)]
    if column := secret or _last_yes_no_column(contents):
        tests.append(lambda seen: column_risk(seen, study.members, study.control, column))
    found = [_both(study.contents, study.members, test) for test in tests]
    if _has_quick_rows(contents):
        records = records_of(study.contents, study.members.shape[1])
        rows = records.codes.repeat(records.weights, axis=1)
        made = generator("order of synthetic rows").permutation(rows, axis=1)
        exact = rows_risk(study.members, *groups, None)
        found.append((exact, rows_risk(made, *groups, contents.guarantee)))
    return found


def _last_yes_no_column(contents: ReleaseData) -> str | None:
    used = set(scored_tables(contents.spec).tables.ravel().tolist())
    names = [c.name for at, c in enumerate(contents.spec.columns) if c.size == 2 and at in used]
    return names[-1] if names else None
