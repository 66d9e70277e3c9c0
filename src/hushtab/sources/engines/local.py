"""The one-machine engine. Data is read once, into codes that spill to disk when large."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import numpy as np

from hushtab.cells.layout import Layout
from hushtab.cells.tallies import Tally
from hushtab.errors import DataError
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.engines.packing import packed, unpacked
from hushtab.sources.engines.row_limit import limit_query
from hushtab.sources.engines.totals import totals_of
from hushtab.sources.formats import files, frames
from hushtab.sources.formats.batch import Batch, NeedsCareError, batch_rows, fields_of
from hushtab.sources.levels.coder import Coded, Coder, code_type
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.support import database, progress

MEMORY_FOR_CODES = 512 * 2**20


class LocalRows:
    """The Curator's PrivateRows on one machine."""

    def __init__(self, spec: CheckedSpec) -> None:
        self._spec = spec
        self._held: list[Coded] = []
        self._bytes = 0
        self._spilled = 0  # batches
        self._file: IO[bytes] | None = None
        self.rows = 0

    def add(self, batch: Coded) -> None:
        """Keep some more rows, which must be within the limit already."""
        self.rows += len(batch)
        self._bytes += batch.codes.nbytes + batch.amounts.nbytes
        if self._bytes <= MEMORY_FOR_CODES:
            self._held.append(batch)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="hushtab-")  # noqa: SIM115 - see close()
        np.save(self._file, batch.codes)
        np.save(self._file, batch.amounts)
        self._file.flush()
        self._spilled += 1

    def batches(self) -> Iterator[Coded]:
        """Give all the rows, a batch at a time."""
        yield from self._held
        if self._file is not None:
            self._file.seek(0)
            for _ in range(self._spilled):
                yield Coded(np.load(self._file), np.load(self._file))

    def people(self) -> np.ndarray:
        """Give codes[column, row] for an audit. A line with a frequency is repeated."""
        parts = [np.empty((len(self._spec.columns), 0), code_type(self._spec))]
        for batch in self.batches():
            copies = batch.amounts[-1].astype(np.int64) if self._spec.has_frequency else 1
            parts.append(batch.codes.repeat(copies, axis=1))
        return np.hstack(parts)

    def max_rows(self) -> int:
        """Give the most rows that one unit has."""
        return self._spec.privacy.max_rows

    def totals(self, layout: Layout, tally: Tally | None = None) -> np.ndarray:
        """Count the rows in each cell of these tables, or add up their tallies."""
        with progress.step("Counting", self.rows) as advance:

            def announced() -> Iterator[Coded]:
                for batch in self.batches():
                    yield batch
                    advance(len(batch))

            return totals_of(self._spec, announced(), layout, tally)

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
    """Read all the data, and give its rows with a report of how they were read."""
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
    rows = LocalRows(spec)
    coder = Coder(spec)
    coded = map(coder.encode, _batches(spec, data, careful, coder.report.sources))
    if row_sum is not None:
        row_sum.value = 0  # an earlier attempt may have stopped part way
        coded = map(row_sum.add, coded)
    limited = coded if spec.privacy.unit is None else _limit(spec, coded)
    try:
        for batch in limited:
            rows.add(batch)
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


def _limit(spec: CheckedSpec, coded: Iterator[Coded]) -> Iterator[Coded]:
    import duckdb

    columns = len(spec.columns) + len(spec.amounts)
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
                yield unpacked(spec, part.column(0))
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise _no_room(error) from None


def _no_room(error: Exception) -> DataError:
    return DataError(
        f"Ran out of working space ({str(error).splitlines()[0]}). Free some, or point the "
        "TMPDIR environment variable at a larger private disk."
    )
