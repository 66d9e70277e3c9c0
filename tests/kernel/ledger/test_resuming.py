"""One charge gives one release, of the right data, whatever fails on the way."""

import os
import pickle
import sqlite3
import sys
from contextlib import ExitStack, closing, suppress

import pytest
from helpers import before_writing, simulated, spec_of

import hushtab
from hushtab.api import releasing
from hushtab.cli.main import main
from hushtab.cli.release_command import release_to_folder
from hushtab.kernel.ledger.journal import Journal
from hushtab.kernel.ledger.store import Ledger
from hushtab.kernel.noise.draws import Draws

DATA = simulated([4, 3], 300)
SPEC = spec_of([4, 3], privacy={"rho": 0.5})
FAILURES = [MemoryError, KeyboardInterrupt, OSError(28, "No space left on device")]
pytestmark = pytest.mark.filterwarnings("ignore:Resuming")


@pytest.fixture
def books(tmp_path):
    hushtab.create_ledger(tmp_path / "books", rho=1)
    return tmp_path / "books"


def statuses(books):
    return [charge["status"] for charge in hushtab.read_ledger(books)["charges"]]


def answers_in(books):
    with closing(sqlite3.connect(books)) as database:
        return database.execute("SELECT COUNT(*) FROM answers").fetchone()[0]


def counts(out):
    return out.counts("c0", "c1").tolist()


def released(books, data=DATA, resume=None):
    return hushtab.release(SPEC, data, "gaussian", books, resume=resume)


def interrupted(books):
    with (
        suppress(KeyboardInterrupt),
        releasing.released(SPEC, releasing.Access(DATA, books), "gaussian") as contents,
    ):
        raise KeyboardInterrupt
    return hushtab.Release(contents)


def failing(failure):
    def fail(*_):
        raise failure() if isinstance(failure, type) else type(failure)(*failure.args)

    return fail


def test_only_the_same_data_resumes(books):
    first = interrupted(books)
    before = books.read_bytes()
    with pytest.raises(hushtab.LedgerError, match=r"nothing spent.*other data.*--no-resume"):
        released(books, DATA[1:])
    assert books.read_bytes() == before
    other = released(books, simulated([4, 3], 3000), resume=False)
    assert other.counts() == pytest.approx(3000, abs=100)
    assert statuses(books) == ["unfinished", "done"]
    with pytest.raises(hushtab.BudgetError):
        released(books, resume=False)
    assert counts(released(books, DATA[::-1])) == counts(first)
    assert statuses(books) == ["done", "done"]


def test_each_ledger_has_its_own_key(books, tmp_path):
    hushtab.create_ledger(tmp_path / "other", rho=1)
    with closing(Ledger(books)) as one, closing(Ledger(tmp_path / "other")) as other:
        assert one.fingerprint(1) != other.fingerprint(1)


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be deleted")
@pytest.mark.parametrize("first_has_drawn", [True, False])
def test_deleting_the_lock_file_never_gives_two_releases(books, first_has_drawn):
    prepared = releasing.checked_release(SPEC, "gaussian")
    run = (releasing.Job(SPEC, prepared.recipe, "release"), releasing.Access(DATA, books))

    def drawn(paid):
        return counts(hushtab.Release(releasing._run(prepared, paid)))

    with ExitStack() as later:
        with releasing.open_curator(*run) as first:
            early = drawn(first) if first_has_drawn else None
            books.with_name("books.lock-1").unlink()
            second = later.enter_context(releasing.open_curator(*run))
            if not first_has_drawn:
                with pytest.raises(hushtab.LedgerError, match="taken over"):
                    drawn(first)
        assert statuses(books) == ["unfinished"]
        late = drawn(second)
    assert early == late or not first_has_drawn
    assert statuses(books) == ["done"]
    assert list(books.parent.iterdir()) == [books]


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be deleted")
def test_noise_drawn_while_a_rival_took_over_is_never_shown(books, monkeypatch):
    noisy = Draws.noisy

    def overtaken(*arguments):
        monkeypatch.undo()
        books.with_name("books.lock-1").unlink()
        released(books).save(books.with_name("out"))
        return noisy(*arguments)

    monkeypatch.setattr(Draws, "noisy", overtaken)
    with pytest.raises(hushtab.LedgerError, match=r"taken over.*would spend again\.$"):
        released(books)
    assert (statuses(books), answers_in(books)) == (["done"], 0)


def test_a_run_that_asks_other_questions_leaves_the_answers(books):
    def store_requests_as(expression):
        with closing(sqlite3.connect(books, isolation_level=None)) as database:
            database.execute(f"UPDATE answers SET request = {expression}")

    first = interrupted(books)
    store_requests_as("'x' || request")
    with pytest.raises(hushtab.LedgerError, match="finish it where it began"):
        released(books)
    store_requests_as("substr(request, 2)")
    assert counts(released(books)) == counts(first)


