import itertools
import json

import numpy as np
import pandas as pd
import pytest
from helpers import command, shared, spec_of
from hypothesis import given, settings
from hypothesis import strategies as st

import hushtab
from hushtab import audit

DATA = pd.DataFrame({"a": [*"xxxxxyyyyyyy"], "b": [*"ppppqpppqqqq"], "note": "-"})
WIDE = {
    "plain": "a,p,q,All\nx,4,,5\ny,3,4,7\nAll,7,5,12\n",
    "long": "A;B;Count\nx;p;4\nx;q;[c]\ny;p;3\ny;q;4\nx;Total;5\n",
    "another name for the count": "a,b,n\nx,p,4\nx,q,<3\ny,p,3\ny,q,4\nx,TOTAL,5\n",
    "titles and notes": "Table 3, by a;;\n\n;b;;\n;P;Q;Total\nx;4;*;5\ny;3;4;7\n\n* under 3\n",
    "totals first": "b\tTotal\tx\ty\nTotal\t12\t5\t7\np\t7\t4\t3\nq\t5\t(D)\t4\n",
    "a footnote on the total": "a,p,q,Total [note 1]\nx,4,x,5\ny,3,4,7\nTotal*,7,5,12\n",
    "other names for totals": "a,p,q,Persons\nEngland,7,5,12\nx,4,x,5\ny,3,4,7\n",
    "a gap before the total": "a,p,q,,Total\nx,4,x,,5\ny,3,4,,7\n",
    "a gap after the labels": "a,,p,q,Total,,Notes\nx,,4,x,5,,revised\ny,,3,4,7,,\n",
    "a row of dashes": "a,p,q,Total\n,-,-,-\nx,4,x,5\ny,3,4,7\n",
    "a range": "a,p,q\nx,4,1-2\ny,3,4\nGrand total,7,5\n",
}


def given_away(tables, data=DATA, **keys):
    risk = audit.reconstruct_records(tables, data, control=data, **keys)
    return risk, {
        frozenset(x.cell.lower().split(", ")): x[3] for x in risk.suppressed().itertuples()
    }


@pytest.mark.parametrize("layout", WIDE)
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_table_as_published_gives_away_its_suppressed_cell(layout, suffix, tmp_path):
    path, text = tmp_path / f"t{suffix}", WIDE[layout]
    if suffix == ".csv":
        path.write_text(text)
    else:
        separator = max(",;\t", key=text.count)
        rows = [
            [int(x) if x.isdigit() else x for x in line.split(separator)]
            for line in text.splitlines()
        ]
        pd.DataFrame(map(pd.Series, rows)).to_excel(path, header=False, index=False, startcol=1)
    risk, cells = given_away(path)
    assert cells == {frozenset({"a = x", "b = q"}): 1}
    assert risk.facts["certain"]["share"] == risk.facts["recovered"]["share"] == 1
    assert risk.verdict == "leak found"


@pytest.mark.parametrize("name", ["wide.csv", "long.csv"])
@pytest.mark.slow
def test_the_reported_case(name):
    folder = shared("cases/audit-table-with-margins")
    given = name, "--data", "data.csv", "--control", "data.csv", "--suppressed-below", 3, "--json"
    found = json.loads(command("audit", "records", *given, cwd=folder).stdout)
    assert found["facts"]["certain"]["share"] == 1
    assert [cell["count"] for cell in found["suppressed"]] == [1]


