import csv
import errno
import inspect
import json
import math

import numpy as np
import pandas as pd
import pytest
from helpers import FOR_ANY_COLUMNS, before_writing, simulated, spec_of

import hushtab
from hushtab import HushtabError, limits

SIZES = [3, 2, 4]
HOSTILE = ["=1+1", "<script>alert(1)</script>", 'say "hi", twice', "01001", "-5"]


@pytest.fixture
def out():
    return hushtab.release(spec_of(SIZES), simulated(SIZES, 100), "optimal")


@pytest.mark.parametrize("mechanism", FOR_ANY_COLUMNS)
def test_a_saved_release_loads_whole(mechanism, tmp_path):
    columns = {"c0": {"edges": [-math.inf, 1, math.inf]}, "c1": {"min": 0, "max": 0, "other": "?"}}
    rule = {"where": {"c2": {"min": 3, "max": math.inf}, "c1": 0}}
    spec = spec_of(columns | {"c2": {"values": [0, 1, 2, 3]}}, impossible=[rule])
    with pytest.warns(hushtab.ConfidentialWarning):
        made = hushtab.release(spec, simulated(SIZES, 100), mechanism)
    made.save(tmp_path / "r")
    loaded = hushtab.load(tmp_path / "r")
    assert (loaded.spec, loaded.rho, loaded.mechanism) == (spec, 0.5, made.mechanism)
    for by in [*made.tables, ("c2", "c0"), ("c1",), ()]:
        pd.testing.assert_frame_equal(loaded.table(*by), made.table(*by), check_exact=True)


def test_reading_never_changes_the_numbers(out):
    first = out.counts("c0", "c1").copy()
    out.counts("c0", "c1")[:] = 0
    assert (first == out.counts("c1", "c0").T).all()
    assert (out.table("c0", "c1")["count"] == first.ravel()).all()


@pytest.mark.parametrize("most_csv_cells", [10**6, 0])
def test_files_hold_the_tables(out, tmp_path, monkeypatch, most_csv_cells):
    monkeypatch.setattr(limits, "CSV_CELLS", most_csv_cells)
    out.save(tmp_path / "r")
    entries = json.loads((tmp_path / "r/release.json").read_text())["tables"]
    assert [tuple(entry["by"]) for entry in entries] == out.tables
    for entry in entries:
        written = (pd.read_csv if most_csv_cells else pd.read_parquet)(
            tmp_path / "r" / entry["file"]
        )
        pd.testing.assert_frame_equal(written, out.table(*entry["by"]), atol=1e-6)


def test_very_many_tables_share_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_FILES", 1)
    monkeypatch.setattr(limits, "SMALL_TABLE_CELLS_AT_ONCE", 5)
    spec = spec_of(SIZES, [{"by": ["c2", "c0"]}, {"all": 1}])
    out = hushtab.release(spec, simulated(SIZES, 9), "optimal")
    out.save(tmp_path / "r")
    rows = pd.read_parquet(tmp_path / "r/tables/all.parquet")
    assert rows.table.nunique() == 4
    for (_, part), by in zip(rows.groupby("table"), out.tables, strict=True):
        table = out.table(*by)
        assert part["count"].tolist() == table["count"].tolist()
        for place, name in enumerate(by, 1):
            assert set(part[f"column_{place}"]) == {name}
            assert part[f"level_{place}"].tolist() == table[name].astype(str).tolist()


def test_users_text_stays_text(tmp_path):
    columns = {"../x": {"values": HOSTILE}, "<b>count": {"values": [1]}, "count": {"values": [1]}}
    data = pd.DataFrame({"../x": HOSTILE, "<b>count": 1, "count": 1})
    hushtab.release(spec_of(columns, [{"all": 3}]), data, "optimal").save(tmp_path / "in" / "r")
    (file,) = tmp_path.rglob("*.csv")
    assert file.parent == tmp_path / "in/r/tables"
    header, *rows = csv.reader(file.read_text().splitlines())
    assert header == ["../x", "<b>count", "count_level", "count", "low", "high", "stderr"]
    assert [row[0] for row in rows] == ["'=1+1", *HOSTILE[1:]]
    assert "&lt;b&gt;count" in (tmp_path / "in/r/report.html").read_text()
    assert hushtab.load(tmp_path / "in/r").table("../x")["../x"].tolist() == HOSTILE


def test_nothing_is_replaced(out, tmp_path):
    (tmp_path / "r").mkdir()
    (tmp_path / "r/mine").write_text("keep")
    for taken in ("r", "r/mine"):
        with pytest.raises(HushtabError, match="already exists"):
            out.save(tmp_path / taken)
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["mine", "r"]


def test_a_full_disk_leaves_nothing_and_a_retry_gives_the_same_numbers(out, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        before_writing(patch, "report.html", full)
        with pytest.raises(HushtabError, match="No space"):
            out.save(tmp_path / "new/r")
    assert not list(tmp_path.iterdir())
    out.save(tmp_path / "r")
    assert (hushtab.load(tmp_path / "r").counts("c0") == out.counts("c0")).all()


def test_damaged_and_newer_folders_are_refused(out, tmp_path):
    out.save(tmp_path / "r")
    np.save(tmp_path / "r/arrays/counts-values.npy", np.zeros(3))
    with pytest.raises(HushtabError, match="damaged"):
        hushtab.load(tmp_path / "r")
    (tmp_path / "r/release.json").write_text('{"format_version": 99}')
    with pytest.raises(HushtabError, match="Upgrade"):
        hushtab.load(tmp_path / "r")
    with pytest.raises(HushtabError, match="not a release folder"):
        hushtab.load(tmp_path)


def test_one_changed_bit_in_any_array_is_noticed(out, tmp_path):
    out.save(tmp_path / "r")
    files = list((tmp_path / "r/arrays").iterdir())
    assert files
    for file in files:
        sound = file.read_bytes()
        file.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
        with pytest.raises(HushtabError, match=f"{file.name} does not match its checksum"):
            hushtab.load(tmp_path / "r")
        file.write_bytes(sound)


def test_noise_cannot_be_seeded():
    assert not {"seed", "rng", "random_state"} & set(inspect.signature(hushtab.release).parameters)
    draws = set()
    for _ in range(3):
        np.random.seed(0)
        draws.add(
            hushtab.release(spec_of([9]), simulated([9], 5), "optimal").counts("c0").tobytes()
        )
    assert len(draws) == 3
