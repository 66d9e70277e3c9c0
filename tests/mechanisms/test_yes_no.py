from itertools import combinations, islice, product

import numpy as np
import pandas as pd
import pytest
from helpers import FOR_YES_NO, chained, command, made_whole, planted, spec_of, true_counts

import hushtab
from hushtab.kernel.cells.counting import add_counts
from hushtab.kernel.cells.layout import Layout, padded, plain_axes

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
PRIVACY = {"epsilon": 1, "delta": 1e-9}
NO_NOISE = {"rho": 1e9}


def parity(data, by):
    return (1 - 2 * data[list(by)].to_numpy(int)).prod(axis=1).sum()


def cell_errors(out, data, tables):
    return np.array([out.counts(*by) - true_counts(out.spec, data, *by) for by in tables])


def if_independent(data, by):
    table = np.array(float(len(data)))
    for name in by:
        table = np.multiply.outer(table, [1 - data[name].mean(), data[name].mean()])
    return table


def root_mean_square(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("rows", [0, 1, 63, 64, 4097])
def test_counting_by_bits_equals_plain_counting(rows):
    rng, sizes = np.random.default_rng(0), [2] * 11 + [3]
    codes = np.array([rng.integers(size, size=rows) for size in sizes], np.uint8)
    tables = [t for k in (0, 1, 3, 6, 7) for t in combinations(range(12), k)]
    layout = Layout(plain_axes(sizes), padded(tables))
    counts = np.zeros(layout.cells, np.int64)
    add_counts(codes, layout, counts)
    for at, table in enumerate(tables):
        plain = np.zeros([1, *(sizes[c] for c in table)], int)
        np.add.at(plain, (np.zeros(rows, int), *codes[list(table)]), 1)
        assert (layout.cut(counts, at) == plain[0]).all()


@pytest.mark.slow
def test_completion_beats_gaussian_noise_with_a_quarter_of_the_parities(seeded_noise):
    data, spec = planted(40), spec_of([2] * 40, [{"all": 3}], PRIVACY)
    out = hushtab.release(spec, data, "completion")
    tables, facts = out.tables[::10], out.facts["completion"]
    gaussian = np.sqrt(len(out.tables) / (2 * out.rho))
    assert facts["parities"] <= (1 + 40 + 780 + 9880) / 4
    assert root_mean_square([out.parity(*by) - parity(data, by) for by in tables]) < 0.3 * gaussian
    assert (
        facts["rmse"] / 2 < root_mean_square(cell_errors(out, data, tables)) < facts["rmse_bound"]
    )


@pytest.mark.slow
def test_completion_owns_up_when_the_rank_is_not_low(seeded_noise):
    data = chained(30, 200_000)
    out = hushtab.release(spec_of([2] * 30, [{"all": 3}], PRIVACY), data, "completion")
    error = root_mean_square(cell_errors(out, data, out.tables[::20]))
    assert 100 < error < out.facts["completion"]["rmse_bound"]


@pytest.mark.slow
@pytest.mark.long
def test_projection_beats_optimal_and_independence(seeded_noise):
    data = planted(40)
    out = hushtab.release(spec_of([2] * 40, [{"all": 3}], PRIVACY), data, "projection")
    tables = out.tables[::10]
    independent = [if_independent(data, by) - true_counts(out.spec, data, *by) for by in tables]
    error = root_mean_square(cell_errors(out, data, tables))
    assert "relaxation" in out.facts["projection"]
    assert error < 0.8 * root_mean_square(cell_errors(out.unbiased, data, tables))
    assert error < 0.5 * root_mean_square(independent)
    assert min(out.counts(*by).min() for by in tables) >= 0


@pytest.mark.parametrize("order", [3, 4])
def test_the_relaxation_adds_no_error_of_its_own(order):
    data = chained(12, 3000)
    out = hushtab.release(spec_of([2] * 12, [{"all": order}], NO_NOISE), data, "projection")
    assert np.abs(cell_errors(out, data, out.tables)).max() < 0.01


@pytest.mark.slow
def test_65_million_tables_stay_implicit(tmp_path, seeded_noise):
    data, spec = planted(200, 20_000), spec_of([2] * 200, [{"all": 4}], PRIVACY)
    assert hushtab.plan(spec).mechanism == "completion"
    hushtab.release(spec, data).save(tmp_path / "r")
    out = hushtab.load(tmp_path / "r")
    assert sum(path.stat().st_size for path in (tmp_path / "r").rglob("*")) < 20e6
    assert (len(out.tables), out.tables[-1]) == (64_684_950, ("c196", "c197", "c198", "c199"))
    assert out.tables[:300] == list(islice(combinations(data, 4), 300))
    tables = out.tables[::650_000]
    independent = [if_independent(data, by) - true_counts(spec, data, *by) for by in tables]
    assert root_mean_square(cell_errors(out, data, tables)) < 0.25 * root_mean_square(independent)


def test_a_summary_plans_as_the_listed_tables_would(monkeypatch):
    spec = spec_of([2] * 12, [{"all": 3}], PRIVACY)
    listed = hushtab.plan(spec, "optimal", rows=500)
    monkeypatch.setattr("hushtab.limits.SUMMARY_TABLES", 1)
    summary = hushtab.plan(spec, "completion", rows=500)
    assert len(summary.tables()) == 1
    assert summary.rmse == pytest.approx(listed.rmse)
    assert summary.floors().rmse.tolist() == pytest.approx(listed.floors().rmse.tolist())


@pytest.mark.parametrize(("order", "degree"), [(m, t) for m in range(1, 7) for t in range(m + 1)])
@pytest.mark.slow
def test_the_polynomial_keeps_its_bound_on_every_record(order, degree):
    spec = spec_of([2] * order, [{"all": order}], NO_NOISE, release={"degree": degree})
    bound, worst = hushtab.plan(spec, "polynomial").approximation, 0
    for record in product([0, 1], repeat=order):
        data = pd.DataFrame([record], columns=list(spec.columns))
        out = hushtab.release(spec, data, "polynomial")
        worst = max(worst, np.abs(cell_errors(out, data, out.tables)).max())
    assert worst == pytest.approx(bound, abs=2e-3)
    # The Chebyshev polynomial that is 1 at no differences and small from 1 to `order`.
    chebyshev = np.polynomial.Chebyshev.basis(degree)((order + 1) / max(order - 1, 1e-9))
    assert bound <= 1 / chebyshev + 1e-9


@pytest.mark.slow
def test_polynomial_noise_is_as_planned(seeded_noise):
    spec, data = spec_of([2] * 7, [{"all": 6}], release={"degree": 3}), planted(7, 0)
    outs = [hushtab.release(spec, data.reindex([]), "polynomial") for _ in range(150)]
    noise = [out.counts(*by) for out in outs for by in out.tables]
    assert root_mean_square(noise) == pytest.approx(hushtab.plan(spec, "polynomial").rmse, rel=0.05)


def test_disjunctions_are_as_accurate_as_conjunctions(seeded_noise):
    data = planted(12, 100_000)
    out = hushtab.release(spec_of([2] * 12, [{"all": 10}], PRIVACY), data, "polynomial")
    names, facts = list(data)[1:11], out.facts["polynomial"]
    assert facts["degree"] < 10
    for word, true in [("OR", data[names].any(axis=1)), ("AND", data[names].all(axis=1))]:
        where = f" {word} ".join(f"{name} = 1" for name in names)
        answer = out.query(f"SELECT COUNT(*) FROM data WHERE {where}").iloc[0]
        assert answer.low <= true.sum() <= answer.high
        assert answer.high - answer.low < 2.5 * facts["approximation"] * len(data)
    table, true = out.table(*names), true_counts(out.spec, data, *names).ravel()
    assert ((table.low <= true) & (true <= table.high)).mean() >= 0.95


@pytest.mark.parametrize("mechanism", FOR_YES_NO)
@pytest.mark.parametrize(("rows", "order"), [(0, 2), (1, 0), (300, 1), (300, 3)])
def test_releases_save_load_answer_and_synthesize(mechanism, rows, order, tmp_path):
    queries = [{"sql": "SELECT c0, AVG(c1) FROM data GROUP BY c0"}] * (order == 3)
    spec, data = spec_of([2] * 4, [{"all": order}], queries=queries), planted(4, rows)
    for name, variant in {"plain": spec, "whole": made_whole(spec)}.items():
        made = hushtab.release(variant, data, mechanism)
        made.save(tmp_path / name)
        out = hushtab.load(tmp_path / name)
        pd.testing.assert_frame_equal(out.table("c2", "c0"), made.table("c2", "c0"))
        assert len(out.synthesize(7)) == 7
        assert len(out.answers()) == 2 * len(queries)
    assert (true_counts(spec, out.synthesize(), "c0") == out.counts("c0")).all()


def test_parities_after_any_mechanism():
    data = planted(4, 100)
    out = hushtab.release(spec_of([2, 2, 2, 3], [{"all": 3}], NO_NOISE), data, "optimal")
    for by in [(), ("c1",), ("c2", "c0", "c1")]:
        assert out.parity(*by) == pytest.approx(parity(data, by), abs=0.01)
    with pytest.raises(hushtab.HushtabError, match='"c3" is not one'):
        out.parity("c0", "c3")


@pytest.mark.parametrize(
    ("spec", "mechanism", "said"),
    [
        (spec_of([2, 3]), "completion", '"c1" has 3 levels. Use `adaptive`'),
        (spec_of([2, 3]), "polynomial", '"c1" has 3 levels. Use `adaptive`'),
        (spec_of([2, 2], impossible=[{"where": {"c0": 0, "c1": 0}}]), "completion", "impossible"),
        (spec_of([2] * 9, [{"all": 7}]), "completion", "1,000 and 6"),
        (spec_of([2] * 1001), "completion", "1,000 and 6"),
        (spec_of([2] * 200, [{"all": 8}], release={"degree": 4}), "polynomial", "at most 3"),
        (spec_of([2] * 200, [{"all": 4}]), "projection", "use `completion`"),
    ],
)
def test_refusals_come_at_planning(spec, mechanism, said):
    with pytest.raises(hushtab.SpecError, match=said):
        hushtab.plan(spec, mechanism)


@pytest.mark.slow
@pytest.mark.long
def test_the_commands_handle_a_summary(tmp_path):
    columns = "\n".join(f"c{at} = {{ values = [0, 1] }}" for at in range(30))
    text = f"[privacy]\nrho = 1\n[columns]\n{columns}\n[[tables]]\nall = 5\n"
    (tmp_path / "s.toml").write_text(text)
    planted(30).to_csv(tmp_path / "d.csv", index=False)
    planned = command("plan", "s.toml", "--mechanism", "polynomial", cwd=tmp_path).stdout
    assert "142,505 like it" in planned
    assert "from approximation" in planned
    run = command(
        "release", "s.toml", "d.csv", "--out", "r", "--mechanism", "completion", cwd=tmp_path
    )
    assert "142,506, with 4,560,192 cells" in run.stdout
