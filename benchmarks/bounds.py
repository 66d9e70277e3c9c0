"""Figures under max_rows = "auto", against pandas or DuckDB on all the rows.

Give the names of parts to run only those.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from harness import HERE, SHARED, run

import hushtab

RUNS = 200
TPCH_RUNS = 10
ONE = {"epsilon": 1, "delta": 1e-9}
LINES = "orders JOIN lineitem ON o_orderkey = l_orderkey"
# Each query's rows, with the unit as `unit` and any summed value as `x`, and R2T's published error.
TPCH = {
    "Q3": (
        f"SELECT o_custkey AS unit FROM {LINES} "
        "WHERE o_orderdate < DATE '1997-01-01' AND l_shipdate > DATE '1994-01-01'",
        7_339,
    ),
    "Q10": ("SELECT o_custkey AS unit FROM orders", 2_615),
    "Q12": ("SELECT l_orderkey AS unit FROM lineitem", 1_373),
    "Q18": (f"SELECT o_custkey AS unit, l_quantity AS x FROM {LINES}", 201_958),
    "Q20": ("SELECT l_suppkey AS unit FROM lineitem", 34_726),
}


def jobs():
    """Give each job's rows (`unit`, group `g`, value `x`), budget and statistic."""
    shop = pd.read_csv(SHARED / "data/grocery/purchases.csv.gz").query("date < '2018'")
    month = shop.date.str[5:7].astype(int) - 1
    shop = pd.DataFrame({"unit": shop.household_id, "g": month, "x": shop.sales_value.clip(0, 200)})
    visits = pd.read_csv(SHARED / "data/diabetes/visits.csv.gz")
    stays = pd.DataFrame({"unit": visits.patient, "g": 0, "x": 1.0 * (visits.readmitted == "<30")})
    return {
        "March's spend": (shop[shop.g == 2].assign(g=0), {"rho": 0.0259}, "sum(x)"),
        "purchases by month": (shop, ONE, "count"),
        "readmission rate": (stays, ONE, "share(x > 0)"),
    }


def spec_for(privacy, statistic, groups, **more):
    keys = {
        "privacy": privacy | {"unit": "unit", "max_rows": "auto"},
        "columns": {"g": {"min": 0, "max": groups - 1}},
        "tables": [{"by": ["g"], "statistics": [statistic]}],
    }
    if statistic != "count":
        keys["measures"] = {"x": {"min": 0, "max": 200}}
    return hushtab.Spec.from_dict(keys | more)


def accuracy():
    for name, (rows, privacy, statistic) in jobs().items():
        kind = {"count": "size", "sum(x)": "sum"}.get(statistic, "mean")
        truth = rows.groupby("g").x.agg(kind).to_numpy()
        spec = spec_for(privacy, statistic, len(truth))
        found = [hushtab.release(spec, rows).estimates(statistic, "g") for _ in range(RUNS)]
        estimate, low, high = (np.array([f[end] for f in found]) for end in found[0].columns[1:4])
        print(
            f"{name}: RMSE {np.sqrt(np.mean((estimate - truth) ** 2)):.4g}; median margin "
            f"{np.median(high - low) / 2:.4g}; the worst cell is covered "
            f"{np.mean((low <= truth) & (truth <= high), axis=0).min():.1%}",
            flush=True,
        )


def peers():
    """Give each peer the limit at which it errs least, which no user could know."""
    for name, (rows, privacy, statistic) in jobs().items():
        if (kind := {"count": "size", "sum(x)": "sum"}.get(statistic)) is None:
            continue
        truth = rows.groupby("g").x.agg(kind).to_numpy()
        with tempfile.TemporaryDirectory() as folder:
            rows.assign(unit=pd.factorize(rows.unit)[0]).to_parquet(
                path := f"{folder}/rows.parquet"
            )
            for peer in ("tumult", "pipeline"):
                python = HERE.parent / f".venv-{peer}/bin/python"
                job = peer, path, kind, privacy.get("rho", 0)
                found = run("-Wignore", "bounds_peers.py", *job, python=python).result
                errors = {k: np.sqrt(np.mean((np.array(v) - truth) ** 2)) for k, v in found.items()}
                best = min(errors, key=errors.get)
                print(f"{name}: {peer} has RMSE {errors[best]:.4g} at {best}", flush=True)


def write_tpch(folder):
    """Generate TPC-H at scale 1, and give a DuckDB file of the columns that the queries use."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    options = ["-s", "1", "--tables", "orders,lineitem", "--output-dir", folder]
    subprocess.run([generator, "parquet", *options], check=True)
    path = f"{folder}/tpch.duckdb"
    with duckdb.connect(path) as database:
        for table, columns in [
            ("orders", "o_orderkey, o_custkey, o_orderdate"),
            ("lineitem", "l_orderkey, l_suppkey, l_quantity, l_shipdate"),
        ]:
            database.sql(
                f"CREATE TABLE {table} AS SELECT {columns} FROM '{folder}/{table}.parquet'"
            )
    return path


def tpch():
    with tempfile.TemporaryDirectory() as folder:
        path = write_tpch(folder)
        for name, (sql, of_r2t) in TPCH.items():
            statistic, total = ("sum(x)",) * 2 if " AS x " in sql else ("count", "count(*)")
            with duckdb.connect(path) as database:
                truth = float(database.sql(f"SELECT {total} FROM ({sql})").fetchall()[0][0])
            reading = {"sql": f"SELECT *, 0 AS g FROM ({sql})"}
            spec = spec_for({"epsilon": 0.8, "delta": 0}, statistic, 1, input=reading)
            releases = (hushtab.release(spec, path) for _ in range(TPCH_RUNS))
            found = pd.concat(out.estimates(statistic, "g") for out in releases)
            errors = np.sort(np.abs(found.estimate - truth))
            trimmed = errors[TPCH_RUNS // 5 : -TPCH_RUNS // 5].mean()
            covered = ((found.low <= truth) & (truth <= found.high)).sum()
            print(
                f"{name}: truth {truth:,.0f}; error {trimmed:,.0f} = {trimmed / of_r2t:.3f} x R2T; "
                f"covered in {covered} of {TPCH_RUNS}",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["accuracy", "peers", "tpch"]:
        globals()[part]()
