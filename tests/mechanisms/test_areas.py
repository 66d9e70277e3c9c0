"""Releases of nested areas, against counts made with pandas."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import country, country_counts, country_spec, shared, spec_of
from hypothesis import given
from hypothesis import strategies as st

import hushtab
from hushtab.estimation.records import whole

pytestmark = pytest.mark.usefixtures("seeded_noise")

AREAS, PEOPLE = country()
LEVELS = ["county", "tract", "block"]
USUAL = [by for level in LEVELS for by in ([level], [level, "c0", "c1"])]
WHOLE = {"whole": True}
SHAPES = {
    "one table a level": USUAL,
    "marginals too": [["block", "c0", "c1"], ["block", "c0"], ["block", "c1"], ["c1", "tract"]],
    "a chain": [["block", "c0", "c1"], ["block", "c1", "c2"], ["block", "c3"]],
    "more detail above": [["block", "band"], ["block", "c1"], ["county", "c0", "c1", "c2"]],
    "a cycle above": [["block", "c1"], {"all": 2, "of": ["c0", "c1", "c2", "county"]}],
    "a cycle": [["block", "c0", "c1"], ["block", "c1", "c2"], ["block", "c0", "c2"]],
    "another hierarchy": [["school", "c2"], ["tract", "c1"]],
    "no smallest areas": [["tract", "c2"], ["c0"]],
}


def assert_adds_up(out, areas=AREAS):
    """Every table has the same marginals as every other, and areas add up to their parents."""
    for by in out.tables:
        counts = out.counts(*by)
        assert counts.min() >= 0
        for place, name in enumerate(by):
            rest = by[:place] + by[place + 1 :]
            np.testing.assert_allclose(counts.sum(axis=place), out.counts(*rest), atol=1e-6)
            if name in LEVELS[1:]:
                parent = LEVELS[LEVELS.index(name) - 1]
                links = areas.drop_duplicates(name)[parent].to_numpy()
                flat = np.moveaxis(counts, place, 0).reshape(len(links), -1)
                summed = pd.DataFrame(flat).groupby(links, sort=False).sum().to_numpy()
                above = out.counts(parent, *rest).reshape(summed.shape)
                np.testing.assert_allclose(summed, above, atol=1e-6)


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_tables_add_up_and_reach_the_truth(shape, is_whole, tmp_path):
    for rho in (0.05, 1e7):
        spec = country_spec(
            AREAS, tmp_path, SHAPES[shape], {"rho": rho}, release={"whole": is_whole}
        )
        out = hushtab.release(spec, PEOPLE.drop(columns=["county", "tract", "school"]))
        assert out.mechanism == "areas"
        assert_adds_up(out)
    for by in out.tables:
        assert (out.counts(*by).dtype.kind == "i") == is_whole
        np.testing.assert_allclose(out.counts(*by), country_counts(spec, PEOPLE, by), atol=0.02)


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.slow
def test_a_ring_that_is_too_large_to_close_is_projected(is_whole, tmp_path, monkeypatch):
    monkeypatch.setattr("hushtab.limits.CYCLE_GROWTH", 0)
    fixed = [(["tract"], PEOPLE)] * is_whole
    for rho in (0.05, 1e7):
        spec = country_spec(AREAS, tmp_path, SHAPES["a cycle above"], {"rho": rho}, fixed)
        out = hushtab.release(spec, PEOPLE)
        assert {"areas", "projection"} <= set(out.facts)
        assert_adds_up(out)
        assert len(out.synthesize()) == round(float(out.counts()))
    for by in out.tables:  # the search for records may leave a cell out by one
        np.testing.assert_allclose(out.counts(*by), country_counts(spec, PEOPLE, by), atol=1)


TRAITS = st.lists(st.sampled_from(["c0", "c1", "c2", "c3"]), max_size=3, unique=True)
TABLE = st.builds(list.__add__, st.sampled_from([[], *([x] for x in [*LEVELS, "school"])]), TRAITS)
RULES = [
    {"where": {"c0": 0, "c1": 1}},
    {"where": {"block": ["00001", "00002", "00004"], "c1": 0}},
    {"where": {"county": "C1", "c2": 2}},
    {"where": {"block": "00005"}},
]


@given(
    st.lists(TABLE, min_size=1, max_size=4),
    st.lists(TABLE.filter(lambda by: len(by) < 3), max_size=2),
    st.sets(st.integers(0, len(RULES) - 1), max_size=2),
    st.sampled_from([{"rho": 1e-4}, {"rho": 0.3}, {"epsilon": 2, "delta": 0}]),
    st.sampled_from(["auto", "auto", "gaussian"]),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_any_spec_is_refused_at_once_or_meets_its_invariants_and_rules(
    tmp_path, tables, fixed, rules, privacy, mechanism
):
    rules = [RULES[at] for at in sorted(rules)]

    def broken(frame):
        hits = [
            np.logical_and.reduce([frame[c].isin(np.ravel(v)) for c, v in rule["where"].items()])
            for rule in rules
        ]
        return np.logical_or.reduce([np.zeros(len(frame), bool), *hits])

    people = PEOPLE[~broken(PEOPLE)]
    fixed = [(by, people) for by in fixed]
    spec = country_spec(AREAS, tmp_path, tables, privacy, fixed, impossible=rules, release=WHOLE)
    mechanism = "auto" if "delta" in privacy else mechanism
    try:
        hushtab.plan(spec, mechanism)
    except hushtab.SpecError as refusal:
        assert "cannot all be promised" in str(refusal)  # noqa: PT017
        return
    out = hushtab.release(spec, people, mechanism)
    assert_adds_up(out)
    for by, _ in fixed:
        table = out.table(*by)
        for figure in ("count", "low", "high"):
            assert (table[figure] == country_counts(spec, people, by).ravel()).all()
    for by in out.tables:
        for rule in rules:
            if set(rule["where"]) <= set(by):
                table = out.table(*by)
                hit = np.all([table[c].isin(np.ravel(v)) for c, v in rule["where"].items()], axis=0)
                assert not table["count"][hit].any()
    assert len(out.synthesize(7)) == 7
    rows = out.synthesize()
    assert len(rows) == out.counts()
    assert not broken(rows).any()


@pytest.mark.parametrize("privacy", [{"rho": 0.05}, {"epsilon": 1, "delta": 0}])
@pytest.mark.slow
@pytest.mark.long
def test_cells_and_sums_of_areas_are_covered(privacy, tmp_path):
    tables = [*USUAL, ["school"]]
    spec = country_spec(AREAS, tmp_path, tables, privacy, [(["county"], PEOPLE)])
    chosen = AREAS.block[::4].tolist()
    sql = f"SELECT c1, COUNT(*) FROM data WHERE block IN {tuple(chosen)} AND c0 > 1 GROUP BY c1"
    true_sums = country_counts(spec, PEOPLE[PEOPLE.block.isin(chosen) & (PEOPLE.c0 > 1)], ["c1"])
    covered = {key: [] for key in [*map(tuple, tables), sql]}
    scores = []
    for _ in range(60):
        out = hushtab.release(spec, PEOPLE)
        for by in tables:
            table, true = out.table(*by), country_counts(spec, PEOPLE, by).ravel()
            covered[tuple(by)] += ((table.low <= true) & (true <= table.high)).tolist()
        sums = out.query(sql)
        covered[sql] += ((sums.low <= true_sums) & (true_sums <= sums.high)).tolist()
        error = out.unbiased.counts("tract") - country_counts(spec, PEOPLE, ["tract"])
        scores += (error / out.unbiased.stderr("tract")).tolist()
    assert min(np.mean(hits) for hits in covered.values()) > 0.89
    assert abs(np.mean(scores)) < 0.15
    assert 0.85 < np.std(scores) < 1.15


def test_an_invariant_costs_nothing_and_frees_its_share(tmp_path):
    free, fixed = (
        hushtab.plan(country_spec(AREAS, tmp_path, USUAL, invariants=invariants))
        for invariants in ([], [(["tract"], PEOPLE)])
    )
    assert not fixed.stderr("county").any()
    assert not fixed.stderr("tract").any()
    assert (fixed.stderr("block", "c0", "c1") < 0.9 * free.stderr("block", "c0", "c1")).all()


def test_an_invariant_is_published_as_declared_and_the_curator_is_told_of_a_gap(tmp_path):
    more = pd.concat([PEOPLE, PEOPLE[PEOPLE.county == "C1"][:40]])
    spec = country_spec(AREAS, tmp_path, USUAL, invariants=[(["county"], more), ([], more)])
    with pytest.warns(hushtab.ConfidentialWarning, match='invariant 1 .* 1 cell: county "C1"'):
        out = hushtab.release(spec, PEOPLE)
    assert (out.counts("county") == country_counts(spec, more, ["county"])).all()
    assert_adds_up(out)
    out.save(tmp_path / "out")
    report = (tmp_path / "out/report.html").read_text()
    assert "counts by county are invariants" in report
    assert "by the published size of the block" in report
    assert "differs" not in report
    with pytest.raises(hushtab.DataError, match="differs from invariant"):
        hushtab.release(spec, PEOPLE, strict=True)


@pytest.mark.parametrize("mechanism", ["auto", "adaptive", "optimal", "mwem"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_invariants_need_no_geography(mechanism):
    counts = PEOPLE.c2.value_counts().sort_index().tolist()
    fixed = [{"by": [], "count": len(PEOPLE)}, {"by": ["c2"], "counts": counts}]
    spec = spec_of([6, 2, 3, 2], privacy={"rho": 0.001}, invariants=fixed)
    out = hushtab.release(spec, PEOPLE, mechanism)
    assert out.counts("c2").tolist() == counts
    assert out.table().low[0] == out.table().high[0] == len(PEOPLE)
    assert out.synthesize().c2.value_counts().sort_index().tolist() == counts


def test_areas_that_the_file_lacks_are_reported(tmp_path):
    spec = country_spec(AREAS, tmp_path, USUAL, {"rho": 1e7}, release=WHOLE)
    people = PEOPLE.assign(block=PEOPLE.block.astype(int))  # as a spreadsheet would save them
    people.loc[:6, "block"] = 77777
    with pytest.warns(hushtab.ConfidentialWarning, match=r"'77777' \(7\).*file lacks these areas"):
        out = hushtab.release(spec, people)
    assert (out.counts("block") == country_counts(spec, PEOPLE[7:], ["block"])).all()


def test_a_saved_release_holds_its_geography(tmp_path):
    spec = country_spec(AREAS, tmp_path, USUAL, invariants=[(["county"], PEOPLE)])
    out = hushtab.release(spec, PEOPLE)
    out.save(tmp_path / "out")
    for file in tmp_path.glob("*.csv"):
        file.unlink()
    again = hushtab.load(tmp_path / "out")
    assert again.spec == spec
    pd.testing.assert_frame_equal(again.table("block", "c0"), out.table("block", "c0"))
    assert str(tmp_path) not in (tmp_path / "out/release.json").read_text()
    assert json.loads((tmp_path / "out/release.json").read_text())["mechanism"] == "areas"


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("shape", ["one table a level", "a chain", "another hierarchy"])
@pytest.mark.filterwarnings("ignore:No table of counts")
@pytest.mark.slow
def test_synthetic_rows_keep_every_area(shape, is_whole, tmp_path, monkeypatch):
    monkeypatch.setattr("hushtab.limits.AREA_CELLS_AT_ONCE", 100)
    monkeypatch.setattr(whole, "MANY_AREAS", 1)
    spec = country_spec(AREAS, tmp_path, SHAPES[shape], release={"whole": is_whole})
    out = hushtab.release(spec, PEOPLE)
    rows = out.synthesize()
    assert len(rows.merge(AREAS)) == len(rows) == round(float(out.counts()))
    for by in out.tables:
        gaps = np.abs(country_counts(spec, rows, by) - out.counts(*by))
        assert gaps.max() == 0 if is_whole else gaps.mean() < 1.5
    assert len(out.synthesize(100)) == 100


@pytest.mark.filterwarnings("ignore:No table of counts")
@pytest.mark.slow
def test_rows_are_dealt_to_areas_when_the_levels_above_have_more_detail(tmp_path, monkeypatch):
    monkeypatch.setattr("hushtab.limits.DEALT_ROWS_AT_ONCE", 400)
    spec = country_spec(AREAS, tmp_path, SHAPES["more detail above"], release=WHOLE)
    out = hushtab.release(spec, PEOPLE)
    rows = out.synthesize()
    assert len(rows.merge(AREAS)) == len(rows)
    for by in out.tables:
        gaps = np.abs(country_counts(spec, rows, by) - out.counts(*by))
        assert gaps.sum() <= (0 if "county" in by else 0.005 * len(rows))


@pytest.mark.slow
def test_many_nested_areas_take_the_same_way():
    areas, people = country(1200, 20_000)
    columns = {name: {"values": areas[name].unique().tolist()} for name in LEVELS}
    nested = [
        {"column": fine, "within": up, "levels": areas.groupby(up)[fine].unique().to_dict()}
        for up, fine in (LEVELS[:2], LEVELS[1:])
    ]
    columns = {"c1": {"min": 0, "max": 1}} | columns
    tables = [{"by": ["block", "c1"]}, {"by": ["county"]}]
    spec = spec_of(columns, tables, nested=nested, release=WHOLE)
    assert hushtab.plan(spec).mechanism == "areas"
    true = country_counts(spec, people, ["block", "c1"])
    for mechanism in ("auto", "optimal"):
        out = hushtab.release(spec, people, mechanism)
        assert_adds_up(out, areas)
        assert np.abs(out.counts("block", "c1") - true).mean() < 0.9


def test_amounts_weights_and_frequencies_work_by_area(tmp_path):
    people = PEOPLE.assign(x=PEOPLE.c0 * 10.0, w=PEOPLE.c2 + 1.0, n=PEOPLE.c3 + 1)
    tables = [["block"], {"by": ["tract"], "statistics": ["count", "sum(x)"]}]
    keys = {"privacy": {"rho": 1e8}, "measures": {"x": {"min": 0, "max": 50}}}
    ways = {"w": {"survey": {"weight": "w", "max_weight": 3}}, "n": {"input": {"frequency": "n"}}}
    for field, way in ways.items():
        out = hushtab.release(country_spec(AREAS, tmp_path, tables, **keys, **way), people)
        for level in ("county", "tract"):
            sums = (people.x * people[field]).groupby(people[level]).sum()
            released = out.estimates("sum(x)", level).set_index(level).estimate
            np.testing.assert_allclose(released[sums.index], sums, rtol=0.01, atol=2)
        counts = people.groupby("block")[field].sum()
        released = out.table("block").set_index("block")["count"]
        np.testing.assert_allclose(released[counts.index], counts, atol=0.2)
        out.save(tmp_path / field)


def test_an_entity_may_own_the_geography_and_its_invariants(tmp_path):
    AREAS.to_csv(tmp_path / "areas.csv", index=False)
    homes = PEOPLE[["block"]].rename(columns={"block": "where"}).assign(id=range(len(PEOPLE)))
    trips = pd.DataFrame({"id": np.arange(5000) // 2, "mode": np.arange(5000) % 3})
    geography = {"file": str(tmp_path / "areas.csv"), "levels": LEVELS, "from": "where"}
    spec = spec_of(
        {"mode": {"entity": "trips", "min": 0, "max": 2}},
        [{"by": ["block"]}, {"by": ["tract", "mode"]}],
        {"rho": 1e7, "unit": "id"},
        entities={"homes": {"max_rows": 1}, "trips": {"max_rows": 2}},
        geography=geography | {"entity": "homes"},
        invariants=[{"by": [], "count": 3000}, {"by": [], "count": 5000, "entity": "trips"}],
    )
    out = hushtab.release(spec, {"homes": homes, "trips": trips})
    out.save(tmp_path / "out")
    out = hushtab.load(tmp_path / "out")
    assert out.mechanism == "areas"
    assert (out.counts("block") == country_counts(spec, PEOPLE, ["block"])).all()
    joined = trips.join(PEOPLE, on="id")
    assert (out.counts("tract", "mode") == country_counts(spec, joined, ["tract", "mode"])).all()


def test_a_table_of_two_levels_is_that_of_the_smaller(tmp_path):
    tables = [["county", "c1", "block"], {"all": 2, "of": ["county", "tract", "c2"]}]
    out = hushtab.release(country_spec(AREAS, tmp_path, tables), PEOPLE)
    assert out.tables == [("c1", "block"), ("tract",), ("county", "c2"), ("tract", "c2")]
    assert out.counts("county", "c1", "block").sum(axis=0) == pytest.approx(
        out.counts("c1", "block")
    )


@pytest.mark.slow
def test_simulated_rows_are_rehearsed_with_their_own_invariants(tmp_path):
    spec = country_spec(AREAS, tmp_path, USUAL, invariants=[(["county"], PEOPLE), ([], PEOPLE)])
    runs = hushtab.rehearse(spec, rows=50_000, runs=1).set_index("mechanism")
    assert "adaptive" not in runs.index
    assert runs.rmse["areas"] < hushtab.plan(spec).rmse


def test_target_margins_are_met_with_a_geography(tmp_path):
    tables = [{"by": ["tract"], "margin": 3}, {"by": ["block", "c1"], "margin": 8}]
    spec = country_spec(AREAS, tmp_path, tables, {"delta": 1e-9})
    out = hushtab.release(spec, PEOPLE)
    assert out.mechanism == "areas"
    assert 1.96 * out.unbiased.stderr("tract").max() <= 3
    assert 1.96 * out.unbiased.stderr("block", "c1").max() <= 8


def test_areas_is_refused_where_it_cannot_run(tmp_path):
    with pytest.raises(hushtab.SpecError, match=r"needs a \[geography\]"):
        hushtab.plan(spec_of([3, 3]), "areas")
    cycle = spec_of([50] * 5, [{"all": 3}], geography={"levels": ["a"], "areas": {"a": ["x", "y"]}})
    with pytest.raises(hushtab.SpecError, match="large cycle"):
        hushtab.plan(cycle, "areas")


@pytest.mark.slow
def test_real_blocks_beat_their_unbiased_counts_and_empty_ones_read_zero(tmp_path):
    wide = pd.read_csv(shared("data/census/blocks_2010.csv.gz"), dtype={"block": str})
    cuts = {"county": 5, "tract": 11, "blockgroup": 12, "block": 15}
    areas = pd.DataFrame({level: wide.block.str[:cut] for level, cut in cuts.items()})
    areas.to_csv(tmp_path / "areas.csv", index=False)
    (tmp_path / "spec.toml").write_text(shared("jobs/blocks.toml").read_text())
    lines = wide.melt("block", var_name="group", value_name="people")
    with warnings.catch_warnings(action="error"):
        out = hushtab.release(hushtab.Spec.load(tmp_path / "spec.toml"), lines)
    true = wide.drop(columns="block").to_numpy()
    assert np.abs(out.counts("block", "group") - true).mean() < 0.8
    assert np.abs(out.unbiased.counts("block", "group") - true).mean() > 4
    assert np.abs(out.counts("block") - true.sum(axis=1)).mean() < 2.9
    assert out.counts("block")[true.sum(axis=1) == 0].mean() < 0.5
