"""What a released version stored must still open, and what it exported must still exist.

The files in stored/ were made from simulated data: `people()`, and yes/no columns from `planted`.
"""

import json
import shutil
from pathlib import Path

import interface
import numpy as np
import pandas as pd
import pytest
from support import simulated

import hushtab
from hushtab.mechanisms import REGISTRY

STORED = Path(__file__).parent / "stored"
FOLDERS = sorted(path.parent for path in STORED.glob("*/*/release.json"))


def people():
    return simulated([4, 2], 600).assign(id=np.arange(600) // 2)


def test_the_public_interface_is_pinned():
    """Add new lines with `python tests/interface.py`. Never remove one."""
    assert sorted(interface.lines()) == sorted((STORED / "interface.txt").read_text().splitlines())


def test_every_mechanism_has_a_stored_release():
    assert set(REGISTRY) <= {folder.name for folder in FOLDERS}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_release_gives_the_numbers_in_its_files(folder, tmp_path):
    out = hushtab.load(folder)
    for entry in json.loads((folder / "release.json").read_text())["tables"]:
        written, read = pd.read_csv(folder / entry["file"]), out.table(*entry["by"])
        assert list(written) == list(read)
        figures = list(read)[len(entry["by"]) :]
        np.testing.assert_allclose(written[figures], read[figures], atol=1e-6)
    if (folder / "tables/queries.csv").exists():
        written = pd.read_csv(folder / "tables/queries.csv")
        np.testing.assert_allclose(written["count"], out.answers()["count"], atol=1e-6)
    assert len(out.synthesize(5)) == 5
    out.save(tmp_path / "again")


def test_the_stored_spec_and_ledger(tmp_path):
    spec, ledger = hushtab.Spec.load(STORED / "v1/spec.toml"), tmp_path / "ledger"
    assert spec == hushtab.load(STORED / "v1/optimal").spec
    shutil.copy(STORED / "v1/ledger.sqlite", ledger)
    books = hushtab.read_ledger(ledger)
    assert books == json.loads((STORED / "v1/ledger.json").read_text())
    with hushtab.Session(spec, people(), ledger) as session:
        answer = session.ask("SELECT COUNT(*) FROM data WHERE c0 = 1")["count"][0]
        assert answer == float((STORED / "v1/answer.txt").read_text())
        assert len(session.ask("SELECT COUNT(*) FROM data WHERE c0 = 2")) == 1
    hushtab.release(spec, people(), "optimal", ledger)
    assert hushtab.read_ledger(ledger)["spent_rho"] == pytest.approx(1.5 * books["spent_rho"])
