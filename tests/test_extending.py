"""A mechanism and a kind of estimate from outside the package need no change inside it."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from helpers import simulated, spec_of, true_counts
from replay import assert_replays

import hushtab
from hushtab.estimation.base import Estimate, Outcome
from hushtab.kernel.requests.tables import TableRequest
from hushtab.mechanisms import REGISTRY
from hushtab.mechanisms.common.interface import Mechanism

SIZES = [3, 2, 4]
SPEC = spec_of(SIZES, privacy={"rho": 1000})
DATA = simulated(SIZES, 500)


@dataclass
class Product(Estimate):
    """Takes the columns to be independent."""

    kind = "product of columns"
    columns: list

    def read(self, tables):
        total = self.columns[0].sum()
        shares = [counts / counts.sum() for counts in self.columns]
        parts = [[shares[c] for c in tables.axes_of(t)] for t in range(len(tables))]
        return np.concatenate([reduce(np.multiply.outer, part, total).ravel() for part in parts])

    def arrays(self):
        return {"counts": np.concatenate(self.columns)}

    @classmethod
    def restore(cls, spec, arrays):
        return cls(np.split(arrays["counts"], np.cumsum(spec.sizes)[:-1]))


class Independent(Mechanism):
    name = "independent"
    is_model = True

    def run(self, curator):
        layout = self.problem.layout_of(*([at] for at in range(len(self.problem.spec.sizes))))
        measured = curator.measure(TableRequest(layout, self.problem.budget, np.ones(len(layout))))
        counts = Product([layout.cut(measured.values, at) for at in range(len(layout))])
        return Outcome(self.name, counts, facts={self.name: {"columns": len(layout)}})

    @classmethod
    def explain(cls, facts):
        return [f"The {facts['columns']} columns were taken to be independent."]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(REGISTRY, Independent.name, Independent)


def test_it_is_planned_beside_the_others():
    plan = hushtab.plan(SPEC, "independent")
    assert plan.mechanism == "independent"
    assert "a model's own error" in plan.basis
    assert plan.compare().set_index("mechanism").basis["independent"] == "depends on the data"


def test_it_is_released_saved_loaded_queried_and_reported(tmp_path):
    hushtab.release(SPEC, DATA, "independent").save(tmp_path / "r")
    out = hushtab.load(tmp_path / "r")
    expected = np.outer(true_counts(SPEC, DATA, "c0"), true_counts(SPEC, DATA, "c2")) / len(DATA)
    assert out.mechanism == "independent"
    assert out.counts("c0", "c2") == pytest.approx(expected, abs=0.5)
    answer = out.query("SELECT c2, COUNT(*) FROM data WHERE c0 >= 1 GROUP BY c2")
    assert list(answer["count"]) == pytest.approx(expected[1:].sum(axis=0), abs=0.5)
    assert pd.crosstab(*out.synthesize()[["c0", "c2"]].T.values).sum().sum() == len(DATA)
    assert "3 columns were taken to be independent" in (tmp_path / "r/report.html").read_text()
    assert (tmp_path / "r/tables.xlsx").exists()


def test_it_passes_the_shared_privacy_test():
    assert_replays(SPEC, DATA, DATA[1:], "independent")
