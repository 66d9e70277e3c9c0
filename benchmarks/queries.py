"""Batches of queries, sessions, and robust statistics. Name parts to run only those."""

import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from harness import ACS, ADULT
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


def questions(spec, data, number):
    """On two or three columns: a range of each ordered one, and a real row's level of any other."""
    rng, keys, columns = (
        np.random.default_rng(0),
        spec.to_dict()["columns"],
        {n: data[n].to_numpy(np.uint8) for n in data},
    )
    for order in rng.integers(2, 4, number):
        parts, held = [], True
        for name in rng.choice(list(keys), order, replace=False):
            low, high = (
                np.sort(rng.choice(columns[name], 2))
                if "min" in keys[name]
                else [rng.choice(columns[name])] * 2
            )
            parts.append(
                f'"{name}" = {low}' if low == high else f'"{name}" BETWEEN {low} AND {high}'
            )
            held = held & (columns[name] >= low) & (columns[name] <= high)
        yield f"SELECT COUNT(*) FROM data WHERE {' AND '.join(parts)}", np.count_nonzero(held)


def session(number=100_000, timed=200):
    spec, data = real("adult-2way")[0], pd.read_csv(ADULT)
    sql, true = zip(*questions(spec, data, number), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        hushtab.create_ledger(Path(folder) / "books", **PRIVACY)
        with hushtab.Session(spec, data, Path(folder) / "books", questions=number) as asking:
            answers = [asking.ask(sql[:timed])]
            database = duckdb.connect()
            database.from_df(data).create("data")
            times = []
            for text in sql[timed : 2 * timed]:
                start = time.perf_counter()
                answers.append(asking.ask(text))
                middle = time.perf_counter()
                database.execute(text).fetchall()
                times.append((middle - start, time.perf_counter() - middle))
            answers.append(asking.ask(sql[2 * timed :]))
    answers, (ours, theirs) = pd.concat(answers), np.median(times, axis=0)
    error, gaussian = (
        rmse(answers["count"].to_numpy(), np.array(true)),
        (number / 2 / hushtab.plan(spec).rho) ** 0.5,
    )
    print(
        f"{number:,} questions: RMSE {error:.0f}, Gaussian {gaussian:.0f};",
        answers.source.value_counts().to_dict(),
    )
    print(f"median question: {1000 * ours:.1f} ms = {ours / theirs:.1f} x a DuckDB count")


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
    for part in sys.argv[1:] or ["batch", "session", "robust"]:
        globals()[part]()
