"""Databases read as their frames do. PostgreSQL is a real server, started on loopback."""

import getpass
import glob
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import traceback
from contextlib import closing
from pathlib import Path

import duckdb
import pg8000.native
import pytest
from helpers import command, hospital, hospital_spec, spec_of

import hushtab
from hushtab.readers.formats import databases

pytestmark = pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")

DATA = hospital(300)
SPEC = hospital_spec([{"all": 2}], max_rows=50, discover=True)
PASSWORD = "tr0ub4dor/&3"
ODD_NAME = 'a "b"; DROP TABLE visits; --.:x %s'
SERVED = [
    pytest.param(kind, marks=pytest.mark.postgres) for kind in ("postgresql", "postgresql+pg8000")
]


@pytest.fixture(scope="module")
def port():
    """Start a server of our own. It refuses to run as root."""
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))]
    programs = Path(next(filter(None, found))).resolve().parent
    user = {"user": "postgres"} if getpass.getuser() == "root" else {}
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        free = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, **user)

        def run(program, *arguments):
            quiet = {"stdout": subprocess.DEVNULL, "cwd": folder, "check": True}
            subprocess.run([programs / program, "-D", "data", *arguments], **quiet, **user)

        run("initdb", "-U", "me", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N")
        run("pg_ctl", "-o", f"-p {free} -h 127.0.0.1 -k '' -F", "-l", "log", "-w", "start")
        yield free
        run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "duckdb", *SERVED])
def database(request, tmp_path):
    """Give a database with the simulated tables, and a function that runs SQL on it."""
    if request.param in ("sqlite", "duckdb"):
        target = str(tmp_path / f"d.{request.param}")

        def run(sql):
            if request.param == "duckdb":
                with duckdb.connect(target) as connection:
                    connection.execute(sql)
            else:
                with closing(sqlite3.connect(target, timeout=0)) as connection:
                    connection.executescript(f"PRAGMA journal_mode = WAL; {sql}")
    else:
        port = request.getfixturevalue("port")
        target = f"{request.param}://me:tr0ub4dor%2F%263@127.0.0.1:{port}/postgres"

        def run(sql):
            with pg8000.native.Connection("me", "127.0.0.1", "postgres", port, PASSWORD) as own:
                own.run(sql)

        run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    run('CREATE TABLE "Patients" (id BIGINT, "Sex" TEXT, age INTEGER)')
    run("CREATE TABLE visits (id TEXT, ward TEXT, code TEXT, days NUMERIC(6, 2))")
    for name, frame in zip(('"Patients"', "visits"), DATA.values(), strict=True):
        rows = ", ".join(str(tuple(row)) for row in frame.to_numpy().tolist())
        run(f"INSERT INTO {name} VALUES {rows}")
    return target, run


def wards(**options):
    return spec_of({"ward": {"values": [*"ABC"], "other": "?"}}, input=options)


def test_each_entity_is_the_table_of_its_name(database):
    assert hushtab.check(SPEC, database[0]) == hushtab.check(SPEC, DATA)
    tables = [{"by": [], "statistics": ["sum(days)"]}]
    out = hushtab.release(hospital_spec(tables, {"rho": 1e9}, 50), database[0])
    assert out.estimates("sum(days)").estimate[0] == pytest.approx(DATA["visits"].days.sum(), abs=1)


def test_a_table_or_sql_and_names_that_stay_names(database):
    target, run = database
    quoted = '"' + ODD_NAME.replace('"', '""') + '"'
    run(f"CREATE TABLE {quoted} AS SELECT ward AS {quoted} FROM visits")
    spec = spec_of({"ward": {"from": ODD_NAME, "values": [*"ABC"]}}, input={"table": ODD_NAME})
    assert hushtab.check(spec, target)["rows"] == len(DATA["visits"])
    sql = "SELECT * FROM visits WHERE ward LIKE 'A%' AND code <> ':x' -- note\n;"
    assert hushtab.check(wards(sql=sql), target)["rows"] == (DATA["visits"].ward == "A").sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'Give table = "..."'),
        ({"table": "visit"}, 'Did you mean "visits"'),
        ({"table": "patients"}, 'no column "ward"'),
        ({"sql": "DELETE FROM visits RETURNING ward"}, "Cannot read"),
        (
            {"sql": "SELECT 1) a; COMMIT; DELETE FROM visits; SELECT * FROM (SELECT * FROM visits"},
            "Cannot read",
        ),
    ],
)
def test_a_wrong_source_is_named_and_changes_nothing(database, options, message):
    with pytest.raises(hushtab.DataError, match=message):
        hushtab.check(wards(**options), database[0])
    assert hushtab.check(wards(table="visits"), database[0])["rows"] == len(DATA["visits"])