@settings(max_examples=20)
@given(
    st.lists(st.integers(1, 3), min_size=9, max_size=9),
    st.sets(st.integers(0, 8), min_size=1, max_size=5),
)
def test_the_cells_given_away_are_those_that_brute_force_finds(counts, hidden):
    counts, hidden = np.reshape(counts, (3, 3)), sorted(hidden)
    data = people_in(counts)
    table = pd.crosstab(data.a, data.b, margins=True).astype(object)
    for at in hidden:
        table.iloc[at // 3, at % 3] = "x"
    fills = np.array(list(itertools.product(range(10), repeat=len(hidden))))
    tables = np.tile(counts.ravel(), (len(fills), 1))
    tables[:, hidden] = fills
    tables = tables.reshape(-1, 3, 3)
    fit = fills[(tables.sum(1) == counts.sum(0)).all(1) & (tables.sum(2) == counts.sum(1)).all(1)]
    expected = {
        frozenset({f"a = r{at // 3}", f"b = k{at % 3}"}): values[0]
        for at, values in zip(hidden, fit.T, strict=True)
        if len(set(values)) == 1
    }
    assert given_away(table, data)[1] == expected


@pytest.mark.parametrize("saved", ["to_csv", "to_excel"])
@pytest.mark.parametrize("down", [1, 2])
def test_three_way_cross_tabs_from_pandas(saved, down, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            name: rng.choice([*levels], 80)
            for name, levels in [("a", "xy"), ("b", "pqr"), ("e", "gh")]
        }
    )
    columns = [data[name] for name in data]
    path = tmp_path / ("t.csv" if saved == "to_csv" else "t.xlsx")
    getattr(pd.crosstab(columns[:down], columns[down:], margins=True), saved)(path)
    assert given_away(path, data)[0].facts["certain"]["share"] == 1


def test_headings_that_fit_two_columns_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text(WIDE["plain"])
    with pytest.raises(hushtab.DataError, match="could be levels of b or c"):
        given_away(tmp_path / "t.csv", DATA.assign(c=DATA.b[::-1].to_numpy()))


def test_a_spec_gives_the_input_and_the_bands(tmp_path):
    ages = DATA.b.map({"p": 30, "q": 70})
    DATA.assign(b=ages).to_csv(tmp_path / "d.txt", header=False, index=False, sep="|")
    columns = {"a": {"values": ["x", "y"]}, "age": {"from": "b", "edges": [0, 65, np.inf]}}
    spec = spec_of(
        columns, input={"names": ["a", "b", "note"], "delimiter": "|"}, privacy={"rho": 1e6}
    )
    (tmp_path / "t.csv").write_text("a,0 to under 65,65 and over,Total\nx,4,c,5\ny,3,4,7\n")
    assert list(given_away(tmp_path / "t.csv", tmp_path / "d.txt", spec=spec)[1].values()) == [1]
    hushtab.release(spec, tmp_path / "d.txt").save(tmp_path / "out")
    risk, _ = given_away(tmp_path / "out", tmp_path / "d.txt", spec=spec)
    assert risk.facts["recovered"]["share"] == 1


def people_in(counts):
    rows = [(f"r{a}", f"k{b}") for (a, b), n in np.ndenumerate(counts) for _ in range(n)]
    return pd.DataFrame(rows, columns=["a", "b"])


@pytest.mark.parametrize(
    ("corner", "last", "expected"),
    [([[1, 1], [1, 1]], 0, [1] * 4), ([[1, 1], [1, 1]], 5, []), ([[2, 0], [0, 2]], 0, [])],
)
def test_a_mark_is_at_least_one_where_zeros_are_shown(corner, last, expected, tmp_path):
    data = people_in(np.array([[*corner[0], 9], [*corner[1], 8], [last, 7, 6]]))
    table = pd.crosstab(data.a, data.b, margins=True).astype(object)
    table.iloc[:2, :2] = "x"
    risk = audit.reconstruct_records(table, data, suppressed_below=3)
    assert risk.suppressed()["count"].tolist() == expected
    assert risk.verdict == ("leak found" if expected else "nothing found")
    assert "AUC" not in str(risk)  # there is no control
    risk.save(tmp_path / "audit")


def test_tables_that_do_not_match_the_data_never_pass():
    data = people_in(np.array([[1, 9], [6, 7], [20, 30]]))
    table = pd.crosstab(data.a, data.b).astype(object)
    table.loc["North"] = table.iloc[:2].sum()
    table.iloc[0, 0] = "x"
    risk = audit.reconstruct_records(table, data)
    assert (risk.verdict, "a = North" in str(risk)) == ("inconclusive", True)
