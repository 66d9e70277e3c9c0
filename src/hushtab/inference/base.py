"""What a mechanism hands back: a source of counts, and what is known about their error.

Every reader takes a layout whose axes are the spec's columns, and returns a flat array.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from hushtab.cells.layout import Layout
from hushtab.spec.model import Terms

if TYPE_CHECKING:
    from hushtab.inference.algebra.query_weights import Weighed
    from hushtab.inference.bounds import Bounds
    from hushtab.inference.listed import Listed

Arrays = Mapping[str, np.ndarray]


class Stored(Protocol):
    """Something that a release folder keeps as named arrays."""

    kind: ClassVar[str]

    def arrays(self) -> Arrays: ...

    @classmethod
    def restore(cls, terms: Terms, arrays: Arrays) -> Self: ...


class Counts(Stored, Protocol):
    def read(self, tables: Layout) -> np.ndarray: ...


class Variances(Protocol):
    def variances(self, tables: Layout) -> np.ndarray:
        """The variance of each cell."""
        ...

    def table_variances(self, tables: Layout) -> np.ndarray:
        """The sum of those over each table."""
        ...


class Errors(Stored, Variances, Protocol):
    def covariances(self, table: Layout, query: "Weighed") -> np.ndarray:
        """Return the covariances of a query's totals, by [total, total, group].

        `table` is the query's own, with the spec's columns for axes.
        """
        ...


@dataclass(frozen=True, eq=False)
class Answers:
    """`errors` describes `unbiased` where that is given, and otherwise `counts` itself."""

    counts: Counts
    errors: Errors | None = None
    unbiased: Counts | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    bounds: "Bounds | None" = None
    listed: "Listed | None" = None
    sums: "Listed | None" = None  # the listed sums and means, if they were measured apart


def critical_value(laplace: bool) -> float:
    """The standard errors in a 95% margin. A sum of Laplace noises needs no more than one does."""
    return math.log(20) / math.sqrt(2) if laplace else 1.959963984540054


def require_shape(array: np.ndarray, *shape: int) -> np.ndarray:
    """Stored arrays reach compiled loops, which do not check bounds."""
    if array.shape != shape:
        raise ValueError(f"an array has shape {array.shape}, not {shape}")
    return array
