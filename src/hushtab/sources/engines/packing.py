"""Rows of codes as one binary column, so that an SQL engine can move them whatever their width."""

import numpy as np
import pyarrow as pa

from hushtab.sources.engines.row_limit import priorities
from hushtab.sources.levels.coder import Coded


def packed(coded: Coded) -> pa.RecordBatch:
    """Columns codes, unit and priority."""
    columns, rows = coded.codes.shape
    raw = pa.py_buffer(coded.codes.T.tobytes())
    codes = pa.Array.from_buffers(pa.binary(columns * coded.codes.itemsize), rows, [None, raw])
    units = pa.nulls(rows, pa.string()) if coded.units is None else coded.units
    return pa.record_batch(
        {"codes": codes.cast(pa.binary()), "unit": units, "priority": priorities(rows)}
    )


def unpacked(codes: pa.Array, columns: int, dtype: np.dtype) -> np.ndarray:
    if not len(codes):
        return np.empty((columns, 0), dtype)
    width = columns * dtype.itemsize
    fixed = codes.cast(pa.binary(width))
    flat = np.frombuffer(fixed.buffers()[1], dtype, len(codes) * columns, fixed.offset * width)
    return flat.reshape(-1, columns).T.copy()
