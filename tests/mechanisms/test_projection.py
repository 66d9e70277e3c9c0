import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import (
    errors_of,
    made_whole,
    mean_l1,
    planted,
    real,
    rmse,
    simulated,
    spec_of,
    true_counts,
)
from hypothesis import given
from hypothesis import strategies as st

import hushtab
from hushtab import SpecError
from hushtab.spec.model import checked_spec_of

pytestmark = pytest.mark.usefixtures("seeded_noise")

COLUMNS = {
    "state": {"values": ["A", "B"]},
    "county": {"values": ["A1", "A2", "B1"]},
    "tract": {"min": 0, "max": 6},
    "age": {"edges": [0, 15, 65, 120]},
    "marital": {"values": ["Child", "Single", "Married"]},
}
NESTED = [
    {"column": "county", "within": "state", "levels": {"A": ["A1", "A2"], "B": ["B1"]}},
    {
        "column": "tract",
        "within": "county",
        "levels": {"A1": [0], "A2": [1, 2, 3, 4], "B1": [5, 6]},
    },
]
RULES = [
    {"name": "too young", "where": {"age": {"max": 15}, "marital": ["Single", "Married"]}},
    {"where": {"age": {"min": 15}, "marital": "Child"}},
]


def people(rows):
    codes = simulated([7, 3, 2], rows)
    return pd.DataFrame(
        {
            "tract": codes.c0,
            "county": np.array(["A1", "A2", "A2", "A2", "A2", "B1", "B1"])[codes.c0],
            "state": np.where(codes.c0 < 5, "A", "B"),
            "age": np.array([5, 30, 70])[codes.c1],
            "marital": np.where(codes.c1 == 0, "Child", np.array(["Single", "Married"])[codes.c2]),
        }
    )


def structured(**sections):
    return spec_of(COLUMNS, **{"nested": NESTED, "impossible": RULES} | sections)


@pytest.mark.parametrize("small_domain", [0, 10_000])
@pytest.mark.parametrize(("whole", "rows"), [(False, 300), (True, 300), (True, 300_000)])
@pytest.mark.slow
def test_impossible_cells_are_zero_and_parents_are_sums(whole, rows, small_domain, monkeypatch):
    monkeypatch.setattr("hushtab.limits.SMALL_DOMAIN", small_domain)
    data = people(rows)
    out = hushtab.release(structured(release={"whole": whole}), data, "projection")
    tolerance = 0 if whole else 1e-5
    assert not out.counts("age", "marital")[[0, 0, 1, 2], [1, 2, 0, 0]].any()
    assert (
        not out.table("state", "county")
        .query("state != county.str[0]")[["count", "low", "high"]]
        .any(axis=None)
    )
    by_county = np.add.reduceat(out.counts("tract", "age"), [0, 1, 5])
    assert np.abs(by_county - out.counts("county", "age")).max() <= tolerance
    assert (
        np.abs(np.add.reduceat(by_county, [0, 2]) - out.counts("state", "age")).max() <= tolerance
    )
    for by in [("tract", "marital"), ("state", "tract")]:
        assert rmse([out.counts(*by) - true_counts(out.spec, data, *by)]) < 4
    assert (out.counts("age").dtype.kind == "i") == whole


@pytest.mark.parametrize("rho", [1e-4, 0.5])
def test_the_adaptive_model_and_its_rows_obey_the_rules(rho):
    data = people(3000)
    out = hushtab.release(structured(privacy={"rho": rho}), data, "adaptive")
    assert not out.counts("age", "marital")[[0, 0, 1, 2], [1, 2, 0, 0]].any()
    by_county = np.add.reduceat(out.counts("tract", "age"), [0, 1, 5])
    assert by_county == pytest.approx(out.counts("county", "age"))
    rows = out.synthesize()
    assert ((rows.age == "[0, 15)") == (rows.marital == "Child")).all()
    assert (rows.county.str[0] == rows.state).all()
    by = ("tract", "marital")
    assert rho < 0.5 or mean_l1([out.counts(*by) - true_counts(out.spec, data, *by)], 3000) < 0.03


def test_weighty_tables_are_not_sacrificed_to_sparse_ones(seeded_noise):
    tables = [{"by": ["c0"], "weight": 3000}, {"by": ["c0", "c1", "c2"]}]
    spec, data = (
        spec_of([4, 60, 60], tables, {"rho": 0.01}),
        simulated([4, 60, 60], 1500, classes=2),
    )
    data.loc[20:, "c0"] %= 3
    outs = [hushtab.release(spec, data, "projection") for _ in range(3)]
    moved = [
        (out.counts("c0") - out.unbiased.counts("c0")) / out.unbiased.stderr("c0") for out in outs
    ]
    assert np.abs(moved).mean() < 0.3


def test_nesting_costs_nothing_extra():
    tracts = [{"by": ["tract", "age"]}]
    alone = hushtab.plan(spec_of(COLUMNS, tracts), "optimal")
    all_three = [{"by": [area, "age"]} for area in ("tract", "county", "state")]
    nested, flat = (
        hushtab.plan(spec_of(COLUMNS, all_three, nested=n), "optimal") for n in (NESTED, [])
    )
    assert nested.rho == alone.rho
    assert nested.floor_rmse < nested.rmse < flat.rmse


