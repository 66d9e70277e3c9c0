import json
from collections import Counter
from itertools import combinations, combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest
from helpers import command, shared, simulated, spec_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import hushtab
from hushtab import audit


def puzzle(n, k, noise, seed=0):
    rng = np.random.default_rng(seed)
    bits = rng.integers(2, size=n)
    queries = rng.integers(2, size=(k, n))
    return bits, queries, queries @ bits + rng.normal(0, noise, k)


@pytest.mark.parametrize(("wild", "least"), [(None, 0.96), (1e9, 0.9), (0, 0.9)])
@pytest.mark.slow
def test_bits_from_four_n_answers(wild, least):
    bits, queries, answers = puzzle(1000, 4000, 1000**0.5 / 4)
    answers[:200] = answers[:200] if wild is None else wild
    for unit in (1, 1000):  # as counts, and as shares
        assert np.mean(audit.reconstruct_bits(queries / unit, answers / unit) == bits) >= least


@pytest.mark.parametrize(("n", "k", "noise"), [(300, 6000, 0.5), (60, 30_000, np.log(500) ** 0.5)])
def test_bits_in_the_noisier_regimes(n, k, noise):
    bits, queries, answers = puzzle(n, k, noise * n**0.5)
    assert np.mean(audit.reconstruct_bits(sparse.csr_array(queries), answers) == bits) >= 0.9


def test_the_linear_programme_ignores_wild_answers():
    bits, queries, answers = puzzle(50, 300, 0)
    answers[:30] = 1e4
    assert (audit.reconstruct_bits(queries, answers, "l1") == bits).all()


@given(st.integers(1, 7), st.integers(1, 30), st.integers(0, 99))
def test_exhaustive_search_has_the_least_worst_error(n, k, seed):
    _, queries, answers = puzzle(n, k, 1, seed)
    best = min(np.abs(queries @ x - answers).max() for x in product([0, 1], repeat=n))
    found = audit.reconstruct_bits(queries, answers, "exhaustive")
    assert np.abs(queries @ found - answers).max() == pytest.approx(best)


def tidy(data, order=2, area=("area",)):
    names = [name for name in data if name not in area]
    return [data.value_counts([*area, *by]).reset_index() for by in combinations(names, order)]


