"""`hushtab check`: how the data reads under a spec. All of it is confidential."""

from typing import Any

import numpy as np

from hushtab.api.inspection import Inspection, amount_figures
from hushtab.cli import output
from hushtab.cli.output import say
from hushtab.readers.levels.read_report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Bands, Categories, Dates, WholeNumbers
from hushtab.spec.statistics.measures import Measure
from hushtab.spec.text import as_text
from hushtab.support.words import counted

_KINDS = {
    Categories: "listed values",
    WholeNumbers: "whole numbers",
    Bands: "bands",
    Dates: "dates",
}
_MOST_LEVELS = 12
_BAR = 30


def show_check(inspections: list[Inspection], report: ReadReport) -> None:
    """Print how the data was read, each column's true counts, and each amount's range."""
    say("CONFIDENTIAL: true counts, for the curator only. Nothing was spent.\n")
    for source in report.sources[:_MOST_LEVELS]:
        say(source)
    for inspection in inspections:
        _show_rows(inspection.view, report.by_entity[inspection.view.entity])
        for at, tally in inspection.counts.items():
            column = inspection.view.columns[at]
            origin = "" if column.field == column.name else f' from "{column.field}"'
            noun = "ticked or not" if column.tick else _KINDS[type(column.kind)]
            kind = f"{noun}{origin}, {counted(column.size, 'level')}"
            say(f"\n{column.name}: {kind}, {np.count_nonzero(tally == 0):,} with no rows")
            _show_bars(column, tally)
        for amount, figures in amount_figures(inspection.view, report):
            _show_amount(amount, figures)
        for name, found in inspection.largest_units.items():
            totals = ", ".join(map(_number, found["totals"]))
            say(f"\nThe largest units hold {found['share']:.1%} of the {name}: {totals}")


def _show_amount(amount: Measure, figures: dict[str, Any]) -> None:
    rows = counted(figures["rows"], "row")
    say(f"\n{amount.title}: {rows}, {figures['blanks']:,} blank, {figures['unread']:,} not read")
    if figures["least"] is not None:
        say("  " + ", ".join(f"{x} {_number(figures[x])}" for x in ("least", "mean", "greatest")))
    clamped = f"  {figures['clamped']:,} clamped"
    if figures["clamped"]:
        clamped += (
            f": {figures['below']:,} below {_number(amount.low)} and {figures['above']:,} above "
            f"{_number(amount.high)}, which makes the mean {_number(figures['clamped_mean'])}"
        )
    say(clamped)
    for text, count in figures["examples"].items():
        say(f"  not read: {text!r} ({count:,})")


def _number(number: float | None) -> str:
    return "too large" if number is None else f"{number:,.12g}"


def _show_rows(view: CheckedSpec, report: ReadReport) -> None:
    title = f"\nRows of {view.entity}" if view.entity else "Rows"
    say(f"{title}: {report.rows_read:,} read, {report.kept:,} kept, {report.left_out:,} left out")
    if view.privacy.unit is not None and not (report.repeats_by_design or view.privacy.scales):
        limit = f"limit of {counted(view.privacy.max_rows, 'row')}"
        say(
            f'The {limit} for each "{view.privacy.unit}" removes {report.over_limit:,} '
            f"({report.dropped_share:.1%})"
        )


def _show_bars(column: Column, tally: np.ndarray) -> None:
    labels = [as_text(level) for level in column.levels]
    declared = len(column.values)
    bars = list(zip(labels, tally.tolist(), strict=True))
    if declared > _MOST_LEVELS and column.ordered:
        runs = np.array_split(np.arange(declared), _MOST_LEVELS - 2)
        spans = (" to ".join(dict.fromkeys([labels[run[0]], labels[run[-1]]])) for run in runs)
        bars[:declared] = zip(spans, (int(tally[run].sum()) for run in runs), strict=True)
    elif declared > _MOST_LEVELS:
        largest = sorted(bars[:declared], key=lambda bar: -bar[1])
        rest = largest[_MOST_LEVELS - 1 :]
        bars[:declared] = [
            *largest[: _MOST_LEVELS - 1],
            (f"({len(rest):,} more)", sum(n for _, n in rest)),
        ]
    width = min(32, max(len(label) for label, _ in bars))
    most = max(1, *(n for _, n in bars))
    for label, number in bars:
        bar = output.bar(number / most, _BAR)
        say(f"  {label[:width]:<{width}} {number:>{len(f'{most:,}')},} {bar}".rstrip())
