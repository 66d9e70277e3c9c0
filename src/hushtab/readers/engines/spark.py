"""The cluster engine. Coding, grouping by unit, row limits and counting run on the executors.

So does the fitting of areas below the top level, on values whose noise the driver has drawn.
The driver gets the tables' cells, and how many rows were odd or left out. The odd values stay on
the cluster. It also gets the weights of any values among which levels are found, and, for a ledger,
a sum of the rows' hashes. Each row of the frames here holds one pickled item.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hushtab.errors import DataError
from hushtab.readers.coding import clues
from hushtab.readers.coding.coder import blank_report
from hushtab.readers.coding.total_rows import refuse_doubtful_totals
from hushtab.readers.engines import grouping
from hushtab.readers.engines.fingerprint import RowSum
from hushtab.readers.engines.inputs import Input, inputs_of
from hushtab.readers.engines.rows import CodedData, Rows
from hushtab.readers.formats.batch import Batch, locate
from hushtab.readers.levels.read_report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.support import progress, workers

Batches = Iterator[pa.RecordBatch]

_SCHEMA = "bucket long, item binary"
_TEXT_TYPES = ("string", "char", "varchar")
_REPORT = -1  # the bucket of an item that says how a partition was read
_BUCKETS = (16, 4096)  # the fewest and the most; between those, two for each file that is read
_TASKS_AT_ONCE = 128  # each a few megabytes, which pass through the driver


class _ClusterStore:
    """Items spread over a cluster, as a Spark frame. Closing `held` frees their cached copies."""

    def __init__(self, frame: Any, held: ExitStack) -> None:
        self._frame = frame
        self._held = held

    def kept(self) -> "_ClusterStore":
        """Cache the items, so that every count sees the same random choice of rows."""
        self._frame = self._frame.persist()
        self._held.callback(self.close)
        return self

    def mapped(self, work: Callable[[Any], Any]) -> "_ClusterStore":
        """Work on each item once, and hold the results."""
        return _ClusterStore(
            self._frame.mapInArrow(partial(_each, work), _SCHEMA), self._held
        ).kept()

    def gathered(self, work: Callable[[Iterable[Any]], Any]) -> list[Any]:
        """Work on each partition, and bring back the results."""
        results = self._frame.mapInArrow(partial(_together, work), _SCHEMA)
        return [pickle.loads(row.item) for row in results.collect()]

    def summed(self, work: Callable[[Iterable[Any]], np.ndarray], size: int) -> np.ndarray:
        """Add up the partitions' arrays, in 32-bit halves since Spark refuses an overflow."""
        with progress.step("Counting on Spark"):
            parts = self._frame.mapInArrow(partial(_cells, work), "cell long, high long, low long")
            sums = parts.groupBy("cell").sum("high", "low").toArrow()
        cells, high, low = (column.to_numpy() for column in sums.columns)
        totals = np.zeros(size, np.int64)
        totals[cells] = (high << 32) + low
        return totals

    def close(self) -> None:
        """Let go of the items."""
        self._frame.unpersist()


def accepts(data: Any) -> bool:
    """Say whether this is, or holds, a Spark frame. Spark is not imported."""
    if isinstance(data, Mapping):
        return any(map(accepts, data.values()))
    return hasattr(type(data), "mapInArrow") or _is_pandas_on_spark(data)


