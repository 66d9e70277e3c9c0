"""The yardstick: all 3-way tables of a coded CSV, with floating-point noise that is not safe."""

import sys
from itertools import combinations

import numpy as np
import pandas as pd

columns = [series.to_numpy() for _, series in pd.read_csv(sys.argv[1]).items()]
sizes = [int(column.max()) + 1 for column in columns]
rng = np.random.default_rng()
tables = []
for a, b, c in combinations(range(len(columns)), 3):
    cells = (columns[a] * sizes[b] + columns[b]) * sizes[c] + columns[c]
    counts = np.bincount(cells, minlength=sizes[a] * sizes[b] * sizes[c])
    tables.append(counts + rng.normal(0, 110, counts.size))
