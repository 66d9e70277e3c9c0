"""The periods of pandas as text. Arrow and Parquet store only their ordinals."""

import json
from typing import Any

import pyarrow as pa

_PERIOD = "pandas.period"


def with_periods_as_text(cells: pa.Array, field: pa.Field) -> pa.Array:
    """Spell out pandas periods, if `field` says that these whole numbers stand for them."""
    notes = field.metadata or {}  # where the type is, until pandas has registered it
    if getattr(field.type, "extension_name", None) == _PERIOD:
        frequency = field.type.freq
    elif notes.get(b"ARROW:extension:name") == _PERIOD.encode():
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
    else:
        return cells
    import pandas as pd

    coded = cells.dictionary_encode()
    periods = [pd.Period(ordinal=number, freq=frequency) for number in coded.dictionary.to_pylist()]
    return pa.array(map(period_text, periods), pa.string()).take(coded.indices)


def period_text(period: Any) -> str:
    """Write a pandas period. A fiscal one is written as its days, since its name would mislead."""
    try:
        if period.freqstr.startswith(("Q", "Y")) and not period.freqstr.endswith("DEC"):
            return f"{period.asfreq('D', 'start')}/{period.asfreq('D', 'end')}"
        return str(period)
    except (OverflowError, ValueError):
        return "(out of range)"
