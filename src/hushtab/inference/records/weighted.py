"""Made-up records with whole multiplicities. Their tables are whole, non-negative and agree."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.cells.layout import Layout
from hushtab.inference.base import Arrays, require_shape
from hushtab.spec.model import CheckedSpec


@dataclass(frozen=True, eq=False)
class WeightedRecords:
    """Record r has level codes[column, r], and stands for weights[r] rows."""

    kind: ClassVar[str] = "rows"
    codes: np.ndarray
    weights: np.ndarray

    def read(self, tables: Layout) -> np.ndarray:
        from hushtab.cells.counting import add_counts

        counts = np.zeros(tables.cells, np.int64)
        add_counts(self.codes, tables, counts, self.weights)
        return counts

    def arrays(self) -> Arrays:
        return {"codes": self.codes, "weights": self.weights}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        weights = arrays["weights"].astype(np.int64)
        codes = require_shape(arrays["codes"], len(spec.sizes), len(weights))
        if codes.dtype.kind != "u" or (codes.max(axis=1, initial=0) >= spec.sizes).any():
            raise ValueError("a record has an undeclared level")
        return cls(np.ascontiguousarray(codes), weights)


def with_coarse_columns(spec: CheckedSpec, codes: np.ndarray) -> np.ndarray:
    """Fill in every column from its family's finest, in the smallest type that holds them."""
    result = np.empty(codes.shape, np.min_scalar_type(max(spec.sizes)))
    for column, finest in enumerate(spec.records.finest):
        result[column] = spec.records.from_finest[column][codes[finest]]
    return result


def apportioned(shares: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers in proportion to the shares, each within one, with this sum."""
    if not len(shares):
        return np.zeros(0, np.int64)
    running = np.cumsum(shares if shares.sum() > 0 else np.ones(len(shares)), dtype=float)
    ends = np.minimum(np.floor(running / running[-1] * total + 0.5), total).astype(np.int64)
    return np.diff(ends, prepend=0)