def test_all_tables_come_from_one_snapshot(database, monkeypatch):
    target, run = database
    read = databases.Database.read

    def reading(self, fields, options):
        if options.table == "visits" and target.endswith("duckdb"):
            with pytest.raises(duckdb.Error):  # its file cannot be written while it is read
                run("DELETE FROM visits")
        elif options.table == "visits":
            run("DELETE FROM visits")
        return read(self, fields, options)

    monkeypatch.setattr(databases.Database, "read", reading)
    assert hushtab.check(SPEC, target)["rows"] == len(DATA["visits"])


def test_one_odd_cell_changes_no_other(database):
    target, run = database
    odd = ["x'ff'", "1e999", "'text'"] if target.endswith("sqlite") else ["'infinity'"]
    run("CREATE TABLE days (day DATE)")
    run(f"INSERT INTO days VALUES {', '.join(f'({v})' for v in [*odd, *[repr('2024-03-01')] * 9])}")
    spec = spec_of({"day": {"dates": "year", "min": 2024, "max": 2024}}, input={"table": "days"})
    assert hushtab.check(spec, target)["rows"] == 9


@pytest.mark.parametrize("database", SERVED, indirect=True)
def test_a_failure_names_its_cause_spends_nothing_and_hides_the_password(database, tmp_path):
    target, _ = database
    books = tmp_path / "books"
    hushtab.create_ledger(books, rho=1)
    dropping = (
        "SELECT CASE WHEN n < 300000 THEN 'A' ELSE pg_terminate_backend(pg_backend_pid())::text "
        "END AS ward FROM generate_series(1, 400000) n"
    )
    for url, options, message in [
        (target.replace("%263", "%264"), {"table": "visits"}, "password authentication failed"),
        (target.replace("%2F", "%zz"), {"table": "visits"}, "Cannot connect"),
        (target, {"sql": dropping}, "Cannot finish reading"),
    ]:
        with pytest.raises(hushtab.DataError, match=message) as raised:
            hushtab.release(wards(**options), url, ledger=books)
        assert "tr0ub4dor" not in "".join(traceback.format_exception(raised.value))
    assert hushtab.read_ledger(books)["charges"] == []
    (tmp_path / "s.toml").write_text(
        "[privacy]\nrho = 1\n[columns]\nward = { values = ['A'] }\n"
        "[input]\ntable = 'visits'\n[[tables]]\nall = 1"
    )
    runs = [("check",), ("release", "--out", "out", "--ledger", "books")]
    printed = [command(name, "s.toml", target, *rest, cwd=tmp_path) for name, *rest in runs]
    assert [done.returncode for done in printed] == [0, 0]
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "tr0ub4dor" not in str(written) + "".join(done.stdout + done.stderr for done in printed)


def test_a_missing_file_is_not_made(tmp_path):
    for target in (tmp_path / "none.sqlite", f"sqlite:///{tmp_path}/none.db"):
        with pytest.raises(hushtab.DataError, match="Check the path"):
            hushtab.check(wards(table="t"), target)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "typed",
    [
        "visits=postgresql://me:tr0ub4dor@localhost/db",
        "visits=postgresql://me:tr0ub4dor@localhost/x.db",
        "postgresql:/me:tr0ub4dor@localhost/db?sslmode=off",
        "host=localhost password=tr0ub4dor",
        "me:tr0ub4dor@localhost/db",
        "sqlite://me:tr0ub4dor@/data.db",
    ],
)
def test_a_mistyped_url_is_not_shown(typed):
    with pytest.raises(hushtab.DataError, match="may hold a password") as raised:
        hushtab.check(wards(table="visits"), typed)
    assert "tr0ub4dor" not in "".join(traceback.format_exception(raised.value))
