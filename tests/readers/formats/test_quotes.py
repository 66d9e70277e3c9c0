"""Quotes never hide people, nor make them: a file is read one way, or the run stops."""

import csv
import io
import random

import pandas as pd
import pytest
from helpers import engine_counts, spec_of

from hushtab import DataError

LISTED = {"town": {"values": ["Bergen", "Oslo"]}}
OPEN = {"town": {"values": ["Bergen", "Oslo"], "other": "?"}}


def read(tmp_path, text, columns=LISTED, **options):
    (path := tmp_path / "d.csv").write_bytes(text.encode())
    (counts,), reading = engine_counts(spec_of(columns, input=options), path, ("town",))
    return counts.tolist(), reading.left_out


def written(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("columns", [LISTED, OPEN])
@pytest.mark.parametrize("header", ["town,note", "town,note,seen,paid"])
@pytest.mark.parametrize("between", [0, 1, 50])
@pytest.mark.parametrize("last", ['Oslo,6"', 'Oslo,6" nail'])
@pytest.mark.slow
def test_a_stray_quote_that_takes_in_people_stops_the_run(columns, header, between, last, tmp_path):
    text = f'{header}\nBergen,"Bob\n' + "Oslo,ok\n" * between + f"{last}\n"
    with pytest.raises(DataError, match=f"line 2.*line {3 + between}.*line_breaks = true"):
        read(tmp_path, text, columns)
    counts, left_out = read(tmp_path, text, columns, line_breaks=False)
    assert (counts[:2], left_out) == ([0, between + 1], 1)


def test_many_short_rows_of_undeclared_values_are_no_comment(tmp_path):
    text = 'town,note,seen\nBergen,"Bob\n' + "Bodø,ok\n" * 50 + 'Bodø,6",1\n'
    with pytest.raises(DataError, match="line_breaks"):
        read(tmp_path, text, OPEN)


@pytest.mark.parametrize(
    ("rest", "people"), [("", 1), (",1", 1), (",1,2,3", 0), (',"a" b', 0), (',"a', 0), (" x,1", 0)]
)
def test_a_closed_field_is_one_record_whatever_follows_it(rest, people, tmp_path):
    text = 'town,note,seen\nBergen,"hello' + "\nOslo,a,b" * 9 + f'"{rest}\nBergen,ok,1\n'
    assert read(tmp_path, text, line_breaks=True) == ([1 + people, 0], 1 - people)
    with pytest.raises(DataError, match="line_breaks"):
        read(tmp_path, text)


def test_long_fields_and_long_strays_cost_one_row(tmp_path, monkeypatch):
    monkeypatch.setattr("hushtab.limits.FIELD_CHARACTERS", 100)
    text = 'Title\ntown,note\nBergen,"hello' + "\nOslo,é" * 99
    assert read(tmp_path, text + '"\n', line_breaks=True) == ([0, 0], 1)
    assert read(tmp_path, text + "\n") == ([0, 99], 1)


@pytest.mark.parametrize("columns", [LISTED, OPEN])
@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize(
    "note", ["Fine.\nThank you", 'He said "no".\r\n\r\nLater, we left.\nBye', "- bus\n- tram\n"]
)
def test_an_ordinary_comment_needs_no_key(columns, place, note, tmp_path):
    rows = [["id", "town", "age"], ["1", "Oslo", "30"], ["2", "Bergen", "40"]]
    for row, cell in zip(rows, ["note", note, note], strict=True):
        row.insert(place, cell)
    counts, left_out = read(tmp_path, written(rows), columns)
    assert (counts[:2], left_out) == ([1, 1], 0)


def test_a_full_line_that_could_not_be_a_row_needs_no_key(tmp_path):
    assert read(tmp_path, 'town,note\nOslo,"Good, yes.\nBut slow, too.\nBye, now"\n') == ([0, 1], 0)


@pytest.mark.parametrize("delimiter", "\t|")
def test_an_export_that_never_quotes_keeps_a_quoted_phrase(delimiter, tmp_path):
    text = 'town,note,seen\nOslo,"Free" it is not,1\nBergen,"A" or "B",2\n'.replace(",", delimiter)
    right = pd.read_csv(io.StringIO(text), sep=delimiter).groupby("town").size().tolist()
    assert read(tmp_path, text) == (right, 0)


@pytest.mark.parametrize("line_breaks", [None, True])
def test_correctly_quoted_files_are_read_as_written_or_not_at_all(line_breaks, tmp_path):
    rng = random.Random(0)
    pieces = ["Oslo", ",", ",", "\n", "\r\n", '"', " ", "x"]
    for _ in range(60):
        notes = ["".join(rng.choices(pieces, k=6)) for _ in range(3)]
        rows = [["Bergen", note, "1"][: rng.choice([2, 3, 3])] for note in notes]
        text = written([["town", "note", "seen"], *rows])
        try:
            found = read(tmp_path, text, OPEN, line_breaks=line_breaks)
        except DataError:
            assert line_breaks is None
        else:
            assert found == ([3, 0, 0], 0), text


@pytest.mark.parametrize("note", ["\nhello\n", "\nhello", ", hi"])
def test_a_stray_quote_that_ends_at_another_fields_opening_quote_stops_the_run(note, tmp_path):
    others = written([[number, note, "Oslo"] for number in range(5)])
    assert read(tmp_path, "id,note,town\n" + others) == ([0, 5], 0)
    with pytest.raises(DataError, match="line_breaks"):
        read(tmp_path, 'id,note,town\n9,"oops,Bergen\n' + others)


@pytest.mark.parametrize(
    ("column", "telling", "cell"),
    [
        ({"dates": "month", "min": "2024-01", "max": "2024-12"}, "25/04/2024", "03/04/2024"),
        ({"edges": [0, 2, 10]}, "3,5", "1,250"),
    ],
)
def test_hidden_rows_are_judged_under_any_mark_or_date_order(column, telling, cell, tmp_path):
    text = f'town;note\n{telling};a\n{telling};"Bob\n' + f"{cell};a\n" * 9 + f'{cell};6"\n'
    with pytest.raises(DataError, match="line_breaks"):
        read(tmp_path, text, {"town": column})


@pytest.mark.parametrize("place", range(3))
def test_one_line_with_any_quotes_changes_one_count_or_stops_the_run(place, tmp_path):
    rng = random.Random(place)

    def row(number, note, town):
        cells = [number, town]
        cells.insert(place, note)
        return cells

    def text(pieces):
        return "".join(rng.choices(pieces, k=rng.randint(1, 3)))

    for _ in range(100):
        notes = [text(["x", ",", "\n", '"', " "]) for _ in range(3)]
        rows = [written([row(str(at), note, "Oslo")]) for at, note in enumerate(notes)]
        rows[2] = rng.choice([rows[2], ",".join(row("2", '6"', "Oslo")) + "\n"])
        added = ",".join(row("9", text(['"', '"', "x", ","]), "Bergen")) + "\n"
        header = written([row("id", "note", "town")])
        try:
            (_, without), _ = read(tmp_path, header + "".join(rows))
            (bergen, oslo), _ = read(tmp_path, header + added + "".join(rows))
        except DataError:
            continue
        assert bergen + abs(oslo - without) <= 1, added + "".join(rows)
