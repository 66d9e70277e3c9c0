"""All 2-way tables of a large Parquet file, against one DuckDB GROUP BY for each table."""

import sys
import tempfile
from itertools import combinations
from pathlib import Path

from harness import ADULT, SHARED, all_counts, run

SPEC = SHARED / "specs/adult-2way.toml"


def write_rows(path, rows):
    """Adult's rows drawn at random, with an id that about five rows share."""
    import numpy as np
    import pyarrow.csv
    import pyarrow.parquet

    adult, rng, rows = pyarrow.csv.read_csv(ADULT), np.random.default_rng(0), int(rows)
    schema = adult.schema.append(pyarrow.field("id", pyarrow.int64()))
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for _ in range(rows // 500_000):
            part = adult.take(rng.integers(len(adult), size=500_000))
            writer.write_table(part.append_column("id", [rng.integers(rows // 5, size=500_000)]))


def group_by_each(path):
    import duckdb

    for a, b in combinations(duckdb.read_parquet(path).columns[:-1], 2):
        duckdb.sql(f"""SELECT "{a}", "{b}", count(*) FROM '{path}' GROUP BY ALL""").fetchall()


def release_by_person(path):
    import hushtab

    keys = hushtab.Spec.load(SPEC).to_dict()
    keys["privacy"] |= {"unit": "id", "max_rows": 3}
    hushtab.release(hushtab.Spec.from_dict(keys), path, "optimal")


def compare(folder):
    costs = {}
    for rows in (5_000_000, 50_000_000):
        path = folder / f"{rows}.parquet"
        run(__file__, "write_rows", path, rows)
        costs[rows] = cost = all_counts(SPEC, path, "optimal", runs=1)
        print(f"{rows:,} rows: {cost.wall:.1f} s, {cost.gigabytes:.2f} GB")
    print(f"ten times the rows: {cost.wall / costs[5_000_000].wall:.1f} x the time")
    peer = run(__file__, "group_by_each", path)
    print(f"DuckDB: {peer.wall:.1f} s; hushtab takes {cost.wall / peer.wall:.2f} of that")
    limited = run("-Wignore", __file__, "release_by_person", path)
    print(f"with a row limit: {limited.wall / peer.wall:.2f} of DuckDB, {limited.gigabytes:.2f} GB")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder))
