"""`init`, `check`, and the question that `release` asks."""

import json
import os
import subprocess
import sys
import tomllib

import pandas as pd
import pyreadstat
import pytest
from support import command, shared

import hushtab

ROWS = ',name,length (cm),zip\n0,Secret,9876543,01001\n1,"Odd ""one""",5,01003\n'


def test_init_takes_nothing_from_private_rows(tmp_path):
    (tmp_path / "d.csv").write_text("A title,,,\n" + ROWS)
    text = command("init", tmp_path / "d.csv").stdout
    assert '# "length (cm)" = ' in text
    assert "never taken from private rows" in text
    (tmp_path / "d.csv").write_text(ROWS.splitlines()[0])
    assert command("init", tmp_path / "d.csv").stdout == text


def test_init_does_not_take_a_record_for_a_header(tmp_path):
    (tmp_path / "d.csv").write_text("39, Secret\n50, Other\n")
    done = command("init", tmp_path / "d.csv")
    assert (done.returncode, done.stdout) == (2, "")
    named = command("init", tmp_path / "d.csv", "--names", "age,job").stdout
    assert tomllib.loads(named)["input"] == {"names": ["age", "job"]}


def test_init_from_public_rows_keeps_every_row(tmp_path):
    (tmp_path / "d.csv").write_text(ROWS)
    arguments = ("init", "d.csv", "--public", "--out", "s.toml")
    assert command(*arguments, cwd=tmp_path).returncode == 0
    found = json.loads(command("check", "s.toml", "d.csv", "--json", cwd=tmp_path).stdout)
    assert found["columns"]["zip"] == {"01001": 1, "01003": 1, "Other or not stated": 0}
    assert found["columns"]["name"]['Odd "one"'] == 1
    assert command(*arguments, cwd=tmp_path).returncode == 2


def test_init_from_value_labels(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"q": [1, 1, 9, 7]}),
        str(tmp_path / "d.sav"),
        variable_value_labels={"q": {1: "Yes", 2: "No", 3: "no", 9: "Refused"}},
        missing_ranges={"q": [9]},
    )
    spec = hushtab.Spec.from_dict(tomllib.loads(command("init", tmp_path / "d.sav").stdout))
    assert spec.columns == {"q": ("Yes", "No (2)", "no (3)", "Other or not stated")}


def test_check_names_what_it_could_not_read(tmp_path):
    text = (
        shared("inputs/clean.csv").read_text().replace(",71,", ",90+,").replace("51000", "51.000")
    )
    (tmp_path / "d.csv").write_text(text)
    done = command("check", shared("inputs/spec.toml"), tmp_path / "d.csv")
    assert "CONFIDENTIAL" in done.stdout
    assert "8 read, 7 kept, 1 left out" in done.stdout
    assert "'90+' (1)" in done.stderr
    assert "ambiguous, such as '51.000'" in done.stderr


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 2)])
def test_release_asks_on_a_terminal(tmp_path, answer, status):
    (tmp_path / "d.csv").write_text("x\n1\n2\n")
    (tmp_path / "s.toml").write_text("privacy.rho = 1\ncolumns.x.values = [1]\n[[tables]]\nall = 1")
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    arguments = [sys.executable, "-m", "hushtab", "release", "s.toml", "d.csv", "--out", "r"]
    done = subprocess.run(arguments, stdin=terminal, capture_output=True, cwd=tmp_path)
    os.close(keyboard)
    os.close(terminal)
    assert b"Release anyway?" in done.stderr
    assert (done.returncode, (tmp_path / "r").exists()) == (status, status == 0)
