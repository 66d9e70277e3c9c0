"""A draft's missing codes, ticks and years mean what the data means."""

import datetime
from collections import Counter

import pytest

from hushtab.cli.drafts import dictionaries, drafting, levels
from hushtab.spec.schema import InputKeys

FLAGGED = "<catgry missing='Y'><catValu>{}</catValu></catgry>".format
LABELLED = "<catgry><catValu>{}</catValu><labl>{}</labl></catgry>".format


@pytest.mark.parametrize(
    ("decimals", "codes", "is_fixed_width", "missing"),
    [
        (1, FLAGGED(998) + FLAGGED(-9) + LABELLED(0, "None"), True, [99.8, -0.9]),
        (1, FLAGGED(998) + FLAGGED(-9), False, [99.8, 998, -9]),
        (1, FLAGGED("9.9"), True, [9.9]),
        (0, LABELLED(0, "None") + LABELLED(998, "998 or more") + LABELLED(999, "N/A"), True, [999]),
        (
            0,
            "<invalrng><item VALUE='-1'/><range min='97' max='98'/></invalrng>",
            True,
            [-1, 97, 98],
        ),
    ],
)
def test_an_amounts_missing_codes(tmp_path, decimals, codes, is_fixed_width, missing):
    (tmp_path / "a.xml").write_text(
        f"<codeBook><dataDscr><var name='pay' dcml='{decimals}' intrvl='contin'>"
        f"<location StartPos='1' EndPos='3'/>{codes}</var></dataDscr></codeBook>"
    )
    draft = dictionaries.drafts_in(tmp_path / "a.xml", is_fixed_width)["pay"]
    assert draft.measure["missing"] == missing


def test_a_checkbox_keeps_its_codes_as_its_columns_spell_them():
    draft = dictionaries._of_redcap("pet", "checkbox", "07, Cat | 10, Dog", "", "", "", "")
    assert draft.keys["ticks"] == ["07", "10"]


def test_years_of_two_digits_are_never_in_the_future():
    draft = levels.from_rows(Counter(f"5-Jan-{year:02}" for year in range(100)), {})
    assert draft.keys["max"] == datetime.date.today().year
    assert "century" in draft.remark
    assert not levels.from_rows(Counter(["5-Jan-2090"]), {}).remark


@pytest.mark.parametrize("encoding", ["cp932", "utf-8", "utf-16"])
def test_a_draft_says_when_its_file_may_need_an_encoding(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("地区,n\n東京,1\n", encoding=encoding)
    text = drafting.draft(tmp_path / "a.csv", InputKeys(), public=False, has_header=True)
    assert ("name its encoding" in text) == (encoding == "cp932")
