"""One way in for every kind of data, on one machine or on Spark."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from hushtab.cells.layout import Layout, plain_axes
from hushtab.sources.engines import local
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.levels.report import Reading
from hushtab.sources.levels.units import require_exact_ids
from hushtab.spec.model import Terms


@contextmanager
def opened(terms: Terms, data: Any, row_sum: RowSum | None = None) -> Iterator[tuple[Any, Reading]]:
    """Read and limit all the rows. Gives something that counts them, and how they were read.

    Any `row_sum` is given the rows as they were before the limit, which is random.
    """
    with _engine_for(terms, data, row_sum) as (rows, reading):
        require_exact_ids(terms.privacy.unit, reading)
        yield rows, reading


def _engine_for(
    terms: Terms, data: Any, row_sum: RowSum | None
) -> AbstractContextManager[tuple[Any, Reading]]:
    if type(data).__module__.startswith("pyspark.pandas"):
        data = data.to_spark()
    if hasattr(type(data), "mapInArrow"):
        from hushtab.sources.engines import spark

        return spark.opened(terms, data, row_sum)
    return local.opened(terms, data, row_sum)


def inspected(terms: Terms, data: Any) -> tuple[list[np.ndarray], Reading]:
    """Each column's true counts, for the curator's eyes. No release uses this."""
    columns = np.arange(len(terms.columns), dtype=np.int32)
    layout = Layout(plain_axes(terms.sizes), columns[:, None])
    with opened(terms, data) as (rows, reading):
        counts = rows.count(layout)
    return [layout.cut(counts, column) for column in columns], reading
