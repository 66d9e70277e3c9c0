import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from helpers import command, simulated, spec_of

import hushtab

SIZES = [12, 5, 4, 6]
DATA = simulated(SIZES, 30_000)
SPEC = spec_of(SIZES, privacy={"rho": 0.02})
PAIRS = [
    (a, b, x, y)
    for a, b in [(0, 1), (0, 2), (1, 3), (2, 3)]
    for x in range(SIZES[a])
    for y in range(SIZES[b])
]
PAIRS = np.random.default_rng(0).permutation(PAIRS)
SQL = [f"SELECT COUNT(*) FROM data WHERE c{a} <= {x} AND c{b} = {y}" for a, b, x, y in PAIRS]
TRUE = np.array([((DATA[f"c{a}"] <= x) & (DATA[f"c{b}"] == y)).sum() for a, b, x, y in PAIRS])

pytestmark = pytest.mark.usefixtures("seeded_noise")


@pytest.fixture
def books(tmp_path):
    hushtab.create_ledger(tmp_path / "books", rho=0.02)
    return tmp_path / "books"


@pytest.mark.slow
def test_a_session_survives_restarts_and_repeats_itself(books):
    with hushtab.Session(SPEC, DATA, books, corrections=30, questions=200) as first:
        early = first.ask(SQL[:80])
        with hushtab.Session(SPEC, DATA, books) as second:
            late = second.ask(SQL[80:])
        assert (
            first.corrections_left
            == 30 - (early.source == "measured").sum() - (late.source == "measured").sum()
        )
        assert first.ask([sql.lower() for sql in SQL[80:]]).equals(late)
    with hushtab.Session(SPEC, DATA, books) as third:
        assert third.ask(SQL[:80]).equals(early)
    assert np.sqrt(np.mean((late["count"] - TRUE[80:]) ** 2)) < 500
    assert early[early.source != "measured"].low.isna().all()
    assert len(hushtab.read_ledger(books)["charges"]) == 1


def test_threads_share_a_session(books):
    with hushtab.Session(SPEC, DATA, books) as session, ThreadPoolExecutor(4) as pool:
        asked = list(pool.map(session.ask, np.repeat(SQL[:12], 3).tolist()))
        measured = sum(answer.source[0] == "measured" for answer in asked[::3])
        assert pool.submit(lambda: session.corrections_left).result() == 50 - measured
    assert all(answer.equals(asked[at - at % 3]) for at, answer in enumerate(asked))


def test_other_data_gets_a_session_of_its_own(tmp_path):
    books, total = tmp_path / "books", "SELECT COUNT(*) FROM data"
    hushtab.create_ledger(books, rho=0.04)
    with hushtab.Session(SPEC, DATA, books) as session:
        first = session.ask(total)
    with pytest.warns(hushtab.ConfidentialWarning, match="other data"):
        session = hushtab.Session(SPEC, DATA[:10_000], books)
    with session:
        assert session.ask(total)["count"][0] == pytest.approx(10_000, abs=1000)
    with hushtab.Session(SPEC, DATA[::-1], books) as session:
        assert session.ask(total).equals(first)
    assert len(hushtab.read_ledger(books)["charges"]) == 2


def test_a_session_stops_if_its_charge_has_another_owner(books):
    with hushtab.Session(SPEC, DATA, books) as session:
        with closing(sqlite3.connect(books, isolation_level=None)) as database:
            database.execute("UPDATE charges SET owner = 'another'")
        with pytest.raises(hushtab.LedgerError, match="no longer holds"):
            session.ask(SQL[0])


def test_when_corrections_run_out_it_says_so(books):
    with hushtab.Session(SPEC, DATA, books, corrections=1) as session:
        with pytest.warns(RuntimeWarning, match="run out"):
            sources = session.ask(SQL).source.tolist()
        assert session.corrections_left == 0
    assert set(sources[sources.index("measured") + 1 :]) == {"model alone"}


def test_an_earlier_release_saves_corrections(books):
    earlier = hushtab.release(spec_of(SIZES), DATA, "projection")
    with hushtab.Session(SPEC, DATA, books, start=earlier) as session:
        assert np.abs(session.ask(SQL)["count"] - TRUE).max() < 150


def test_a_wrong_question_records_nothing(books):
    with hushtab.Session(SPEC, DATA, books) as session:
        with pytest.raises(hushtab.SpecError, match="GROUP BY"):
            session.ask([*SQL, "SELECT c0, COUNT(*) FROM data GROUP BY c0"])
        assert session.corrections_left == 50


@pytest.mark.slow
def test_the_command_keeps_the_threshold_secret(tmp_path):
    (tmp_path / "d.csv").write_text("x\n" + "1\n2\n" * 50)
    (tmp_path / "s.toml").write_text(
        "privacy.rho = 1e-9\ncolumns.x.values = [1, 2]\n[[tables]]\nall = 1"
    )
    hushtab.create_ledger(tmp_path / "b", rho=1e-9)
    ask = ("ask", "s.toml", "d.csv", "--ledger", "b", "--json", "--questions", 10**9, "--sql")
    assert command(*ask, "SELECT COUNT(*) FROM data WHERE y = 1", cwd=tmp_path).returncode == 2
    assert hushtab.read_ledger(tmp_path / "b")["spent_rho"] == 0
    runs = [command(*ask, "SELECT COUNT(*) FROM data WHERE x = 1", cwd=tmp_path) for _ in "12"]
    assert runs[0].stdout == runs[1].stdout
    assert json.loads(runs[0].stdout)[0]["source"] == "model, checked"
    with closing(sqlite3.connect(tmp_path / "b")) as database:
        secret = json.loads(database.execute("SELECT state FROM sessions").fetchone()[0])["run"][1]
    shown = command("ledger", "show", "b", "--json", cwd=tmp_path).stdout
    assert f" {secret}" not in shown + runs[0].stdout + runs[0].stderr
