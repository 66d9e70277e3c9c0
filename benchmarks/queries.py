"""Batches of queries, ranges, and robust statistics. Name parts to run only those."""

import sys
import tempfile
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import tomlkit
from harness import ACS, ADULT, baseline, median
from scoring import real, rmse, save_figure, subplots

import hushtab

PRIVACY = {"epsilon": 1, "delta": 1e-9}


def worst_errors(queries, rows):
    from helpers import conjunctions, planted, spec_of

    data = planted(16, rows)
    listed, true = conjunctions(data, queries)
    spec = spec_of([2] * 16, [{"all": 0}], PRIVACY, queries=listed)
    outs = {mechanism: hushtab.release(spec, data, mechanism) for mechanism in ("gaussian", "mwem")}
    worst = [np.abs(out._contents.outcome.listed.values - true).max() for out in outs.values()]
    print(f"{queries:,} queries, {rows:,} rows: gaussian {worst[0]:.0f}, mwem {worst[1]:.0f}")
    return np.array(worst) / rows


def batch():
    figure, (left, right) = subplots(1, 2, figsize=(9, 3.8), sharey=True)
    k, n = np.array([100, 1000, 10_000, 100_000]), np.array([5000, 50_000, 500_000])
    panels = [
        (
            left,
            k,
            [worst_errors(x, 50_000) for x in k],
            "queries (50,000 rows)",
            [k**0.5, np.log(k) ** 0.5],
            ["√k", "√log k"],
        ),
        (
            right,
            n,
            [worst_errors(10_000, x) for x in n],
            "rows (10,000 queries)",
            [1 / n, n**-0.5],
            ["1/n", "1/√n"],
        ),
    ]
    for axes, x, errors, label, rates, names in panels:
        for at, mechanism in enumerate(("gaussian", "mwem")):
            measured = np.array(errors)[:, at]
            axes.loglog(x, measured, f"C{at}o-", label=mechanism)
            axes.loglog(
                x, rates[at] * measured[0] / rates[at][0], f"C{at}:", label=f"rate {names[at]}"
            )
        axes.set(xlabel=label)
        axes.legend()
    left.set(ylabel="worst error / rows")
    save_figure(figure, "queries")


def ranges():
    def spec_of(sizes, **keys):
        columns = {name: {"min": 0, "max": size - 1} for name, size in sizes.items()}
        return {"privacy": {"rho": 0.5}, "columns": columns, **keys}

    prefixes = [{"sql": f"SELECT COUNT(*) FROM data WHERE x <= {at}"} for at in range(512)]
    jobs = {
        "512 prefixes": spec_of({"x": 512}, queries=prefixes),
        "age by sex": spec_of({"x": 100, "y": 2}, tables=[{"by": ["x", "y"], "ranges": ["x"]}]),
        "64 by 64": spec_of({"x": 64, "y": 64}, tables=[{"by": ["x", "y"], "ranges": ["x", "y"]}]),
        "3,650 days": spec_of({"x": 3650}, tables=[{"by": ["x"], "ranges": ["x"]}]),
    }
    usual = baseline()
    for name, keys in jobs.items():
        spec = hushtab.Spec.from_dict(keys)
        plan = hushtab.plan(spec)
        floor, plain = plan.floors().rmse[1], hushtab.plan(spec, "gaussian").rmse
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
            print(tomlkit.dumps(keys), file=file, flush=True)
            cost = median("-m", "hushtab", "plan", file.name, runs=3)
        print(f"{name}: RMSE {plan.rmse:.2f}, floor {floor:.2f}, gaussian {plain:.1f}")
        print(f"  plan: {cost.against(usual)}")
    data = pd.DataFrame({"x": np.random.default_rng(0).integers(0, 512, 50_000)})
    spec = hushtab.Spec.from_dict(jobs["512 prefixes"])
    answers = [hushtab.release(spec, data).answers()["count"] for _ in range(30)]
    error = rmse(np.array(answers), np.bincount(data.x).cumsum())
    print(f"30 releases of the prefixes: RMSE {error:.2f}")


def quantiles(runs=10):
    """Deciles of age by occupation: chosen one by one, or read from a table with ranges."""
    data = pd.read_csv(ADULT)
    shares = np.arange(1, 10) / 10
    true = [
        np.quantile(ages, shares, method="inverted_cdf")
        for _, ages in data.groupby("occupation").age
    ]
    spec, found = real("adult-2way")[0], {}
    for name, fewest in {"chosen": 99, "from ranges": 3}.items():
        with mock.patch("hushtab.limits.MANY_QUANTILES", fewest):
            ask = partial(hushtab.quantiles, spec, data, "age", shares.tolist(), by=["occupation"])
            found[name] = [ask()[["estimate", "low", "high"]].to_numpy(float) for _ in range(runs)]
    for name, results in found.items():
        estimate, low, high = np.moveaxis(results, 2, 0)
        error = np.abs(estimate - np.ravel(true)).mean()
        print(f"deciles {name}: mean error {error:.2f} years, width {np.mean(high - low):.1f}")


def robust():
    incomes = pd.to_numeric(pd.read_csv(ACS).PINCP, errors="coerce").dropna().clip(0, 10**6).round()
    spec, _ = real(
        "acs-office", privacy=PRIVACY, columns={"x": {"min": 0, "max": 10**6}}, tables=[{"all": 0}]
    )
    corrupt = np.random.default_rng(0).random(len(incomes))
    for share in (0, 0.01, 0.05, 0.1):
        data = pd.DataFrame({"x": np.where(corrupt < share, 10**6, incomes)})
        private = [
            [hushtab.quantiles(spec, data, "x")[0], hushtab.robust_mean(spec, data, "x")]
            for _ in range(3)
        ]
        print(
            f"{share:.0%} corrupted: plain mean {data.x.mean():,.0f}; median, robust mean",
            np.mean(private, 0).round(),
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["batch", "ranges", "quantiles", "robust"]:
        globals()[part]()
