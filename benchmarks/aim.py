"""The peer: dpmm's AIM on all 3-way tables. It runs in an environment of its own.

Its settings are its defaults. The model that is scored is that of its last round, with 2,500 more
steps of fitting, since its own final fit would start afresh and stop far short.
"""

import json
import sys
import time
from itertools import combinations

import numpy as np
import pandas as pd
from dpmm.models.aim import AIM

stored, epsilon = np.load(sys.argv[1]), float(sys.argv[2])
codes, sizes = stored["codes"].astype(int), stored["sizes"].tolist()
names = [f"c{at}" for at in range(len(sizes))]
tables = list(combinations(range(len(sizes)), 3))
domain = dict(zip(names, sizes, strict=True))
aim = AIM(epsilon, 1e-9, degree=3, domain=domain, n_jobs=1)
start = time.process_time()
workload = [(tuple(names[at] for at in table), 1.0) for table in tables]
aim.fit(pd.DataFrame(codes.T, columns=names), marginals_only=True, W=workload)
aim.engine.iters = 2500
model = aim.engine.estimate(aim.measures)
cpu = time.process_time() - start
errors = []
for table in tables:
    shape = [sizes[at] for at in table]
    true = np.bincount(np.ravel_multi_index(codes[list(table)], shape), minlength=np.prod(shape))
    errors.append(np.abs(model.project(tuple(names[at] for at in table)).datavector() - true).sum())
print(json.dumps({"l1": np.mean(errors) / codes.shape[1], "cpu": cpu}))
