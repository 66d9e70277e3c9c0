from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array

from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.kernel.ledger import digests
from hushtab.kernel.ledger.digests import digest
from hushtab.kernel.requests.distances import DistanceRequest, Guess, Selection
from hushtab.kernel.requests.linear import Linear, LinearRequest, QuantileRequest, WorstAnswer
from hushtab.kernel.requests.tables import TableRequest

LAYOUT = Layout(
    (Axis(0, 2), Axis(1, 2, np.array([0, 1, 1]), 0, np.array([0, 1]))), padded([[0, 1]])
)
GUESS = Guess(LAYOUT, np.arange(4.0))
LINEAR = Linear(LAYOUT, csr_array(np.eye(4, dtype=np.int64)))
COST = Budget(Fraction(1, 3))


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        (TableRequest(LAYOUT, COST, np.ones(1), True), "18d6749bcc3f9161"),
        (DistanceRequest(GUESS, COST), "b5a07e5cdd6d9849"),
        (Selection(GUESS, np.ones(1), np.ones(1, np.int64), COST), "1ca251335f83ac87"),
        (LinearRequest(LINEAR, COST), "a279408d8a1684ec"),
        (WorstAnswer(LINEAR, np.arange(4.0), COST), "87c8512c0372ecdc"),
        (QuantileRequest(LAYOUT, 2, Fraction(1, 2), COST), "22845fc6a4aa837f"),
    ],
)
def test_digests_are_those_in_ledgers_of_format_1(asked, stored):
    assert digest(asked)[:16] == stored


def test_a_tagged_class_can_be_renamed_and_extended(monkeypatch):
    @dataclass
    class Renamed:
        estimate: Guess
        rho: Budget
        later: int | None = None

    with pytest.raises(TypeError, match="Renamed has no tag"):
        digest(Renamed(GUESS, COST))
    monkeypatch.setitem(digests.TAGS, Renamed, ("DistanceQuery", ("estimate", "rho.amount")))
    assert digest(Renamed(GUESS, COST)) == digest(DistanceRequest(GUESS, COST))
    assert digest(Renamed(GUESS, COST, 0)) != digest(DistanceRequest(GUESS, COST))
