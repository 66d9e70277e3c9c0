"""The grocery jobs of bounds.py in Tumult Analytics or PipelineDP, each in its own environment.

The arguments are the peer, a Parquet file, the kind of figure, and rho (or 0 for epsilon 1). It
prints the figures by [run, group] for each limit. A run is a copy of the rows, with its own units
and groups, so that one query gives them all.
"""

import json
import os
import sys
import tempfile

import pandas as pd

RUNS = 12
LIMITS = {"sum": [4, 8, 16], "size": [32, 64, 128]}
LARGEST_VALUES = {"sum": [10, 25, 200], "size": [0]}
LARGEST_TOTALS = [25, 50, 100]
DELTA = 1e-9
EPSILON_OF_RHO = 1.33  # what the first job's rho of 0.0259 implies at that delta


def by_tumult(rows, groups, kind, rho):
    from pyspark.sql import SparkSession
    from tmlt.analytics import (
        AddRowsWithID,
        KeySet,
        MaxRowsPerID,
        PureDPBudget,
        QueryBuilder,
        RhoZCDPBudget,
        Session,
    )

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 2)
    spark = spark.config("spark.sql.warehouse.dir", tempfile.mkdtemp()).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    rows.to_parquet(path := f"{tempfile.mkdtemp()}/rows.parquet", index=False)
    budget, amount = (RhoZCDPBudget, rho) if rho else (PureDPBudget, 1)
    frame = spark.read.parquet(path).cache()
    session = Session.from_dataframe(budget(float("inf")), "rows", frame, AddRowsWithID("unit"))
    for limit in LIMITS[kind]:
        for high in LARGEST_VALUES[kind]:
            query = QueryBuilder("rows").enforce(MaxRowsPerID(limit))
            query = query.groupby(KeySet.from_dict({"g": groups}))
            query = query.count(name="y") if kind == "size" else query.sum("x", 0, high, name="y")
            answer = session.evaluate(query, budget(amount)).toPandas().sort_values("g")
            yield f"{limit} rows" + f" of up to {high}" * (kind == "sum"), answer.y.tolist()


def by_pipeline(rows, groups, kind, rho):
    """PipelineDP can bound a unit's total in a group, so a sum is given that in place of rows."""
    import pipeline_dp as dp

    records = list(rows[["unit", "g", "x"]].itertuples(index=False, name=None))
    extractors = dp.DataExtractors(
        privacy_id_extractor=lambda row: row[0],
        partition_extractor=lambda row: row[1],
        value_extractor=lambda row: row[2],
    )
    metric = "sum" if kind == "sum" else "count"
    for limit in LARGEST_TOTALS if kind == "sum" else LIMITS[kind]:
        bounds = {"max_contributions": limit}
        if kind == "sum":
            bounds = {"max_partitions_contributed": 1, "max_contributions_per_partition": limit}
            bounds |= {"min_sum_per_partition": 0, "max_sum_per_partition": limit}
        noise = dp.NoiseKind.GAUSSIAN if rho else dp.NoiseKind.LAPLACE
        terms = dp.AggregateParams([getattr(dp.Metrics, metric.upper())], noise, **bounds)
        accountant = dp.NaiveBudgetAccountant(*((EPSILON_OF_RHO, DELTA) if rho else (1, 0)))
        engine = dp.DPEngine(accountant, dp.LocalBackend())
        answer = engine.aggregate(records, terms, extractors, public_partitions=groups)
        accountant.compute_budgets()
        values = [getattr(figures, metric) for _, figures in sorted(answer)]
        yield f"a total of {limit}" if kind == "sum" else f"{limit} rows", values


if __name__ == "__main__":
    peer, path, kind, rho = sys.argv[1:]
    once = pd.read_parquet(path)
    units, cells = int(once.unit.max()) + 1, int(once.g.max()) + 1
    copies = pd.concat(
        once.assign(unit=once.unit + run * units, g=once.g + run * cells) for run in range(RUNS)
    )
    found = globals()[f"by_{peer}"](copies, list(range(RUNS * cells)), kind, float(rho))
    by_run = {
        limit: [values[run * cells :][:cells] for run in range(RUNS)] for limit, values in found
    }
    print(json.dumps(by_run))
