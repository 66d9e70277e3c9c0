import itertools
import math
import re

import numpy as np
import pytest
from helpers import spec_of
from hypothesis import given
from hypothesis import strategies as st

import hushtab
from hushtab import Spec, SpecError
from hushtab.kernel.cells import layout

INF = math.inf
AGE = {"min": 0, "max": 99}


@pytest.mark.parametrize(
    ("keys", "levels"),
    [
        ({"values": ["b", "a"], "other": "?"}, ("b", "a", "?")),
        ({"min": -1, "max": 1}, (-1, 0, 1)),
        ({"edges": [-INF, 0.5, 2, INF]}, ("(-inf, 0.5)", "[0.5, 2)", "[2, inf)")),
        ({"values": [1, 2], "labels": ["Male", "Female"]}, ("Male", "Female")),
        ({"values": [1, 2], "labels": {"2": "Two"}}, ("1", "Two")),
        ({"recode": {"In": ["a", "b"], "Out": ["c"]}}, ("In", "Out")),
        ({"dates": "year", "min": 2019, "max": 2020}, (2019, 2020)),
        ({"dates": "month", "min": "2019-12", "max": "2020-01"}, ("2019-12", "2020-01")),
        ({"values": np.arange(2)}, (0, 1)),
        ({"values": ["a", "A"], "exact": True}, ("a", "A")),
    ],
)
def test_levels_are_those_declared(keys, levels):
    assert spec_of({"x": keys}).columns == {"x": levels}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"values": ["a", "a"]}, "twice"),
        ({"values": ["Male", "male "]}, "match the same text"),
        ({"values": [1, "1.0"]}, "match the same text"),
        ({"values": ["a"], "other": "A"}, "match the same text"),
        ({"values": ["a", " "]}, "blank level"),
        ({"values": [math.nan]}, "blank level"),
        ({"values": []}, "no levels"),
        ({"values": [["a"]]}, "must be text"),
        ({"valeus": ["a"]}, 'Did you mean "values"?'),
        ({}, "never just taken from the data"),
        ({"values": [1], "min": 0, "max": 1}, "exactly one"),
        ({"min": 0}, "both min and max"),
        ({"min": 5, "max": 1}, "min above its max"),
        ({"min": 0, "max": 1.5}, "whole numbers"),
        ({"min": 0, "max": INF}, "whole numbers"),
        ({"min": 0, "max": 10**12}, "limit is 2,000,000"),
        ({"edges": [0, 5, 5]}, "each above the last"),
        ({"edges": [0, math.nan]}, "each above the last"),
        ({"values": [1, 2], "labels": ["a"]}, "2 levels but 1 labels"),
        ({"recode": {"A": [1], "B": [1]}}, 'under both "A" and "B"'),
        ({"dates": "month", "min": "2020-13", "max": 2021}, "2024-Q1"),
        ({"from": "age", "edges": [18, 65]}, 'no level for "0"'),
        ({"from": "age", "recode": {"Old": [100]}}, "not a level of"),
    ],
)
def test_wrong_columns_are_named(keys, message):
    with pytest.raises(SpecError, match=f'column "x".*{re.escape(message)}'):
        spec_of({"age": AGE, "x": keys})


@pytest.mark.parametrize(
    ("privacy", "message"),
    [
        *[
            ({"epsilon": e, "delta": 1e-9}, "epsilon is .* from")
            for e in (0, -1, math.nan, 1e-300, INF)
        ],
        *[({"epsilon": 1, "delta": d}, "delta is .* below 1") for d in (1, -0.1, math.nan)],
        *[({"rho": r}, "rho is .* from") for r in (0, 1e300)],
        ({"epsilon": "1", "delta": 0.1}, "without quotes"),
        ({"epsilon": True, "delta": 0.1}, "must be a number"),
        ({"epsilon": 1}, "without delta"),
        ({"rho": 1, "epsilon": 1}, "rho alone"),
        ({"rho": 1, "unit": "id"}, "without max_rows"),
        ({"rho": 1, "max_rows": 2}, "without unit"),
        ({"rho": 1, "unit": "id", "max_rows": 0}, "max_rows is 0"),
        ({"rho": 1, "seed": 1}, 'unknown key "seed"'),
    ],
)
def test_wrong_budgets_are_named(privacy, message):
    with pytest.raises(SpecError, match=message):
        spec_of([2], privacy=privacy)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"by": ["agee"]}, 'table 2 uses "agee", which is not in [columns]. Did you mean "age"?'),
        ({"by": ["age", "age"]}, "twice"),
        ({"by": "age"}, "by in table 2"),
        ({"all": 2}, "from 0 to its 1 columns"),
        ({"all": 1, "by": []}, "not both"),
        ({"all": 1, "weight": 0}, "weight 0"),
    ],
)
def test_wrong_tables_are_named(table, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        spec_of({"age": AGE}, [{"all": 0}, table])


def test_sizes_past_a_limit_are_refused_before_the_data_is_read():
    with pytest.raises(SpecError, match=r"1,099,511,627,776 cells.*134,217,728"):
        spec_of([2] * 40, [{"all": 40}])
    with pytest.raises(SpecError, match="limit is 400,000,000"):
        hushtab.release(spec_of([400] * 6, [{"all": 3}]), "absent.csv", "optimal")
    with pytest.raises(SpecError, match="limit is 5,000,000"):
        hushtab.plan(spec_of([2] * 1100, [{"all": 3}]), "optimal")
    thin = {"rho": 1e-12, "unit": "id", "max_rows": 10**6}
    with pytest.raises(SpecError, match="64 bits"):
        hushtab.release(spec_of([1000, 1000], privacy=thin), "absent.csv", "optimal")


def test_bands_cannot_split_the_level_they_come_from():
    with pytest.raises(SpecError, match=r'splits the level "\[0, 10\)"'):
        spec_of({"a": {"edges": [0, 10, 20]}, "b": {"from": "a", "edges": [0, 5, 20]}})
    with pytest.raises(SpecError, match="circle"):
        spec_of({"a": {"from": "b", "values": [1]}, "b": {"from": "a", "values": [1]}})


def test_files_that_are_not_specs(tmp_path):
    path = tmp_path / "spec.toml"
    for content, message in [
        (b"[privacy", "not valid TOML"),
        (b"a = '\xe9'", "not UTF-8"),
        (b"", "no privacy"),
        (b"format_version = 2", "Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(SpecError, match=f"spec.toml.*{message}"):
            Spec.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_specs_saved_on_windows(tmp_path, encoding):
    text = '[privacy]\r\nrho = 0.5\r\n[columns]\r\nx = {values = ["é"]}\r\n[[tables]]\r\nall = 1'
    (tmp_path / "s.toml").write_bytes(text.encode(encoding))
    assert Spec.load(tmp_path / "s.toml") == spec_of({"x": {"values": ["é"]}})


@given(st.integers(0, 7), st.integers(0, 7))
def test_combinations_match_itertools(items, order):
    order = min(items, order)
    expected = [list(c) for c in itertools.combinations(range(items), order)]
    assert layout.combinations(items, order).tolist() == expected


@given(st.lists(st.lists(st.sampled_from([-1, 0, 9999]), min_size=12, max_size=12), min_size=1))
def test_distinct_rows_survive_keys_too_wide_for_64_bits(rows):
    example, rank = layout.distinct_rows(np.array(rows))
    assert [tuple(rows[at]) for at in example] == sorted(set(map(tuple, rows)))
    assert [rows[at] for at in example[rank]] == rows
