"""Error, intervals, bias and speed of `optimal` and `projection`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import ACS, ADULT, SHARED, all_counts, baseline, median
from scoring import counts, figures, l1, real, rmse, true_cells

import hushtab

RUNS = 5
BINS = [0, 1, 10, 50, 250, np.inf]


def accuracy(name, mechanism, whole=False):
    spec, data = real(name, release={"whole": whole})
    outs = [hushtab.release(spec, data, mechanism) for _ in range(RUNS)]
    true, runs = true_cells(outs[0], data), [figures(out) for out in outs]
    count, low, high = (np.array([run[key] for run in runs]) for key in ("count", "low", "high"))
    covered = (low <= true) & (true <= high)
    print(
        f"{name}, {mechanism}{', whole' * whole}: RMSE {rmse(count, true):.2f}",
        f"(plan {hushtab.plan(spec, mechanism).rmse:.2f}), L1 {l1(count, true) / RUNS:.3f},",
        f"covers {covered.mean():.1%} (non-empty {covered[:, true > 0].mean():.1%}),",
        f"width {(high - low).mean():.1f}",
    )
    bias = [(count - true)[:, np.digitize(true, BINS) == at].mean() for at in range(1, len(BINS))]
    print(f"  mean error by true count, from {BINS[:-1]}: {np.round(bias, 1)}")


def yes_no(columns, seed=0):
    from helpers import planted, spec_of

    spec = spec_of([2] * int(columns), privacy={"epsilon": 1, "delta": 1e-9})
    data = planted(int(columns), seed=seed)
    out = hushtab.release(spec, data, "projection")
    return rmse(counts(out), true_cells(out, data)) / hushtab.plan(spec, "optimal").rmse


def speed():
    base = baseline()
    office = SHARED / "specs/acs-office.toml"
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder) / "acs-office-whole.toml"
        whole.write_text(office.read_text() + "\n[release]\nwhole = true\n")
        for spec, data in [(SHARED / "specs/adult-2way.toml", ADULT), (office, ACS), (whole, ACS)]:
            print(f"{spec.stem}:", all_counts(spec, data, "projection", runs=3).against(base))
    print("1,000 yes/no columns:", median(__file__, 1000, runs=1).against(base))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(print(yes_no(sys.argv[1]), file=sys.stderr))
    speed()
    for name in ("adult-2way", "acs-office"):
        for mechanism, whole in [("optimal", False), ("projection", False), ("projection", True)]:
            accuracy(name, mechanism, whole)
    for columns, seeds in [(200, 5), (1000, 2)]:
        ratios = [yes_no(columns, seed) for seed in range(seeds)]
        print(f"{columns} yes/no columns: {np.round(ratios, 3)} of optimal's RMSE")
