"""`init`, `check`, and the question that `release` asks."""

import json
import os
import subprocess
import sys
import tomllib

import pandas as pd
import pyreadstat
import pytest
from helpers import command, shared

import hushtab
from hushtab.cli.drafts.drafting import draft
from hushtab.spec.schema import InputKeys

ROWS = ',name,length (cm),zip\n0,Secret,9876543,01001\n1,"Odd ""one""",5,01003\n'


@pytest.mark.slow
def test_init_takes_nothing_from_private_rows(tmp_path):
    (tmp_path / "d.csv").write_text("A title,,,\n" + ROWS)
    text = command("init", tmp_path / "d.csv").stdout
    assert '# "length (cm)" = ' in text
    assert "never taken from private rows" in text
    (tmp_path / "d.csv").write_text(ROWS.splitlines()[0])
    assert command("init", tmp_path / "d.csv").stdout == text


@pytest.mark.slow
def test_init_does_not_take_a_record_for_a_header(tmp_path):
    (tmp_path / "d.csv").write_text("39, Secret\n50, Other\n")
    done = command("init", tmp_path / "d.csv")
    assert (done.returncode, done.stdout) == (2, "")
    named = command("init", tmp_path / "d.csv", "--names", "age,job").stdout
    assert tomllib.loads(named)["input"] == {"names": ["age", "job"]}


@pytest.mark.slow
def test_init_from_public_rows_keeps_every_row(tmp_path):
    (tmp_path / "d.csv").write_text(ROWS)
    arguments = ("init", "d.csv", "--public", "--out", "s.toml")
    assert command(*arguments, cwd=tmp_path).returncode == 0
    found = json.loads(command("check", "s.toml", "d.csv", "--json", cwd=tmp_path).stdout)
    assert found["columns"]["zip"] == {"01001": 1, "01003": 1, "Other or not stated": 0}
    assert found["columns"]["name"]['Odd "one"'] == 1
    assert command(*arguments, cwd=tmp_path).returncode == 2


def test_init_writes_control_codes_escaped_and_whole_edges_plainly(tmp_path):
    odd = 'a\x1b\x7f\x9b\\"é'
    pd.DataFrame({odd: odd, "pay": range(0, 21000, 1000)}).to_parquet(tmp_path / "d.parquet")
    text = draft(tmp_path / "d.parquet", InputKeys(), public=True)
    assert text.replace("\n", "").isprintable()
    assert tomllib.loads(text)["columns"][odd]["values"] == [odd]
    assert "pay = { edges = [0, 2000, 4000, " in text


def test_init_from_value_labels(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"q": [1, 1, 9, 7]}),
        str(tmp_path / "d.sav"),
        variable_value_labels={"q": {1: "Yes", 2: "No", 3: "no", 9: "Refused"}},
        missing_ranges={"q": [9]},
    )
    spec = hushtab.Spec.from_dict(
        tomllib.loads(command("init", tmp_path / "d.sav", "--codebook").stdout)
    )
    assert spec.columns == {"q": ("Yes", "No (2)", "no (3)", "Other or not stated")}


def test_init_copies_no_label_unless_it_is_declared_public(tmp_path):
    path = tmp_path / "d.dta"
    pd.DataFrame({"illness": pd.Categorical(["flu"] * 9 + ["kuru"])}).to_stata(path)
    done = command("init", path)
    assert "# illness = " in done.stdout
    assert "kuru" not in done.stdout + done.stderr
    assert "--codebook" in done.stderr
    assert "kuru" in draft(path, InputKeys(), public=True)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    "text",
    [
        "Jane Doe,F,HIV\nJohn Roe,M,flu",
        "jane,hiv\njohn,flu\nal,flu",
        "jane\njane\njohn",
        "Jane,1984\nJohn,1990",
        "Jane,90+\nJohn,34",
        "Jane,5 March 2024\nJohn,6 March 2024",
        "Jane,refused\nJohn,34",
        "Jane,F,withheld\nJo,F,34",
        "Jane,F,HIV",
        "diagnosis\nflu\nhiv,jane\nFlu,Al",
    ],
)
def test_init_needs_the_users_word_for_a_doubtful_header(text, suffix, tmp_path):
    path = tmp_path / f"d{suffix}"
    if suffix == ".csv":
        path.write_text(text)
    else:
        rows = pd.Series(text.splitlines()).str.split(",", expand=True)
        rows.to_excel(path, header=False, index=False)
    with pytest.raises(hushtab.DataError, match="--header") as refusal:
        draft(path, InputKeys(), public=False)
    assert "jane" not in str(refusal.value).replace(str(path), "").lower()


@pytest.mark.parametrize("text", ["Sex,Age\nF,34", "sex,town\nF,Oslo", "Title\nSex,Age\nF,3"])
def test_init_takes_a_plain_header_with_a_caution(text, tmp_path, capsys):
    (tmp_path / "d.csv").write_text(text)
    assert "# sex = " in draft(tmp_path / "d.csv", InputKeys(), public=False).lower()
    assert "taken for the header" in capsys.readouterr().err


def test_the_users_word_covers_only_the_first_line(tmp_path):
    (tmp_path / "d.csv").write_text("diagnosis\nflu\nHIV; Jane Doe\nflu\n")
    done = command("init", tmp_path / "d.csv", "--header")
    assert "# diagnosis = " in done.stdout
    assert "Jane" not in done.stdout + done.stderr
    (tmp_path / "d.csv").write_text("Title\nTown,2019,5\nOslo,1,2\n")
    text = draft(tmp_path / "d.csv", InputKeys(skip=1), public=False, has_header=True)
    assert "# Town = { values = [] }\n# 2019 = { values = [] }\n# 5 = " in text


@pytest.mark.slow
def test_check_json_is_marked_confidential(tmp_path):
    (tmp_path / "d.csv").write_text("x\n1\n2\n")
    (tmp_path / "s.toml").write_text("privacy.rho = 1\ncolumns.x.values = [1]\n[[tables]]\nall = 1")
    found = json.loads(command("check", "s.toml", "d.csv", "--json", cwd=tmp_path).stdout)
    assert found == {"confidential": True, "rows": 1, "left_out": 1, "columns": {"x": {"1": 1}}}


@pytest.mark.slow
def test_check_names_what_it_could_not_read(tmp_path):
    text = shared("inputs/clean.csv").read_text().replace(",71,", ",90+,")
    (tmp_path / "d.csv").write_text(text)
    done = command("check", shared("inputs/spec.toml"), tmp_path / "d.csv")
    assert "CONFIDENTIAL" in done.stdout
    assert "8 read, 7 kept, 1 left out" in done.stdout
    assert "'90+' (1)" in done.stderr
    mixed = text.replace("51000", "51.000").replace("24999.99", '"24999,99"')
    (tmp_path / "d.csv").write_text(mixed)
    with pytest.raises(hushtab.DataError, match=r"ambiguous values, such as '51\.000'"):
        hushtab.check(hushtab.Spec.load(shared("inputs/spec.toml")), tmp_path / "d.csv")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 2)])
@pytest.mark.slow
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
