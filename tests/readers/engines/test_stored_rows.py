"""Stored rows never change, so they count alike in memory and on disk."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from helpers import spec_of
from replay import on_disk

import hushtab
from hushtab.audit.readers.people import People
from hushtab.readers.coding.coded import Coded
from hushtab.readers.engines.registry import opened
from hushtab.spec.model import checked_spec_of


@pytest.mark.parametrize("protocol", [None, 4, 5])
def test_rows_cannot_be_written_to(protocol):
    rows = Coded(np.zeros((1, 3), np.uint8), np.zeros((1, 3)), units=np.arange(3))
    rows = pickle.loads(pickle.dumps(rows, protocol)) if protocol else rows.take(np.arange(2))
    for array in (rows.codes, rows.amounts, rows.units):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.filterwarnings("ignore::hushtab.ConfidentialWarning")
@pytest.mark.parametrize("holding", [nullcontext, on_disk])
def test_rows_with_blanks_stay_out_once_bands_are_found(holding):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"owns": rng.choice(["no", "yes", None], 900), "rent": rng.choice([5, 50, np.nan], 900)}
    )
    columns = {"owns": {"values": ["no", "yes"]}, "rent": {"min": 0, "max": 99, "bands": 2}}
    spec = spec_of(columns, [{"by": ["owns"]}], {"rho": 1e6})
    with holding():
        counts = hushtab.release(spec, frame).counts("owns")
    assert counts == pytest.approx(frame.dropna().groupby("owns").size().to_numpy(), abs=0.5)


def test_an_audit_repeats_lines_by_their_frequency_in_a_copy():
    spec = checked_spec_of(spec_of([2], input={"frequency": "n"}))
    with opened(spec, pd.DataFrame({"c0": [0, 1], "n": [1, 2]})) as (rows, _):
        people = People.of(spec, rows)
    assert (people.codes.tolist(), people.amounts.tolist()) == ([[0, 1, 1]], [[1, 1, 1]])
