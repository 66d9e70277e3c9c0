import pickle

import numpy as np
import pandas as pd
from helpers import spec_of

import hushtab
from hushtab.spec.model import checked_spec_of

COLUMNS = {
    "age": {"min": 0, "max": 5},
    "band": {"from": "age", "edges": [0, 2, 6]},
    "job": {"min": 0, "max": 1},
}
SPEC = spec_of(COLUMNS, impossible=[{"where": {"age": [0], "job": [1]}}])


def test_a_release_with_filled_caches_can_be_pickled():
    out = hushtab.release(SPEC, pd.DataFrame({"age": [3], "job": [1]}), "optimal")
    stderr = out.stderr("band", "job")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(out)).stderr("band", "job"), stderr)


def test_a_spec_with_filled_caches_can_be_pickled():
    """Spark sends the spec to its executors."""
    spec = checked_spec_of(SPEC)
    chances = spec.records.chances([0, 2])
    assert chances[0, 1] == 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(spec)).records.chances([0, 2]), chances)