def test_rows_that_break_a_rule_are_left_out_and_named():
    data = people(50)
    data.loc[0, ["age", "marital"]] = [5, "Married"]
    data.loc[1, ["tract", "county", "state"]] = [0, "A2", "A"]
    with pytest.warns(hushtab.ConfidentialWarning, match=r'(?s)"tract" within "county".*too young'):
        assert hushtab.check(structured(), data)["left_out"] == 2


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"impossible": [*RULES, {"name": "x", "where": {"state": ["A", "B"]}}]},
            r'rule 3 \("x"\).*no possible record',
        ),
        (
            {
                "impossible": [
                    *RULES,
                    {"where": {"marital": "Child"}},
                    {"where": {"age": {"min": 15}}},
                ]
            },
            "rule 4, with the rules before it",
        ),
        ({"impossible": [{"where": {"age": {"max": 14}}}]}, "splits a band"),
        ({"impossible": [{"where": {"marital": "Maried"}}]}, 'Did you mean "Married"'),
        ({"impossible": [{"age": 1}]}, 'rule 1 has an unknown key "age"'),
        (
            {"nested": [NESTED[0] | {"levels": {"A": ["A1", "A2"], "B": ["B1", "A1"]}}]},
            'rule 1.*"A1" under both "A" and "B"',
        ),
        ({"nested": [NESTED[0] | {"levels": {"A": ["A1"], "B": ["B1"]}}]}, '"A2" under no level'),
    ],
)
def test_wrong_rules_are_named(sections, message):
    with pytest.raises(SpecError, match=message):
        structured(**sections)


conditions = st.dictionaries(
    st.sampled_from(["c0", "c1", "c2", "c3"]),
    st.lists(st.integers(0, 2), min_size=1, max_size=2),
    min_size=1,
    max_size=3,
)


@given(st.lists(conditions, max_size=6))
def test_possible_cells_match_brute_force(rules):
    allowed = np.ones((3,) * 4, bool)
    for rule in rules:
        allowed[np.ix_(*(rule.get(f"c{at}", range(3)) for at in range(4)))] = False
    keys = [{"where": rule} for rule in rules]
    if not allowed.any():
        with pytest.raises(SpecError, match="no possible record"):
            spec_of([3] * 4, impossible=keys)
        return
    records = checked_spec_of(spec_of([3] * 4, impossible=keys)).records
    joint = records.chances([0, 1, 2, 3])
    assert ((joint > 0) == allowed).all()
    assert allowed[tuple(records.example())]
    for table in itertools.permutations(range(4), 2):
        assert records.chances(table) == pytest.approx(np.einsum(joint, range(4), table))


@pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
@pytest.mark.parametrize("mechanism", ["gaussian", "optimal", "projection"])
@pytest.mark.parametrize(("rows", "rho"), [(0, 1), (1, 1e6), (50, 1e-11)])
def test_whole_counts_at_the_extremes(mechanism, rows, rho):
    spec = spec_of([1, 3, 4], privacy={"rho": rho}, release={"whole": True})
    out = hushtab.release(spec, simulated([1, 3, 4], rows), mechanism)
    assert {int(out.counts(*by).sum()) for by in out.tables} == {int(out.counts())}
    assert min(out.counts(*by).min() for by in out.tables) >= 0
    assert rho != 1e6 or out.counts() == 1
    with pytest.raises(SpecError, match="not implied"):
        out.counts("c0", "c1", "c2")
    with pytest.raises(hushtab.HushtabError, match="unbiased"):
        out.stderr("c1")


@pytest.mark.parametrize(
    ("name", "whole", "most_rmse", "most_l1"),
    [
        ("adult-2way", False, 13.3, 0.125),
        ("acs-office", False, 6.7, 0.055),
        ("acs-office", True, 7.0, 0.055),
    ],
)
@pytest.mark.slow
@pytest.mark.long
def test_error_and_intervals_on_real_data(name, whole, most_rmse, most_l1):
    """On the ACS file, merely clipping the unbiased counts at zero gives an L1 of 0.061."""
    spec, path, truth = real(name)
    out = hushtab.release(made_whole(spec) if whole else spec, path, "projection")
    errors = errors_of(out, truth)
    assert rmse(errors) <= most_rmse
    assert mean_l1(errors, len(truth)) <= most_l1
    cells = pd.concat(
        [out.table(*by).assign(true=true_counts(spec, truth, *by).ravel()) for by in out.tables]
    )
    covered = cells.true.between(cells.low, cells.high)
    assert min(covered.mean(), covered[cells.true > 0].mean()) >= 0.93
    assert cells["count"].between(cells.low, cells.high).all()
    assert cells.low.min() >= 0
    unbiased = pd.concat([out.unbiased.table(*by) for by in out.tables])
    assert (cells.high - cells.low).mean() <= (unbiased.high - unbiased.low).mean()
    assert np.ptp([out.counts(*by).sum() for by in out.tables]) <= (0 if whole else 1e-6)


@pytest.mark.slow
def test_200_yes_no_columns():
    spec, data = spec_of([2] * 200, privacy={"epsilon": 1, "delta": 1e-9}), planted(200)
    out = hushtab.release(spec, data, "projection")
    errors = [out.counts(*by) - true_counts(spec, data, *by) for by in out.tables[::20]]
    assert rmse(errors) <= 0.5 * hushtab.plan(spec, "optimal").rmse
