"""Wide yes/no data. Name parts to run only those."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import baseline, run
from helpers import chained, planted, spec_of, true_counts
from scoring import rmse, save_figure, subplots

import hushtab

PRIVACY = {"epsilon": 1, "delta": 1e-9}


def errors(out, data, tables):
    """The RMSE of cells and of top parities; and of cells if columns were independent."""
    true = np.array([true_counts(out.spec, data[list(by)], *by) for by in tables])
    counts, means = np.array([out.counts(*by) for by in tables]), data.mean()
    independent, signs = np.full(true.shape, float(len(data))), np.ones(())
    for place in range(len(tables[0])):
        shares = np.array([[1 - means[by[place]], means[by[place]]] for by in tables])
        independent *= shares.reshape(-1, *[1] * place, 2, *[1] * (true.ndim - place - 2))
        signs = np.multiply.outer(signs, [1, -1])
    parities = ((counts - true) * signs).reshape(len(tables), -1).sum(axis=1)
    return rmse(counts, true), rmse(parities, 0), rmse(independent, true)


def forty():
    spec = spec_of([2] * 40, [{"all": 3}], PRIVACY)
    gaussian = (9880 / 2 / hushtab.plan(spec).rho) ** 0.5
    for make in (planted, chained):
        for mechanism in ("optimal", "projection", "completion", "adaptive"):
            found = []
            for data in (make(40, seed=seed) for seed in range(3)):
                out = hushtab.release(spec, data, mechanism)
                found.append(errors(out, data, out.tables[::7]))
            cells, parities, independent = np.mean(found, axis=0)
            print(
                f"{make.__name__}, {mechanism}: cell RMSE {cells:.0f} (independent",
                f"{independent:.0f}); parity RMSE {parities / gaussian:.2f} of Gaussian's",
            )


def wide():
    with tempfile.TemporaryDirectory() as folder:
        folder, data = Path(folder), planted(200, 50_000)
        data.to_csv(folder / "data.csv", index=False)
        (folder / "spec").write_text(
            json.dumps(spec_of([2] * 200, [{"all": 4}], PRIVACY).to_dict())
        )
        code = (
            f"import hushtab, json, os; os.chdir({str(folder)!r});"
            "spec = hushtab.Spec.from_dict(json.load(open('spec')));"
            "hushtab.release(spec, 'data.csv', 'completion').save('out')"
        )
        cost, out = run("-c", code), hushtab.load(folder / "out")
        size = sum(path.stat().st_size for path in (folder / "out").rglob("*")) / 1e6
    tables = [
        out.tables[at] for at in np.random.default_rng(0).integers(len(out.tables), size=1000)
    ]
    cells, _, independent = errors(out, data, tables)
    print(f"200 columns, 4-way: {cost.against(baseline())}, {size:.1f} MB;", out.facts)
    print(f"RMSE {cells:.0f} = {cells / independent:.3f} of assuming independence")


def polynomial():
    for rows in (10**3, 10**4, 10**5, 10**6, 10**7):
        spec = spec_of([2] * 30, [{"all": 8}], PRIVACY, release={"rows": rows})
        made = hushtab.plan(spec, "polynomial")
        print(
            f"{rows:,} rows: noise {made.rmse / rows:.2%}, approximation {made.approximation:.2%};",
            f"unbiased floor at this rho {made.floor_rmse / rows:.2%}",
        )


def rows_needed(make, columns, order, mechanism, most=300_000):
    """Where the cells' RMSE falls to 1% of the rows, between sizes a factor of two apart."""
    spec, last = spec_of([2] * columns, [{"all": order}], PRIVACY), None
    unbiased = 100 * hushtab.plan(spec, "optimal").rmse
    if mechanism == "optimal":
        return unbiased
    rows = unbiased / 2
    while 100 < rows <= most:
        data = make(columns, round(rows))
        out = hushtab.release(spec, data, mechanism)
        tables = out.tables[:: max(1, len(out.tables) // 300)]
        excess = np.log(errors(out, data, tables)[0] / rows / 0.01)
        if last and last[1] * excess < 0:
            return rows * (last[0] / rows) ** (excess / (excess - last[1]))
        last, rows = (rows, excess), rows * (2 if excess > 0 else 0.5)
    return np.nan


def growth():
    figure, panels = subplots(2, 2, figsize=(9, 7), sharex=True, sharey=True)
    columns = np.array([12, 24, 48, 96])
    for line, (make, kind) in zip(
        panels, [(planted, "8 classes"), (chained, "chain")], strict=True
    ):
        for axes, order in zip(line, (2, 3), strict=True):
            for mechanism in ("optimal", "projection", "completion", "adaptive"):
                rows = np.array([rows_needed(make, d, order, mechanism) for d in columns])
                known = ~np.isnan(rows)
                slope = np.nan
                if known.sum() > 1:
                    slope = np.polyfit(np.log(columns[known]), np.log(rows[known]), 1)[0]
                print(kind, order, mechanism, rows.round(), f"exponent {slope:.2f}", flush=True)
                axes.loglog(
                    columns, rows, "o-", label=f"{mechanism}: {slope:.2f}".replace("nan", "none")
                )
            axes.set(title=f"{kind}, {order}-way", xlabel="columns", ylabel="rows for 1% error")
            axes.set_xticks(columns, columns)
            axes.set_yticks(
                ticks := [2000, 5000, 10_000, 20_000, 40_000], [f"{n:,}" for n in ticks]
            )
            axes.minorticks_off()
            axes.legend(title="fitted exponent", fontsize=8, title_fontsize=8)
            axes.label_outer()
    save_figure(figure, "yes-no")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["forty", "wide", "polynomial", "growth"]:
        globals()[part]()
