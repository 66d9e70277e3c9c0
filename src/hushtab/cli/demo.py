"""`hushtab demo`: a plan and a release, on a simulated population."""

import tomllib
from importlib.resources import files
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from hushtab.cli import output, plan_summary
from hushtab.cli.releasing import release_to_folder
from hushtab.planning.plan import plan
from hushtab.releases.release import Release
from hushtab.spec.model import Spec

_PEOPLE = 50_000


def population(people: int) -> pa.Table:
    """Simulated people. The seed fixes who they are; it has no bearing on the privacy noise."""
    rng = np.random.default_rng(2026)
    region = rng.choice(4, people, p=[0.34, 0.28, 0.23, 0.15])
    age = np.floor(rng.beta(1.25 + 0.08 * region, 1.8) * 96)
    employed = rng.random(people) < np.interp(age, [15, 25, 55, 72], [0, 0.82, 0.8, 0])
    seeking = ~employed & (age >= 18) & (age < 65) & (rng.random(people) < 0.25)
    income = rng.lognormal(np.where(employed, 10.5, 9.3) - 0.06 * region, 0.55) * (age >= 16)
    return pa.table(
        {
            "region": np.array(["North", "East", "South", "West"])[region],
            "sex": np.where(rng.random(people) < 0.49 + age / 1500, "Female", "Male"),
            "age": age,
            "work": np.select(
                [employed, seeking], ["Employed", "Unemployed"], "Not in the labour force"
            ),
            "income": np.where(rng.random(people) < 0.04, np.nan, income.round()),
        }
    )


def run_demo(out: Path | None) -> None:
    if out is None:
        names = (Path("hushtab-demo" if n == 1 else f"hushtab-demo-{n}") for n in count(1))
        out = next(name for name in names if not name.exists())
    text = files("hushtab.cli").joinpath("demo.toml").read_text(encoding="utf-8")
    spec, people = Spec.from_dict(tomllib.loads(text)), population(_PEOPLE)
    output.say(f"1. The spec\n\n{text}\n2. The plan, made without any data\n")
    plan_summary.show_briefly(plan(spec, rows=_PEOPLE))
    output.say(f"\n3. The release, from {_PEOPLE:,} simulated people\n")
    released = Release(release_to_folder(spec, people, out))
    output.say("\n4. One of its tables, beside the truth that a real release would hide\n")
    region, work = people["region"].to_numpy(), people["work"].to_numpy()
    output.grid(
        ["region", "work", "count", "95% interval", "true"],
        (
            [
                cell.region,
                cell.work,
                f"{cell.count:,.0f}",
                f"{cell.low:,.0f} to {cell.high:,.0f}",
                f"{np.sum((region == cell.region) & (work == cell.work)):,}",
            ]
            for cell in released.table("region", "work").itertuples()
        ),
        text_columns=2,
    )
