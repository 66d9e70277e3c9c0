import pandas as pd
import pytest
from helpers import command, simulated, spec_of

import hushtab
from hushtab.api.rehearsal import simulated_codes


def test_true_errors_match_the_plan(seeded_noise):
    queries = [{"sql": "SELECT c0, COUNT(*) FROM data WHERE c1 > 3 GROUP BY c0"}]
    privacy = {"epsilon": 2, "delta": 1e-9}
    spec = spec_of([20, 10, 8], None, privacy, queries=queries)
    runs = hushtab.rehearse(
        spec, simulated([20, 10, 8], 500), mechanisms="gaussian", epsilons=[1, 2], runs=20
    )
    means = runs.groupby("epsilon").rmse.mean()
    assert means[2] == pytest.approx(hushtab.plan(spec, "gaussian").rmse, rel=0.03)
    assert means[1] == pytest.approx(1.94 * means[2], rel=0.05)


def test_simulated_rows_break_no_rule():
    spec = spec_of([3, 3], impossible=[{"where": {"c0": [0, 1], "c1": [0, 2]}}])
    first, second = simulated_codes(spec._checked, 500)
    assert len(first) == 500
    assert not ((first < 2) & (second != 1)).any()


@pytest.mark.slow
def test_the_command(tmp_path):
    text = "[privacy]\nrho = 0.1\n[columns]\na = { min = 0, max = 9 }\n[[tables]]\nall = 1\n"
    (tmp_path / "s.toml").write_text(text)
    assert command("rehearse", "s.toml", cwd=tmp_path).returncode == 2
    run = command("rehearse", "s.toml", "--rows", 99, "--runs", 2, "--out", "r", cwd=tmp_path)
    assert "simulated rows" in run.stdout
    assert pd.read_csv(tmp_path / "r/runs.csv").groupby("mechanism").size().tolist() == [2] * 5
    assert (tmp_path / "r/errors.png").read_bytes().startswith(b"\x89PNG")
