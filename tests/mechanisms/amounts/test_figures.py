"""Statistics against pandas: exactly with almost no noise, and within their intervals with it."""

import numpy as np
import pandas as pd
import pytest
from helpers import earners, shared, spec_of, true_statistic
from replay import Recorder, drawing_with

import hushtab

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")

COLUMNS = {
    "area": {"min": 0, "max": 7},
    "sex": {"values": ["F", "M"]},
    "age": {"min": 0, "max": 99},
}
MEASURES = {"pay": {"min": -1000, "max": 1e6}}
SURVEY = {"weight": "w", "max_weight": 1000}
STATISTICS = ["count", "sum(pay)", "mean(pay)", "sd(pay)", "median(pay)", "quantile(pay, 0.9)"]
STATISTICS += ["share(sex = 'F')", "mean(age)", "median(age)"]
EXACT = {"epsilon": 1e6, "delta": 0}
DATA = earners(8000)


def spec_for(statistics, privacy, weighted=False, by=("area",), measures=MEASURES, **table):
    tables = [{"by": list(by), "statistics": statistics, **table}]
    survey = {"survey": SURVEY} if weighted else {}
    return spec_of(COLUMNS, tables, privacy, measures=measures, **survey)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("privacy", [EXACT, {"rho": 1e9}])
@pytest.mark.slow
def test_every_statistic_matches_pandas(privacy, weighted, seeded_noise):
    spec = spec_for(STATISTICS, privacy, weighted, ("sex", "area"), where="age >= 18")
    out = hushtab.release(spec, DATA)
    for statistic in STATISTICS:
        found = out.estimates(statistic, "area", "sex")
        true = true_statistic(DATA[DATA.age >= 18], statistic, ["area", "sex"], weighted)
        assert list(found) == ["area", "sex", "estimate", "low", "high", "flag"]
        is_quantile = "median" in statistic or "quantile" in statistic
        tolerance = (0.15 if weighted else 0.04) if is_quantile else 5e-3
        assert found.estimate.to_numpy() == pytest.approx(true, rel=tolerance, abs=1e-4), statistic


def coverage(spec, frames, statistic, true, **options):
    found = [
        hushtab.release(spec, frame).estimates(statistic, "area", **options) for frame in frames
    ]
    return np.mean([(table.low <= true) & (true <= table.high) for table in found])


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("privacy", [{"epsilon": 1, "delta": 0}, {"rho": 0.02}])
@pytest.mark.slow
@pytest.mark.long
def test_intervals_cover(privacy, weighted, statistic, seeded_noise):
    true = true_statistic(DATA, statistic, ["area"], weighted)
    spec = spec_for([statistic], privacy, weighted)
    assert coverage(spec, [DATA] * 30, statistic, true) >= 0.91  # three standard errors below 95%


@pytest.mark.parametrize(
    "statistic", ["count", "sum(pay)", "mean(pay)", "median(pay)", "share(sex = 'F')"]
)
@pytest.mark.slow
@pytest.mark.long
def test_population_intervals_cover_the_population(statistic, seeded_noise):
    people = earners(200_000)
    people["w"] = np.where(people.age > 60, 20, 80)
    rng = np.random.default_rng(0)
    samples = [people[rng.random(len(people)) < 1 / people.w] for _ in range(30)]
    true = true_statistic(people, statistic, ["area"])
    spec = spec_for([statistic], {"epsilon": 200, "delta": 0}, weighted=True)
    assert coverage(spec, samples, statistic, true) < 0.7
    assert coverage(spec, samples, statistic, true, population=True) >= 0.9


def test_loose_bounds_cost_an_estimate_little(seeded_noise):
    true = true_statistic(DATA, "mean(pay)", ["area"])

    def rmse(**keys):
        measures = {"pay": {"min": -1000, "max": 1e9} | keys}
        spec = spec_for(["mean(pay)"], {"epsilon": 1, "delta": 0}, measures=measures)
        found = [hushtab.release(spec, DATA).estimates("mean(pay)", "area") for _ in range(20)]
        return np.sqrt(np.mean([(table.estimate - true) ** 2 for table in found]))

    assert rmse() < 1.3 * rmse(max=DATA.pay.max(), tighten=False) < rmse(tighten=False) / 100


