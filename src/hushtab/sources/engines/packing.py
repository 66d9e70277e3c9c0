"""Coded rows as one binary column, so that an SQL engine can move them whatever their width."""

import numpy as np
import pyarrow as pa

from hushtab.sources.engines.row_limit import priorities
from hushtab.sources.levels.coder import Coded, code_type
from hushtab.spec.checked import CheckedSpec


def packed(coded: Coded) -> pa.RecordBatch:
    """Make the columns codes, unit and priority. The first holds a row's codes and amounts."""
    rows = len(coded)
    parts = [np.ascontiguousarray(own.T).view(np.uint8) for own in (coded.codes, coded.amounts)]
    raw = np.hstack(parts)
    codes = pa.Array.from_buffers(
        pa.binary(raw.shape[1]), rows, [None, pa.py_buffer(raw.tobytes())]
    )
    units = pa.nulls(rows, pa.string()) if coded.units is None else coded.units
    return pa.record_batch(
        {"codes": codes.cast(pa.binary()), "unit": units, "priority": priorities(rows)}
    )


def unpacked(spec: CheckedSpec, codes: pa.Array, units: pa.Array | None = None) -> Coded:
    """Make coded rows again from their binary column."""
    kind = code_type(spec)
    cut = len(spec.columns) * kind.itemsize
    width = cut + 8 * len(spec.amounts)
    raw = np.empty((0, width), np.uint8)
    if len(codes):
        fixed = codes.cast(pa.binary(width))
        flat = np.frombuffer(fixed.buffers()[1], np.uint8, len(codes) * width, fixed.offset * width)
        raw = flat.reshape(-1, width)
    levels = np.ascontiguousarray(raw[:, :cut]).view(kind)
    amounts = np.ascontiguousarray(raw[:, cut:]).view(float)
    return Coded(levels.T.copy(), amounts.T.copy(), units)
