"""The data sets on which `adaptive` and AIM are compared, and AIM's result on each."""

import json
import math
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HERE, SHARED, run
from scoring import real

import hushtab
from hushtab.sources.engines.registry import opened

PEER = HERE.parent / ".venv-aim/bin/python"
RESULTS = HERE / ".aim-results"
INF = math.inf
COARSE = {
    "AGEP": {"edges": [0, 5, 15, 18, 25, 35, 45, 55, 65, 75, INF]},
    "EDU": {"edges": [1, 4, 5, 6, 8, 9, 10, INF], "other": "N"},
    "PINCP_DECILE": {"edges": [0, 2, 4, 6, 8, INF], "other": "N"},
    "NOC": {"edges": [0, 1, 2, 3, INF], "other": "N"},
    "NPF": {"edges": [2, 3, 4, 5, 6, INF], "other": "N"},
    "INDP_CAT": {"edges": [0, 3, 5, 7, 9, 12, 14, 15, 17, INF], "other": "N"},
}
SMALL = {
    "small-5k": (
        "national2018",
        5000,
        "AGEP SEX MSP RAC1P HISP OWN_RENT EDU PINCP_DECILE NOC NPF DPHY DREM",
    ),
    "small-8k": (
        "ma2019",
        7634,
        "AGEP SEX MSP HISP RAC1P HOUSING_TYPE OWN_RENT DVET DREM DPHY DEYE DEAR",
    ),
    "small-15k": (
        "national2019",
        15000,
        "AGEP SEX MSP RAC1P HOUSING_TYPE OWN_RENT EDU PINCP_DECILE INDP_CAT NPF DVET DEAR",
    ),
}
SETTINGS = [
    *((name, 1.0) for name in SMALL),
    *((name, epsilon) for epsilon in (1.0, 0.1, 10.0) for name in ("adult-3way", "acs-3way")),
]


def survey(name, epsilon=1.0):
    """A spec of all 3-way tables, and its data."""
    privacy = {"epsilon": epsilon, "delta": 1e-9}
    if name not in SMALL:
        return real(name, privacy=privacy)
    file, rows, names = SMALL[name]
    known = real("acs-3way")[0].to_dict()["columns"] | COARSE
    spec, _ = real("acs-3way", privacy=privacy, columns={n: known[n] for n in names.split()})
    return spec, pd.read_csv(SHARED / f"data/acs/{file}.csv", dtype=str).sample(
        rows, random_state=0
    )


def aim(name, epsilon):
    """Each setting takes minutes, so its result is kept until .aim-results is removed."""
    kept = RESULTS / f"{name}-{epsilon}.json"
    if not kept.exists():
        spec, data = survey(name, epsilon)
        terms = hushtab.spec.model.checked_spec_of(spec)
        with tempfile.TemporaryDirectory() as folder, opened(terms, data) as (rows, _):
            path = Path(folder) / "codes.npz"
            np.savez(path, codes=rows.people(), sizes=terms.sizes)
            os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads would count against it
            result = run("aim.py", path, epsilon, python=PEER).result
        RESULTS.mkdir(exist_ok=True)
        kept.write_text(json.dumps(result))
    return json.loads(kept.read_text())


if __name__ == "__main__":
    for setting in SETTINGS:
        print(*setting, aim(*setting), file=sys.stderr)
