"""The noisy tables that a model was fitted to. A release keeps them, so others can fit theirs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.estimation.base import Arrays, Stored, require_shape
from hushtab.kernel.cells.layout import PAD, Axis, Layout, widened
from hushtab.spec.checked import CheckedSpec


@dataclass(frozen=True, eq=False)
class Measurements(Stored):
    """Noisy tables, whose axes may merge levels, with independent noise in each cell.

    A table marked `centred` has had its mean along each axis subtracted, after the noise was added.
    """

    kind: ClassVar[str] = "measurements"
    layout: Layout
    values: np.ndarray
    variances: np.ndarray  # for each table
    centred: np.ndarray  # for each table

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put several rounds of measurements together, keeping just the axes that they use."""
        number: dict[Axis, int] = {}
        tables = []
        width = max(part.layout.tables.shape[1] for part in parts)
        for layout in (part.layout for part in parts):
            renumbered = np.full(len(layout.axes) + 1, PAD, np.int32)
            for axis in np.unique(layout.tables[layout.tables != PAD]):
                renumbered[axis] = number.setdefault(layout.axes[axis], len(number))
            tables.append(widened(renumbered[layout.tables], width))
        return cls(
            Layout(tuple(number), np.vstack(tables)),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.variances for part in parts]),
            np.concatenate([part.centred for part in parts]),
        )

    @property
    def total_variance(self) -> float:
        """The variance of the number of rows, as estimated from all tables that are not centred."""
        return float(1 / np.sum(~self.centred / (self.variances * self.layout.table_cells)))

    def level_variances(self, spec: CheckedSpec) -> np.ndarray:
        """Compute the variance of each level's count, column by column, from uncentred tables."""
        layout = self.layout
        precisions = [np.zeros(size) for size in spec.sizes]
        for table in np.flatnonzero(~self.centred):
            for axis in (layout.axes[at] for at in layout.axes_of(table)):
                is_alone = True if axis.view is None else np.bincount(axis.view)[axis.view] == 1
                summed = layout.table_cells[table] / axis.size
                precisions[axis.column] += is_alone / (self.variances[table] * summed)
        for column, finest in enumerate(spec.records.finest):
            if column != finest:
                up = spec.records.from_finest[column]
                summed = np.bincount(up, 1 / precisions[finest], spec.sizes[column])
                precisions[column] += 1 / np.maximum(summed, 1e-30)
        return 1 / np.concatenate(precisions)

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        axes = self.layout.axes
        views = [np.arange(axis.size) if axis.view is None else axis.view for axis in axes]
        return {
            "columns": np.array([axis.column for axis in axes]),
            "groups": np.concatenate(views),
            "tables": self.layout.tables,
            "values": self.values,
            "variances": self.variances,
            "centred": self.centred,
        }

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the measurements again from their arrays."""
        columns = arrays["columns"].tolist()
        ends = np.cumsum([spec.sizes[column] for column in columns])
        views = np.split(require_shape(arrays["groups"], ends[-1]), ends[:-1])
        axes = (Axis(c, int(view.max()) + 1, view) for c, view in zip(columns, views, strict=True))
        layout = Layout(tuple(axes), arrays["tables"])
        return cls(
            layout,
            require_shape(arrays["values"], layout.cells),
            require_shape(arrays["variances"], len(layout)),
            require_shape(arrays["centred"], len(layout)),
        )
