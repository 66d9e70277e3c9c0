import html
import json
import re
import warnings
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import command, simulated, spec_of

import hushtab
from hushtab.kernel.noise.draws import Draws

DATA = simulated([3, 90], 20_000)
COLUMNS = {"c0": {"min": 0, "max": 2}, "age": {"from": "c1", "edges": [0, 18, 65, np.inf]}}
ABOUT = {"title": "Admissions <by> ward", "period": 2025, "owner": "Information Services"}
BUDGET = {"epsilon": 1, "delta": 1e-9}


def report_of(spec, folder, **keys):
    """Give the words of the first page, and of the rest."""
    hushtab.release(spec, DATA, **keys).save(folder)
    page = (folder / "report.html").read_text(encoding="utf-8").split("</style>")[1]
    texts = page.split("</section>", 1)
    return [" ".join(html.unescape(re.sub("<[^>]+>", " ", markup)).split()) for markup in texts]


def test_the_first_page_says_what_when_whose_and_what_was_spent(tmp_path):
    books = tmp_path / "books"
    hushtab.create_ledger(books, epsilon=3, delta=1e-9)
    hushtab.quantiles(
        spec_of(COLUMNS, privacy=BUDGET, about={"title": "Earlier"}), DATA, "age", ledger=books
    )
    spec = spec_of(COLUMNS, privacy=BUDGET, about=ABOUT, policy={"max_epsilon": 1})
    front, rest = report_of(spec, tmp_path / "out", ledger=books)
    ledger = hushtab.read_ledger(books)
    assert [(c["title"], c["epsilon"]) for c in ledger["charges"]] == [
        ("Earlier", 1),
        ("Admissions <by> ward, 2025", 1),
    ]
    twice = hushtab.plan(spec_of(COLUMNS, privacy={"rho": ledger["spent_rho"]}), "optimal").epsilon
    assert ledger["spent_epsilon"] == pytest.approx(twice)
    for words in (
        *map(str, ABOUT.values()),
        "Earlier",
        f"{twice:.3g} of the 3",
        "Pass",
        "Signature",
    ):
        assert words in front
    assert "Admissions <by> ward, 2025" in " ".join(
        command("ledger", "show", books, env={"COLUMNS": "300"}).stdout.split()
    )
    plain, appendix = (front + rest).split("Appendix")
    assert "Projected onto" in appendix
    assert not re.search(r"Projected onto|zCDP|RMSE|\brho\b|inf\)", plain)
    assert "65 and over" in plain
    hushtab.load(tmp_path / "out").save(tmp_path / "again")
    assert (tmp_path / "again/report.html").read_bytes() == (
        tmp_path / "out/report.html"
    ).read_bytes()


@pytest.mark.parametrize("limit", [0.001, 0.02, 0.9])
def test_the_policy_counts_every_figure_that_is_too_wide(limit, tmp_path):
    tables = [{"by": ["c0", "age"]}, {"by": ["c0"], "statistics": ["share(age >= 65)"]}]
    queries = [
        {"name": "The young", "sql": "SELECT c0, COUNT(*) FROM data WHERE age < 18 GROUP BY c0"}
    ]
    spec = spec_of(COLUMNS, tables, BUDGET, queries=queries, policy={"max_relative_margin": limit})
    front, rest = report_of(spec, tmp_path / "out")
    out = hushtab.load(tmp_path / "out")
    shares = out.estimates("share(age >= 65)", "c0").rename(columns={"estimate": "count"})
    figures = pd.concat([out.table("c0", "age"), shares, out.answers()])
    wide = ((figures.high - figures.low) / 2 > limit * figures["count"].abs()).sum()
    assert (
        f"Fail It is wider for {wide} of 15" if wide else "Pass That holds for each of 15"
    ) in front
    assert re.search("The young 3 [0-9,]+ ±", rest)


@pytest.mark.parametrize("privacy", [BUDGET, {"rho": 0.5}, {"delta": 1e-9}])
def test_a_spec_past_its_policy_is_refused_before_the_data_is_read(privacy, tmp_path):
    spec = spec_of(COLUMNS, [{"by": ["c0"], "margin": 12}], privacy, policy={"max_epsilon": 0.5})
    with pytest.raises(hushtab.SpecError, match="max_epsilon"):
        hushtab.release(spec, "no such file.csv")
    assert "would be refused" in hushtab.plan(spec)._repr_html_()
    if len(privacy) > 1:
        with pytest.raises(hushtab.SpecError, match="max_epsilon"):
            hushtab.Session(spec, "no such file.csv", tmp_path / "books")


def test_a_new_title_does_not_pay_for_a_new_session(tmp_path):
    hushtab.create_ledger(tmp_path / "books", **BUDGET)
    for title in ("Draft", "Final"):
        spec = spec_of(COLUMNS, privacy=BUDGET, about={"title": title})
        hushtab.Session(spec, DATA, tmp_path / "books", questions=2).close()
    assert len(hushtab.read_ledger(tmp_path / "books")["charges"]) == 1


def test_the_workbook_tells_a_level_named_total_from_the_total(tmp_path):
    columns = {"c0": {"values": [0, 1, 2], "labels": ["None", "Partial", "TOTAL"]}}
    hushtab.release(spec_of(columns), DATA).to_excel(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").worksheets[1]
    assert [cell.value for cell in sheet["A"][-2:]] == ["TOTAL", "Total (all levels)"]


@pytest.mark.parametrize("earlier", ["session", "interrupted release"])
@pytest.mark.parametrize("resume", [True, False])
def test_the_published_spending_is_whole_and_does_not_show_that_the_data_changed(
    earlier, resume, tmp_path
):
    def stop(*_):
        raise MemoryError

    spec, published = spec_of(COLUMNS, privacy=BUDGET), []
    for name, first in {"same": DATA, "changed": DATA[1:]}.items():
        hushtab.create_ledger(books := tmp_path / name, epsilon=5, delta=1e-9)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for data in (first, DATA) * (earlier == "session"):
                hushtab.Session(spec, data, books, questions=1, resume=resume).close()
            if earlier != "session":
                with mock.patch.object(Draws, "noisy", stop), pytest.raises(MemoryError):
                    hushtab.release(spec, first, ledger=books)
            hushtab.release(spec, DATA, ledger=books, resume=resume).save(tmp_path / f"{name}-out")
        books_shown = json.loads((tmp_path / f"{name}-out/release.json").read_text())["spending"]
        published.append(books_shown | {"entries": [x["title"] for x in books_shown["entries"]]})
        held = hushtab.read_ledger(books)
        assert books_shown["spent"] == held["spent_epsilon"]
        assert len(books_shown["entries"]) == len(held["charges"]) == books_shown["own"] + 1
        assert len(held["charges"]) == (earlier == "session") + (1 if resume else 2)
    assert published[0] == published[1]
