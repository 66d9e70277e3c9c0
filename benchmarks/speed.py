"""Exact noise against OpenDP, and a release and a plan against the baseline."""

import time
from fractions import Fraction

import opendp.prelude as dp
from harness import ADULT, SHARED, all_counts, baseline, median

from hushtab.kernel.noise.exact_gaussian import discrete_gaussian
from hushtab.kernel.noise.randomness import Stream

WIDE_PLAN = """
import hushtab
columns = {f"c{i}": {"min": 0, "max": 9} for i in range(100)}
spec = hushtab.Spec.from_dict({"privacy": {"rho": 1}, "columns": columns, "tables": [{"all": 3}]})
plan = hushtab.plan(spec, "optimal")
plan.rmse, plan.floor_rmse
"""


def rate(draw, size):
    draw(100)
    start = time.process_time()
    draw(size)
    return size / (time.process_time() - start)


def compare_noise(scale):
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="i64")
    peer = dp.m.make_gaussian(*space, scale=float(scale))
    theirs = rate(lambda size: peer([0] * size), 50_000)
    ours = rate(lambda size: discrete_gaussian(Stream(), Fraction(scale), size), 20_000_000)
    print(f"noise at scale {scale}: {ours:,.0f} a CPU second = {ours / theirs:,.0f} x OpenDP")


if __name__ == "__main__":
    dp.enable_features("contrib")
    for scale in (10, 2**32):
        compare_noise(scale)
    base = baseline()
    release = all_counts(SHARED / "specs/adult-3way.toml", ADULT, "optimal")
    print("adult-3way, optimal:", release.against(base))
    print("plan for 161,700 tables:", median("-c", WIDE_PLAN).against(base))
