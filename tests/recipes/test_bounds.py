"""Bounds that are "auto": where they fall, and that figures under them match pandas."""

import numpy as np
import pandas as pd
import pytest

import hushtab
import hushtab.audit
from hushtab.estimation.amounts.bound_choice import found_bound, size_edges
from hushtab.estimation.amounts.noise import SlotNoise

pytestmark = pytest.mark.filterwarnings("error::hushtab.ConfidentialWarning")

AUTO = {"unit": "home", "max_rows": "auto"}
EXACT = {"epsilon": 1e5, "delta": 0}
COLUMNS = {"shop": {"min": 0, "max": 3}}


def purchases(homes, refunds=False):
    """Simulate homes with a long tail of rows, one of them far past a hundred."""
    rng = np.random.default_rng(0)
    sizes = np.append(rng.lognormal(1.5, 0.9, homes).astype(int) + 1, 250)
    home = np.repeat(np.arange(len(sizes)), sizes)
    spend = rng.lognormal(1, 1, len(home)).round(2) - 4 * refunds
    return pd.DataFrame({"home": home, "shop": rng.integers(4, size=len(home)), "spend": spend})


def spec_for(statistics, privacy, spend=None, **more):
    return hushtab.Spec.from_dict(
        {
            "privacy": privacy,
            "columns": COLUMNS,
            "measures": {"spend": spend or {"min": 0, "max": "auto"}},
            "tables": [{"by": ["shop"], "statistics": statistics}],
        }
        | more
    )


@pytest.mark.parametrize("law", ["lognormal", "pareto", "uniform"])
def test_a_bound_is_above_all_but_a_handful_and_not_far_above(law):
    rng = np.random.default_rng(0)
    draws = {"lognormal": (3, 1.5), "pareto": (2,), "uniform": (0, 90)}[law]
    sizes = getattr(rng, law)(*draws, 20_000)
    edges = size_edges(1e-6, 1e15)
    counts = np.bincount(np.searchsorted(edges, sizes), minlength=len(edges))
    noise = SlotNoise(2 * 7**2, is_laplace=True, max_rows=1)
    found = [found_bound(edges, rng.laplace(counts, 7), noise) for _ in range(100)]
    assert all(bound.is_seen for bound in found)
    assert max(np.sum(sizes > bound.value) for bound in found) <= 10
    overshoots = np.array([bound.value for bound in found]) / sizes.max()
    assert np.median(overshoots) < 5
    assert overshoots.max() < 20


