import pandas as pd
import pytest
from helpers import FOR_ANY_COLUMNS, command, made_whole, mean_l1, simulated, spec_of, true_counts

import hushtab

pytestmark = pytest.mark.usefixtures("seeded_noise")

SPEC = spec_of(
    {
        "c0": {"min": 0, "max": 19},
        "c1": {"values": [0, 1, 2], "labels": ["=1+1", "01", "é"]},
        "c2": {"values": [0, 1], "other": "?"},
        "band": {"from": "c0", "edges": [0, 5, 20]},
    }
)
DATA = simulated([20, 3, 2], 3000)


@pytest.mark.parametrize("mechanism", FOR_ANY_COLUMNS)
@pytest.mark.parametrize("rows", [None, 1000, 250_000])
@pytest.mark.slow
def test_rows_keep_the_tables(mechanism, rows, seeded_noise):
    """Separate tables disagree by their noise, so `laplace` gets a budget that evens that out."""
    privacy = {"rho": 8 if mechanism == "laplace" else 0.5}
    out = hushtab.release(
        hushtab.Spec.from_dict(SPEC.to_dict() | {"privacy": privacy}), DATA, mechanism
    )
    frame, total = out.synthesize(rows), float(out.counts())
    assert len(frame) == (rows or round(total))
    assert all(frame[name].isin(levels).all() for name, levels in SPEC.columns.items())
    assert ((frame.c0 < 5) == (frame.band == "[0, 5)")).all()
    errors = [
        true_counts(SPEC, frame, *by) * total / len(frame) - out.counts(*by) for by in out.tables
    ]
    assert mean_l1(errors, total) < 0.02  # independent draws would be about 0.07 away


@pytest.mark.parametrize("mechanism", FOR_ANY_COLUMNS)
@pytest.mark.slow
def test_whole_tables_are_exactly_those_of_the_rows(mechanism, tmp_path):
    hushtab.release(made_whole(SPEC), DATA, mechanism).save(tmp_path / "r")
    out = hushtab.load(tmp_path / "r")
    frame = out.synthesize()
    assert all((true_counts(SPEC, frame, *by) == out.counts(*by)).all() for by in out.tables)
    assert [len(out.synthesize(rows)) for rows in (0, 1, 10_000)] == [0, 1, 10_000]


@pytest.mark.slow
def test_the_command_writes_the_same_rows(tmp_path):
    out = hushtab.release(SPEC, DATA, "adaptive")
    out.save(tmp_path / "r")
    for name in ("s.csv", "s.parquet"):
        assert command("synth", "r", "--out", name, "--rows", 500, cwd=tmp_path).returncode == 0
    expected = out.synthesize(500).astype(str)
    assert pd.read_parquet(tmp_path / "s.parquet").astype(str).equals(expected)
    assert pd.read_csv(tmp_path / "s.csv", dtype=str).equals(expected.replace("=1+1", "'=1+1"))
    for arguments in (["s.csv"], ["t.txt"], ["t.csv", "--rows", "-1"], ["no/t.csv"]):
        assert command("synth", "r", "--out", *arguments, cwd=tmp_path).returncode == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r", "s.csv", "s.parquet"]
