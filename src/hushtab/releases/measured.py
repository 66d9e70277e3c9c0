"""A model's noisy measurements, as frames for analysts."""

from typing import TYPE_CHECKING

import numpy as np

from hushtab.kernel.cells.layout import Axis
from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData
from hushtab.spec.columns.column import Column

if TYPE_CHECKING:
    import pandas as pd


def frames(contents: ReleaseData) -> list["pd.DataFrame"]:
    """Give a frame for each measured table, with a tuple of levels for each label."""
    import pandas as pd

    measured = contents.outcome.measurements
    if measured is None:
        return []
    layout = measured.layout
    columns = [contents.spec.columns[axis.column] for axis in layout.axes]
    labels = [_groups(column, axis) for column, axis in zip(columns, layout.axes, strict=True)]
    found = []
    for table in range(len(layout)):
        axes = layout.axes_of(table)
        values = layout.cut(measured.values, table)
        figures = {"count": values.ravel(), "stderr": np.sqrt(measured.variances[table])}
        names = tidy.headers([columns[axis] for axis in axes], figures)
        cells = zip(names, axes, np.indices(values.shape), strict=True)
        frame = pd.DataFrame({name: labels[axis][at.ravel()] for name, axis, at in cells} | figures)
        frame.attrs["centred"] = bool(measured.centred[table])
        found.append(frame)
    return found


def _groups(column: Column, axis: Axis) -> np.ndarray:
    members: list[list[object]] = [[] for _ in range(axis.size)]
    view = range(axis.size) if axis.view is None else axis.view.tolist()
    for level, group in zip(column.levels, view, strict=True):
        members[group].append(level)
    return np.fromiter(map(tuple, members), object, axis.size)
