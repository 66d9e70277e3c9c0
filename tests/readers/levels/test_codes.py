"""Codes are text, and a file that could be read in two ways stops before the charge."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from helpers import spec_of
from replay import on_disk

import hushtab
from hushtab import DataError, SpecError

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")

BUDGET = {"epsilon": 1e6, "delta": 1e-9}


def counts(keys, data, **options):
    if isinstance(data, list):
        data = pd.DataFrame({"x": data})
    found = hushtab.check(spec_of({"x": keys}, privacy=BUDGET, input=options), data)
    return {level: rows for level, rows in found["columns"]["x"].items() if rows}


def test_a_leading_zero_makes_another_code():
    codes = ["414", "0414", "0414.0", '="0414"', "042", "0042", "42", "42.0", "00414"]
    listed = {"values": ["414", "042"], "other": "?"}
    assert counts(listed, codes) == {"414": 1, "042": 3, "?": 5}
    grouped = {"recode": {"heart": ["414"], "virus": ["042"]}, "other": "?"}
    assert counts(grouped, codes) == {"heart": 1, "virus": 3, "?": 5}
    assert counts({"values": [1, 2]}, ["01", "1", "002"]) == {"1": 2, "2": 1}
    assert counts({"discover": True}, ["414", "0414", "0414"]) == {"414": 1, "0414": 2}


def test_found_codes_that_differ_in_their_final_zeros(tmp_path):
    codes = ["250"] * 5 + ["250.0"] * 6 + ["250.00"] * 7 + ["v10", "V10"] * 8
    (path := tmp_path / "d.csv").write_text("\n".join(["x", *codes]))
    with pytest.raises(DataError, match=r"exact = true.*exact = false.*Nothing was spent"):
        counts({"discover": True}, path)
    assert counts({"discover": True, "exact": False}, path) == {"250": 18, "V10": 16}
    out = hushtab.release(spec_of({"x": {"discover": True, "exact": True}}, privacy=BUDGET), path)
    table = out.table("x")
    assert +Counter(dict(zip(table.x, table["count"].round(), strict=True))) == Counter(codes)
    assert +Counter(hushtab.check(out.spec, path)["columns"]["x"]) == Counter(codes)
    assert counts({"discover": True}, ["34", "34.0", "7"]) == {"34": 2, "7": 1}


@pytest.mark.parametrize("kind", [str, int, float, "category"])
@pytest.mark.parametrize("keys", [{"values": ["010", "100"]}, {"discover": True}])
def test_codes_of_mixed_length_under_a_prefix(keys, kind):
    keys = keys | {"prefix": 3, "missing": [9]}
    frame = pd.DataFrame({"x": [1001, 1002, 10001, 9]}).astype(kind)
    with pytest.raises(DataError, match=r'\[input\], set digits = { "x" = 5 }'):
        counts(keys, frame)
    other = {"Other": 1} if "discover" in keys else {}
    assert counts(keys, frame, digits={"x": 5}) == {"010": 2, "100": 1} | other
    assert counts(keys, frame, digits={"x": "any"}) == {"100": 3} | other
    assert counts(keys, frame[2:]) == {"100": 1} | other


def test_a_prefix_of_found_codes_is_in_doubt_too():
    columns = {"zip": {"discover": True}, "area": {"from": "zip", "prefix": 3}}
    frame = pd.DataFrame({"zip": [1001, 10001]})
    with pytest.raises(DataError, match=r'digits = { "zip" = 5 }'):
        hushtab.check(spec_of(columns, privacy=BUDGET), frame)
    found = hushtab.check(spec_of(columns, privacy=BUDGET, input={"digits": {"zip": 5}}), frame)
    assert found["columns"]["area"] == {"010": 1, "100": 1, "Other": 0}
    with pytest.raises(SpecError, match='digits names "area"'):
        spec_of(columns, privacy=BUDGET, input={"digits": {"area": 5}})


@pytest.mark.parametrize(
    "codes", [["E11.9", "I10", "E1165"], ["250.01", "401.9", "042"], ["01001", "90210", ""]]
)
def test_plain_codes_under_a_prefix(codes):
    expected = Counter(code[:3] or "Other" for code in codes)
    assert counts({"discover": True, "prefix": 3}, codes) == expected


def units(ids, **options):
    privacy = {"rho": 1, "unit": "id", "max_rows": 1}
    spec = spec_of({"x": {"values": [1]}}, privacy=privacy, input=options)
    return hushtab.check(spec, pa.table({"id": ids, "x": [1] * len(ids)}))["rows"]


@pytest.mark.parametrize("encoded", [False, True])
@pytest.mark.parametrize("pair", [("aQ", "Aq"), ("q+/A=", "q+/a="), ("Zoë", "ZOË"), ("ab", " AB")])
def test_ids_that_differ_only_in_case(pair, encoded):
    ids = pa.array([*pair, pair[0], "P1", " P1", "007", "7.0", "NA", None])
    ids = ids.dictionary_encode() if encoded else ids
    with pytest.raises(DataError, match=r"1 are written.*id_case"):
        units(ids)
    assert (units(ids, id_case="same"), units(ids, id_case="different")) == (3, 4)
    assert units(ids[2:]) == 3


def test_a_uuid_is_one_id_in_any_case():
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    assert units([uuid, uuid.upper()]) == 1


def test_a_pair_of_ids_across_linked_tables_on_disk(monkeypatch):
    monkeypatch.setattr("hushtab.limits.GROUPED_ROWS_AT_ONCE", 100)

    def linked(visits=None, **options):
        return spec_of(
            {"x": {"values": [1], "entity": "people"}, "y": {"values": [1], "entity": "visits"}},
            privacy={"rho": 1, "unit": "id"},
            entities={"people": {"max_rows": 1}, "visits": {"max_rows": 2} | (visits or {})},
            input=options,
        )

    ids = [f"p{n}" for n in range(200)]
    data = {
        "people": pd.DataFrame({"id": ids, "x": 1}),
        "visits": pd.DataFrame({"id": [*ids[1:], "P0"], "y": 1}),
    }
    with on_disk():
        with pytest.raises(DataError, match="id_case"):
            hushtab.check(linked(), data)
        for setting, orphans in (("same", 0), ("different", 1)):
            found = hushtab.check(linked(id_case=setting), data)
            assert found["entities"]["visits"]["orphans"] == orphans
    with pytest.raises(SpecError, match=r"belongs under \[input\]"):
        linked({"id_case": "different"})


def test_a_stop_spends_nothing(tmp_path):
    hushtab.create_ledger(tmp_path / "books", rho=1)
    spec = spec_of({"x": {"values": [1]}}, privacy={"rho": 1, "unit": "id", "max_rows": 1})
    with pytest.raises(DataError, match="id_case"):
        hushtab.release(spec, pd.DataFrame({"id": ["a", "A"], "x": 1}), ledger=tmp_path / "books")
    hushtab.release(spec, pd.DataFrame({"id": ["a", "B"], "x": 1}), ledger=tmp_path / "books")


def labelled(path, codes, labels):
    pyreadstat.write_sav(pd.DataFrame({"x": codes}), str(path), variable_value_labels={"x": labels})
    return path


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ({1: "0", 2: "1", 3: "2+"}, {"values": [1, 2, 3]}),
        ({1: "0", 2: "1", 3: "2+"}, {"min": 0, "max": 9}),
        ({1: "3", 2: "2", 3: "1"}, {"min": 1, "max": 3}),
        ({1: "1", 2: "2", 3: "5"}, {"values": [1, 2, 3]}),
    ],
)
def test_a_spec_that_could_mean_codes_or_labels(labels, keys, tmp_path):
    path = labelled(tmp_path / "d.sav", [1, 2, 2, 3], labels)
    with pytest.raises(DataError, match=r'labelled = "codes".*Nothing was spent'):
        counts(keys, path)
    assert counts(keys, path, labelled="codes") == {"1": 1, "2": 2, "3": 1}


@pytest.mark.parametrize("keys", [{"values": [1, 2, 3]}, {"min": 1, "max": 3}])
@pytest.mark.parametrize("labels", [{1: "Low", 2: "2", 3: "High"}, {1: "A", 2: "B", 3: "C"}])
def test_a_scale_with_labelled_points_is_plain(labels, keys, tmp_path):
    path = labelled(tmp_path / "d.sav", [1, 2, 2, 3], labels)
    assert counts(keys, path) == {"1": 1, "2": 2, "3": 1}


def test_a_measure_whose_labelled_code_could_be_an_amount(tmp_path):
    path = labelled(tmp_path / "d.sav", [0, 2, 4, 99], {0: "None", 99: "Refused"})

    def mean(least, **options):
        measures = {"m": {"from": "x", "min": least, "max": 9}}
        spec = spec_of({"x": {"values": [2], "other": "?"}}, measures=measures, input=options)
        return hushtab.check(spec, path)["measures"]["m"]["mean"]

    with pytest.raises(DataError, match=r'Measure "m".*labelled = "codes"'):
        mean(0)
    assert (mean(0, labelled="codes", missing=[99]), mean(0, labelled="labels")) == (2, 3)
    assert mean(1) == 3


def assert_neighbours_read_alike(values, read):
    """Of every set of up to three values, and each with one value more, compare those that read."""
    found = {}
    for size in (1, 2, 3, 4):
        for chosen in itertools.combinations(values, size):
            try:
                found[chosen] = Counter(read([*chosen]))
            except DataError:
                continue
    pairs = [(a, b) for a in found for b in found if len(b) == len(a) + 1 and {*a} < {*b}]
    assert pairs
    assert len(found) < sum(len([*itertools.combinations(values, n)]) for n in (1, 2, 3, 4))
    for fewer, more in pairs:
        assert not found[fewer] - found[more], (fewer, more)
        assert (found[more] - found[fewer]).total() <= 1


@pytest.mark.parametrize("keys", [{"discover": True}, {"discover": True, "prefix": 2}])
def test_neighbouring_files_of_codes_are_read_alike(keys):
    values = ["414", "0414", "41.0", "41.00", "41.5"]
    assert_neighbours_read_alike(values, lambda chosen: counts(keys, chosen))


def test_neighbouring_files_of_ids_are_read_alike():
    assert_neighbours_read_alike(["ab", "AB", "Cd", "7"], lambda ids: {"units": units(ids)})


@pytest.mark.parametrize("keys", [{"values": [1, 2, 3]}, {"min": 1, "max": 3}])
def test_neighbouring_files_with_codes_numbered_from_the_rows_are_read_alike(keys, tmp_path):
    def read(chosen):
        labels = dict(enumerate(sorted(["1", *chosen]), 1))
        return counts(keys | {"other": "?"}, labelled(tmp_path / "d.sav", [*labels], labels))

    assert_neighbours_read_alike(["0", "2", "3", "5", "Refused"], read)


@pytest.mark.parametrize("kind", [str, float])
def test_odd_values_have_their_true_counts_across_batches(kind):
    values = np.r_[np.repeat([5, 6], 15_000), np.arange(10, 20_010)]
    table = pa.Table.from_pandas(pd.DataFrame({"x": values}).astype(kind))
    spec = spec_of({"x": {"min": 0, "max": 1, "other": "?"}})
    with pytest.warns(hushtab.ConfidentialWarning, match=r"'5' \(90,000\), '6' \(90,000\)"):
        hushtab.check(spec, pa.concat_tables([table] * 6))
