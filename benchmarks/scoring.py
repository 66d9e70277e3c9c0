"""True counts beside a release's, for measuring its error."""

import numpy as np
from harness import ACS, ADULT, HERE, SHARED

import hushtab
from hushtab.readers.engines.registry import opened


def real(name, **sections):
    spec = hushtab.Spec.load(SHARED / f"specs/{name}.toml")
    return hushtab.Spec.from_dict(spec.to_dict() | sections), ACS if "acs" in name else ADULT


def true_cells(out, data):
    """The true counts of every requested table, flat."""
    with opened(out._contents.spec, data) as (rows, _):
        return rows.totals(out._contents.workload.layout)


def figures(out):
    return out._contents.figures(out._contents.workload.layout)


def counts(out):
    return out._contents.counts(out._contents.workload.layout)


def rmse(estimate, true):
    return float(np.sqrt(np.mean((estimate - true) ** 2)))


def l1(estimate, true):
    return float(np.abs(estimate - true).sum() / true.sum())


def subplots(*shape, figsize, **shared):
    from matplotlib.figure import Figure

    figure = Figure(figsize, layout="constrained")
    return figure, figure.subplots(*shape, **shared)


def save_figure(figure, name):
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.savefig(HERE.parent / f"docs/figures/{name}.png", dpi=110)
