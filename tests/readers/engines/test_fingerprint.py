import itertools

import numpy as np
import pyarrow as pa
from helpers import simulated, spec_of

from hushtab.readers.coding.coded import Coded
from hushtab.readers.engines.fingerprint import RowSum
from hushtab.readers.engines.registry import opened
from hushtab.spec.model import checked_spec_of


def plain_sum(rows):
    """The stored fingerprints' definition, in Python's own integers."""
    total = 0
    for codes, unit in rows:
        state = 0x9E3779B97F4A7C15
        for value in [*codes, *unit.encode(), ord("\n"), 0, 0]:
            state = (state ^ value) * 0xD6E8FEB86659FD93 % 2**64
            state ^= state >> 32
        total += state
    return total % 2**64


def test_the_loop_agrees_with_plain_python():
    codes = np.random.default_rng(0).integers(300, size=(3, 50)).astype(np.uint16)
    units = [f"é{at * 37}" for at in range(50)]
    row_sum = RowSum()
    for part in (slice(0, 0), slice(0, 7), slice(7, 50)):
        row_sum.add(("", Coded(codes[:, part], np.empty((0, 50))[:, part], pa.array(units)[part])))
    assert row_sum.value == plain_sum(zip(codes.T.tolist(), units, strict=True))


def test_all_small_data_sets_differ():
    records = list(itertools.product(range(3), range(4)))
    sums = []
    for size in range(5):
        for rows in itertools.combinations_with_replacement(records, size):
            row_sum = RowSum()
            row_sum.add(("", Coded(np.array(rows, np.uint8).reshape(-1, 2).T, np.empty((0, size)))))
            sums.append(row_sum.value)
    assert len(set(sums)) == len(sums) == 1820


def test_order_format_and_the_random_limit_play_no_part(tmp_path):
    terms = checked_spec_of(spec_of([4, 3], privacy={"rho": 1, "unit": "id", "max_rows": 1}))
    frame = simulated([4, 3], 900).assign(id=np.arange(900) // 3)
    frame.sample(frac=1, random_state=0).assign(unused=1).to_csv(tmp_path / "d.csv", index=False)

    def summed(data):
        row_sum = RowSum()
        with opened(terms, data, row_sum):
            return row_sum.value

    assert summed(frame) == summed(tmp_path / "d.csv")
    assert summed(frame) != summed(frame.assign(id=np.arange(900) % 300))
