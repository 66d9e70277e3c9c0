import json

import numpy as np
import pandas as pd
import pytest
from helpers import command, spec_of
from replay import assert_replays

import hushtab
from hushtab.spec.model import with_routes

COLUMNS = {"sex": {"values": ["F", "M"]}, "gain": {"min": 0, "max": 1999}}
MEAN = "SELECT sex, AVG(gain) FROM data GROUP BY sex"
RNG = np.random.default_rng(0)
# Nearly every cell is empty, so projected tables put the mean several times too high.
DATA = pd.DataFrame(
    {"sex": RNG.choice(["F", "M"], 8000), "gain": RNG.choice([0, 400], 8000, p=[0.95, 0.05])}
)
TRUE = DATA.groupby("sex").gain.mean().to_numpy()


def spec_with(privacy=None, **release):
    """The mean is read from counts, as it would be among many that overlap."""
    queries = [{"sql": MEAN}]
    spec = spec_of(COLUMNS, [{"all": 1}], privacy or {"rho": 1}, queries=queries, release=release)
    return with_routes(spec, {})


@pytest.mark.parametrize(
    ("mechanism", "spec"),
    [
        *[(name, spec_with()) for name in ("auto", "projection", "adaptive", "mwem")],
        *[(name, spec_with(whole=True)) for name in ("auto", "projection", "adaptive")],
        ("mwem", spec_with({"epsilon": 3, "delta": 0})),
        ("auto", spec_with(rows=10)),
    ],
)
@pytest.mark.slow
@pytest.mark.long
def test_a_listed_mean_is_near_the_truth(mechanism, spec, tmp_path, seeded_noise):
    hushtab.release(spec, DATA, mechanism).save(tmp_path / "out")
    answers = hushtab.load(tmp_path / "out").answers()
    width = (answers.high - answers.low).to_numpy()
    assert (width < 16).all()
    assert (np.abs(answers["count"] - TRUE) < width).all()
    middle = (answers.low + answers.high).to_numpy() / 2
    assert answers["count"].to_numpy() == pytest.approx(middle, abs=0.01)


@pytest.mark.slow
def test_a_mean_that_is_not_listed_comes_from_the_unbiased_table(tmp_path):
    out = hushtab.release(spec_of(COLUMNS, privacy={"rho": 50}), DATA, "projection")
    cells = out.unbiased.counts("sex", "gain")
    expected = np.clip(cells @ np.arange(2000) / cells.sum(axis=1), 0, None)
    assert out.query(MEAN)["count"].to_numpy() == pytest.approx(expected)
    out.save(tmp_path / "out")
    sql = "SELECT COUNT(*) FROM data WHERE gain > 1000"
    printed = command("query", tmp_path / "out", sql, "--unbiased", "--json").stdout
    assert json.loads(printed)[0]["count"] == pytest.approx(cells[:, 1001:].sum())


@pytest.mark.slow
def test_a_sum_that_nothing_unbiased_holds_is_refused_or_flagged():
    spec = spec_of(COLUMNS, [{"all": 1}], queries=[{"sql": "SELECT COUNT(*) FROM data"}])
    with pytest.raises(hushtab.SpecError, match="not implied"):
        hushtab.release(spec, DATA, "projection").query(MEAN)
    with pytest.warns(RuntimeWarning, match="was not measured"):
        hushtab.release(spec, DATA, "mwem").query(MEAN)


@pytest.mark.parametrize("mechanism", ["adaptive", "mwem"])
@pytest.mark.slow
def test_sums_replay_on_a_neighbour(mechanism):
    neighbour = pd.concat([DATA, pd.DataFrame({"sex": ["F"], "gain": [1999]})])
    assert_replays(spec_with(), DATA, neighbour, mechanism)
