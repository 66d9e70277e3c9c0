import datetime
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import spec_of
from hypothesis import given
from hypothesis import strategies as st

from hushtab.readers.coding.unit_ids import unit_id, unit_ids
from hushtab.readers.levels import arrays
from hushtab.readers.levels.matching import AMBIGUOUS, BLANK, Matcher
from hushtab.spec.columns.kinds import NO_LEVEL
from hushtab.spec.model import checked_spec_of
from hushtab.spec.schema import InputKeys

AGE = {"min": 0, "max": 99}
MONEY = {"edges": [-math.inf, 0, 100, 25000, 50000, math.inf], "missing": [999999]}
CODES = {"values": ["01001", "1", "Zürich", "250.1"]}
MONTH = {"dates": "month", "min": "2020-01", "max": "2020-12"}
YEAR = {"dates": "year", "min": 2019, "max": 2021}


def matcher(keys, decimal=".", **options):
    terms = checked_spec_of(spec_of({"x": keys}, input=options))
    return Matcher(terms.columns[0], terms.input, decimal)


@pytest.mark.parametrize(
    ("keys", "cells", "level"),
    [
        (
            AGE,
            [
                34,
                34.0,
                "34.0",
                " 34 ",
                "034",
                "3.4E1",
                "34,0",
                "34.000",
                "\uff13\uff14",
                Decimal(34),
            ],
            34,
        ),
        (AGE, ["90+", "inf", 34.5, 100, -1, "1_0", "3 4", 10**400, [1], "9" * 5000], NO_LEVEL),
        (AGE, [None, "", "NaN", "n/a", math.nan, pd.NA, pd.NaT], BLANK),
        (MONEY, ["25,000.50", "25.000,5", "25 000", "$25000", "25000,5 €", "25'000", "2.5e4"], 3),
        (MONEY, ["-5", "(5)", "\u22125", "-$5"], 0),
        (MONEY, ["51.000"], 1),
        (MONEY, ["51,000"], 4),
        (MONEY, [999999, "999999.0"], BLANK),
        (MONEY, [math.inf, "1e999", "12K"], NO_LEVEL),
        (CODES, ["01001", 1001, 1001.0, '="01001"', "'01001"], 0),
        (CODES, ["ZÜRICH ", "Zu\u0308rich", "Zürich".encode("cp1252"), "Zürich\0"], 2),
        (CODES, ["250.10", "Zurich"], NO_LEVEL),
        ({"values": ["01", "1"]}, ["1", 1, "1.0"], 1),
        ({"values": ["01", "1"]}, ["001"], NO_LEVEL),
        ({"values": ["NA", "EU"]}, ["na"], 0),
        ({"values": ["a", "A"], "exact": True}, ["A"], 1),
        ({"values": [0, 1]}, [True, "TRUE", "yes", 1.0], 1),
        ({"values": [1, 2], "labels": ["M", "F"]}, [2, "f"], 1),
        ({"values": [0, 1, 2], "labels": ["1", "2", "3+"]}, ["1"], 1),
        ({"recode": {"In": ["a", ""], "Out": ["b"]}}, ["A", "in", None], 0),
        (MONTH, ["2020-03-05", "2020/3/5 10:00", "2020-03-05T23:00:00Z", "20200305", 202003], 2),
        (MONTH, ["5 March 2020", "Mar 5th, 2020", "05MAR2020", "13/03/2020", "3/13/2020"], 2),
        (MONTH, [datetime.date(2020, 3, 5), pd.Timestamp("2020-03-05"), "3/2020"], 2),
        (MONTH, ["05/03/2020"], AMBIGUOUS),
        (MONTH, ["2020", "2020-02-30", "5/3/19", "2021-01-01", "soon"], NO_LEVEL),
        (YEAR, ["05/03/2020", 2020, 2020.0], 1),
    ],
)
def test_cells(keys, cells, level):
    assert [matcher(keys).level(cell) for cell in cells] == [level] * len(cells)


def test_options_settle_what_is_ambiguous():
    assert matcher(MONEY, ",").level("51.000") == 4
    assert matcher(MONEY, decimal=",").level("51.000") == 4
    assert matcher(MONTH, dates="day-first").level("05/03/2020") == 2
    assert matcher(MONTH, dates="month-first").level("05/03/2020") == 4


texts = st.text("0123456789.,- e", max_size=7) | st.sampled_from(["", "NaN", "zürich", "999999"])
columns = st.one_of(
    st.lists(st.none() | texts).map(lambda v: pa.array([*v, *map(str, range(400))], pa.string())),
    st.lists(st.integers(-128, 127), min_size=300).map(lambda v: pa.array(v, pa.int8())),
    st.lists(st.none() | st.integers(-(2**63), 2**63 - 1)).map(lambda v: pa.array(v, pa.int64())),
    st.lists(st.none() | st.floats()).map(lambda v: pa.array(v, pa.float64())),
    st.lists(st.none() | st.dates()).map(lambda v: pa.array(v, pa.date32())),
    st.lists(st.none() | st.booleans()).map(lambda v: pa.array(v, pa.bool_())),
)


@pytest.mark.parametrize("keys", [AGE, MONEY, CODES, YEAR])
@given(columns, st.sampled_from(".,"))
@pytest.mark.slow
def test_a_cell_reads_the_same_whatever_its_neighbours(keys, cells, decimal):
    found, index = arrays.levels(matcher(keys, decimal), cells)
    alone = [matcher(keys, decimal).level(cell) for cell in cells[:40].to_pylist()]
    assert (found if index is None else found[index])[:40].tolist() == alone


def test_an_impossible_date_is_only_a_cell_with_no_level():
    cells = pa.array([2**31 - 1, 18300], pa.date32())
    for keys in (YEAR, CODES):
        found, index = arrays.levels(matcher(keys), cells)
        assert (found if index is None else found[index])[0] == NO_LEVEL


@given(columns)
def test_unit_ids_in_bulk_equal_those_one_by_one(cells):
    in_bulk, one_by_one = (unit_ids([ids], InputKeys()) for ids in (cells, cells.to_pylist()))
    assert in_bulk.values.cast(pa.string()) == one_by_one.values
    assert np.array_equal(in_bulk.cases, one_by_one.cases)


def test_one_id_in_many_spellings():
    assert {unit_id(cell) for cell in (7, 7.0, "007", " 7.0", np.int8(7), Decimal(7))} == {"7"}
    assert unit_id(2**60) != unit_id(2**60 + 1)
