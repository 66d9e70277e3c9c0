"""Which sheet is read depends on nobody's record."""

import itertools

import openpyxl
import pytest
from helpers import engine_counts, spec_of

from hushtab import DataError

SPEC = spec_of({"asthma": {"values": ["no", "yes"]}})
PEOPLE = [["id", "asthma"], *([at, "no"] for at in range(9))]
TITLES = [[], [["Clinic"]], [["Clinic"], []], [["Clinic", "2024"], []], [["Clinic", "2024"]]]


def people_in(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    try:
        return int(engine_counts(SPEC, path, ())[0][0].item())
    except DataError as error:
        if 'sheet = "..."' not in str(error):
            raise
        return None


@pytest.mark.parametrize("titles", TITLES)
def test_a_record_on_another_sheet_at_most_stops_the_run(titles, tmp_path):
    tops = [[], [["id", "illness"]], [["illness"]], [["id", "illness"], []]]
    for top, record in itertools.product(tops, [[7, "Asthma"], ["asthma", 1, 2]]):
        without, with_one = (
            people_in(tmp_path / "d.xlsx", top + more, titles + PEOPLE) for more in ([], [record])
        )
        assert without in (9, None)
        assert with_one in (9, None) or without is None


@pytest.mark.parametrize("titles", TITLES[:-1])
def test_a_list_of_illnesses_or_a_codebook_is_no_rival(titles, tmp_path):
    illnesses = [["id", "illness"], [7, "Asthma"], [8, "Gout"]]
    assert people_in(tmp_path / "d.xlsx", illnesses, titles + PEOPLE) == 9


def test_two_sheets_with_such_a_header_stop_the_run_wherever_it_lies(tmp_path):
    summary = [["asthma", "people"], ["no", 9]]
    assert people_in(tmp_path / "d.xlsx", summary, [["Clinic"], [], *PEOPLE]) is None
