"""A cell's amount depends on that cell alone, however the batch around it is read."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from helpers import spec_of
from hypothesis import given
from hypothesis import strategies as st

import hushtab
from hushtab.readers.levels.amount_reader import AmountReader
from hushtab.spec.model import checked_spec_of

MEASURES = {"x": {"min": -100, "max": 1e6, "missing": [-9, "Refused"]}}
TEXTS = {"12.99": 12.99, " 7 ": 7, "1e3": 1000, "+5": 5, "1,234.5": 1234.5, "-500": -100}
TEXTS |= {"inf": 1e6, "9" * 400: 1e6, "-9": math.nan, "-9.0": math.nan, "refused": math.nan}
TEXTS |= {"": math.nan, "NaN": math.nan, "abc": math.nan}


def read(cells, decimal="."):
    spec = checked_spec_of(spec_of([2], measures=MEASURES))
    return AmountReader(spec.amounts[0], spec.input, decimal).read(cells, Counter())


@pytest.mark.parametrize(
    "form", [list, pa.array, lambda cells: pa.array(cells).dictionary_encode()]
)
def test_texts(form):
    assert read(form(list(TEXTS))).tolist() == pytest.approx(list(TEXTS.values()), nan_ok=True)


@given(
    st.lists(st.sampled_from(list(TEXTS)) | st.text("0123456789.,-+e_ x", max_size=6), min_size=1),
    st.sampled_from(".,"),
)
def test_a_cell_reads_the_same_alone_as_among_others(texts, decimal):
    alone = [read(pa.array([text]), decimal)[0] for text in texts]
    np.testing.assert_array_equal(read(pa.array(texts), decimal), alone)
    np.testing.assert_array_equal(read(texts, decimal), alone)


def test_a_semicolon_file_with_decimal_commas(tmp_path):
    (tmp_path / "d.csv").write_text("c0;X\n0;1.234,5\n0;0,25\n1;10\n")
    tables = [{"by": ["c0"], "statistics": ["sum(x)"]}]
    spec = spec_of([2], tables, {"epsilon": 1e8, "delta": 0}, measures=MEASURES)
    found = hushtab.release(spec, tmp_path / "d.csv").estimates("sum(x)", "c0")
    assert found.estimate.tolist() == pytest.approx([1234.75, 10], abs=0.01)


def test_value_labels_that_are_numbers_or_mean_missing(tmp_path):
    labels = {"x": {1: "250", 2: "Refused", 900: "900 or more"}}
    frame = pd.DataFrame({"c0": 0, "x": [1, 2, 900, 7]})
    pyreadstat.write_sav(frame, str(tmp_path / "d.sav"), variable_value_labels=labels)
    tables = [{"by": [], "statistics": ["sum(x)"]}]
    spec = spec_of([2], tables, {"epsilon": 1e8, "delta": 0}, measures=MEASURES)
    with pytest.raises(hushtab.DataError, match='labelled = "codes"'):  # 900 could be the amount
        hushtab.release(spec, tmp_path / "d.sav")
    spec = hushtab.Spec.from_dict(spec.to_dict() | {"input": {"labelled": "labels"}})
    with pytest.warns(hushtab.ConfidentialWarning, match="1 row with a value label in words"):
        found = hushtab.release(spec, tmp_path / "d.sav").estimates("sum(x)")
    assert found.estimate[0] == pytest.approx(250 + 7, abs=0.1)


def test_codes_that_were_numbered_from_the_rows_are_never_read():
    spec = checked_spec_of(spec_of([2], measures={"x": {"min": 0, "max": 99, "missing": [9]}}))
    reader = AmountReader(spec.amounts[0], spec.input, ".")
    for code in (8, 9):  # one more person's value would renumber the rest
        labels = {code: "90", code + 1: "Refused"}
        np.testing.assert_array_equal(
            reader.read([code, code + 1], Counter(), labels), [90, np.nan]
        )


def test_frequencies_past_the_limit_on_people_are_refused():
    spec = spec_of([2], input={"frequency": "n"})
    with pytest.raises(hushtab.DataError, match="add up to more than"):
        hushtab.release(spec, pd.DataFrame({"c0": [0], "n": [1e15]}))
    with pytest.raises(hushtab.SpecError, match=r"not in \[columns\]"):
        hushtab.quantiles(spec, pd.DataFrame({"c0": [0], "n": [5]}), "(frequency)")
