import json

import numpy as np
import pandas as pd
import pytest
from helpers import command, errors_of, rmse, simulated, spec_of

import hushtab
from hushtab import audit

SIZES = [10, 40, 30, 2]
SPEC = spec_of(SIZES, [{"all": 3}], {"rho": 0.001})
PEOPLE = simulated(SIZES, 600, classes=100)


def unmarked_files(folder):
    texts = {path.name: path.read_text(encoding="utf-8").lower() for path in folder.iterdir()}
    assert len(texts) >= 3
    return [name for name, text in texts.items() if "confidential" not in text[:500]]


@pytest.mark.slow
def test_every_file_of_a_saved_audit_is_marked_and_no_column_is_overwritten(tmp_path):
    exposed = pd.DataFrame({"confidential": ["yes", "no"], "score": [2, 1]})
    audit.Risk([1, 2], [1, 2], _exposed=exposed).save(tmp_path / "a")
    assert unmarked_files(tmp_path / "a") == []
    assert pd.read_csv(tmp_path / "a/exposed.csv").equals(exposed.assign(confidential_=1))


@pytest.mark.parametrize("control", [None, PEOPLE[300:]], ids=["trial", "control"])
@pytest.mark.slow
def test_the_pack_sets_the_release_beside_the_exact_tables(control, tmp_path, seeded_noise):
    data = PEOPLE[:300]
    out = hushtab.release(SPEC, data, "optimal")
    messy = pd.concat([data, data[:3].assign(c1=99)])
    found = audit.review(out, messy, tmp_path / "p", control=control, area="c0")
    assert found["rows"] == {"read": 303, "kept": 300, "unusable": 3, "over_limit": 0}
    assert found["rmse"] == pytest.approx(rmse(errors_of(out, data)))
    assert found["coverage"] == pytest.approx(0.95, abs=0.01)
    assert [a["exact"]["verdict"] for a in found["audits"]] == ["leak found"] * 4
    assert np.mean([a["release"]["auc"] for a in found["audits"]]) < 0.56
    assert "is itself a leak" in (tmp_path / "p/review.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_command_keeps_the_pack_out_of_the_release(tmp_path):
    hushtab.release(SPEC, PEOPLE, "gaussian").save(tmp_path / "r")
    PEOPLE.to_csv(tmp_path / "d.csv", index=False)
    inside = command("review", "r", "d.csv", "--out", "r/p", cwd=tmp_path)
    assert (inside.returncode, "inside a release" in inside.stderr) == (2, True)
    assert "itself a leak" in command("review", "r", "d.csv", "--out", "p", cwd=tmp_path).stderr
    assert json.loads((tmp_path / "p/review.json").read_text())["confidential"]
    assert unmarked_files(tmp_path / "p") == []
    assert list(pd.read_csv(tmp_path / "p/errors.csv"))[:3] == ["table", "cells", "rmse"]
    with pytest.raises(hushtab.HushtabError, match="not the one"):
        audit.review(tmp_path / "r", PEOPLE, tmp_path / "q", spec=spec_of(SIZES))


@pytest.mark.slow
def test_the_review_counts_people_and_opens_with_one_verdict(tmp_path, seeded_noise):
    people = PEOPLE[:400].assign(id=np.arange(400), pay=np.arange(400) % 50)
    data = pd.concat([people] * 3)
    spec = spec_of(
        SIZES,
        [{"all": 1}, {"by": ["c1"], "statistics": ["mean(pay)"]}],
        {"rho": 0.2, "unit": "id", "max_rows": 3},
        measures={"pay": {"min": 0, "max": 50}},
        queries=[{"name": "Some", "sql": "SELECT COUNT(*) FROM data WHERE c1 = 0"}],
        policy={"max_relative_margin": 0.001},
    )
    out = hushtab.release(spec, data)
    found = audit.review(out, data, tmp_path / "p")
    assert (found["people"], found["rows"]["kept"]) == (400, 1200)
    assert {(a["release"]["members"], a["release"]["control"]) for a in found["audits"]} == {
        (200, 100)
    }
    assert "Membership from statistics" in [a["release"]["test"] for a in found["audits"]]
    assert (found["verdict"], "fails the policy" in found["reasons"][0]) == ("do not publish", True)
    error = abs(out.answers()["count"][0] - (data.c1 == 0).sum())
    assert found["queries"][0]["rmse"] == pytest.approx(error, abs=0.01)
    assert found["worst_rmse"] == pytest.approx(pd.read_csv(tmp_path / "p/errors.csv").rmse.max())


def test_the_most_exposed_records_are_right_ones(seeded_noise):
    out = hushtab.release(SPEC, PEOPLE[:300], "optimal")
    risk = audit.reconstruct_records(out, PEOPLE[:300], area="c0")
    assert (risk.exposed().correct == 0).any()
    assert risk.exposed().correct.gt(0).is_monotonic_decreasing
    assert risk._page_content().lists["Most exposed"].correct.gt(0).all()
