"""The main tables as bars with intervals, ready for a template to draw."""

import math
from dataclasses import dataclass

import numpy as np

from hushtab.cells.layout import PAD
from hushtab.releases.data import ReleaseData
from hushtab.spec.text import as_text, table_title

_CHARTS, _MOST_BARS = 4, 24


@dataclass(frozen=True)
class Bar:
    """Positions are percentages of the chart's width."""

    label: str
    text: str
    start: float
    width: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]
    left_out: int


def main_charts(contents: ReleaseData) -> list[Chart]:
    """The weightiest small tables, and then the columns that most tables use."""
    workload = contents.workload
    cells, tables = workload.layout.table_cells, workload.layout.tables
    small = np.flatnonzero((cells > 1) & (cells <= _MOST_BARS))
    chosen = [
        workload.layout.axes_of(t)
        for t in small[np.argsort(-workload.weights[small], kind="stable")][:_CHARTS]
    ]
    uses = np.bincount(tables[tables != PAD])
    is_long = np.array(contents.spec.sizes[: len(uses)]) > _MOST_BARS
    chosen += [(column,) for column in np.lexsort((-uses, is_long)).tolist() if uses[column]]
    return [_chart(contents, table) for table in list(dict.fromkeys(chosen))[:_CHARTS]]


def _chart(contents: ReleaseData, table: tuple[int, ...]) -> Chart:
    names, columns = contents.spec.names(table), [contents.spec.columns[at] for at in table]
    figures = contents.figures(contents.one_table(names))
    shown = np.sort(np.argsort(-figures["count"], kind="stable")[:_MOST_BARS])
    count, low, high = (figures[key][shown].astype(float) for key in ("count", "low", "high"))
    least, most = np.nanmin([*count, *low, 0]), np.nanmax([*count, *high, 1])

    def placed(value: float) -> float:
        return round(99 * (value - least) / (most - least) + 0.5, 2)

    bars = []
    for cell, value, *ends in zip(shown, count, low, high, strict=True):
        levels = np.unravel_index(cell, [column.size for column in columns])
        label = ", ".join(as_text(c.levels[at]) for c, at in zip(columns, levels, strict=True))
        interval = None if math.isnan(ends[0]) else (placed(ends[0]), placed(ends[1]))
        width = round(abs(placed(value) - placed(0)), 2)
        bars.append(Bar(label, f"{round(value):,}", placed(min(value, 0)), width, interval))
    return Chart(table_title(names), bars, len(figures["count"]) - len(bars))
