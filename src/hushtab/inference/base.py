"""What a mechanism hands back: a source of counts, and what is known about their error.

Every reader takes a layout whose axes are the spec's columns, and returns a flat array.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from hushtab.cells.layout import Layout
from hushtab.spec.model import CheckedSpec

if TYPE_CHECKING:
    from hushtab.inference.algebra.query_weights import QueryWeights
    from hushtab.inference.bounds import L1Bounds
    from hushtab.inference.listed import QueryAnswers

Arrays = Mapping[str, np.ndarray]


class Stored(Protocol):
    """Something that a release folder keeps as named arrays."""

    kind: ClassVar[str]

    def arrays(self) -> Arrays: ...

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self: ...


class Estimate(Stored, Protocol):
    def read(self, tables: Layout) -> np.ndarray: ...


class Variances(Protocol):
    def variances(self, tables: Layout) -> np.ndarray:
        """The variance of each cell."""
        ...

    def table_variances(self, tables: Layout) -> np.ndarray:
        """The sum of those over each table."""
        ...


class Errors(Stored, Variances, Protocol):
    def covariances(self, table: Layout, query: "QueryWeights") -> np.ndarray:
        """Return the covariances of a query's totals, by [total, total, group].

        `table` is the query's own, with the spec's columns for axes.
        """
        ...


@dataclass(frozen=True, eq=False)
class Outcome:
    """`errors` describes `unbiased` where that is given, and otherwise `counts` itself."""

    counts: Estimate
    errors: Errors | None = None
    unbiased: Estimate | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    bounds: "L1Bounds | None" = None
    listed: "QueryAnswers | None" = None
    sums: "QueryAnswers | None" = None  # the listed sums and means, if they were measured apart


def critical_value(laplace: bool) -> float:
    """The standard errors in a 95% margin. A sum of Laplace noises needs no more than one does."""
    return math.log(20) / math.sqrt(2) if laplace else 1.959963984540054


def require_shape(array: np.ndarray, *shape: int) -> np.ndarray:
    """Stored arrays reach compiled loops, which do not check bounds."""
    if array.shape != shape:
        raise ValueError(f"an array has shape {array.shape}, not {shape}")
    return array
