import os
import pty
import subprocess
import sys

import pytest
from helpers import command, spec_of

import hushtab
from hushtab.cli.prompt import completions

SPEC = """privacy.rho = 0.5
columns.region.values = ["North", "North East", "O'Hare"]
columns."hours a week" = { min = 0, max = 20 }
[[tables]]
all = 1
"""


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("SELECT reg", ["region"]),
        ('SELECT AVG("ho', ['"hours a week"']),
        ("WHERE region = 'north ", ["'North East'"]),
        ("WHERE REGION in ('North', o", ["'O''Hare'"]),
        ('WHERE "hours a week" >= 2', ["2", "20"]),
        ("WHERE region = 'North' gro", ["GROUP BY"]),
    ],
)
def test_completion(typed, found):
    columns = {"region": {"values": ["North", "North East", "O'Hare"]}}
    spec = spec_of(columns | {"hours a week": {"min": 0, "max": 20}})
    assert completions(spec._checked, typed)[1] == found


@pytest.mark.slow
def test_the_prompt_completes_remembers_and_charges_nothing_for_a_wrong_question(tmp_path):
    (tmp_path / "s.toml").write_text(SPEC)
    (tmp_path / "d.csv").write_text("region,hours a week\n" + "North,3\n" * 500)
    hushtab.create_ledger(tmp_path / "b", rho=0.5)

    def talk(*lines):
        ours, theirs = pty.openpty()
        arguments = ["ask", "s.toml", "d.csv", "--ledger", "b", "--questions", "2"]
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        plain = os.environ | {"TERM": "dumb"}
        with subprocess.Popen(
            [sys.executable, "-m", "hushtab", *arguments], cwd=tmp_path, env=plain, **ends
        ) as process:
            os.close(theirs)
            shown = b""
            for count, line in enumerate([*lines, "quit"], 1):
                while shown.count(b"\nhushtab") < count or not shown.endswith(b"> "):
                    shown += os.read(ours, 4096)
                os.write(ours, line.encode() + b"\n")
        os.close(ours)
        assert process.returncode == 0
        return shown.decode()

    assert "Nothing was spent" in talk("SELECT COUNT(*) FROM data WHERE nope = 1")
    assert hushtab.read_ledger(tmp_path / "b")["spent_rho"] == 0
    shown = talk("SELECT COUNT(*) FROM data WHERE region = 'North'")
    assert "measured" in shown
    assert "55% of budget, 1 measurement left" in shown
    assert "region" in (tmp_path / "b.history").read_text()


def test_plan_forecasts_a_session(tmp_path):
    (tmp_path / "s.toml").write_text(SPEC)
    shown = command("plan", "s.toml", "--questions", 10**5, "--rows", 9000, cwd=tmp_path).stdout
    assert "a model answers" in shown
    assert f"{(10**5 / 0.9 / 0.998) ** 0.5:.0f}" in shown
