import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import engine_counts, simulated, spec_of, true_counts
from hypothesis import given
from hypothesis import strategies as st

from hushtab import DataError


@given(st.lists(st.sampled_from([1, 2, 7, 255, 256]), min_size=1, max_size=3), st.integers(0, 9000))
def test_counts_equal_plain_counting(sizes, rows):
    spec = spec_of(sizes)
    data = simulated(sizes, rows)
    tables = [(), tuple(data)[:2], tuple(data)[:-3:-1], ("c0",)]
    counts, _ = engine_counts(spec, data, *tables)
    assert all(
        (c == true_counts(spec, data, *by)).all() for c, by in zip(counts, tables, strict=True)
    )


def test_the_matrix_product_for_yes_no_pairs_equals_plain_counting():
    sizes = [2] * 35 + [4, 1]
    spec = spec_of(sizes)
    data = simulated(sizes, 20_000)
    tables = [*itertools.combinations(data, 2), ("c35",), ("c1", "c0"), ("c0", "c1", "c36")]
    counts, _ = engine_counts(spec, data, *tables)
    assert all(
        (c == true_counts(spec, data, *by)).all() for c, by in zip(counts, tables, strict=True)
    )


def test_codes_that_spill_to_disk_count_the_same(monkeypatch):
    monkeypatch.setattr("hushtab.limits.MEMORY_FOR_ROWS", 3000)
    monkeypatch.setattr("hushtab.limits.BATCH_ROWS", (500, 500))
    spec = spec_of([3, 300])
    data = simulated([3, 300], 2700)
    (counts,), _ = engine_counts(spec, data, ("c0", "c1"))
    assert (counts == true_counts(spec, data, "c0", "c1")).all()


def _saved(writer, name):
    def save(frame, folder):
        getattr(frame, writer)(folder / name, index=False)
        return folder / name

    return save


FORMS = {
    "csv": _saved("to_csv", "it's [1]*.csv"),
    "gzip": _saved("to_csv", "d.csv.gz"),
    "xz": _saved("to_csv", "d.csv.xz"),
    "parquet": _saved("to_parquet", "it's [1]*.parquet"),
    "pandas": lambda frame, _: frame,
    "categories": lambda frame, _: frame.astype("category"),
    "objects": lambda frame, _: frame.astype(object),
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "indexed": lambda frame, _: frame.set_index("code"),
    "arrow": lambda frame, _: pa.table(frame),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "polars categories": lambda frame, _: pl.from_pandas(frame).cast({"code": pl.Categorical}),
    "lazy polars": lambda frame, _: pl.from_pandas(frame).lazy(),
}
SPEC = spec_of(
    {
        "code": {"values": ["01", "02"], "other": "?"},
        "age": {"min": 0, "max": 2, "other": "?"},
        "share": {"edges": [0, 0.7, 1]},
        "yes": {"values": [0, 1]},
    }
)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_table_counts_the_same(form, tmp_path):
    frame = pd.DataFrame(
        {
            "unused": 0,
            "yes": [True, False, True],
            "code": ["01", None, "02"],
            "age": [2, np.nan, 0],
            "share": np.array([0.7, 0.1, 0.9], np.float32),
        }
    )
    if form == "objects":
        frame["share"] = [0.7, 0.1, 0.9]
    (counts,), _ = engine_counts(SPEC, FORMS[form](frame, tmp_path), tuple(SPEC.columns))
    assert np.argwhere(counts).tolist() == [[0, 2, 1, 1], [1, 0, 1, 1], [2, 3, 0, 0]]


@pytest.mark.parametrize("data", [None, 5, {"c0": [1]}, np.zeros((2, 2)), []])
def test_other_things_are_refused(data):
    with pytest.raises(DataError, match="Pass"):
        engine_counts(spec_of([2]), data)
