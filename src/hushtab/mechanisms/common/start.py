"""Public rows that a model may start from, such as last year's."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hushtab.kernel.cells.layout import PAD
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.text import as_text

# A column is used if this share of the rows has a level that the spec has too.
_MATCHED = 0.8


@dataclass(frozen=True, eq=False)
class Start:
    """Public rows for a model to start from. Row r has levels[name][codes[name][r]] in a column."""

    levels: Mapping[str, tuple[str, ...]]
    codes: Mapping[str, np.ndarray]
    runs: int = 0  # if drawn from a mixture, its components: each has one run of rows

    def columns_in(self, spec: CheckedSpec) -> dict[int, np.ndarray]:
        """Return the rows' codes in each column that a spec shares, with PAD for an unknown level.

        Columns that are derived from another are left out.
        """
        found = {}
        for at in np.unique(spec.records.finest).tolist():
            column = spec.columns[at]
            if column.name in self.codes:
                position = {as_text(level): place for place, level in enumerate(column.levels)}
                lookup = np.array([position.get(level, PAD) for level in self.levels[column.name]])
                codes = lookup[self.codes[column.name]]
                if np.count_nonzero(codes != PAD) > _MATCHED * len(codes):
                    found[at] = codes
        return found
