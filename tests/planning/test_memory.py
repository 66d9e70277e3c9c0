"""The plan's memory covers the arrays that a release makes. benchmarks/memory.py has real peaks."""

import tracemalloc

import pytest
from helpers import made_whole, simulated, spec_of

import hushtab
from hushtab import limits


def planned(spec, mechanism, rows):
    return hushtab.plan(spec, rows=rows).compare().set_index("mechanism").gigabytes[mechanism] * 1e9


@pytest.mark.parametrize(
    ("mechanism", "whole"), [("gaussian", False), ("optimal", False), ("optimal", True)]
)
@pytest.mark.parametrize("is_explored", [True, False])
@pytest.mark.slow
def test_the_plan_covers_a_large_table(mechanism, whole, is_explored, tmp_path, monkeypatch):
    """Loading the program and filling a piece cost a fixed amount, which is set aside here."""
    monkeypatch.setattr(limits, "MEMORY_FOR_PROGRAM", 0)
    monkeypatch.setattr(limits, "WRITTEN_CELLS_AT_ONCE", 50_000)
    if not is_explored:
        monkeypatch.setattr(limits, "EXPLORER", (200, 1000))
    data = simulated([5, 5], 1000)
    small, large = (spec_of([size, size], privacy={"rho": 50}) for size in (20, 1500))
    if whole:
        small, large = made_whole(small), made_whole(large)
    hushtab.release(small, data, mechanism).save(tmp_path / "loads-the-program")
    tracemalloc.start()
    try:
        hushtab.release(large, data, mechanism).save(tmp_path / "large")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < planned(large, mechanism, len(data)) < 2 * peak


def test_the_plan_counts_rows_only_until_they_go_to_disk():
    few, many, most = (planned(spec_of([10] * 10), "optimal", 10**n) for n in (3, 9, 12))
    assert many == most == pytest.approx(few + limits.MEMORY_FOR_ROWS, rel=1e-3)
