"""`resume` decides what is charged. The data never does."""

import itertools
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pandas as pd
import pytest
from helpers import simulated, spec_of

import hushtab
from hushtab.api import releasing
from hushtab.cli.main import main
from hushtab.kernel.ledger.journal import Journal
from hushtab.kernel.noise.draws import Draws

DATA = simulated([4, 3, 2], 300).assign(x=lambda rows: rows.c1 * 10.5, id=lambda rows: rows.index)
SPEC = spec_of([4, 3, 2], privacy={"rho": 0.5})
TOTAL = "SELECT COUNT(*) FROM data"
pytestmark = pytest.mark.filterwarnings("ignore:Resuming", "ignore::hushtab.ConfidentialWarning")


@pytest.fixture
def books(tmp_path):
    hushtab.create_ledger(tmp_path / "books", epsilon=30, delta=1e-5)
    return tmp_path / "books"


def charges(books):
    return len(hushtab.read_ledger(books)["charges"])


def stored(books):
    with closing(sqlite3.connect(books)) as database:
        return database.execute("SELECT * FROM answers ORDER BY charge, step, part").fetchall()


def stop_after(steps, patch):
    once, numbers = Journal.once, itertools.count(1)

    def stopping(self, request, draw):
        answer = once(self, request, draw)
        if next(numbers) == steps:
            raise KeyboardInterrupt
        return answer

    patch.setattr(Journal, "once", stopping)


def test_going_on_with_other_data_keeps_the_answers_and_pays_nothing(books, monkeypatch):
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        stop_after(2, patch)
        hushtab.release(SPEC, DATA, "adaptive", books)
    early = stored(books)
    with pytest.warns(hushtab.ConfidentialWarning, match="describe the earlier data"):
        hushtab.release(SPEC, DATA[1:], "adaptive", books, resume=True)
    assert stored(books)[:2] == early
    assert len(stored(books)) > 2
    assert charges(books) == 1


FOUND = {"c0": {"discover": True, "other": "Rare"}, "c1": {"min": 0, "max": 2}}
JOBS = {
    "adaptive": (SPEC, "adaptive"),
    "whole": (spec_of([4, 3, 2], release={"whole": True}), None),
    "statistics": (
        spec_of(
            FOUND,
            [{"by": ["c0", "c1"], "statistics": ["count", "mean(x)", "median(x)"]}],
            {"epsilon": 8, "delta": 1e-6, "unit": "id", "max_rows": "auto"},
            measures={"x": {"min": 0, "max": 100}},
        ),
        None,
    ),
}


@pytest.mark.parametrize("later", [DATA, DATA[:100]], ids=["same", "changed"])
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_an_unsaved_release_comes_back_with_no_new_noise(books, tmp_path, monkeypatch, job, later):
    spec, mechanism = JOBS[job]
    lost = hushtab.release(spec, DATA, mechanism, books)
    for name in ("noisy", "chosen", "chosen_each", "passing"):
        monkeypatch.delattr(Draws, name)
    hushtab.release(spec, later, mechanism, books, resume=True).save(tmp_path / "again")
    lost.save(tmp_path / "first")
    for table in (tmp_path / "first/tables").iterdir():
        assert table.read_bytes() == (tmp_path / "again/tables" / table.name).read_bytes()
    with pytest.raises(hushtab.LedgerError, match="nothing to resume"):
        hushtab.release(spec, later, mechanism, books, resume=True)
    assert (charges(books), stored(books)) == (1, [])


@pytest.mark.parametrize("ending", ["os._exit(9)", "raise RuntimeError"])
@pytest.mark.slow
def test_a_process_that_ends_before_saving_gets_its_release_back(books, ending):
    DATA.to_csv(data := books.with_name("d.csv"), index=False)
    program = (
        f"import os, sys, hushtab; spec = hushtab.Spec.from_dict({SPEC.to_dict()})\n"
        "out = hushtab.release(spec, sys.argv[1], 'gaussian', sys.argv[2])\n"
        f"print(out.counts('c0').tolist(), flush=True); {ending}"
    )
    run = subprocess.run([sys.executable, "-c", program, data, books], capture_output=True)
    assert run.returncode
    hushtab.release(spec_of([4]), DATA, ledger=books)
    out = hushtab.release(SPEC, data, "gaussian", books, resume=True)
    assert out.counts("c0").tolist() == json.loads(run.stdout)
    assert (charges(books), out._publication.spending["own"]) == (2, 0)


