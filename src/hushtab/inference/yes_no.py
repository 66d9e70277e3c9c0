"""Recognising the workload that has a fast path, without loading its solver."""

import numpy as np

from hushtab.spec.layout import PAD, Layout

FEWEST_COLUMNS, MOST_COLUMNS = 50, 3000


def is_yes_no_pairs(layout: Layout) -> bool:
    """Is this closed layout that of every pair of many yes/no columns, and nothing else?"""
    axes = np.unique(layout.tables[layout.tables != PAD])
    return bool(
        FEWEST_COLUMNS <= len(axes) <= MOST_COLUMNS
        and layout.tables.shape[1] == 2
        and (layout.sizes[axes] == 2).all()
        and len(layout) == 1 + len(axes) * (len(axes) + 1) // 2
    )