@pytest.mark.parametrize("refunds", [False, True])
def test_with_next_to_no_noise_figures_are_those_of_all_the_rows(refunds, tmp_path):
    rows = purchases(500, refunds)
    statistics = ["count", "sum(spend)", "mean(spend)", "share(spend > 3)"]
    spec = spec_for(statistics, EXACT | AUTO, {"min": "auto", "max": "auto"})
    out = hushtab.release(spec, rows)
    out.save(tmp_path / "out")
    loaded = hushtab.load(tmp_path / "out")
    by_shop = rows.assign(large=rows.spend > 3).groupby("shop")
    truths = by_shop.size(), by_shop.spend.sum(), by_shop.spend.mean(), by_shop.large.mean()
    for statistic, true in zip(statistics, truths, strict=True):
        found = loaded.estimates(statistic, "shop")
        assert found.estimate.to_numpy() == pytest.approx(true, rel=0.01), statistic
        assert found.equals(out.estimates(statistic, "shop"))
    keys, bounds = loaded.spec.to_dict(), loaded.facts["bounds"]
    assert 250 <= bounds["max_rows"] == keys["privacy"]["max_rows"] <= 400
    assert bounds["spend"] == keys["measures"]["spend"]
    assert bounds["spend"]["min"] <= rows.spend.min()
    assert rows.spend.max() <= bounds["spend"]["max"] < 1.6 * rows.spend.max()
    assert "max_total" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_heavy_unit_is_scaled_down_to_stated_bounds():
    rows = purchases(500)
    privacy = EXACT | {"unit": "home", "max_rows": 20, "scaled": True}
    spec = spec_for(["count", "sum(spend)"], privacy, {"min": 0, "max": 500, "max_total": 60})
    with pytest.warns(RuntimeWarning, match="drops about"):
        out = hushtab.release(spec, rows)
    by_home = rows.groupby("home").spend
    for statistic, added, unit_total, bound in [
        ("count", 1, by_home.transform("size"), 20),
        ("sum(spend)", rows.spend, by_home.transform("sum"), 60),
    ]:
        true = (added * np.minimum(1, bound / unit_total)).groupby(rows.shop).sum()
        assert out.estimates(statistic, "shop").estimate.to_numpy() == pytest.approx(true, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", [{"epsilon": 2, "delta": 0}, {"rho": 0.2}])
def test_the_worst_group_is_covered_with_no_bound_at_all(privacy, seeded_noise):
    rows = purchases(4000)
    statistics = ["count", "sum(spend)", "mean(spend)"]
    spec = spec_for(statistics, privacy | AUTO)
    releases = [hushtab.release(spec, rows) for _ in range(60)]
    by_shop = rows.groupby("shop").spend
    for statistic, kind in zip(statistics, ["size", "sum", "mean"], strict=True):
        true = by_shop.agg(kind).to_numpy()
        found = [out.estimates(statistic, "shop") for out in releases]
        held = np.mean([(one.low <= true) & (true <= one.high) for one in found], axis=0)
        assert held.min() >= 0.85, statistic  # a true 95% falls below this once in 1,400


def test_a_filter_sees_values_under_the_bound_that_was_found(seeded_noise):
    rows = pd.DataFrame({"shop": 0, "spend": [1e4] * 20 + [5.0] * 3000})
    tables = [{"by": ["shop"], "name": "huge", "where": "spend > 5000"}]
    spec = spec_for([], {"epsilon": 2, "delta": 0}, tables=tables)
    out = hushtab.release(spec, rows)
    assert out.facts["bounds"]["spend"]["max"] < 5000
    assert out.estimates("count", "shop", name="huge").high.max() < 10


def test_the_largest_weight_is_found():
    rows = purchases(300).rename(columns={"spend": "w"})
    keys = {"privacy": EXACT, "columns": COLUMNS, "survey": {"weight": "w", "max_weight": "auto"}}
    out = hushtab.release(hushtab.Spec.from_dict(keys | {"tables": [{"by": ["shop"]}]}), rows)
    assert out.counts("shop") == pytest.approx(rows.groupby("shop").w.sum(), rel=1e-3)
    assert out.facts["bounds"] == {"max_weight": out.spec.to_dict()["survey"]["max_weight"]}


def test_too_few_units_are_told_of(seeded_noise):
    spec = spec_for(["mean(spend)"], {"epsilon": 0.1, "delta": 0})
    assert "Finding a bound needs about" in hushtab.plan(spec)._repr_html_()
    with pytest.warns(RuntimeWarning, match="Too few units .* on spend"):
        hushtab.release(spec, purchases(500)[:20])


def test_check_shows_what_lies_in_the_largest_units():
    rows = purchases(500)
    found = hushtab.check(spec_for(["sum(spend)"], EXACT | AUTO), rows)
    assert found["rows"] == len(rows)
    for name, totals in [
        ("rows", rows.groupby("home").size()),
        ("spend", rows.groupby("home").spend.sum()),
    ]:
        largest = totals.nlargest(5)
        assert found["largest_units"][name]["totals"] == pytest.approx(largest.tolist())
        assert found["largest_units"][name]["share"] == pytest.approx(largest.sum() / totals.sum())


@pytest.mark.slow
def test_found_bounds_go_with_the_later_steps(tmp_path):
    rows = purchases(1500)
    spec = spec_for(["count", "mean(spend)", "median(spend)", "units"], {"rho": 5} | AUTO)
    out = hushtab.release(spec, rows)
    asked = out.query("SELECT COUNT(*) FROM data WHERE shop < 2")
    assert asked["count"][0] == pytest.approx(out.counts("shop")[:2].sum())
    assert len(out.synthesize()) == pytest.approx(len(rows), rel=0.1)
    hushtab.audit.review(out, rows, tmp_path / "review", spec=spec)
    assert len(hushtab.rehearse(spec, rows, runs=1)) == 1
    hushtab.create_ledger(tmp_path / "books", rho=10)
    with hushtab.Session(spec, rows, tmp_path / "books", questions=2) as session:
        answer = session.ask("SELECT SUM(spend) FROM data")
    assert answer["count"][0] == pytest.approx(rows.spend.sum(), rel=0.1)
