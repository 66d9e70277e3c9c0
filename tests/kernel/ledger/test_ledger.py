import itertools
import json
import multiprocessing
import os
import re
import signal
import sqlite3
import sys
import warnings
from collections import Counter
from contextlib import closing
from fractions import Fraction
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest
from helpers import before_writing, command, simulated, spec_of

import hushtab
from hushtab import BudgetError, LedgerError
from hushtab.cli.release_command import release_to_folder
from hushtab.kernel.ledger.journal import Journal
from hushtab.kernel.ledger.store import Ledger, _uri

DATA = simulated([4, 3, 2], 300)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def costing(rho):
    return spec_of([4, 3, 2], privacy={"rho": rho})


@pytest.fixture
def books(tmp_path):
    hushtab.create_ledger(tmp_path / "books", rho=1)
    return tmp_path / "books"


@pytest.mark.parametrize("parts", [[0.1, 0.9], [0.1] * 10, [1 / 30] * 30])
def test_the_last_request_runs_and_the_next_is_refused(books, parts):
    outs = [hushtab.release(costing(rho), DATA, "gaussian", books) for rho in parts]
    assert len({float(out.counts()) for out in outs}) == len(parts)
    with pytest.raises(BudgetError, match="remaining"):
        hushtab.release(costing(1e-12), "absent.csv", "gaussian", books)
    assert hushtab.read_ledger(books)["spent_rho"] == pytest.approx(1, abs=1e-15)
    assert [path.name for path in books.parent.iterdir()] == ["books"]


@pytest.mark.parametrize("parts", [11, 13])
def test_a_refusal_shows_the_shortfall_and_a_budget_that_fits(books, parts):
    for _ in range(parts - 1):
        hushtab.release(costing(1 / parts), DATA, "gaussian", books)
    shortfall = float(parts * Fraction(str(1 / parts)) - 1)
    with pytest.raises(BudgetError, match=f"{shortfall:.3g} too little") as refusal:
        hushtab.release(costing(1 / parts), DATA, "gaussian", books)
    fits = float(re.search(r"rho = (\S+) would fit", str(refusal.value))[1])
    hushtab.release(costing(fits), DATA, "gaussian", books)
    assert 0 <= hushtab.read_ledger(books)["remaining_rho"] < 1e-12


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\server\share\a b"), "file:////server/share/a%20b"),
        (PureWindowsPath(r"C:\data\books"), "file:///C:/data/books"),
        (PurePosixPath("/data/50%?#"), "file:///data/50%25%3F%23"),
    ],
)
def test_a_ledgers_uri_never_names_a_host(path, uri):
    assert _uri(path) == f"{uri}?mode=rw"


def test_a_busy_or_closed_ledger_is_not_called_damaged(books):
    with (
        closing(Ledger(books)) as first,
        closing(Ledger(books, wait_seconds=0)) as second,
        first.transaction(),
        pytest.raises(LedgerError, match=r"locked\. Nothing in it is"),
    ):
        second.run("BEGIN IMMEDIATE")
    with pytest.raises(LedgerError, match="Nothing in it is lost"):
        first.balance()


def test_bad_input_costs_nothing(books):
    with pytest.raises(hushtab.DataError):
        hushtab.release(costing(1), DATA[["c0"]], ledger=books)
    assert hushtab.read_ledger(books)["charges"] == []


def test_a_pure_ledger_adds_epsilons(tmp_path):
    hushtab.create_ledger(tmp_path / "b", epsilon=1, delta=0)
    with pytest.raises(BudgetError, match="pure DP"):
        hushtab.release(costing(1e-6), DATA, "gaussian", tmp_path / "b")
    half = spec_of([4, 3, 2], privacy={"epsilon": 0.5, "delta": 0})
    hushtab.release(half, DATA, ledger=tmp_path / "b")
    hushtab.quantiles(half, DATA, "c0", ledger=tmp_path / "b")
    with pytest.raises(BudgetError, match="epsilon"):
        hushtab.release(half, DATA, ledger=tmp_path / "b")


def _race(books):
    done = []
    try:
        while True:
            done.append(float(hushtab.release(costing(0.03), DATA, "gaussian", books).counts()))
    except BudgetError:
        return done


@needs_fork
def test_eight_racing_processes_never_overspend(books):
    hushtab.release(costing(1), DATA, "gaussian")
    with multiprocessing.get_context("fork").Pool(8) as pool:
        totals = [total for done in pool.map(_race, [books] * 8, chunksize=1) for total in done]
    assert len(totals) == len(set(totals)) == 33
    assert hushtab.read_ledger(books)["spent_rho"] == 0.99


def _kill_at_operation(last, count):
    """Count this process's SQL statements and file operations, and kill it at number `last`."""
    connect, numbers = sqlite3.connect, itertools.count()

    def counted(*_):
        count.value = number = next(numbers)
        if number == last:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(counted)
        return database

    on_files = {"open", "os.mkdir", "os.rename", "os.remove"}
    sqlite3.connect = traced
    sys.addaudithook(lambda event, _: event in on_files and counted())