def _is_pandas_on_spark(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.pandas")


@contextmanager
def opened(
    spec: CheckedSpec, data: Any, row_sum: RowSum | None = None
) -> Iterator[tuple[Rows, ReadReport]]:
    """Code the frames on the executors, and give the rows with a report of how they were read."""
    inputs = inputs_of(spec, data)
    frames, names = zip(*map(_fields, inputs), strict=True)
    buckets = int(np.clip(2 * sum(len(frame.inputFiles()) for frame in frames), *_BUCKETS))
    with ExitStack() as held:

        def read(earlier: ReadReport | None) -> tuple[Any, ReadReport]:
            held.close()
            parts = (
                frame.mapInArrow(
                    partial(_encode, spec, replace(source, data=None), titles, buckets, earlier),
                    _SCHEMA,
                )
                for source, frame, titles in zip(inputs, frames, names, strict=True)
            )
            coded = reduce(lambda first, second: first.union(second), parts).persist()
            held.callback(coded.unpersist)
            return coded, _report_of(spec, coded, row_sum)

        with progress.step("Reading data on Spark"):
            coded, report = read(None)
            if clues.columns_read_too_soon(first := report):
                coded, report = read(first)
                clues.require_same_rows(first, report)
            refuse_doubtful_totals(report)
            bundles = coded.where(f"bucket <> {_REPORT}")
            if spec.privacy.unit is not None:
                in_order = bundles.repartition(buckets, "bucket").sortWithinPartitions("bucket")
                bundles = in_order.mapInArrow(_bundle, _SCHEMA)
            holdings = CodedData(spec, _ClusterStore(bundles, held))
            holdings.add_losses(report.by_entity)
        with workers.on_cluster(partial(_spread_out, frames[0].sparkSession)):
            yield holdings.rows(spec.views[-1]), report


def _report_of(spec: CheckedSpec, coded: Any, row_sum: RowSum | None) -> ReadReport:
    """Add up the partitions' reports, and their sums of hashes."""
    report = blank_report(spec)
    report.sources.append("Spark frame")
    if row_sum is not None:
        row_sum.value = 0  # the rows may have been read before
    for row in coded.where(f"bucket = {_REPORT}").collect():
        reports, partition_sum = pickle.loads(row.item)
        for entity, part in reports.items():
            report.by_entity[entity].add(part)
        if row_sum is not None:
            row_sum.add_sum(partition_sum)
    return report


def _spread_out(session: Any, work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
    """Do work on noisy values on the executors. It draws no noise, so Spark may repeat a task."""
    waiting = iter(tasks)
    while some := [_row(task, at) for at, task in enumerate(islice(waiting, _TASKS_AT_ONCE))]:
        frame = session.createDataFrame(pa.Table.from_batches(some), _SCHEMA)
        results = frame.repartition(len(some)).mapInArrow(partial(_each, work), _SCHEMA).toArrow()
        yield from _items(iter(results.sort_by("bucket").to_batches()))


class _Names(NamedTuple):
    """A frame's header, and the text columns that follow the fields, to be searched for totals."""

    header: list[str]
    unread: list[str]


def _fields(source: Input) -> tuple[Any, _Names]:
    """Choose the columns that are read, by position, since Spark is particular about names."""
    if not accepts(source.data):
        raise DataError("If one entity is a Spark frame, all must be. Use spark.createDataFrame.")
    if source.options.sql is not None:
        raise DataError("The spec has `sql`, but the data is not a database. Remove the key.")
    frame = source.data.to_spark() if _is_pandas_on_spark(source.data) else source.data
    if frame.isStreaming:
        raise DataError("A streaming Spark frame has no final counts. Pass a batch frame.")
    positions = locate(source.fields, frame.columns, "The Spark frame")
    by_position = frame.toDF(*(f"c{at}" for at in range(len(frame.columns))))
    texts = [at for at, (_, kind) in enumerate(frame.dtypes) if kind.startswith(_TEXT_TYPES)]
    others = [at for at in texts if at not in positions and source.options.totals is not False]
    chosen = by_position.selectExpr(*(f"c{at} AS f{n}" for n, at in enumerate(positions + others)))
    return chosen, _Names(frame.columns, [frame.columns[at] for at in others])


def _row(item: Any, bucket: int = 0) -> pa.RecordBatch:
    return pa.record_batch({"bucket": [bucket], "item": [pickle.dumps(item)]})


def _numbered(batches: Batches) -> Iterator[tuple[int, Any]]:
    for batch in batches:
        for bucket, item in zip(batch.column(0).to_pylist(), batch.column(1), strict=True):
            yield bucket, pickle.loads(item.as_py())


def _items(batches: Batches) -> Iterator[Any]:
    return map(itemgetter(1), _numbered(batches))


def _encode(
    spec: CheckedSpec,
    source: Input,
    names: _Names,
    buckets: int,
    earlier: ReadReport | None,
    batches: Batches,
) -> Batches:
    reports = blank_report(spec, earlier).by_entity
    row_sum = RowSum()
    fields = source.fields
    cells = (
        Batch(
            dict(zip(fields, batch.columns, strict=False)),
            header=names.header,
            unread=list(zip(names.unread, batch.columns[len(fields) :], strict=True)),
        )
        for batch in batches
    )
    for entity, coded in map(row_sum.add, grouping.gathered(source.coded(cells, reports))):
        if coded.ids is None:
            yield _row({entity: coded})
        else:
            yield from (_row((entity, part), at) for at, part in grouping.bucketed(coded, buckets))
    numbers = {entity: report.without_values() for entity, report in reports.items()}
    yield _row((numbers, row_sum.value), _REPORT)


def _bundle(batches: Batches) -> Batches:
    for _, pieces in groupby(_numbered(batches), itemgetter(0)):
        yield _row(grouping.bundled([piece for _, piece in pieces]))


def _each(work: Callable[[Any], Any], batches: Batches) -> Batches:
    return (_row(work(item), bucket) for bucket, item in _numbered(batches))


def _together(work: Callable[[Iterable[Any]], Any], batches: Batches) -> Batches:
    yield _row(work(_items(batches)))


def _cells(work: Callable[[Iterable[Any]], np.ndarray], batches: Batches) -> Batches:
    totals = work(_items(batches))
    cells = np.flatnonzero(totals)
    sums = totals[cells]
    yield pa.record_batch({"cell": cells, "high": sums >> 32, "low": sums & 0xFFFFFFFF})
