"""The one-machine engine. Data is read once, into codes that spill to disk when large."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import numpy as np

from hushtab.cells.counting import add_counts
from hushtab.cells.layout import Layout
from hushtab.errors import DataError
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.engines.packing import packed, unpacked
from hushtab.sources.engines.row_limit import limit_query
from hushtab.sources.formats import files, frames
from hushtab.sources.formats.batch import Batch, NeedsCareError, batch_rows, fields_of
from hushtab.sources.levels.coder import Coded, Coder, code_type
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.model import CheckedSpec
from hushtab.support import database, progress

MEMORY_FOR_CODES = 512 * 2**20


class LocalRows:
    def __init__(self, spec: CheckedSpec) -> None:
        self._max_rows = spec.privacy.max_rows
        self._columns, self._type = len(spec.columns), code_type(spec)
        self._held: list[np.ndarray] = []
        self._spilled: list[int] = []
        self._file: IO[bytes] | None = None
        self.rows = 0

    def add(self, codes: np.ndarray) -> None:
        self.rows += codes.shape[1]
        if self.rows * self._columns * self._type.itemsize <= MEMORY_FOR_CODES:
            self._held.append(codes)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="hushtab-")  # noqa: SIM115 - see close()
        self._file.write(codes.tobytes())
        self._file.flush()
        self._spilled.append(codes.shape[1])

    def batches(self) -> Iterator[np.ndarray]:
        yield from self._held
        if self._file is not None:
            self._file.seek(0)
            for rows in self._spilled:
                raw = bytearray(self._file.read(rows * self._columns * self._type.itemsize))
                yield np.frombuffer(raw, self._type).reshape(self._columns, rows)

    def max_rows(self) -> int:
        """Give the most rows that one unit has."""
        return self._max_rows

    def totals(self, layout: Layout) -> np.ndarray:
        """Count the rows in each cell of these tables."""
        counts = np.zeros(layout.cells, np.int64)
        with progress.step("Counting", self.rows) as advance:
            for codes in self.batches():
                add_counts(codes, layout, counts)
                advance(codes.shape[1])
        return counts

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def accepts(data: Any) -> bool:
    """Take whatever no other engine does. The readers refuse what they do not know."""
    return True


@contextmanager
def opened(
    spec: CheckedSpec, data: Any, row_sum: RowSum | None = None
) -> Iterator[tuple[LocalRows, ReadReport]]:
    with progress.step("Reading data"):
        try:
            rows, report = _load(spec, data, careful=False, row_sum=row_sum)
        except NeedsCareError:
            rows, report = _load(spec, data, careful=True, row_sum=row_sum)
    with closing(rows):
        yield rows, report


def _load(
    spec: CheckedSpec, data: Any, careful: bool, row_sum: RowSum | None
) -> tuple[LocalRows, ReadReport]:
    rows, coder = LocalRows(spec), Coder(spec)
    coded = map(coder.encode, _batches(spec, data, careful, coder.report.sources))
    if row_sum is not None:
        row_sum.value = 0  # an earlier attempt may have stopped part way
        coded = map(row_sum.add, coded)
    limited = (batch.codes for batch in coded) if spec.privacy.unit is None else _limit(spec, coded)
    try:
        for codes in limited:
            rows.add(codes)
    except BaseException as error:
        rows.close()
        if isinstance(error, OSError):
            raise _no_room(error) from None
        raise
    coder.report.over_limit = coder.report.kept - rows.rows
    return rows, coder.report


def _batches(spec: CheckedSpec, data: Any, careful: bool, notes: list[str]) -> Iterator[Batch]:
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(paths, list | tuple) and all(isinstance(p, str | os.PathLike) for p in paths):
        return files.read(files.paths_in(paths), fields_of(spec), spec.input, careful, notes)
    how, batches = frames.read(data, fields_of(spec))
    notes.append(how)
    return batches


def _limit(spec: CheckedSpec, coded: Iterator[Coded]) -> Iterator[np.ndarray]:
    import duckdb

    columns = len(spec.columns)
    try:
        with database.connection() as connection:
            connection.execute(
                "CREATE TABLE candidates (codes BLOB, unit VARCHAR, priority BIGINT)"
            )
            for batch in coded:
                connection.from_arrow(packed(batch)).insert_into("candidates")
            # Rewritten as a top-k aggregate, the query could no longer spill to disk.
            connection.execute("SET disabled_optimizers = 'top_n_window_elimination'")
            connection.execute("SET preserve_insertion_order = false")
            kept = connection.sql(limit_query("candidates", spec.privacy.max_rows))
            for part in kept.to_arrow_reader(batch_rows(columns)):
                yield unpacked(part.column(0), columns, code_type(spec))
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise _no_room(error) from None


def _no_room(error: Exception) -> DataError:
    return DataError(
        f"Ran out of working space ({str(error).splitlines()[0]}). Free some, or point the "
        "TMPDIR environment variable at a larger private disk."
    )
