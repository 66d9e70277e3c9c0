import numpy as np
import pytest
from helpers import errors_of, hospital, hospital_spec, mean_l1, simulated, spec_of
from typer.testing import CliRunner

import hushtab
from hushtab.api.starts import starts_for
from hushtab.cli.main import app
from hushtab.spec.model import checked_spec_of

pytestmark = pytest.mark.usefixtures("seeded_noise")

SIZES = [10, 6, 8, 5, 7]
BOTH = simulated(SIZES, 12_000, classes=25)
LAST_YEAR, DATA = BOTH[:6000], BOTH[6000:]
SPEC = spec_of(SIZES, [{"all": 3}], {"rho": 0.002})


def error(start, runs=2):
    outs = [hushtab.release(SPEC, DATA, start=start) for _ in range(runs)]
    shares = [out.facts["adaptive"].get("start", {}).get("share") for out in outs]
    return np.mean([mean_l1(errors_of(out, DATA), len(DATA)) for out in outs]), shares


@pytest.mark.slow
@pytest.mark.long
def test_a_good_start_helps_and_a_useless_one_does_no_harm(tmp_path):
    plain, _ = error(None)
    from_rows, shares = error(LAST_YEAR)
    assert from_rows < 0.75 * plain
    assert min(shares) > 0.5
    richer = spec_of(SIZES, [{"all": 3}], {"rho": 0.02})
    hushtab.release(richer, LAST_YEAR, "adaptive").save(tmp_path / "earlier")
    assert error(tmp_path / "earlier")[0] < 0.85 * plain
    misled, shares = error(simulated(SIZES, 6000, seed=9, classes=25), runs=12)
    assert misled < 1.05 * plain
    assert np.mean(shares) < 0.3  # each is chosen through noise, with a deviation of about 0.12


@pytest.mark.slow
def test_columns_and_levels_are_matched_by_name():
    columns = {"c3": {"values": [4, 3, 2, 1, 0]}, "c1": {"min": 0, "max": 5}}
    columns["c0"] = {"edges": [0, 5, 10]}
    earlier = hushtab.release(spec_of(columns, privacy={"rho": 50}), LAST_YEAR, "projection")
    out = hushtab.release(SPEC, DATA, start=earlier)
    assert out.facts["adaptive"]["start"]["columns"] == ["c1", "c3"]
    matched = starts_for(SPEC, earlier, DATA)[""].columns_in(checked_spec_of(SPEC))
    assert np.bincount(matched[3]) == pytest.approx(np.bincount(LAST_YEAR.c3), abs=3)


@pytest.mark.slow
def test_a_public_file_needs_no_ids_and_may_have_other_levels():
    spec = spec_of(SIZES, [{"all": 3}], {"rho": 0.002, "unit": "id", "max_rows": 1})
    with pytest.warns(RuntimeWarning, match="In the start"):
        out = hushtab.release(spec, DATA.assign(id=range(6000)), start=LAST_YEAR.assign(c2="x"))
    assert out.facts["adaptive"]["start"]["columns"] == ["c0", "c1", "c3", "c4"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::hushtab.ConfidentialWarning")
def test_linked_tables_start_from_their_own_entities():
    spec = hospital_spec([{"all": 2}], discover=True)
    first = hushtab.release(spec, hospital(400), "adaptive", start=hospital(300))
    second = hushtab.release(spec, hospital(400), "adaptive", start=first)
    for out in (first, second):
        assert "ward" in out.facts["entities"]["visits"]["adaptive"]["start"]["columns"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"start": DATA}, "private data itself"),
        ({"start": LAST_YEAR[:0]}, "no rows"),
        ({"start": LAST_YEAR.drop(columns="c1")}, "start cannot be read.*c1"),
        ({"mechanism": "optimal"}, "cannot go with `optimal`"),
        ({"spec": spec_of(SIZES, privacy={"epsilon": 1, "delta": 0})}, "delta = 0"),
    ],
)
@pytest.mark.filterwarnings("ignore:In the start")
def test_a_start_that_cannot_be_used_is_refused_with_nothing_spent(changes, cause, tmp_path):
    hushtab.create_ledger(books := tmp_path / "books", rho=100)
    with pytest.raises(hushtab.HushtabError, match=cause):
        hushtab.release(**{"spec": SPEC, "data": DATA, "start": LAST_YEAR} | changes, ledger=books)
    assert not hushtab.read_ledger(books)["charges"]


@pytest.mark.parametrize(
    ("data", "start"), [("*.parquet", "a.parquet"), ("a.parquet", "?.parquet"), (".", "b.parquet")]
)
def test_the_data_is_no_start_under_a_pattern_or_in_a_folder(data, start, tmp_path):
    DATA.to_parquet(tmp_path / "a.parquet")
    LAST_YEAR.to_parquet(tmp_path / "b.parquet")
    with pytest.raises(hushtab.HushtabError, match="private data itself"):
        hushtab.release(SPEC, tmp_path / data, start=tmp_path / start)


def test_a_start_reads_areas_from_their_field_and_skips_a_column_of_other_codes(tmp_path):
    (tmp_path / "areas.csv").write_text("state,area\nA,0\nA,1\nB,2\nB,3\nB,4\n")
    geography = {"file": str(tmp_path / "areas.csv"), "levels": ["state", "area"], "from": "c3"}
    columns = {"c0": {"min": 0, "max": 9}, "c1": {"min": 0, "max": 5, "other": "Unknown"}}
    spec = spec_of(columns, geography=geography)
    with pytest.warns(RuntimeWarning, match="In the start"):
        start = starts_for(spec, LAST_YEAR.assign(c1="Married"), DATA)[""]
    assert set(start.codes) == {"c0", "area"}
    assert np.bincount(start.codes["area"]).tolist() == np.bincount(LAST_YEAR.c3).tolist()


def test_auto_says_when_it_leaves_a_start_unused():
    with pytest.warns(RuntimeWarning, match="start was not used"):
        hushtab.release(spec_of(SIZES, [{"by": ["c0"]}]), DATA, start=LAST_YEAR)


@pytest.mark.slow
def test_the_command_warns_that_a_file_is_public_and_refuses_the_data_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = "".join(f"c{at} = {{ min = 0, max = {n - 1} }}\n" for at, n in enumerate(SIZES))
    text = f"[privacy]\nrho = 0.002\n[columns]\n{columns}[[tables]]\nall = 2\n"
    (tmp_path / "spec.toml").write_text(text)
    DATA.to_csv("now.csv", index=False)
    LAST_YEAR.to_csv("then.csv", index=False)

    def run(out, start):
        return CliRunner().invoke(app, f"release spec.toml now.csv --out {out} --start {start}")

    first, second = run("first", "then.csv"), run("second", "first")
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert "then.csv is treated as PUBLIC" in first.output
    assert "PUBLIC" not in second.output
    secret = run("fourth", "nosuchdb://me:hunter2@nowhere/db").output
    assert "the start is treated as PUBLIC" in secret
    assert "hunter2" not in secret
    assert "private data itself" in str(run("third", "./now.csv").exception)
