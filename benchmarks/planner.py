"""The planner's speed, and its floors beside measured errors. Name parts to run only those."""

import sys

import numpy as np
import pandas as pd
from harness import SHARED, baseline, median
from helpers import spec_of
from scoring import save_figure, subplots

import hushtab

ROWS = 200


def speed():
    base = baseline()
    for path in sorted((SHARED / "specs").glob("*.toml")):
        print(path.name, median("-m", "hushtab", "plan", path, "--rows", 50_000).against(base))


def measured(spec, mechanism, columns):
    """On the worst of three kinds of data, with counts clipped to what is possible."""
    rng, errors = np.random.default_rng(0), []
    for chances in (rng.integers(2, size=columns), rng.random(columns), 0.5):
        bits = (rng.random((ROWS, columns)) < chances).astype(np.int8)
        true, data = np.ravel([ROWS - bits.sum(0), bits.sum(0)], "F"), pd.DataFrame(bits)
        outs = [
            hushtab.release(spec, data.add_prefix("c"), mechanism) for _ in range(3 + 60 // columns)
        ]
        noisy = np.array([out._contents.counts(out._contents.workload.layout) for out in outs])
        errors.append([np.mean((x - true) ** 2) ** 0.5 for x in (noisy, noisy.clip(0, ROWS))])
    return np.max(errors, axis=0)


def floors():
    figure, panels = subplots(1, 2, figsize=(9.5, 4.2), sharey=True)
    sizes = [1, 4, 16, 64, 256, 1024, 4096]
    for axes, delta, mechanism in zip(panels, (1e-9, 0), ("optimal", "laplace"), strict=True):
        specs = [spec_of([2] * d, [{"all": 1}], {"epsilon": 1, "delta": delta}) for d in sizes]
        plain, clipped = np.transpose(
            [measured(s, mechanism, d) for s, d in zip(specs, sizes, strict=True)]
        )
        axes.loglog(sizes, plain, "ko-", label=f"{mechanism}, measured")
        axes.loglog(sizes, clipped, "ks-", markerfacecolor="w", label="the same, clipped")
        plans = [
            hushtab.plan(spec, mechanism, rows=ROWS).floors().set_index("name").rmse
            for spec in specs
        ]
        table = pd.DataFrame(plans, sizes)
        print(table.assign(plain=plain, clipped=clipped).round(1))
        for name in table:
            axes.loglog(sizes, table[name], "--", label=f"floor: {name}")
        axes.set(title=f"epsilon 1, delta {delta:g}", xlabel=f"yes/no columns ({ROWS} rows)")
        axes.set_ylim(0.1, 1e4)
        axes.legend(fontsize=8)
    panels[0].set_ylabel("RMSE of a 1-way count")
    save_figure(figure, "floors")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "floors"]:
        globals()[part]()
