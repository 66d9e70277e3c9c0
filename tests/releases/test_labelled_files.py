"""Stata and SPSS files keep every name and label apart. pandas reads the Stata ones."""

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from hushtab.releases.synthesis import labelled
from hushtab.releases.synthesis.fields import Field

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def written(path, columns):
    """Write two rows. Each column is given as its two values, with their labels."""
    table = pa.table({name: list(labels) for name, labels in columns.items()})
    fields = [Field(name, None, labels) for name, labels in columns.items()]
    labelled.write(table, fields, path, is_stata=path.suffix == ".dta")
    return path


def test_stata_keeps_each_variables_own_labels(tmp_path):
    # The first and the eleventh would both have a set of labels named q110.
    names = ["q11", *(f"{'long_' * 20}{n}" for n in range(7)), "a b", "a_b", "q1", "x" * 32]
    columns = {name: {1: f"no {at}", 2: f"yes {at}"} for at, name in enumerate(names)}
    path = written(tmp_path / "a.dta", columns)
    assert b"<release>118<" in path.read_bytes()[:50]
    with pd.read_stata(path, iterator=True) as file:
        rows, titles = file.read(), file.variable_labels()
    assert [list(rows[name]) for name in rows] == [[*pair.values()] for pair in columns.values()]
    assert len(set(titles.values())) == len(names)
    assert titles["a_b"] == "a_b"


def test_long_spss_labels_stay_different(tmp_path):
    edge = "é" * 100
    columns = {
        "end": {1: edge + "a", 2: edge + "b"},
        "mid": {1: f"{edge}a{edge}", 2: f"{edge}b{edge}"},
    }
    with pytest.warns(RuntimeWarning, match="labels of .* were shortened"):
        path = written(tmp_path / "a.sav", columns)
    labels = pyreadstat.read_sav(str(path))[1].variable_value_labels
    assert [len(set(labels[name].values())) for name in columns] == [2, 2]


@pytest.mark.parametrize("codes", [("01", "02"), (0.5, 1.5), ("0123456789", "0123456780")])
def test_codes_that_are_not_whole_numbers_keep_their_labels(tmp_path, codes):
    columns = {"area": dict(zip(codes, ["North", "South"], strict=True))}
    rows = pd.read_stata(written(tmp_path / "a.dta", columns))
    assert rows.to_dict("list") == {"area": list(codes), "area_label": ["North", "South"]}
    path = str(written(tmp_path / "a.sav", columns))
    assert list(pyreadstat.read_sav(path)[0]["area"]) == list(codes)
    assert list(pyreadstat.read_sav(path, apply_value_formats=True)[0].iloc[:, -1]) == [
        "North",
        "South",
    ]
