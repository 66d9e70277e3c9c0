"""Recognising the workloads that have solvers of their own, without loading those."""

import numpy as np

from hushtab.cells.layout import PAD, Layout
from hushtab.inference.algebra.parities import count_up_to

COLUMNS = {2: range(50, 3001), 3: range(11, 121), 4: range(11, 51)}  # by the order of the tables


def yes_no_order(layout: Layout) -> int:
    """m, if this closed layout is that of all m-way tables of many yes/no columns. Otherwise 0."""
    axes, order = np.unique(layout.tables[layout.tables != PAD]), layout.tables.shape[1]
    fits = len(axes) in COLUMNS.get(order, ()) and (layout.sizes[axes] == 2).all()
    return order if fits and len(layout) == count_up_to(len(axes), order) else 0
