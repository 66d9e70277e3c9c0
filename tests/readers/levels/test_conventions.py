"""A column's decimal mark and order of day and month: shown by its cells, or the run stops."""

import datetime
import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import spec_of
from hypothesis import given, settings
from hypothesis import strategies as st

import hushtab
from hushtab.readers.coding.clues import note_decimal_marks
from hushtab.readers.engines.registry import opened
from hushtab.readers.spellings import notation
from hushtab.readers.spellings.conventions import DECIMAL_MARK, Evidence
from hushtab.spec.model import checked_spec_of
from hushtab.spec.text import tidied

ANY = {"c": {"from": "k", "values": ["a"]}}
USES = {
    "measure": (ANY, {"measures": {"x": {"min": -1e7, "max": 1e7}}}),
    "share": (ANY, {"measures": {"x": {"min": 0, "max": 1}}}),
    "hours": (ANY, {"measures": {"x": {"min": -99, "max": 99, "format": "hours"}}}),
    "weight": (ANY, {"survey": {"weight": "x", "max_weight": 1e7}}),
    "frequency": (ANY, {"input": {"frequency": "x"}}),
    "bands": ({"x": {"edges": [0, 100, 10**7], "other": "?"}}, {}),
    "whole": ({"x": {"min": 0, "max": 3000, "other": "?"}}, {}),
    "months": ({"x": {"dates": "month", "min": 2024, "max": 2024, "other": "?"}}, {}),
}
SPECS = {use: checked_spec_of(spec_of(columns, **keys)) for use, (columns, keys) in USES.items()}


def table(cells):
    """Each cell in a batch of its own, so that a clue can come after the cells that need it."""
    return pa.concat_tables([pa.table({"k": ["a"], "x": [cell]}) for cell in cells])


def read(use, data):
    """Each row's amount, or else its level's position. None means that the run stops."""
    try:
        with opened(SPECS[use], table(data) if isinstance(data, tuple) else data) as (rows, _):
            parts = [b.amounts[0] if USES[use][1] else b.codes[0] for b in rows.batches()]
    except hushtab.DataError as error:
        assert "ambiguous" in str(error)  # noqa: PT017
        return None
    return [x for part in parts for x in np.nan_to_num(part, nan=-1).tolist()]


@pytest.mark.parametrize(
    ("use", "cells", "expected"),
    [
        ("measure", ("1.300", "950", "1.299,99"), [1300, 950, 1299.99]),
        ("measure", ("1.300", "0.125"), [1.3, 0.125]),
        ("measure", ("1,300", "2.5"), [1300, 2.5]),
        ("measure", ("1,300", "$67,349"), [1300, 67349]),
        ("measure", ("1.300 €", "kr 2.400", "R$ 3.500"), [1300, 2400, 3500]),
        ("measure", ("1.5", "2,5"), [1.5, 2.5]),
        ("measure", ("1.300", "950"), None),
        ("measure", ("KWD 1,300",), None),
        ("measure", ("1.300", "1.5", "2,5"), None),
        ("measure", ("$67,349", "2,5"), None),
        ("weight", ("1,250", "0,75"), [1.25, 0.75]),
        ("weight", ("1,250",), None),
        ("frequency", ("1.000", "1.001"), [1000, 1001]),
        ("frequency", ("1.000", "999"), None),
        ("bands", ("51.000", "7,5"), [1, 0]),
        ("bands", ("51.000",), None),
        ("bands", ("151.000",), [1]),
        ("whole", ("34.000", "2,000", "1,200"), [34, 2000, 1200]),
        ("whole", ("34.000",), [34]),
        ("whole", ("34.000", "2.000"), None),
        ("months", ("3/1/2024", "3/30/2024"), [2, 2]),
        ("months", ("3/1/24 9:00", "30/3/24 9:00"), [0, 2]),
        ("months", (3012024, 3302024), [2, 2]),
        ("months", ("05.03.2024",), [2]),
        ("months", ("3/3/2024", "13/3/2024", "3/13/2024"), [2, 2, 2]),
        ("months", ("3/1/2024", "2024-03-30"), None),
        ("months", ("3/1/2024", "13/3/2024", "3/13/2024"), None),
    ],
)
def test_a_column_is_read_as_its_cells_show(use, cells, expected):
    assert read(use, cells) == expected
    assert read(use, cells[::-1]) == (expected and expected[::-1])
    assert read(use, pd.DataFrame({"k": "a", "x": pd.Categorical(cells)})) == expected


NUMBERS = ("2.000", "1,200", "34.000", "1.5", "2,5", "$1,300", "1.300 €", "1.200.000", "1e1000")
DATES = ("3/1/2024", "13/3/2024", "3/13/2024", "05.03.2024", "24/03/05", "24/03/24", "24/03/32")


