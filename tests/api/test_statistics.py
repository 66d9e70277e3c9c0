import numpy as np
import pandas as pd
import pytest
from helpers import spec_of

import hushtab

pytestmark = pytest.mark.usefixtures("seeded_noise")

BOUND = 1_000_000
INCOMES = np.random.default_rng(0).lognormal(10.3, 0.7, 20_000).round().clip(0, BOUND)


def spec(delta=1e-9):
    return spec_of(
        {"x": {"min": 0, "max": BOUND, "other": "?"}}, privacy={"epsilon": 1, "delta": delta}
    )


@pytest.mark.parametrize("delta", [0, 1e-9])
@pytest.mark.slow
def test_quantiles_are_close_and_in_order(delta):
    at = [0.9, 0.1, 0.5]
    found = hushtab.quantiles(spec(delta), pd.DataFrame({"x": [*INCOMES, *[None] * 9000]}), "x", at)
    assert [(value >= INCOMES).mean() for value in found] == pytest.approx(at, abs=0.005)


@pytest.mark.parametrize("value", [0, 30_000, BOUND])
@pytest.mark.slow
@pytest.mark.long
def test_a_median_where_most_values_are_equal_is_that_value(value):
    data = pd.DataFrame({"x": np.where(np.arange(20_000) % 5, value, INCOMES)})
    assert hushtab.quantiles(spec(), data, "x") == [value]
    assert hushtab.robust_mean(spec(), data, "x") == pytest.approx(data.x.mean(), abs=2000)


@pytest.mark.slow
def test_corrupted_rows_barely_move_the_median_and_the_robust_mean():
    clean, dirty = (
        pd.DataFrame({"x": x}) for x in (INCOMES, np.where(np.arange(20_000) % 20, INCOMES, BOUND))
    )
    plain = dirty.x.mean() - clean.x.mean()
    medians = [hushtab.quantiles(spec(), data, "x")[0] for data in (clean, dirty)]
    means = [hushtab.robust_mean(spec(), data, "x") for data in (clean, dirty)]
    assert max(np.ptp(medians), np.ptp(means)) <= plain / 5
    assert means[0] == pytest.approx(INCOMES.mean(), rel=0.04)


def test_wrong_requests():
    with pytest.raises(hushtab.SpecError, match="no order"):
        hushtab.quantiles(spec_of({"x": {"values": ["a"]}}), "absent.csv", "x")
    with pytest.raises(hushtab.SpecError, match="from 0 to 1"):
        hushtab.quantiles(spec_of([3]), "absent.csv", "c0", [50])
    with pytest.raises(hushtab.SpecError, match="cannot be summed"):
        hushtab.robust_mean(spec_of({"x": {"edges": [0, np.inf]}}), "absent.csv", "x")
