"""Missing codes, date formats and odd text in the files of SPSS, Stata and SAS."""

import datetime
import re
import shutil

import pandas as pd
import pyreadstat
import pytest
from helpers import counts_read, shared

import hushtab

DAY = datetime.date(2021, 8, 17)
SAS_DAY = (DAY - datetime.date(1960, 1, 1)).days
SPSS_SECOND = (DAY - datetime.date(1582, 10, 14)).days * 86_400.0


def dated(writer, number, form, period, path):
    writer(pd.DataFrame({"d": [float(number)]}), str(path), variable_format={"d": form})
    (level,) = counts_read({"d": {"dates": period, "min": 2020, "max": 2022}}, path)["d"]
    return level


@pytest.mark.parametrize(
    "form",
    ["date9.", "yymmdd10.", "DDMMYYP10.", "NLDATE20.", "EURDFDE9.", "DEUDFWDX.", "YYQ6.", "WEEKV."],
)
def test_sas_days(form, tmp_path):
    assert dated(pyreadstat.write_xport, SAS_DAY, form, "day", tmp_path / "d") == str(DAY)


@pytest.mark.parametrize("form", ["datetime20.", "NLDATM.", "DTDATE9.", "E8601DN.", "FRADFDT."])
def test_sas_seconds(form, tmp_path):
    seconds = SAS_DAY * 86_400 + 80_000
    assert dated(pyreadstat.write_xport, seconds, form, "day", tmp_path / "d") == str(DAY)


@pytest.mark.parametrize("form", ["ADATE10", "EDATE10", "JDATE7", "QYR8", "WKYR10", "DATETIME20"])
def test_spss_seconds(form, tmp_path):
    assert dated(pyreadstat.write_sav, SPSS_SECOND, form, "day", tmp_path / "d") == str(DAY)


@pytest.mark.parametrize(
    ("number", "form", "period", "right"),
    [
        (61 * 4 + 2, "%tq", "quarter", "2021-Q3"),
        (61 * 4 + 2, "%-tqCCYY!qq", "year", "2021"),
        (61 * 2 + 1, "%th", "year", "2021"),
        (61 * 12 + 7, "%tm", "month", "2021-08"),
        (61 * 52, "%tw", "week", "2021-W01"),
        (61 * 52 + 51, "%tw", "day", "2021-12-24"),
        (SAS_DAY, "%dD_m_Y", "day", str(DAY)),
    ],
)
def test_stata_periods(number, form, period, right, tmp_path):
    assert dated(pyreadstat.write_dta, number, form, period, tmp_path / "d") == right


def test_a_period_stays_a_number_outside_a_column_of_dates(tmp_path):
    dated(pyreadstat.write_dta, 246, "%tq", "year", tmp_path / "d.dta")
    assert counts_read({"d": {"min": 240, "max": 250}}, tmp_path / "d.dta") == {"d": {"246": 1}}


def test_spss_missing_codes_are_levels_only_if_listed(tmp_path):
    frame = pd.DataFrame({"q": [1, 8, 97, 99, None], "t": ["a", "é", "é", "b", "b"]})
    missing = {"q": [8, {"lo": 97, "hi": 99}], "t": ["é"]}
    labels = {"q": {1: "Yes", 8: "Unsure", 99: "Refused"}}
    path = tmp_path / "d.sav"
    pyreadstat.write_sav(frame, str(path), missing_ranges=missing, variable_value_labels=labels)
    for keys, right in (
        ({"values": [1, 8, 97]}, {"1": 1, "8": 1, "97": 1, "?": 2}),
        ({"values": ["Yes", "Refused", "."]}, {"Yes": 1, "Refused": 1, ".": 1, "?": 2}),
        ({"recode": {"Yes": [1], "None": [8, 99]}}, {"Yes": 1, "None": 2, "?": 2}),
        ({"min": 0, "max": 99, "labels": {"8": "Unsure"}}, {"1": 1, "Unsure": 1, "?": 3}),
        ({"edges": [0, 100]}, {"[0, 100)": 1, "?": 4}),
    ):
        assert counts_read({"q": keys | {"other": "?"}}, path) == {"q": right}
    assert counts_read({"t": {"values": ["é"]}}, path) == {"t": {"é": 2}}
    assert counts_read({"t": {"discover": True}}, path)["t"] == {"A": 1, "B": 2, "Other": 2}


@pytest.mark.parametrize("level", [".a", "a", "Unsure"])
def test_stata_tagged_missing_values(level, tmp_path):
    frame = pd.DataFrame({"q": [1, "a", "a", "b", None]})
    options = {"missing_user_values": {"q": ["a", "b"]}}
    labels = {"q": {1: "Yes", "a": "Unsure"}}
    pyreadstat.write_dta(frame, str(tmp_path / "d.dta"), variable_value_labels=labels, **options)
    found = counts_read({"q": {"values": [1, level], "other": "?"}}, tmp_path / "d.dta")
    assert found == {"q": {"1": 1, level: 2, "?": 2}}


WRITERS = {
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "por": pyreadstat.write_por,
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("name", ["d", "d.dat", "d.csv", "d.sas7bdat"])
def test_a_file_is_known_by_its_header(kind, name, tmp_path):
    WRITERS[kind](pd.DataFrame({"SEX": ["F", "M"]}), str(tmp_path / name))
    assert counts_read({"sex": {"values": ["F"]}}, tmp_path / name) == {"sex": {"F": 1}}


@pytest.mark.parametrize("kind", ["sav", "dta", "xpt"])
@pytest.mark.parametrize("odd", [b"caf\xe9", b"\x81\xe9\xa0\xc3"])
def test_odd_bytes_anywhere_in_a_header(kind, odd, tmp_path):
    frame = pd.DataFrame({"sex": [1, 2], "QzQz": ["QzQz", "b"]})
    more = {"variable_value_labels": {"sex": {1: "F", 2: "QzQz"}}} if kind != "xpt" else {}
    more |= {"note": "QzQz"} if kind == "sav" else {}
    path = tmp_path / f"d.{kind}"
    WRITERS[kind](frame, str(path), file_label="QzQz", column_labels=["QzQz"] * 2, **more)
    path.write_bytes(path.read_bytes().replace(b"QzQz", odd))
    assert counts_read({"sex": {"values": [1, 2]}}, path) == {"sex": {"1": 1, "2": 1}}


def test_odd_bytes_in_a_sas_header_and_catalog(tmp_path):
    folder = shared("data/formats/haven")
    shutil.copy(folder / "hadley.sas7bdat", tmp_path / "d")
    catalog = (folder / "formats.sas7bcat").read_bytes()
    assert b"Male" in catalog
    (tmp_path / "f.sas7bcat").write_bytes(catalog.replace(b"Male", b"M\x81\xffe"))
    content, changes = re.subn(b"instructor", b"instr\x81\xfftor", (tmp_path / "d").read_bytes())
    assert changes
    (tmp_path / "d").write_bytes(content)
    true = pyreadstat.read_sas7bdat(str(folder / "hadley.sas7bdat"))[0].gender.value_counts()
    found = counts_read(
        {"gender": {"values": ["Female", "m"]}}, tmp_path / "d", catalog="f.sas7bcat"
    )
    assert found == {"gender": {"Female": true["f"], "m": true["m"]}}


def test_a_cport_file_is_named(tmp_path):
    (tmp_path / "d.xpt").write_bytes(b"**COMPRESSED** " * 20)
    with pytest.raises(hushtab.DataError, match="CPORT"):
        counts_read({"sex": {"values": ["F"]}}, tmp_path / "d.xpt")
