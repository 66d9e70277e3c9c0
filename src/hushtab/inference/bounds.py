"""Upper bounds on each requested table's L1 error."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.inference.base import Arrays, require_shape
from hushtab.spec.model import CheckedSpec
from hushtab.spec.workload import workload_of


@dataclass(frozen=True, eq=False)
class L1Bounds:
    """In counts, in the workload's order. Each holds with a chance of at least 95%."""

    kind: ClassVar[str] = "L1 bounds"
    values: np.ndarray

    def arrays(self) -> Arrays:
        return {"values": self.values}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        return cls(require_shape(arrays["values"], len(workload_of(spec.with_query_tables))))
