"""Each floor must lie under what mechanisms achieve, but near enough that a fault would show."""

from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import planted, spec_of, true_counts
from scipy import stats

import hushtab
from hushtab.kernel.guarantee import Guarantee


def floors(spec, rows, mechanism=None):
    return hushtab.plan(spec, mechanism, rows=rows).floors().set_index("name").rmse


def best_mechanism(epsilon, delta, rows, grid, unbiased=False):
    """By linear programming: the least worst-case RMSE on the two counts of one yes/no column."""
    sets = [x for x in product(range(rows + 1), repeat=2) if sum(x) <= rows]
    outputs = np.array(list(product(grid, repeat=2)))
    pairs = [
        (i, j)
        for (i, x), (j, y) in product(enumerate(sets), repeat=2)
        if np.abs(np.subtract(x, y)).sum() == 1
    ]
    first, second = map(list, zip(*pairs, strict=True))
    chances = cp.Variable((len(sets), len(outputs)), nonneg=True)
    excess = chances[first] - np.exp(epsilon) * chances[second]
    rules = [cp.sum(chances, 1) == 1, cp.sum(cp.pos(excess), 1) <= delta if delta else excess <= 0]
    rules += [chances @ outputs == np.array(sets)] * unbiased
    losses = ((outputs[None] - np.array(sets)[:, None]) ** 2).mean(axis=2)
    return (
        cp.Problem(cp.Minimize(cp.max(cp.sum(cp.multiply(chances, losses), 1))), rules).solve(
            cp.HIGHS
        )
        ** 0.5
    )


@pytest.mark.parametrize(
    ("epsilon", "delta", "rows"), [(0.05, 0, 4), (0.3, 0, 5), (1, 0, 3), (0.05, 0.01, 3)]
)
def test_no_linear_programme_beats_a_floor(epsilon, delta, rows):
    found = floors(spec_of([2], [{"all": 1}], {"epsilon": epsilon, "delta": delta}), rows)[1:]
    best = best_mechanism(epsilon, delta, rows, np.arange(0, rows + 0.1, 0.5))
    assert (found <= best).all()
    assert epsilon > 0.1 or (found > best / 3).all()


def test_no_unbiased_linear_programme_beats_its_floor():
    floor = floors(spec_of([2], [{"all": 1}], {"epsilon": 0.5, "delta": 0}), None)["unbiased"]
    assert floor <= best_mechanism(0.5, 0, 1, np.arange(-8, 9), unbiased=True) < 2 * floor


def shrunk_rmse(spec, mechanism, draw, runs):
    """The error of a release that is then shrunk, as well as can be, towards the mean truth."""
    true, noisy = [], []
    for _ in range(runs):
        data = draw()
        out = hushtab.release(spec, data, mechanism)
        true.append(np.concatenate([true_counts(spec, data, *by).ravel() for by in out.tables]))
        noisy.append(np.concatenate([out.counts(*by).ravel() for by in out.tables]))
    x, y = (np.ravel(values - np.mean(true, axis=0)) for values in (noisy, true))
    return np.sqrt(np.mean((y - x * (x @ y) / (x @ x)) ** 2) * runs / (runs - 1))


def frame(records):
    return pd.DataFrame(records).add_prefix("c")


@pytest.mark.parametrize("mechanism", ["gaussian", "optimal", "projection", "adaptive"])
@pytest.mark.slow
def test_reconstruction_on_its_hard_instances(mechanism, seeded_noise):
    rng, spec = np.random.default_rng(0), spec_of([30] * 3, None, {"rho": 0.02})
    records = rng.integers(30, size=(133, 3))

    def draw():
        return frame(np.repeat(records[rng.random(133) < 0.5], 3, axis=0))

    floor = floors(spec, 400, "optimal")["reconstruction"]
    assert floor <= shrunk_rmse(spec, mechanism, draw, 8) < 1.5 * floor


@pytest.mark.parametrize("mechanism", ["gaussian", "projection", "completion"])
@pytest.mark.slow
def test_fingerprinting_on_its_hard_instances(mechanism, seeded_noise):
    rng, spec = np.random.default_rng(0), spec_of([2] * 100, [{"all": 1}], {"rho": 0.02})

    def draw():
        return frame((rng.random((20, 100)) < rng.random(100)).astype(int))

    floor = floors(spec, 20, "optimal")["fingerprinting"]
    assert floor <= shrunk_rmse(spec, mechanism, draw, 8) < 2.5 * floor


def test_packing_on_its_hard_instances(seeded_noise):
    rng, spec = (
        np.random.default_rng(0),
        spec_of([2] * 60, [{"all": 1}], {"epsilon": 1, "delta": 0}),
    )
    error = shrunk_rmse(spec, "laplace", lambda: frame([rng.integers(2, size=60)] * 20), 20)
    assert floors(spec, 20)["packing"] <= error < 2 * floors(spec, 20)["packing"]


def test_a_rule_lowers_the_unbiased_floor_to_what_is_left():
    ruled = spec_of([5], [{"all": 1}], impossible=[{"where": {"c0": [0, 1]}}])
    assert floors(ruled, None).iloc[0] == pytest.approx(
        floors(spec_of([3]), None).iloc[0] * 0.6**0.5
    )


def test_floors_scale_with_max_rows_and_say_when_they_are_trivial():
    one, three = ({"epsilon": 1, "delta": 0} | more for more in ({}, {"unit": "id", "max_rows": 3}))
    alone = floors(spec_of([2] * 50, [{"all": 1}], one), 100)
    assert floors(spec_of([2] * 50, [{"all": 1}], three), 300).tolist() == pytest.approx(3 * alone)
    notes = hushtab.plan(spec_of([2], None, {"rho": 50}), rows=10).floors().note
    assert notes[1:].tolist() == ["trivial here"] * 2


@pytest.mark.slow
@pytest.mark.long
def test_the_width_bound_holds(seeded_noise):
    spec, data = spec_of([2] * 100, None, {"rho": 0.015}), planted(100, 100)
    options = hushtab.plan(spec, rows=100).compare().set_index("mechanism")
    measured = hushtab.rehearse(spec, data, mechanisms=["projection"], runs=2).rmse.max()
    assert measured < options.rmse["projection"] < options.rmse["optimal"]


@pytest.mark.parametrize("rho", [0.001, 0.015, 0.5, 5])
@pytest.mark.parametrize("fpr", [1e-4, 0.01, 0.3])
def test_the_ceiling_lies_a_little_above_gaussian_noise(rho, fpr):
    power, higher = (stats.norm.sf(stats.norm.isf(fpr) - np.sqrt(k * rho)) for k in (2, 5))
    assert power <= Guarantee(rho).detectable(fpr) <= max(higher, 0.999)
    assert rho > 0.1 or Guarantee(rho).detectable(fpr) <= higher


def test_the_ceiling_is_met_by_randomised_response():
    lie = 1 / (1 + np.e)
    assert Guarantee(0.5, 1).detectable(lie) == pytest.approx(1 - lie)
    assert Guarantee(0.5, 1).belief(0.5) == pytest.approx(1 - lie)
