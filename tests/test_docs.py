"""The manual's examples run, and its links lead somewhere."""

import re
import tomllib

import pytest
from support import ROOT, spec_of

import hushtab

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize("text", [t for p in PAGES for t in blocks(p, "toml") if "[privacy]" in t])
def test_specs_can_be_planned(text):
    assert hushtab.plan(hushtab.Spec.from_dict(tomllib.loads(text))).rho > 0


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
    members = [
        n for c in (hushtab.Spec, hushtab.Plan, hushtab.Release, hushtab.Session) for n in dir(c)
    ]
    public = [name for name in [*hushtab.__all__, *members] if not name.startswith("_")]
    assert not [name for name in public if not re.search(rf"[`.]{name}\b", text)]
