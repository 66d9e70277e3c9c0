"""`init` on survey exports, labelled files and codebooks. Each draft is then read with."""

import tomllib
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from helpers import DDI, command, shared

import hushtab
from hushtab.cli.drafts.drafting import draft
from hushtab.spec.schema import InputKeys


def read_with(text, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = hushtab.check(hushtab.Spec.from_dict(tomllib.loads(text)), path)
    return {name: +Counter(counts) for name, counts in found["columns"].items()}


def test_the_unlabelled_points_of_a_scale_are_kept(tmp_path):
    ages, pay = np.arange(18, 90), np.arange(72) * 1234.5
    frame = pd.DataFrame({"trust": ages % 5 + 1, "own": ages % 2 + 1, "age": ages, "pay": pay})
    frame.loc[0, "pay"] = 999_999
    labels = {
        "trust": {1: "Not at all", 5: "Fully", 8: "Unsure", 9: "Refused"},
        "own": {1: "Yes", 2: "No", 8: "Unsure"},
        "age": {89: "89 or older"},
        "pay": {999_999: "Refused"},
    }
    pyreadstat.write_sav(frame, str(path := tmp_path / "d.sav"), variable_value_labels=labels)
    columns = tomllib.loads(draft(path, InputKeys(), public=False, codebook=True))["columns"]
    assert {name: column["values"] for name, column in columns.items()} == {
        "trust": [1, 2, 3, 4, 5, 8, 9],
        "own": [1, 2, 8],
    }
    text = draft(path, InputKeys(), public=True)
    found = read_with(text, path)
    assert found["age"] == dict.fromkeys([*map(str, range(18, 89)), "89 or older"], 1)
    assert found["pay"]["Other or not stated"] == 1
    assert "# pay = { min = 0, max = 100000, missing = [999999] }" in text


def test_repeated_and_blank_names_and_a_title_of_two_cells():
    text = draft(shared("cases/init-drops-repeated-headers/data.csv"), InputKeys(), public=False)
    assert '"sex" is the name of columns 2 and 3' in text
    assert "Column 4 has no name" in text
    text = draft(shared("cases/init-title-with-two-cells/data.xlsx"), InputKeys(), public=False)
    assert all(f"# {name} = " in text for name in ("ref", "sex", "age", "ward"))
    assert "Internal" not in text


def test_drafts_of_survey_exports(tmp_path):
    (path := tmp_path / "d.csv").write_text(
        "RespondentID,Sex,,Travel,,Rate,\n,Male,Female,Bus,Walk,Pool,Gym\n"
        "1,Male,,Bus,Walk,Good,Secret\n2,,Female,,Walk,Poor,Good\n"
    )
    found = read_with(draft(path, InputKeys(), public=True), path)
    assert list(found) == ["RespondentID", "Sex", "Travel_Bus", "Travel_Walk", "Pool", "Gym"]
    assert (found["Sex"], found["Travel_Walk"]) == ({"Male": 1, "Female": 1}, {"Yes": 2})
    private = draft(path, InputKeys(), public=False)
    assert "Gym" not in private  # the second row could be a record
    private = draft(path, InputKeys(header_rows=2), public=False)
    assert "# Gym = " in private
    assert "Secret" not in private
    path = shared("cases/multi-select/data.csv")
    assert read_with(draft(path, InputKeys(), public=True), path)["travel_Walk"]["Yes"] == 2


@pytest.mark.slow
def test_encoding_and_widths(tmp_path):
    (tmp_path / "d.csv").write_bytes("płeć,age\nK,30\n".encode("cp1250"))
    text = command("init", tmp_path / "d.csv", "--encoding", "cp1250", "--public").stdout
    assert read_with(text, tmp_path / "d.csv")["płeć"] == {"K": 1}
    assert command("init", tmp_path / "d.csv", "--encoding", "nope").returncode == 2
    path = shared("cases/fixed-width-extract/data.dat")
    text = command("init", path, "--names", "y,h,s,sex", "--widths", "4,5,2,1", "--public").stdout
    assert read_with(text, path)["y"] == {"2020": 3, "2021": 1}


@pytest.mark.parametrize("is_alone", [False, True])
def test_a_ddi_codebook(is_alone, tmp_path):
    (data := tmp_path / "d.dat").write_text("2020 1 12345\n2021 2 00000\n")
    (codebook := tmp_path / "d.xml").write_text(DDI)
    given = (codebook, None) if is_alone else (data, codebook)
    text = draft(given[0], InputKeys(), public=False, dictionary=given[1])
    assert read_with(text, data) == {"SEX": {"Male": 1, "Female": 1}}
    assert '# PAY = { min = 0, max = "?" }' in text
    assert "12345" not in text


def test_a_redcap_dictionary(tmp_path):
    (codebook := tmp_path / "fields.csv").write_text(
        'Variable / Field Name,Form Name,Field Type,"Choices, Calculations, OR Slider Labels",'
        "Text Validation Type OR Show Slider Number,Text Validation Min,Text Validation Max,"
        "Identifier?\nrecord_id,a,text,,,,,\nborn,a,text,,date_ymd,1900-01-01,2020-01-01,y\n"
        'sex,a,radio,"0, Female | 1, <b>Male</b>",,,,\nage,a,text,,integer,0,120,\n'
        'gym,a,checkbox,"1, Mon, Tue | -9, Never",,,,\nsmokes,a,yesno,,,,,\n'
        "weight,a,text,,number,30,250.5,\nabsent,a,yesno,,,,,\n"
    )
    (data := tmp_path / "d.csv").write_text(
        "record_id,born,sex,age,gym___1,gym____9,smokes,weight\nx,1990-01-01,1,35,1,0,0,80.5\n"
    )
    text = draft(data, InputKeys(), public=False, dictionary=codebook)
    assert read_with(text, data) == {
        "sex": {"Male": 1},
        "age": {"35": 1},
        "gym_Mon, Tue": {"Yes": 1},
        "gym_Never": {"No": 1},
        "smokes": {"No": 1},
    }
    assert "# weight = { min = 30, max = 250.5 }" in text
    assert "absent" in tomllib.loads(draft(codebook, InputKeys(), public=False))["columns"]
