import json
import re

import pytest
from helpers import command, shared

import hushtab

SPEC = """
[privacy]
epsilon = 1.0
delta = 1e-9
[columns]
sex = { values = ["F", "M"] }
income = { edges = [0, 1000, inf] }
[[tables]]
all = 2
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    (tmp_path / "d.csv").write_text("sex,income\nF,9876543\nM,5\nsecret-value,7\n")
    return tmp_path


@pytest.mark.slow
def test_demo_runs_twice(tmp_path):
    """The second time as on a base install, where OR-Tools cannot be imported."""
    first = command("demo", cwd=tmp_path).stdout
    exact, private = (int(share) for share in re.findall(r"Records rebuilt +([0-9]+)%", first))
    assert exact > 90 > 30 > private
    (tmp_path / "ortools.py").write_text("raise ImportError")
    assert command("demo", cwd=tmp_path).stdout.count("needs the extra `audit`") == 2
    for name in ("hushtab-demo", "hushtab-demo-2"):
        assert len(hushtab.load(tmp_path / name).tables) == 5


def test_plan_json(folder):
    document = json.loads(command("plan", "spec.toml", "--json", cwd=folder).stdout)
    plan = hushtab.plan(hushtab.Spec.load(folder / "spec.toml"))
    for key in ("mechanism", "rho", "rmse", "floor_rmse"):
        assert document[key] == getattr(plan, key)


@pytest.mark.slow
def test_confidential_facts_reach_only_standard_error(folder):
    done = command("release", "spec.toml", "d.csv", "--out", "r", cwd=folder)
    assert done.returncode == 0
    assert "CONFIDENTIAL" in done.stderr
    assert "secret-value" in done.stderr
    published = done.stdout.encode() + b"".join(p.read_bytes() for p in folder.glob("r/**/*.*"))
    assert not [word for word in (b"secret-value", b"9876543", b"d.csv") if word in published]


@pytest.mark.parametrize(
    ("file", "content", "arguments", "message"),
    [
        ("spec.toml", SPEC.replace("epsilon", "epsilom"), [], 'Did you mean "epsilon"'),
        ("spec.toml", SPEC.replace("1.0", "0"), [], "epsilon is 0"),
        ("d.csv", "sex,incom\nF,1\n", [], 'no column "income"'),
        ("d.csv", 'sex,income\nF,1\n"F,1\nM,2\n', ["--strict"], "line 3"),
        ("d.csv", "PAR1 cut short", [], "cannot be read as Parquet"),
        ("d.csv", "", [], "is empty"),
        ("r", "mine", [], "already exists"),
        (None, None, ["absent.csv"], "no such file"),
        (None, None, ["./d.csv"], "given twice"),
        (None, None, ["--mechanism", "optimall"], 'Did you mean "optimal"'),
        (None, None, ["--strict"], "strict mode"),
        (None, None, ["--seed", "1"], "--seed"),
    ],
)
@pytest.mark.slow
def test_bad_input_exits_2_and_leaves_nothing(folder, file, content, arguments, message):
    if file:
        (folder / file).write_text(content)
    before = set(folder.rglob("*"))
    done = command("release", "spec.toml", "d.csv", "--out", "r", *arguments, cwd=folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert "Drawing noise" not in done.stderr
    assert set(folder.rglob("*")) == before


@pytest.mark.slow
def test_the_main_job_on_acs(tmp_path):
    data = shared("data/acs/national2019.csv")
    done = command("release", shared("specs/acs-office.toml"), data, "--out", tmp_path / "r")
    assert done.returncode == 0
    assert len(list(tmp_path.glob("r/tables/*.csv"))) == 30
    assert hushtab.load(tmp_path / "r").counts() == pytest.approx(27253, abs=400)
