"""Quantiles against NumPy, where groups are tiny, values have gaps or bounds are loose."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import spec_of, true_statistic

import hushtab
from hushtab.estimation.amounts.quantiles import Quantiles, leaning_shares
from hushtab.estimation.intervals import Reading

pytestmark = [
    pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning"),
    pytest.mark.usefixtures("seeded_noise"),
]

EXACT = {"epsilon": 1e6, "delta": 0}
TOP_TENTH = "quantile(x, 0.9)"


def grouped(groups):
    labels = np.repeat(np.arange(len(groups)), [len(values) for values in groups])
    return pd.DataFrame({"c0": labels, "x": np.concatenate(groups)})


def released(rows, statistics, privacy, low=0, high=1e6, **keys):
    tables = [{"by": ["c0"], "statistics": statistics}]
    measures = {"x": {"min": low, "max": high}}
    spec = spec_of([int(rows.c0.max()) + 1], tables, privacy, measures=measures, **keys)
    out = hushtab.release(spec, rows)
    return [out.estimates(statistic, "c0") for statistic in statistics]


@pytest.mark.parametrize(("statistic", "sign"), [(TOP_TENTH, 1), ("quantile(x, 0.1)", -1)])
def test_small_groups_lean_to_the_table_and_a_large_one_does_not(statistic, sign):
    rng = np.random.default_rng(0)
    sizes = [20_000, *range(100, 500, 4)]
    groups = [rng.lognormal(2, 0.6, size) for size in sizes] + [rng.uniform(4e3, 5e3, 2500)]
    rows = grouped([sign * values for values in groups[:1] * 4 + groups[1:]])
    (found,) = released(rows, [statistic], {"rho": 0.005}, -1e6)
    ratios = found.estimate.to_numpy() / true_statistic(rows, statistic, ["c0"])
    assert ratios[-1] == pytest.approx(1, abs=0.03)
    assert np.mean(ratios > 4) <= 0.06


@pytest.mark.parametrize("privacy", [EXACT, {"epsilon": 1, "delta": 1e-9}])
@pytest.mark.parametrize("values", [(10, 20, 900, 1000), (-7e4, -0.5, 3e4, 5e4), (0, 0, 6, 7)])
def test_an_interval_across_a_gap_stops_at_the_values(values, privacy):
    rows = grouped([np.tile(values, 2000)] * 12)
    (found,) = released(rows, ["median(x)"], privacy, -1e9, 1e9)
    reach = 2.1 * np.abs(values).max()
    assert np.mean((-reach <= found.low) & (found.high <= reach)) == 1
    assert np.mean((found.low <= values[1]) & (values[2] <= found.high)) >= 0.75


def test_quantiles_of_whole_numbers_are_whole_and_others_are_not():
    rng = np.random.default_rng(1)
    rows = grouped([rng.poisson(5, size) - 2 for size in range(20, 1500, 40)])
    for found in released(rows, ["median(x)", TOP_TENTH], {"rho": 0.02}, -50, 400):
        assert (found[["estimate", "low", "high"]].to_numpy() % 1 == 0).all()
    for data in (rows, rows.assign(x=rows.x / 2)):
        (found,) = released(data, ["quantile(x, 0.3737)"], EXACT, -50, 400)
        assert (
            found.estimate.tolist() == true_statistic(data, "quantile(x, 0.3737)", ["c0"]).tolist()
        )
        assert (found.high - found.low).max() <= (0 if data is rows else 0.011)


@pytest.mark.parametrize("survey", [{}, {"survey": {"weight": "w", "max_weight": 5000}}])
@pytest.mark.slow
def test_a_groups_quantiles_and_their_ends_are_in_order(survey):
    rng = np.random.default_rng(2)
    rows = grouped([rng.lognormal(3, 1, size) for size in range(5, 1500, 15)])
    rows["w"] = rng.uniform(5, 40, len(rows))
    statistics = [f"quantile(x, {share})" for share in (0.02, 0.45, 0.5, 0.9, 0.99)]
    found = released(rows, statistics, {"rho": 0.5}, **survey)
    assert (np.diff([frame[["estimate", "low", "high"]] for frame in found], axis=0) >= 0).all()


def test_capped_weights_narrow_an_interval_that_still_covers(monkeypatch):
    rng = np.random.default_rng(3)
    rows = grouped([rng.lognormal(3, 1, 1500) for _ in range(60)])
    rows["w"] = rng.uniform(5, 40, len(rows))
    true = true_statistic(rows, "median(x)", ["c0"], True)
    interval, uncapped = Quantiles.interval, []

    def both_ways(self, share, reading):
        uncapped.append(interval(replace(self, capped=None), share, Reading(reading.z)))
        return interval(self, share, reading)

    monkeypatch.setattr(Quantiles, "interval", both_ways)
    (found,) = released(rows, ["median(x)"], {"rho": 2}, survey={"weight": "w", "max_weight": 2000})
    assert np.mean((found.low <= true) & (true <= found.high)) >= 0.9
    assert np.median(found.high - found.low) < 0.8 * np.median(uncapped[-1].high - uncapped[-1].low)


def test_shares_from_counts_lean_only_where_noise_explains_the_difference():
    true = np.zeros((42, 50))
    true[0, :10], true[1, 40:], true[2:, :10] = 50_000, 500, 30
    noisy = true + np.random.default_rng(4).normal(0, 8, true.shape)
    levels = (leaning_shares(noisy, np.full(true.shape, 64.0), 1.96) < 0.95).sum(axis=1)
    assert levels[:2].tolist() == [9, 49]
    assert np.mean(levels[2:] <= 12) >= 0.9
