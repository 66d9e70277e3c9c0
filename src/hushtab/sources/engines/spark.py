"""The cluster engine. Encoding, row limits and counting run on the executors.

Only counts reach the driver: the tables' cells, and how many rows were odd or left out. The odd
values themselves stay on the cluster. For a ledger, a sum of the rows' hashes comes back too.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hushtab.cells.layout import Layout
from hushtab.cells.tallies import Tally
from hushtab.errors import DataError
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.engines.packing import packed, unpacked
from hushtab.sources.engines.row_limit import limit_query
from hushtab.sources.engines.totals import totals_of, totals_size
from hushtab.sources.formats.batch import Batch, fields_of, locate
from hushtab.sources.levels.coder import Coded, Coder, blank_report
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.support import progress


class SparkRows:
    """The Curator's PrivateRows on a cluster."""

    def __init__(self, spec: CheckedSpec, codes: Any) -> None:
        self._max_rows = spec.privacy.max_rows
        self._spec = spec
        self._codes = codes

    def batches(self) -> Iterator[Coded]:
        """Bring all the rows to the driver. Only a rehearsal, on public data, does this."""
        for batch in self._codes.toArrow().to_batches():
            yield unpacked(self._spec, batch.column(0))

    def max_rows(self) -> int:
        """Give the most rows that one unit has."""
        return self._max_rows

    def totals(self, layout: Layout, tally: Tally | None = None) -> np.ndarray:
        """Count the rows in each cell of these tables, or add up their tallies."""
        with progress.step("Counting on Spark"):
            parts = self._codes.mapInArrow(
                partial(_count, self._spec, layout, tally), "cell long, n long"
            )
            totals = parts.groupBy("cell").sum("n").toArrow()
        counts = np.zeros(totals_size(layout, tally), np.int64)
        counts[totals.column(0).to_numpy()] = totals.column(1).to_numpy()
        return counts


def accepts(data: Any) -> bool:
    """Say whether this is a Spark frame, without importing Spark."""
    return hasattr(type(data), "mapInArrow") or _is_pandas_on_spark(data)


def _is_pandas_on_spark(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.pandas")


@contextmanager
def opened(
    spec: CheckedSpec, frame: Any, row_sum: RowSum | None = None
) -> Iterator[tuple[SparkRows, ReadReport]]:
    """Code the frame on the executors, and give its rows with a report of how they were read."""
    if _is_pandas_on_spark(frame):
        frame = frame.to_spark()
    if frame.isStreaming:
        raise DataError("A streaming Spark frame has no final counts. Pass a batch frame.")
    positions = locate(fields_of(spec), frame.columns, "The Spark frame")
    by_position = frame.toDF(*(f"c{at}" for at in range(len(frame.columns))))
    chosen = by_position.selectExpr(*(f"c{at} AS f{n}" for n, at in enumerate(positions)))
    schema = "codes binary, unit string, priority long, tallies string"
    # Kept, so that the source is read once, and every count sees the same choice of rows.
    coded = chosen.mapInArrow(partial(_encode, spec), schema).persist()
    codes = coded.where("tallies IS NULL")
    try:
        report = blank_report(spec)
        report.sources.append("Spark frame")
        with progress.step("Reading data on Spark"):
            for row in coded.where("tallies IS NOT NULL").select("tallies").collect():
                report.add(ReadReport.from_tallies(json.loads(row.tallies)))
            if row_sum is not None:
                for row in codes.mapInArrow(partial(_sum_rows, spec), "part string").collect():
                    row_sum.add_sum(int(row.part))
            if spec.privacy.unit is not None:
                query = limit_query("{candidates}", spec.privacy.max_rows)
                codes = frame.sparkSession.sql(query, candidates=codes).persist()
                report.over_limit = report.kept - codes.count()
        yield SparkRows(spec, codes.select("codes")), report
    finally:
        codes.unpersist()
        coded.unpersist()


def _encode(spec: CheckedSpec, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    coder = Coder(spec)
    fields = fields_of(spec)
    for batch in batches:
        rows = packed(coder.encode(Batch(dict(zip(fields, batch.columns, strict=True)))))
        yield rows.append_column("tallies", pa.nulls(rows.num_rows, pa.string()))
    yield pa.record_batch(
        {
            "codes": pa.nulls(1, pa.binary()),
            "unit": pa.nulls(1, pa.string()),
            "priority": pa.nulls(1, pa.int64()),
            "tallies": [json.dumps(coder.report.tallies())],
        }
    )


def _sum_rows(spec: CheckedSpec, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    row_sum = RowSum()
    for batch in batches:
        units = None if spec.privacy.unit is None else batch.column("unit")
        row_sum.add(unpacked(spec, batch.column("codes"), units))
    yield pa.record_batch({"part": [str(row_sum.value)]})


def _count(
    spec: CheckedSpec, layout: Layout, tally: Tally | None, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    counts = totals_of(spec, (unpacked(spec, batch.column(0)) for batch in batches), layout, tally)
    cells = np.flatnonzero(counts)
    yield pa.record_batch({"cell": cells, "n": counts[cells]})
