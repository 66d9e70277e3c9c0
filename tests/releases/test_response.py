"""A model is of the level that means yes, wherever that is listed, and its result says which."""

import numpy as np
import pandas as pd
import pytest

import hushtab

GROUP = np.repeat(["a", "b"], 100)
EVENT = np.concatenate([np.arange(100) < 20, np.arange(100) < 50])


@pytest.mark.parametrize(
    ("column", "yes", "no", "named"),
    [
        ({"values": [1, 0]}, 1, 0, "1"),
        ({"values": [0, 1]}, 1, 0, "1"),
        ({"values": [True, False]}, True, False, "true"),
        ({"values": ["Yes", "No"], "other": "Other"}, "Yes", "No", "Yes"),
        ({"values": ["Y", "N"]}, "Y", "N", "Y"),
        ({"values": [1, 2], "labels": ["Yes", "No"]}, 1, 2, "Yes"),
        ({"values": [1, 0], "labels": ["Dead", "Alive"]}, 1, 0, "Dead"),
        ({"values": ["M", "F"]}, "F", "M", "F"),
        ({"min": 0, "max": 1}, 1, 0, "1"),
    ],
)
def test_the_level_that_means_yes_is_modelled_and_named(column, yes, no, named):
    spec = hushtab.Spec.from_dict(
        {
            "privacy": {"rho": 1e6},
            "columns": {"group": {"values": ["a", "b"]}, "y": column},
            "tables": [{"by": ["group", "y"]}],
        }
    )
    out = hushtab.release(spec, pd.DataFrame({"group": GROUP, "y": np.where(EVENT, yes, no)}))
    logistic = out.regress("y ~ group", "binomial")
    assert logistic.estimate.iloc[1] == pytest.approx(np.log((50 / 50) / (20 / 80)), abs=0.01)
    assert logistic.attrs["response"] == f"y = {named}"
    assert f"y = {named}" in str(logistic)
    assert out.regress("y ~ group").estimate.tolist() == pytest.approx([0.2, 0.3], abs=0.01)
