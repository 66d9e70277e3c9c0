"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import tomllib

import pandas as pd
import pytest
from helpers import ROOT, command, shared, simulated, spec_of
from interface import commands, public_names

import hushtab

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.fixture
def with_public_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = blocks(ROOT / "docs/geography.md", "csv")
    for name, text in zip(("areas.csv", "counties.csv"), texts, strict=True):
        (tmp_path / name).write_text(text)


def test_the_guide_to_small_areas_runs(with_public_files, tmp_path):
    page = ROOT / "docs/geography.md"
    (tmp_path / "spec.toml").write_text(blocks(page, "toml")[0])
    (tmp_path / "people.csv").write_text(
        "block,age\n" + "1001,9\n1002,40\n1003,70\n2001,40\n" * 300
    )
    names = {}
    exec(blocks(page, "python")[0], names)
    assert names["out"].counts("county").tolist() == [900, 300]


@pytest.mark.parametrize("text", [t for p in PAGES for t in blocks(p, "toml") if "[privacy]" in t])
def test_specs_can_be_planned(text, with_public_files):
    assert hushtab.plan(hushtab.Spec.from_dict(tomllib.loads(text))).rho > 0


@pytest.mark.slow
def test_the_guide_to_synthetic_rows_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/synthetic.md"
    (tmp_path / "spec.toml").write_text(blocks(page, "toml")[0])
    rows = simulated([2, 70, 10, 2, 900], 5000)
    people = {"sex": rows.c0 + 1, "age": rows.c1 + 25, "years_worked": rows.c2, "income": rows.c4}
    people |= {"insured": rows.c3.map({0: "No", 1: "Yes"}), "joined": "3 May 2023"}
    pd.DataFrame(people).to_csv("people.csv", index=False)
    exec(blocks(page, "python")[0], {})
    assert "sex[T.Female]" in capsys.readouterr().out


def test_the_sql_examples_are_understood():
    columns = {name: {"min": 0, "max": 99} for name in ("age", "hours")}
    columns |= {"sex": {"values": ["Male"]}, "region": {"values": ["North", "East"]}}
    queries = [{"sql": sql} for sql in blocks(ROOT / "docs/queries.md", "sql")[0].splitlines()]
    assert hushtab.plan(spec_of(columns, queries=queries), "gaussian").rmse > 0


def test_the_readme_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.toml").write_text(blocks(PAGES[0], "toml")[0])
    (tmp_path / "people.csv").write_text("sex,age,income\nFemale,30,100\n")
    exec(blocks(PAGES[0], "python")[0], {})
    assert "Not stated" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    public = [line.split("(")[0].split(".")[-1] for line in public_names()]
    assert not [name for name in public if not re.search(rf"[`.]{name}\b", text)]
    assert not [name for name, _ in commands() if f"`hushtab {name}" not in text]


def test_every_command_has_an_example_that_parses():
    for name, own in commands():
        (example,) = re.findall(r"Example: hushtab (.*)", own.help)
        assert example.startswith(name)
        if not hasattr(own, "commands"):
            own.make_context(name, shlex.split(example.removeprefix(name)))


@pytest.mark.slow
def test_the_tutorial_runs_from_the_raw_adult_file(tmp_path):
    page = ROOT / "docs/tutorial.md"
    shutil.copy(shared("data/adult/adult.data"), tmp_path)
    (tmp_path / "spec.toml").write_text(blocks(page, "toml")[0])
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("hushtab "):
            done = command(*shlex.split(line, comments=True)[1:], cwd=tmp_path)
            assert done.returncode == 0, done.stderr
    out, rows = hushtab.load(tmp_path / "release"), pd.read_csv(tmp_path / "synthetic.csv")
    assert abs(len(rows) - 32_561) < 500  # over ten standard errors
    assert rows.sex.value_counts(sort=False).sort_index().tolist() == out.counts("sex").tolist()
    assert (tmp_path / "review/review.html").exists()


@pytest.mark.parametrize(
    "text",
    blocks(ROOT / "docs/audits.md", "python") + blocks(ROOT / "docs/model-audits.md", "python")[:1],
)
@pytest.mark.slow
def test_the_audit_examples_run(text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(text, {})
    assert "CONFIDENTIAL" in capsys.readouterr().out
