"""Arrow arrays in a few plain types, and as Python values."""

import pyarrow as pa

from hushtab.support.periods import with_periods_as_text


def is_text(kind: pa.DataType) -> bool:
    """Say whether a type is Arrow's string or large string."""
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def simplified(cells: pa.Array) -> pa.Array:
    """Bring Arrow's many types down to a few. The choice depends on the type alone."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if isinstance(cells, pa.ExtensionArray):
        cells = with_periods_as_text(cells.storage, pa.field("", cells.type))
    kind = cells.type
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return cells.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_string_view(kind):
        return cells.cast(pa.large_string())
    if pa.types.is_binary_view(kind):
        return cells.cast(pa.large_binary())
    if pa.types.is_float16(kind) or pa.types.is_float32(kind):
        return cells.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    if pa.types.is_null(kind):
        return cells.cast(pa.string())
    return cells


def python_values(cells: pa.Array) -> list:
    """Give the cells as Python values. No cell's content can make the conversion fail."""
    if is_text(cells.type):
        return cells.cast(pa.large_string()).view(pa.large_binary()).to_pylist()
    if not pa.types.is_temporal(cells.type) and not pa.types.is_nested(cells.type):
        return cells.to_pylist()
    values = []
    for cell in cells:
        try:
            values.append(cell.as_py())
        except (OverflowError, ValueError):
            values.append("(out of range)")
    return values