@pytest.mark.parametrize("weighted", [False, True])
def test_sums_add_up_across_tables(weighted):
    tables = [{"by": by, "statistics": ["count", "sum(pay)"]} for by in (["area"], ["sex"], [])]
    survey = {"survey": SURVEY} if weighted else {}
    out = hushtab.release(spec_of(COLUMNS, tables, measures=MEASURES, **survey), DATA)
    for statistic in ("count", "sum(pay)"):
        totals = [out.estimates(statistic, *table["by"]).estimate.sum() for table in tables]
        assert totals == pytest.approx([totals[0]] * 3, rel=1e-9)


def test_values_are_clamped_and_keep_their_fractions():
    queries = [{"sql": "SELECT SUM(hours), AVG(hours), COUNT(hours) FROM data"}]
    keys = {"privacy": EXACT, "measures": {"hours": {"min": 0, "max": 80}}, "queries": queries}
    data = pd.DataFrame({"hours": ["37.5", "95", "-3", "", "n/a", "inf", " 1,000.5"]})
    answers = hushtab.release(hushtab.Spec.from_dict(keys), data).answers()
    assert answers["count"].tolist() == pytest.approx([277.5, 55.5, 5], abs=0.01)


AWKWARD = {
    "no rows": DATA[:0],
    "one row": DATA[:1],
    "an empty group": DATA[DATA.area > 0],
    "all blank": DATA.assign(pay=np.nan),
    "all zero": DATA.assign(pay=0.0),
    "ties": DATA.assign(pay=1234.5),
    "infinities": DATA.assign(pay=np.where(DATA.age % 2, np.inf, -np.inf)),
    "negative weights": DATA.assign(w=-DATA.w),
    "tiny values": DATA.assign(pay=1e-300, w=1e-300),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.slow
def test_awkward_data_gives_every_group_a_figure(weighted, case, seeded_noise):
    out = hushtab.release(spec_for(STATISTICS, {"epsilon": 2, "delta": 0}, weighted), AWKWARD[case])
    for statistic in STATISTICS:
        for population in (False, True):
            found = out.estimates(statistic, "area", population=population)
            assert len(found) == 8
            assert np.isfinite(found[["estimate", "low", "high"]].to_numpy()).all()
            assert ((found.low <= found.estimate) & (found.estimate <= found.high)).all()
    if case in ("no rows", "all blank"):
        found = out.estimates("mean(pay)", "area")
        assert np.median(found.high - found.low) > 1e6


@pytest.mark.slow
def test_a_frequency_counts_as_that_many_rows():
    lines = DATA[:300].assign(n=np.arange(300) % 5)
    keys = spec_for(["count", "mean(pay)", "median(age)"], EXACT).to_dict()
    out = hushtab.release(hushtab.Spec.from_dict(keys | {"input": {"frequency": "n"}}), lines)
    rows = lines.loc[lines.index.repeat(lines.n)]
    for statistic in ("count", "mean(pay)"):
        true = true_statistic(rows, statistic, ["area"])
        assert out.estimates(statistic, "area").estimate.tolist() == pytest.approx(true, rel=1e-3)


def test_one_table_gets_pure_noise_only_without_a_ledger(tmp_path, seeded_noise):
    spec = spec_of([2000], [{"all": 1}], {"epsilon": 1, "delta": 1e-9})
    data = pd.DataFrame({"c0": np.repeat(np.arange(2000), 50)})
    hushtab.create_ledger(tmp_path / "books", rho=1)
    for ledger, rho, rmse in [(None, 0.5, 1.41), (tmp_path / "books", 0.014973, 5.78)]:
        out = hushtab.release(spec, data, ledger=ledger)
        plan = hushtab.plan(spec, ledger=ledger)
        assert (out.rho, plan.rho) == pytest.approx((rho, rho), rel=1e-4)
        assert np.std(out.counts("c0")) == pytest.approx(rmse, rel=0.1)
    assert "delta = 0" in plan._repr_html_()


@pytest.mark.parametrize(
    ("statistic", "by", "survey", "most"),
    [
        ("mean(pay)", ["PUMA"], {}, 1700),
        ("median(pay)", ["PUMA"], {}, 600),
        ("count", ["PUMA", "SEX"], {"survey": {"weight": "w", "max_weight": 2500}}, 2000),
    ],
)
@pytest.mark.slow
def test_accuracy_on_the_acs(statistic, by, survey, most, seeded_noise):
    acs = pd.read_csv(shared("data/acs/national2019.csv"), na_values="N", low_memory=False)
    acs = acs.rename(columns={"PINCP": "pay", "PWGTP": "w"})[["PUMA", "SEX", "pay", "w"]]
    spec = spec_of(
        {name: {"values": sorted(set(acs[name]))} for name in by},
        [{"by": by, "statistics": [statistic]}],
        {"epsilon": 1, "delta": 1e-9},
        measures={"pay": {"min": -10_000, "max": 1_500_000}},
        **survey,
    )
    true = true_statistic(acs, statistic, by, bool(survey))
    found = [hushtab.release(spec, acs).estimates(statistic, *by) for _ in range(40)]
    assert np.sqrt(np.mean([(table.estimate - true) ** 2 for table in found])) < most
    assert np.mean([(table.low <= true) & (true <= table.high) for table in found]) >= 0.93
    if statistic == "mean(pay)":
        assert np.median([(table.high - table.low) / 2 for table in found]) <= 5500


def test_a_loose_upper_bound_leaves_the_low_end_tight(seeded_noise):
    true = true_statistic(DATA, "mean(pay)", ["area"])
    measures = {"pay": {"min": 0, "max": 1e9}}
    spec = spec_for(["mean(pay)"], {"epsilon": 1, "delta": 0}, measures=measures)
    found = hushtab.release(spec, DATA).estimates("mean(pay)", "area")
    assert np.median(found.low / true) > 0.6
    assert np.median(found.high / true) > 10


def test_an_sd_is_not_spoiled_by_a_mean_in_another_table():
    tables = [
        {"by": ["area"], "statistics": ["sd(pay)"]},
        {"by": ["sex"], "statistics": ["mean(pay)"]},
    ]
    out = hushtab.release(spec_of(COLUMNS, tables, EXACT, measures=MEASURES), DATA)
    true = true_statistic(DATA, "sd(pay)", ["area"])
    assert out.estimates("sd(pay)", "area").estimate.to_numpy() == pytest.approx(true, rel=1e-3)


def test_a_weighted_count_has_one_interval_however_it_is_read(seeded_noise):
    spec = spec_for(["count"], {"rho": 0.01}, weighted=True)
    out = hushtab.release(spec, DATA)
    table = out.table("area")
    asked = out.query("SELECT area, COUNT(*) FROM data GROUP BY area")
    assert (table.low >= 0).all()
    for end in ("count", "low", "high"):
        assert asked[end].to_numpy() == pytest.approx(table[end].to_numpy())


def test_tiny_groups_get_the_whole_tables_median_and_no_narrow_interval(seeded_noise):
    tables = [{"by": ["c0"], "statistics": ["median(pay)"]}]
    spec = spec_of([2000], tables, {"epsilon": 1, "delta": 0}, measures=MEASURES)
    found = hushtab.release(spec, DATA.assign(c0=DATA.index % 2000)).estimates("median(pay)", "c0")
    assert found.estimate.to_numpy() == pytest.approx(DATA.pay.median(), rel=0.1)
    assert set(found.high) == {1e6}


def test_cells_that_the_rules_leave_empty_have_no_weight_and_no_mean():
    tables = [{"by": by, "statistics": STATISTICS[:5]} for by in (["sex", "area"], ["area"])]
    rules = [{"where": {"sex": "F", "area": 0}}]
    out = hushtab.release(
        spec_of(COLUMNS, tables, measures=MEASURES, survey=SURVEY, impossible=rules), DATA
    )
    first = [out.estimates(statistic, "sex", "area").estimate[0] for statistic in STATISTICS[:5]]
    np.testing.assert_array_equal(first, [0, 0, np.nan, np.nan, np.nan])
    assert out.counts("sex", "area").sum(axis=0) == pytest.approx(out.counts("area"))


def test_a_tally_never_has_more_slots_than_the_limit(monkeypatch):
    monkeypatch.setattr("hushtab.limits.TALLY_SLOTS", 8 * 30)
    measures = {"pay": {"min": -1e12, "max": 1e12}}
    log = []
    with drawing_with(Recorder(log)):
        hushtab.release(spec_for(["sd(pay)"], {"rho": 1}, True, measures=measures), DATA)
    assert 8 * 9 < max(len(exact) for _, exact, _ in log) <= 8 * 30
