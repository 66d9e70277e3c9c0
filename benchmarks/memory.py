"""The plan's memory against the measured peak of `hushtab release`, on simulated CSV files.

Give names of jobs to run only those. It fails if a plan is below its peak.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import run


class Job(NamedTuple):
    mechanism: str
    sizes: list[int]  # each column's number of levels
    order: int  # all tables of this many columns are released
    rows: int
    whole: bool = False
    max_rows: int | None = None
    ledger: bool = False


JOBS = {
    "small": Job("optimal", [10] * 8, 2, 20_000),
    "csv-tables": Job("optimal", [99] * 3, 3, 20_000),
    "one-table": Job("optimal", [5000] * 2, 2, 20_000),
    "one-table-gaussian": Job("gaussian", [5000] * 2, 2, 20_000),
    "ledger": Job("optimal", [5000] * 2, 2, 20_000, ledger=True),
    "large-tables": Job("optimal", [80] * 7, 3, 20_000),
    "many-tables": Job("optimal", [2] * 100, 3, 5000),
    "many-rows": Job("optimal", [10] * 12, 2, 10_000_000),
    "row-limit": Job("optimal", [10] * 6, 2, 4_000_000, max_rows=3),
    "projection": Job("projection", [1800] * 2, 2, 200_000),
    "whole": Job("optimal", [150] * 3, 3, 5_000_000, whole=True),
    "whole-sparse": Job("optimal", [3000] * 2, 2, 20_000, whole=True),
    "adaptive": Job("adaptive", [60] * 6, 3, 20_000),
    "mwem": Job("mwem", [10] * 6, 2, 2000),
    "completion": Job("completion", [2] * 100, 2, 5000),
    "polynomial": Job("polynomial", [2] * 60, 3, 5000),
}


def prepare(name, folder):
    """Write a job's spec and rows, and print what its plan says."""
    import numpy as np
    import pyarrow
    import pyarrow.csv

    import hushtab

    job = JOBS[name]
    rng = np.random.default_rng(0)
    lines = ["[privacy]", "rho = 0.1"]
    data = {}
    if job.max_rows:
        lines += ['unit = "id"', f"max_rows = {job.max_rows}"]
        data["id"] = rng.integers(job.rows // 2, size=job.rows)
    lines.append("[columns]")
    for at, size in enumerate(job.sizes):
        lines.append(f"c{at} = {{ min = 0, max = {size - 1} }}")
        data[f"c{at}"] = rng.integers(size, size=job.rows, dtype=np.int16)
    lines += ["[[tables]]", f"all = {job.order}", "[release]", f"whole = {json.dumps(job.whole)}"]
    Path(folder, "spec.toml").write_text("\n".join(lines))
    pyarrow.csv.write_csv(pyarrow.table(data), Path(folder, "rows.csv"))
    plan = hushtab.plan(hushtab.Spec.load(Path(folder, "spec.toml")), rows=job.rows)
    print(plan.compare().set_index("mechanism").gigabytes.to_json())


def compare(name):
    """Print the planned and the measured peak, and return their ratio."""
    mechanism = JOBS[name].mechanism
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, because a child's peak starts from its parent's.
        planned = run("-c", f"import memory; memory.prepare({name!r}, {folder!r})").result
        spec, rows, out = (Path(folder, file) for file in ("spec.toml", "rows.csv", "out"))
        options = ["--out", out, "--mechanism", mechanism]
        if JOBS[name].ledger:
            run("-m", "hushtab", "ledger", "create", Path(folder, "ledger"), "--rho", 1)
            options += ["--ledger", Path(folder, "ledger")]
        used = run("-m", "hushtab", "release", spec, rows, *options)
    ratio = planned[mechanism] / used.gigabytes
    print(
        f"{name}: planned {planned[mechanism]:.2f} GB, used {used.gigabytes:.2f} GB, "
        f"ratio {ratio:.2f}",
        flush=True,
    )
    return ratio


if __name__ == "__main__":
    ratios = [compare(name) for name in sys.argv[1:] or JOBS]
    if min(ratios) < 1:
        sys.exit("A plan understated its memory.")
