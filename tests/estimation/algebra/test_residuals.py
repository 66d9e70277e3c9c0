import numpy as np
import pytest
from helpers import spec_of

from hushtab.estimation.algebra.residuals import Residuals
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.model import checked_spec_of

NESTED = {
    "a": {"min": 0, "max": 6},
    "x": {"values": [0, 1]},
    "b": {"from": "a", "edges": [0, 2, 7]},
}


@pytest.mark.parametrize("spec", [spec_of([2, 3, 1, 4], [{"all": 3}]), spec_of(NESTED)])
def test_pull_back_is_the_transpose_of_to_tables(spec):
    algebra = Residuals(Problem.of(checked_spec_of(spec)).loads.residuals)
    x, y = np.random.default_rng(0).normal(size=(2, algebra.layout.cells))
    forward = algebra.to_tables(algebra.centre(x.copy()))
    assert forward @ y == pytest.approx(x @ algebra.pull_back(y.copy()))
    assert algebra.centre(forward) == pytest.approx(algebra.centre(x))