def test_two_calls_are_two_charges_and_answers_are_kept_until_saved(books, tmp_path):
    saved, discarded = released(books), released(books)
    assert counts(saved) != counts(discarded)
    assert (statuses(books), answers_in(books)) == (["done", "done"], 2)
    assert b"books" not in pickle.dumps(saved)
    saved.save(tmp_path / "out")
    assert answers_in(books) == 1
    first = counts(discarded)
    del discarded
    with pytest.raises(hushtab.BudgetError, match="never saved: resume=True"):
        released(books)
    assert counts(released(books, resume=True)) == first
    with pytest.raises(hushtab.HushtabError, match=r"call save\(\) on it again\.$"):
        saved.save(tmp_path / "out")
    assert statuses(books) == ["done", "done"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["books", "out"]


@pytest.mark.parametrize("by_saving", [True, False])
def test_saving_to_a_taken_name_loses_nothing(books, tmp_path, by_saving):
    out = released(books)
    first = counts(out)
    with pytest.raises(hushtab.HushtabError, match=r"already exists.*save\(\).*run it again"):
        out.save(books)
    if not by_saving:
        del out
        out = released(books)
    out.save(tmp_path / "out")
    assert counts(hushtab.load(tmp_path / "out")) == first
    assert (statuses(books), answers_in(books)) == (["done"], 0)


def test_a_release_is_saved_though_its_ledger_has_gone(books, tmp_path):
    out = released(books)
    books.unlink()
    out.save(tmp_path / "out")
    assert counts(hushtab.load(tmp_path / "out")) == counts(out)


@pytest.mark.parametrize("failure", FAILURES, ids=repr)
@pytest.mark.parametrize("where", ["measuring", "saving"])
def test_python_says_how_to_get_the_release(books, tmp_path, monkeypatch, failure, where):
    once, fail = Journal.once, failing(failure)
    with monkeypatch.context() as patch:
        if where == "measuring":
            patch.setattr(Journal, "once", lambda *call: fail(once(*call)))
        else:
            before_writing(patch, "report.html", fail)
        with pytest.raises(BaseException, match="at no further cost, run it again"):
            released(books).save(tmp_path / "out")
    with pytest.warns(RuntimeWarning, match="Resuming"):
        released(books).save(tmp_path / "out")
    assert statuses(books) == ["done"]


@pytest.mark.parametrize("failure", FAILURES, ids=repr)
@pytest.mark.parametrize("ledger", [[], ["--ledger", "books"]], ids=len)
@pytest.mark.slow
def test_the_command_says_how_to_get_the_release(books, monkeypatch, capsys, failure, ledger):
    def status():
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    monkeypatch.chdir(books.parent)
    books.with_name("d.csv").write_text("x\n1\n")
    books.with_name("s.toml").write_text(
        "privacy.rho = 1\ncolumns.x.values = [1]\n[[tables]]\nall = 1"
    )
    monkeypatch.setattr(sys, "argv", ["", "release", "s.toml", "d.csv", "--out", "r", *ledger])
    monkeypatch.setattr("warnings.showwarning", print)  # so that the command's own is undone
    with monkeypatch.context() as patch:
        before_writing(patch, "report.html", failing(failure))
        assert status()
    shown = capsys.readouterr().err
    assert shown.count("run it again") == 1
    assert ("The ledger keeps" if ledger else "With no ledger") in shown
    assert "fewer cells" not in shown
    assert not status()
    assert hushtab.load("r").rho == 1
    assert statuses(books) == (["done"] if ledger else [])


@pytest.mark.skipif(os.name == "nt", reason="folders cannot be synced")
def test_all_is_synced_before_the_answers_are_dropped(books, tmp_path, monkeypatch):
    synced = set()

    def sync(descriptor):
        assert answers_in(books)
        synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", sync)
    release_to_folder(SPEC, DATA, tmp_path / "new/out", "gaussian", ledger=books)
    assert synced == {
        path.stat().st_ino for path in [tmp_path, *tmp_path.rglob("*")] if path != books
    }
    assert not answers_in(books)


def test_statistics_resume_only_on_the_same_amounts(books):
    tables = [{"by": ["c0"], "statistics": ["mean(x)", "median(x)"]}]
    spec = spec_of([4], tables, {"rho": 0.5}, measures={"x": {"min": 0, "max": 1e4}})
    data = DATA.assign(x=DATA.c1 * 10.5)
    with (
        suppress(KeyboardInterrupt),
        releasing.released(spec, releasing.Access(data, books), None) as contents,
    ):
        raise KeyboardInterrupt
    with pytest.raises(hushtab.LedgerError, match="other data"):
        hushtab.release(spec, data.assign(x=data.x + 0.01), ledger=books)
    resumed = hushtab.release(spec, data, ledger=books)
    for statistic in tables[0]["statistics"]:
        first = hushtab.Release(contents).estimates(statistic, "c0")
        assert resumed.estimates(statistic, "c0").equals(first)
    assert statuses(books) == ["done"]
