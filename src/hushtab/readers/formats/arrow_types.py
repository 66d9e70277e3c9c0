"""Arrow's many types of column: each becomes a plain one, or is refused by name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.errors import DataError
from hushtab.support import arrow

_CAST = "Cast it to text or to numbers"


def readable(cells: pa.Array, field: str) -> pa.Array:
    """Give a column in a plain type, or refuse it. Its type alone decides."""
    if pa.types.is_floating(cells.type):  # its width says which ids it holds exactly
        return cells
    cells = arrow.simplified(cells)
    kind = cells.type
    if pa.types.is_run_end_encoded(kind):  # Arrow's own decoder lacks some types of value
        rows = np.arange(cells.offset, cells.offset + len(cells))
        runs = np.searchsorted(cells.run_ends.to_numpy(), rows, side="right")
        return readable(cells.values, field).take(runs)
    if pa.types.is_dictionary(kind):
        values = readable(cells.dictionary, field)
        if arrow.is_text(values.type) or pa.types.is_primitive(values.type):
            return pa.DictionaryArray.from_arrays(cells.indices, values, safe=False)
        return values.take(cells.indices)
    if pa.types.is_union(kind):  # each cell has a type of its own
        raise unreadable(field, kind)
    if pa.types.is_timestamp(kind) and kind.tz:
        try:
            pc.year(pa.array([0], kind))
        except pa.ArrowInvalid:
            raise unreadable(field, kind, "Give it a known time zone, such as UTC") from None
    return cells


def unreadable(field: str, kind: object, advice: str = _CAST) -> DataError:
    """Make the error for a column of a type that hushtab cannot read."""
    return DataError(f'The column "{field}" has the type {kind}, which cannot be read. {advice}.')
