"""AIM's result on data sets of the bed. Each takes minutes, and is kept in .aim-results."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
from bed import job
from harness import HERE, run

from hushtab.readers.engines.registry import opened
from hushtab.spec.model import checked_spec_of

PEER = HERE.parent / ".venv-aim/bin/python"
RESULTS = HERE / ".aim-results"
# At dpmm's default settings these end within half an hour. Adult does not, even with a 1 MB model.
COMPARED = ("developers", "youth")


def aim(name, epsilon=1.0):
    """Give AIM's L1 error and CPU seconds."""
    kept = RESULTS / f"{name}-{epsilon}.json"
    if not kept.exists():
        spec, data = job(name, epsilon)
        terms = checked_spec_of(spec)
        with tempfile.TemporaryDirectory() as folder, opened(terms, data) as (rows, _):
            path = Path(folder) / "codes.npz"
            np.savez(path, codes=rows.people(), sizes=terms.sizes)
            os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads would count against it
            result = run("aim.py", path, epsilon, python=PEER).result
        RESULTS.mkdir(exist_ok=True)
        kept.write_text(json.dumps(result))
    return json.loads(kept.read_text())
