"""With almost no noise, whole counts are the true tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import country, country_counts, country_spec, made_whole, spec_of, true_counts

import hushtab
from hushtab.estimation.records.exact_fit import rounded_tables
from hushtab.kernel.cells.layout import Layout, padded, plain_axes
from hushtab.spec.model import checked_spec_of

pytestmark = pytest.mark.usefixtures("seeded_noise")

EXACT = {"rho": 1e6}


def uniform(sizes, rows, seed=0):
    codes = np.random.default_rng(seed).integers(sizes, size=(rows, len(sizes)))
    return pd.DataFrame(codes).add_prefix("c")


def assert_true_tables(out, spec, data):
    for by in out.tables:
        assert out.counts(*by).dtype.kind == "i"
        np.testing.assert_array_equal(out.counts(*by), true_counts(spec, data, *by))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_few_possible_records_are_fitted_exactly_and_so_are_synthetic_rows(seed):
    spec = made_whole(spec_of([3, 2, 5], [{"all": 2}], EXACT))
    data = uniform([3, 2, 5], 900, seed)
    out = hushtab.release(spec, data, "optimal")
    assert_true_tables(out, spec, data)
    assert_true_tables(out, spec, out.synthesize(len(data)))


@pytest.mark.parametrize("mechanism", ["optimal", "gaussian", "laplace", "projection"])
@pytest.mark.slow
def test_many_columns_give_the_true_tables_after_saving_too(mechanism, tmp_path):
    privacy = {"epsilon": 1e6, "delta": 0} if mechanism == "laplace" else EXACT
    spec = made_whole(spec_of([4] * 7, [{"all": 2}], privacy))
    data = uniform([4] * 7, 500)
    hushtab.release(spec, data, mechanism).save(tmp_path / "out")
    out = hushtab.load(tmp_path / "out")
    assert_true_tables(out, spec, data)
    assert len(out.synthesize(500)) == 500


@pytest.mark.parametrize("sizes", [[3, 4, 5], [5] * 6])
def test_rules_are_kept(sizes):
    rules = [{"where": {"c0": 0, "c1": 1}}]
    spec = made_whole(spec_of(sizes, [{"all": 2}], EXACT, impossible=rules))
    data = uniform(sizes, 700).query("c0 != 0 or c1 != 1")
    assert_true_tables(hushtab.release(spec, data, "optimal"), spec, data)


def test_tables_that_disagree_or_go_below_zero_are_not_rounded():
    spec = checked_spec_of(spec_of([2], [{"all": 1}]))
    layout = Layout(plain_axes([2]), padded([[], [0]]))
    assert rounded_tables(spec, layout, np.array([5.01, 2.02, 2.99])).tolist() == [5, 2, 3]
    for counts in ([6.0, 2, 3], [2.0, -1, 3], [5.4, 2.3, 3.1]):
        assert rounded_tables(spec, layout, np.array(counts)) is None


@pytest.mark.parametrize("mechanism", ["optimal", "areas", "gaussian"])
def test_nested_columns_give_the_true_tables(mechanism, tmp_path):
    areas, data = country(60, 3000)
    tables = [["block", "c0"], ["tract", "c1", "c2"], ["block", "c3"], ["band", "c2", "c3"]]
    tables += [["county", "c0", "c1"], ["school", "c1", "c3"]]
    spec = made_whole(country_spec(areas, tmp_path, tables, EXACT, [([], data)]))
    out = hushtab.release(spec, data, mechanism)
    for by in tables:
        np.testing.assert_array_equal(out.counts(*by), country_counts(spec, data, by))
