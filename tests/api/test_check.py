"""`check` shows how each measure and weight was read."""

import json

import pandas as pd
import pytest
from helpers import spec_of
from typer.testing import CliRunner

import hushtab
from hushtab.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")

PAY = ["12.5", "-3", "4321", "", "NA", "-99", "ask HR", "ask HR", "tbc", "70"]
SPEC = """
privacy = { rho = 1 }
columns = { x = { values = [1] } }
measures = { pay = { min = 0, max = 100, missing = [-99] } }
survey = { weight = "w", max_weight = 8 }
tables = [{ by = ["x"], statistics = ["mean(pay)"] }]
"""


def test_measures_and_weights_against_pandas(tmp_path):
    frame = pd.DataFrame({"x": 1, "pay": PAY, "w": range(1, 11)})
    frame.to_csv(data := tmp_path / "d.csv", index=False)
    (spec := tmp_path / "spec.toml").write_text(SPEC)
    found = hushtab.check(hushtab.Spec.load(spec), data)
    pay = pd.to_numeric(frame.pay, errors="coerce").where(lambda pay: pay != -99)
    assert found["measures"]["pay"] == {
        "rows": 10,
        "blanks": 3,
        "unread": 3,
        "least": pay.min(),
        "mean": pay.mean(),
        "greatest": pay.max(),
        "clamped_mean": pay.clip(0, 100).mean(),
        "clamped": 2,
        "below": 1,
        "above": 1,
        "examples": {"ask HR": 2, "tbc": 1},
    }
    assert [found["weight"][key] for key in ("mean", "greatest", "clamped")] == [5.5, 10, 2]
    runner = CliRunner()
    printed = runner.invoke(app, ["check", str(spec), str(data), "--json"]).stdout
    assert json.loads(printed) == {"confidential": True, **found}
    text = runner.invoke(app, ["check", str(spec), str(data)]).stdout
    assert "least -3, mean 1,100.125, greatest 4,321" in text
    assert "'ask HR' (2)" in text
    assert 'Weight "w": 10 rows, 0 blank' in text


@pytest.mark.parametrize("pay", [[], [None], ["inf", "-inf"], [1e308, 1e308]])
def test_figures_that_do_not_exist_are_null(pay):
    spec = spec_of({"x": {"values": [1]}}, measures={"pay": {"min": 0, "max": 9}})
    found = hushtab.check(spec, pd.DataFrame({"x": [1] * len(pay), "pay": pay}))
    assert json.loads(json.dumps(found, allow_nan=False))["measures"]["pay"]["mean"] is None
