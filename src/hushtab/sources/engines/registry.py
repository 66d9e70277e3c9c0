"""One way in for every kind of data, on one machine or on Spark."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from hushtab.cells.layout import Layout, plain_axes
from hushtab.sources.engines import local
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.levels.report import ReadReport
from hushtab.sources.levels.units import require_exact_ids
from hushtab.spec.model import CheckedSpec


@contextmanager
def opened(
    spec: CheckedSpec, data: Any, row_sum: RowSum | None = None
) -> Iterator[tuple[Any, ReadReport]]:
    """Read and limit all the rows. Gives something that counts them, and how they were read.

    Any `row_sum` is given the rows as they were before the limit, which is random.
    """
    with _engine_for(spec, data, row_sum) as (rows, report):
        require_exact_ids(spec.privacy.unit, report)
        yield rows, report


def _engine_for(
    spec: CheckedSpec, data: Any, row_sum: RowSum | None
) -> AbstractContextManager[tuple[Any, ReadReport]]:
    if type(data).__module__.startswith("pyspark.pandas"):
        data = data.to_spark()
    if hasattr(type(data), "mapInArrow"):
        from hushtab.sources.engines import spark

        return spark.opened(spec, data, row_sum)
    return local.opened(spec, data, row_sum)


def inspected(spec: CheckedSpec, data: Any) -> tuple[list[np.ndarray], ReadReport]:
    """Each column's true counts, for the curator's eyes. No release uses this."""
    columns = np.arange(len(spec.columns), dtype=np.int32)
    layout = Layout(plain_axes(spec.sizes), columns[:, None])
    with opened(spec, data) as (rows, report):
        counts = rows.count(layout)
    return [layout.cut(counts, column) for column in columns], report
