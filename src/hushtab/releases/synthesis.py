"""Synthetic rows: records fitted to a release, listed in a fixed, shuffled order."""

import csv
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hushtab import limits
from hushtab.errors import HushtabError
from hushtab.inference.base import WeightedRecords
from hushtab.inference.records.whole import rows_like, total_of
from hushtab.mechanisms import kind_named
from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData
from hushtab.spec.checked import JUST_THE_TOTAL
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd

_CELLS_AT_ONCE = 5_000_000


def records_of(
    contents: ReleaseData, rows: int | None, most: int = limits.SYNTHETIC_ROWS
) -> WeightedRecords:
    """Fit records to a release: for this many rows, or else for its own total."""
    _warn_of_unmeasured(contents)
    domain = contents.domain
    counts = contents.outcome.counts
    own = total_of(domain, counts)
    rows = own if rows is None else rows
    if isinstance(rows, bool) or not isinstance(rows, int | np.integer) or not 0 <= rows <= most:
        hint = " `hushtab synth` writes more to a file." if most < limits.SYNTHETIC_ROWS else ""
        raise HushtabError(
            f"rows is {rows!r}, but it must be a whole number from 0 to {most:,}.{hint}"
        )
    if counts.is_whole and rows == own and (records := counts.starting_records(own)) is not None:
        return records
    return rows_like(domain, contents.workload, counts, int(rows))


def _warn_of_unmeasured(contents: ReleaseData) -> None:
    """Name the columns that no table of counts holds. Their levels would be drawn evenly."""
    spec = contents.spec
    if spec.requests == (JUST_THE_TOTAL,) and spec.tabulations:
        raise HushtabError(
            "Synthetic rows are fitted to tables of counts, and this release has only statistics. "
            "Add [[tables]] with all = 2 to the spec."
        )
    families = {spec.records.finest[at] for own in spec.requests if own.order for at in own.columns}
    names = [c.name for at, c in enumerate(spec.columns) if spec.records.finest[at] not in families]
    if names and not kind_named(contents.mechanism).is_model:
        text = f"No table of counts holds {names[:10]}, so their synthetic values mean nothing."
        warnings.warn(text, RuntimeWarning, stacklevel=1)


def _shuffled(records: WeightedRecords, step: int) -> Iterator[np.ndarray]:
    """codes[column, row], in parts. A stride prime to the total visits every row once."""
    order = np.random.default_rng(0).permutation(len(records.weights))
    ends = np.cumsum(records.weights[order])
    total = int(records.weights.sum())
    stride = int(total * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, max(total, 1)) != 1:
        stride += 1
    for start in range(0, max(total, 1), step):
        places = np.arange(start, min(start + step, total)) * stride % max(total, 1)
        yield records.codes[:, order[np.searchsorted(ends, places, side="right")]]


def frame(contents: ReleaseData, rows: int | None) -> "pd.DataFrame":
    """Give synthetic rows as a frame of levels."""
    import pandas as pd

    columns = contents.spec.columns
    most = limits.SYNTHETIC_FRAME_CELLS // len(columns)
    (codes,) = _shuffled(records_of(contents, rows, most), most)
    return pd.DataFrame(
        {c.name: tidy.label_series(c, own) for c, own in zip(columns, codes, strict=True)}
    )


def write(contents: ReleaseData, records: WeightedRecords, path: Path, as_parquet: bool) -> None:
    """Write the records as shuffled rows, a piece at a time."""
    columns = contents.spec.columns
    parts = _shuffled(records, _CELLS_AT_ONCE // len(columns))
    with progress.step("Writing rows", int(records.weights.sum())) as advance:
        if as_parquet:
            import pyarrow as pa

            labellers = [tidy.labeller(column) for column in columns]

            def tables() -> Iterator[pa.Table]:
                for codes in parts:
                    labelled = zip(columns, labellers, codes, strict=True)
                    yield pa.table({column.name: label(own) for column, label, own in labelled})
                    advance(codes.shape[1])

            tidy.write_parquet_parts(path, tables())
            return
        texts = [
            np.array([tidy.spreadsheet_text(level) for level in c.levels], object) for c in columns
        ]
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(tidy.spreadsheet_text(column.name) for column in columns)
            for codes in parts:
                writer.writerows(
                    zip(*(own[at] for own, at in zip(texts, codes, strict=True)), strict=True)
                )
                advance(codes.shape[1])
