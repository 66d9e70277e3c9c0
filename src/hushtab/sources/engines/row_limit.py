"""The limit on rows per unit. With units.py, this is part of the privacy claim.

Each row gets a random priority from the operating system, and each unit keeps its `max_rows`
lowest. One unit's rows have no bearing on which rows another keeps, so adding a unit adds at most
`max_rows` rows and changes nothing else. Both engines run this one query.
"""

import os

import numpy as np


def priorities(rows: int) -> np.ndarray:
    """Draw a random priority for each row."""
    return np.frombuffer(os.urandom(8 * rows), np.int64)


def limit_query(table: str, max_rows: int) -> str:
    """Give the `codes` to keep, from a table with columns unit, priority and codes."""
    return (
        "SELECT codes FROM (SELECT codes, row_number() OVER (PARTITION BY unit ORDER BY priority) "
        f"AS place FROM {table}) AS ranked WHERE place <= {int(max_rows)}"
    )