@pytest.mark.parametrize("use", ["measure", "frequency", "bands", "whole", "months"])
@pytest.mark.slow
def test_neighbours_that_both_release_are_read_alike(use):
    pool = DATES if use == "months" else NUMBERS
    files = [cells for size in (1, 2, 3) for cells in itertools.combinations(pool, size)]
    found = {cells: read(use, cells) for cells in files}
    compared = 0
    for cells, rows in found.items():
        for fewer in itertools.combinations(cells, len(cells) - 1):
            if rows is not None and found.get(fewer) is not None:
                assert not Counter(found[fewer]) - Counter(rows), (fewer, cells)
                compared += 1
    assert compared > 20


@settings(deadline=None)
@given(
    st.lists(st.from_regex(r"[-$]{0,2}[01]{1,4}(\.[01]{2,3}){0,2}[ -]?", fullmatch=True)),
    st.sampled_from(".,"),
    st.booleans(),
)
def test_sifting_by_bytes_misses_no_clue(texts, mark, is_open):
    def clue(text):
        return notation.clue(tidied(text), ".")

    start = [text.replace(".", mark) for text in ["0.5", *["1.234"] * is_open]]
    for text in (text.replace(".", mark) for text in texts):
        quick, plain = Evidence(DECIMAL_MARK), Evidence(DECIMAL_MARK)
        for cells in (start, ["7", text, None, ""]):
            note_decimal_marks(quick, pa.array(["9,9.9", *cells])[1:], clue, True)
            note_decimal_marks(plain, cells, clue, True)
        assert (quick.possible, bool(quick.dependent)) == (plain.possible, bool(plain.dependent))


def test_files_share_their_clues_and_semicolons_suggest_commas(tmp_path):
    def files(*texts):
        for at, text in enumerate(texts):
            (tmp_path / f"{at}.csv").write_text(text)
        return [tmp_path / f"{at}.csv" for at in range(len(texts))]

    assert read("measure", files("k,x\na,1.300\n", 'k,x\na,"2,5"\n')) == [1300, 2.5]
    assert read("measure", files("k;x\na;1,300\n", "k,x\na,2.5\n")) == [1.3, 2.5]
    assert read("measure", files("k;x\na;1.300\na;2.5\n")) == [1.3, 2.5]
    assert read("measure", files("k;x\na;1,300\na;2.5\n")) is None
    assert read("measure", files("k;x\na;1.300\n")) is None


def test_a_category_that_no_row_has_is_no_clue():
    cells = pd.Categorical(["1.300"], ["1.300", "2,5"])
    assert read("measure", pd.DataFrame({"k": "a", "x": cells})) is None


def test_a_stream_is_never_released_half_read():
    assert read("months", table(["3/30/2024", "3/1/2024"]).to_reader()) == [2, 2]
    assert read("months", table(["3/1/2024", "3/30/2024"]).to_reader()) is None


def test_amounts_as_programs_export_them():
    written = {"-US$ 7.50": -7.5, "€ (2,25)": -2.25, "(3%)": -3, "48.10-": -48.1, "£ - ": 0}
    written |= {"Rs.450": 450, "CHF 2'500.-": 2500, "7 500 Ft": 7500, "R 99": 99, "TRUE": 1}
    written |= dict.fromkeys(["50K", "90+", "R10", "top 10", "(5", "--5", "-5-", "-", "F"], -1)
    assert read("measure", tuple(written)) == list(written.values())
    assert read("share", ("t", "f", "WAHR", "Faux", "Y", "\0", "\1")) == [1, 0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "keys", [{"values": [False, True]}, {"values": ["No", "Yes"]}, {"min": 0, "max": 1}]
)
def test_truths_in_a_column(keys):
    cells = ["f", "FALSCH", "N", "\0", "t", "VERDADERO", "on", "true", "\1"]
    counts = hushtab.check(spec_of({"x": keys}), pd.DataFrame({"x": cells}))["columns"]["x"]
    assert list(counts.values()) == [4, 5]


def test_durations_are_counted_in_the_unit_that_the_spec_names():
    typed = pd.Series(pd.to_timedelta(["36h", "-90min", "45s"]))
    hours = pytest.approx((typed / pd.Timedelta(hours=1)).tolist())
    python = [span.to_pytimedelta() for span in typed]
    for cells in (typed, typed.astype(str), pd.Series(python, dtype=object), [*map(str, python)]):
        assert read("hours", pd.DataFrame({"k": "a", "x": cells})) == hours
    assert read("hours", ("36:00", "-01:30:00", "PT45S")) == hours
    assert read("hours", (datetime.time(1, 30),)) == [1.5]
    assert read("hours", (pa.MonthDayNano([0, 1, 3600 * 10**9]),)) == [25]
    frame = pd.DataFrame({"k": "a", "x": typed})
    assert read("measure", frame) is read("bands", frame) is None
    stays = spec_of({"x": {"edges": [-math.inf, 1, 9], "format": "days"}})
    assert list(hushtab.check(stays, frame)["columns"]["x"].values()) == [2, 1]