SIZES = [30, 2, 6, 5]
PEOPLE = simulated(SIZES, 300, classes=30).assign(area=np.arange(300) // 20)


@pytest.mark.parametrize("seed", range(6))
def test_certain_records_equal_brute_force(seed):
    data = simulated([2, 2, 2], 5, seed, classes=9)

    def marginals(rows):
        return [Counter((row[a], row[b]) for row in rows) for a, b in combinations(range(3), 2)]

    wanted = marginals(data.to_numpy().tolist())
    cells = list(product(range(2), repeat=3))
    solutions = [
        Counter(r) for r in combinations_with_replacement(cells, 5) if marginals(r) == wanted
    ]
    certain = {cell: n for cell in cells if (n := min(solution[cell] for solution in solutions))}
    found = (
        audit.reconstruct_records(tidy(data, area=()), data, control=data)
        .exposed()
        .query("certain > 0")
    )
    assert {
        tuple(map(int, r[["c0", "c1", "c2"]])): r.certain for _, r in found.iterrows()
    } == certain


def test_an_ambiguous_area_has_nothing_certain():
    data = pd.DataFrame([(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)], columns=list("abc"))
    risk = audit.reconstruct_records(tidy(data, area=()), data, control=data)
    assert (risk.facts["certain"]["share"], risk.exposed().copies.sum()) == (0, 4)


def test_real_areas_of_thirty():
    data = pd.read_csv(shared("data/acs/national2019.csv"), dtype=str)[:900]
    data = data[["AGEP", "SEX", "RAC1P", "HISP", "MSP"]].assign(area=np.arange(900) // 30)
    assert (
        audit.reconstruct_records(tidy(data), data, area="area").facts["recovered"]["share"] > 0.9
    )


@pytest.mark.slow
@pytest.mark.long
def test_suppressed_rounded_and_noisy_tables():
    exact = tidy(PEOPLE[:100])
    rng = np.random.default_rng(0)
    cases = [
        (
            [t.assign(count=t["count"].where(t["count"] > 2)) for t in exact],
            {"suppressed_below": 3},
        ),
        ([t.assign(count=t["count"].astype(str).where(t["count"] > 2, "<3")) for t in exact], {}),
        ([t.assign(count=(t["count"] + 1) // 2 * 2) for t in exact], {"rounded": 2}),
        ([t.assign(count=t["count"] + rng.normal(0, 0.2, len(t))) for t in exact], {"noise": 0.2}),
    ]
    for tables, options in cases:
        risk = audit.reconstruct_records(tables, PEOPLE[:100], area="area", **options)
        assert risk.verdict == "leak found"
        assert (risk.exposed().certain <= risk.exposed().correct).all()


def test_the_convex_fit_takes_large_areas(monkeypatch):
    monkeypatch.setattr("hushtab.limits.SOLVER_CANDIDATES", 0)
    facts = audit.reconstruct_records(tidy(PEOPLE), PEOPLE, area="area").facts
    assert (facts["areas_by_solver"], facts["recovered"]["share"] > 0.8) == (0, True)


def test_a_private_release_gives_nothing_away(seeded_noise, tmp_path):
    columns = spec_of(SIZES).to_dict()["columns"] | {"area": {"min": 0, "max": 14}}
    tables = [{"by": list(t)[:-1]} for t in tidy(PEOPLE)]
    for name, epsilon, verdict in [("a", 1, "nothing found"), ("b", 1e4, "leak found")]:
        hushtab.release(
            spec_of(columns, tables, {"epsilon": epsilon, "delta": 1e-9}), PEOPLE, "optimal"
        ).save(tmp_path / name)
        assert audit.reconstruct_records(tmp_path / name, PEOPLE, area="area").verdict == verdict


def test_a_time_out_is_inconclusive_unless_a_leak_was_already_found():
    """With no time, only the first of the 15 areas is attempted."""
    risk = audit.reconstruct_records(tidy(PEOPLE), PEOPLE, area="area", seconds=1e-6)
    assert risk.verdict == "leak found"
    assert risk.facts["recovered"]["share"] == pytest.approx(1 / 15)
    assert "Time ran out" in str(risk)
    one_way = audit.reconstruct_records(tidy(PEOPLE, 1), PEOPLE, area="area", seconds=1e-6)
    assert one_way.verdict == "inconclusive"


def test_a_secret_column_and_membership_from_tables(seeded_noise):
    sizes = [40, 40, 40, 2]
    members, control, reference = np.split(
        simulated(sizes, 4000, classes=50).to_numpy(), [400, 800]
    )
    members, control, reference = (
        pd.DataFrame(x).add_prefix("c") for x in (members, control, reference)
    )
    exact = tidy(members, 3, area=())
    risk = audit.reconstruct_column(exact, members, control, "c3")
    assert risk.facts["recovered"]["share"] > 0.95 > 0.7 > risk.facts["guessed_in_control"]["share"]
    assert audit.trace_tables(exact, members, control).auc > 0.95
    out = hushtab.release(spec_of(sizes, [{"all": 3}], {"rho": 0.001}), members, "optimal")
    assert audit.reconstruct_column(out, members, control, "c3").verdict == "nothing found"
    assert audit.trace_tables(out, members, control, reference).verdict == "nothing found"
    assert audit.trace_rows(out.spec, members, members, control, reference).auc > 0.9
    assert audit.trace_rows(out.spec, reference, members, control).verdict == "nothing found"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda t: t.assign(count=t["count"] + (t.index == 0)), "contradict each other for area"),
        (lambda t: t.drop(columns="count"), 'no column "count"'),
        (lambda t: pd.concat([t, t]), "one cell twice"),
        (lambda t: t.assign(count="many"), '"many", which is not a number'),
        (lambda t: t.assign(c1=t.c1.replace({0: "Total"})), "contradict each other"),
    ],
)
def test_bad_tables(change, said):
    first, *rest = tidy(PEOPLE)
    with pytest.raises(hushtab.DataError, match=said):
        audit.reconstruct_records([change(first), *rest], PEOPLE, area="area")


def test_other_bad_input():
    with pytest.raises(hushtab.DataError, match=r'mismatched labels.*"c1"'):
        audit.reconstruct_records(tidy(PEOPLE), PEOPLE.assign(c1=PEOPLE.c1 + 1), area="area")
    with pytest.raises(hushtab.DataError, match="control is needed"):
        audit.reconstruct_records(tidy(PEOPLE), PEOPLE)
    with pytest.raises(hushtab.DataError, match="yes/no column"):
        audit.reconstruct_column(tidy(PEOPLE), PEOPLE, PEOPLE, "c0")
    with pytest.raises(hushtab.DataError, match="also among the reference"):
        audit.trace_tables(tidy(PEOPLE), PEOPLE[:200], PEOPLE[200:], PEOPLE)
    with pytest.raises(hushtab.DataError, match="3 queries and 2 answers"):
        audit.reconstruct_bits(np.eye(3), [1, 0])
    with pytest.raises(hushtab.DataError, match="limit for an exhaustive search"):
        audit.reconstruct_bits(np.eye(21), np.ones(21), "exhaustive")


@pytest.mark.slow
def test_the_command(tmp_path):
    people = PEOPLE.assign(c1=PEOPLE.c1.map({0: "=1+1", 1: "<b>"}))
    (tmp_path / "t").mkdir()
    for number, table in enumerate(tidy(people)):
        table.rename(columns={"count": "Count"}).to_csv(
            tmp_path / f"t/{number}.csv", sep=",;"[number % 2], index=False
        )
    people.to_csv(tmp_path / "d.csv", index=False)
    run = command(
        "audit",
        "records",
        "t",
        "--data",
        "d.csv",
        "--area",
        "area",
        "--out",
        "a",
        "--json",
        cwd=tmp_path,
    )
    assert json.loads(run.stdout)["verdict"] == "leak found"
    assert set(pd.read_csv(tmp_path / "a/exposed.csv").c1) == {"'=1+1", "<b>"}
    assert "<b>" not in (tmp_path / "a/audit.html").read_text()
