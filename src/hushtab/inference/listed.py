"""Answers to the listed queries, from a mechanism that answers them directly."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.inference.base import Arrays, require_shape
from hushtab.spec.model import CheckedSpec


@dataclass(frozen=True, eq=False)
class QueryAnswers:
    """In the order of a Batch. `unbiased` has independent noise, or is NaN after a model."""

    kind: ClassVar[str] = "listed answers"
    values: np.ndarray
    unbiased: np.ndarray
    variances: np.ndarray

    def arrays(self) -> Arrays:
        return {"values": self.values, "unbiased": self.unbiased, "variances": self.variances}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        size = len(arrays["values"])
        return cls(
            *(require_shape(arrays[name], size) for name in ("values", "unbiased", "variances"))
        )
