"""The files of a release's statistics, and how pages write their figures."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hushtab.releases import tidy
from hushtab.releases.data import ReleaseData
from hushtab.releases.estimates import Published
from hushtab.releases.output import margins
from hushtab.releases.output.table_files import file_stem
from hushtab.releases.row_limit import limit_of, titled
from hushtab.support.words import rounded

HEADER = ("statistic", "estimate", "low", "high", "flag")


def write_statistics(
    contents: ReleaseData, entries: Sequence[Published], folder: Path, prefix: str
) -> list[dict[str, Any]]:
    """Write a CSV for each entry, with a row for each statistic and cell, and list the files."""
    files = []
    for number, entry in enumerate(entries, 1):
        own = entry.breakdown
        columns = [contents.spec.columns[at] for at in own.by]
        names = contents.spec.names(own.by)
        stem = file_stem(names if own.name is None else (own.name, *names))
        place = str(number).zfill(len(str(len(entries))))
        file = f"tables/{prefix}statistics-{place}-{stem}.csv"
        with (folder / file).open("w", encoding="utf-8", newline="") as opened:
            writer = csv.writer(opened)
            writer.writerow([*map(tidy.spreadsheet_text, tidy.headers(columns, HEADER)), *HEADER])
            for text, figures in entry.figures.items():
                labels = tidy.cell_labels(columns, tidy.spreadsheet_text)
                numbers = (map(_written, figures[key].tolist()) for key in HEADER[1:4])
                rows = zip(labels, *numbers, figures["flag"], strict=True)
                writer.writerows([*cell, text.strip(), *rest] for cell, *rest in rows)
        files.append(
            {
                "file": file,
                "name": own.name,
                "by": list(names),
                "where": own.where_text,
                "statistics": list(entry.figures),
            }
        )
    return files


def _written(number: float) -> str:
    return "" if math.isnan(number) else f"{number + 0.0:.12g}"


def accuracy_rows(part: ReleaseData, entries: Sequence[Published]) -> list[list[str]]:
    """Give each statistic's table, its groups, its middle estimate and margin, and its flags."""
    rows = []
    for entry in entries:
        for text, own in entry.figures.items():
            flags = [(np.count_nonzero(own["flag"] == f), f) for f in ("caution", "suppress")]
            rows.append(
                [
                    titled(entry.title, limit_of(part.spec)),
                    text,
                    f"{len(own['flag']):,}",
                    rounded(margins.middle(own["estimate"], own["estimate"])),
                    margins.written(margins.of_statistic(part, entry, text)),
                    ", ".join(f"{count:,} {flag}" for count, flag in flags if count),
                ]
            )
    return rows