@pytest.mark.parametrize("later", [DATA, DATA[1:]], ids=["same", "changed"])
def test_a_running_release_is_left_alone(books, later):
    with releasing.released(SPEC, releasing.Access(DATA, books), "gaussian"):
        with pytest.raises(hushtab.LedgerError, match="still making"):
            hushtab.release(SPEC, later, "gaussian", books, resume=True)
        hushtab.release(SPEC, later, "gaussian", books)
    assert charges(books) == 2


def total(books, data, spec=SPEC, **choice):
    with hushtab.Session(spec, data, books, questions=5, **choice) as session:
        return session.ask(TOTAL)["count"][0], session.budget_left


def test_a_session_goes_on_with_other_data_and_keeps_what_it_has_spent(books):
    first = total(books, DATA)
    assert total(books, DATA[:100], resume=True) == first == total(books, DATA[:100])
    with pytest.raises(hushtab.LedgerError, match="other data"):
        total(books, DATA)
    assert charges(books) == 1


def test_later_answers_come_from_the_later_data(books):
    hushtab.Session(SPEC, DATA, books, questions=5).close()
    assert total(books, DATA[:100], resume=True)[0] == pytest.approx(100, abs=30)


def test_a_new_session_on_the_same_data_is_the_one_that_goes_on(books):
    with hushtab.Session(SPEC, DATA, books, questions=5) as session:
        session.ask(f"{TOTAL} WHERE c0 = 1")
    second = total(books, DATA, resume=False)
    assert total(books, DATA) == second
    assert charges(books) == 2


def test_a_change_to_input_is_a_change_of_data(books):
    with closing(sqlite3.connect(path := books.with_name("d.sqlite"))) as database:
        DATA.to_sql("people", database)

    def reading(condition):
        sql = f"SELECT * FROM people WHERE {condition}"
        return hushtab.Spec.from_dict(SPEC.to_dict() | {"input": {"sql": sql}})

    assert total(books, path, reading("id >= 0")) == total(books, DATA)
    with pytest.raises(hushtab.LedgerError, match="other data"):
        total(books, path, reading("id <> 17"))
    assert charges(books) == 1


@pytest.mark.parametrize("statistic", [hushtab.quantiles, hushtab.robust_mean])
def test_a_single_statistic_takes_resume(books, monkeypatch, statistic):
    spec = spec_of({"c0": {"min": 0, "max": 3}}, privacy={"rho": 0.5})
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        stop_after(1, patch)
        statistic(spec, DATA, "c0", ledger=books)
    with pytest.raises(hushtab.LedgerError, match="other data"):
        statistic(spec, DATA[1:], "c0", ledger=books)
    statistic(spec, DATA[1:], "c0", ledger=books, resume=True)
    assert charges(books) == 1


def test_a_wrong_choice_is_refused(books):
    with pytest.raises(hushtab.LedgerError, match="Only a ledger"):
        hushtab.release(SPEC, DATA, resume=True)
    with pytest.raises(hushtab.HushtabError, match="must be True, False or None"):
        hushtab.release(SPEC, DATA, ledger=books, resume="no")
    assert not charges(books)


@pytest.mark.parametrize("command", ["release", "ask", "quantiles", "mean"])
def test_the_commands_take_the_choice(books, monkeypatch, command):
    def status(rows, *flags):
        pd.DataFrame({"x": [0, 1] * rows}).to_csv("d.csv", index=False)
        more = {"release": ["--out", f"out{len(os.listdir())}"], "ask": ["--sql", TOTAL]}
        words = [command, "s.toml", "d.csv", "--ledger", "books", *flags]
        monkeypatch.setattr(sys, "argv", ["", *words, *more.get(command, ["--column", "x"])])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    monkeypatch.chdir(books.parent)
    monkeypatch.setattr("warnings.showwarning", print)  # so that the command's own is undone
    books.with_name("s.toml").write_text(
        "privacy.rho = 1\ncolumns.x = { min = 0, max = 1 }\n[[tables]]\nall = 1"
    )
    with monkeypatch.context() as patch:
        stop_after(1, patch)
        status(100)
    assert (status(101), charges(books)) == (2, 1)
    assert (status(102, "--no-resume"), charges(books)) == (0, 2)
    assert (status(101, "--resume"), charges(books)) == (0, 2)