@needs_fork
@pytest.mark.filterwarnings("ignore:Resuming")
@pytest.mark.slow
def test_killed_at_50_random_moments(tmp_path, monkeypatch):
    """Every answer that the mechanism is shown is logged, so that a second draw would be seen."""
    once, spec, steps = Journal.once, costing(0.02), Counter()
    fork = multiprocessing.get_context("fork")
    operations = fork.RawValue("q")

    def logged(self, request, draw):
        answer = once(self, request, draw)
        steps[self] += 1
        with (folder / "seen").open("a") as seen:
            seen.write(f"{steps[self]} {hash(answer.tobytes())}\n")
        return answer

    def run_until(name, last):
        nonlocal folder
        folder = tmp_path / str(name)
        folder.mkdir()
        hushtab.create_ledger(folder / "books", rho=0.02)
        process = fork.Process(target=release_until, args=[last])
        process.start()
        process.join()

    def release_until(last):
        _kill_at_operation(last, operations)
        release()

    def release():
        release_to_folder(spec, DATA, folder / "out", "adaptive", ledger=folder / "books")

    folder = tmp_path
    release_to_folder(spec, DATA, tmp_path / "warm", "adaptive")
    monkeypatch.setattr(Journal, "once", logged)
    run_until("whole", None)
    in_all, resumed = operations.value, 0
    for trial, moment in enumerate(np.random.default_rng(0).uniform(0, 1.1, 50)):
        run_until(trial, int(moment * in_all))
        charged = hushtab.read_ledger(folder / "books")["spent_rho"] == 0.02
        assert charged or not [*folder.glob("seen"), *folder.rglob("*.npy")]
        if not (folder / "out").exists():
            resumed += charged
            release()
        seen = set((folder / "seen").read_text().splitlines())
        assert len(seen) == len({line.split()[0] for line in seen})
        assert len(hushtab.read_ledger(folder / "books")["charges"]) == 1
        assert hushtab.load(folder / "out").rho == 0.02
    assert resumed


def test_a_full_disk_under_the_folder_loses_nothing(books, tmp_path, monkeypatch):
    first = []

    def full(report):
        first.append(np.load(report.parent / "arrays/counts-values.npy"))
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        before_writing(patch, "report.html", full)
        with pytest.raises(hushtab.HushtabError, match="No space"):
            release_to_folder(costing(1), DATA, tmp_path / "a", "optimal", ledger=books)
    with pytest.warns(RuntimeWarning, match="Resuming"):
        again = release_to_folder(costing(1), DATA, tmp_path / "b", "optimal", ledger=books)
    assert (again.main.outcome.counts.values == first[0]).all()
    assert [charge["status"] for charge in hushtab.read_ledger(books)["charges"]] == ["done"]


def test_a_full_disk_under_the_ledger_loses_nothing(books, monkeypatch):
    spec, data = spec_of([99, 99], privacy={"rho": 1}), simulated([99, 99], 9)
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        with pytest.raises(LedgerError, match="full"):
            hushtab.release(spec, data, "optimal", books)
    with warnings.catch_warnings(action="ignore"):
        hushtab.release(spec, data, "optimal", books)
    assert hushtab.read_ledger(books)["spent_rho"] == 1


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (b"", "not a hushtab ledger"),
        (b"text " * 99, "damaged"),
        (5000, "damaged"),
        ("PRAGMA user_version = 4", "Upgrade"),
        ("DELETE FROM charges WHERE id = 1", "do not add up"),
        ("UPDATE charges SET rho = 'x'", "unreadable"),
        ("DROP TABLE budget", "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_or_newer_ledger_is_refused_and_left_alone(books, harm, message):
    for _ in range(2):
        hushtab.release(costing(0.1), DATA, "gaussian", books)
    if isinstance(harm, str):
        with closing(sqlite3.connect(books, isolation_level=None)) as database:
            database.execute(harm)
    else:
        books.write_bytes(books.read_bytes()[:harm] if isinstance(harm, int) else harm)
    before = books.read_bytes()
    with pytest.raises(LedgerError, match=message):
        hushtab.release(costing(0.1), DATA, "gaussian", books)
    with pytest.raises(hushtab.HushtabError, match="already exists"):
        hushtab.create_ledger(books, rho=1)
    assert books.read_bytes() == before


@pytest.mark.slow
def test_the_commands(tmp_path):
    (tmp_path / "d.csv").write_text("x\n1\n")
    spec = "[privacy]\nepsilon = 1\ndelta = 1e-9\n[columns]\nx.values = [1]\n[[tables]]\nall = 1"
    (tmp_path / "s.toml").write_text(spec)

    def run(line):
        return command(*line.split(), cwd=tmp_path)

    assert run("ledger create b").returncode == run("ledger show b").returncode == 2
    assert run("ledger create b --epsilon 1 --delta 1e-9").returncode == 0
    assert run("release s.toml d.csv --out r --ledger b").returncode == 0
    refused = run("release s.toml d.csv --out r2 --ledger b")
    assert (refused.returncode, (tmp_path / "r2").exists()) == (3, False)
    assert "only 0 remaining" in refused.stderr
    shown = json.loads(run("ledger show b --json").stdout)
    assert shown["total_rho"] == shown["spent_rho"] == pytest.approx(0.0149731, abs=1e-7)
    assert "release by auto: 1 table" in run("ledger show b").stdout
