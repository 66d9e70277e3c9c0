"""An Excel workbook: a sheet for each table, as a cross-tab with totals and margins of error."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from hushtab import limits
from hushtab.errors import HushtabError
from hushtab.releases import tidy, wording
from hushtab.releases.data import ReleaseData
from hushtab.spec.text import as_text, table_title
from hushtab.support import progress
from hushtab.support.words import counted

_SMALL = (100, 25_000)  # tables and cells: such a release gets a workbook without being asked
_MOST_ACROSS = 500


def is_small(contents: ReleaseData) -> bool:
    return len(contents.workload) <= _SMALL[0] and contents.workload.layout.cells <= _SMALL[1]


def write_workbook(contents: ReleaseData, path: Path) -> None:
    import xlsxwriter

    layout, (most_tables, most_cells) = contents.workload.layout, limits.WORKBOOK
    if (
        len(layout) > most_tables
        or layout.cells > most_cells
        or layout.table_cells.max() > most_cells // 4
    ):
        raise HushtabError(
            f"The release lists {len(layout):,} tables with {layout.cells:,} cells. A workbook "
            f"takes {most_tables:,} and {most_cells:,}, with {most_cells // 4:,} in one table. Use "
            "the files in tables/."
        )
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # the same release, the same bytes
        writer, index = _Writer(book, contents), book.add_worksheet("Contents")
        lines = [
            f"{counted(len(layout), 'table')}, under differential privacy",
            f"Budget: {wording.budget(contents.spec.privacy, contents.budget.rho)}",
            "Counts hold random noise. Each total has its own margin: do not add margins up.",
        ]
        for row, line in enumerate(lines):
            writer.text(index, row, 0, line, row == 0)
        index.set_column(0, 0, 80)
        with progress.step("Writing the workbook", len(layout)) as advance:
            for table in range(len(layout)):
                names = contents.spec.names(layout.axes_of(table))
                name = re.sub(r"[\W_]+", " ", f"{table + 1} {' '.join(names) or 'total'}")[
                    :31
                ].strip()
                index.write_url(
                    table + 4,
                    0,
                    f"internal:'{name}'!A1",
                    string=f"{table + 1}. {table_title(names)}",
                )
                writer.table(book.add_worksheet(name), names)
                advance(1)


class _Writer:
    def __init__(self, book: Any, contents: ReleaseData) -> None:
        self._contents, self._bold = contents, book.add_format({"bold": True})
        self._numbers = [book.add_format({"num_format": "#,##0", "bold": bold}) for bold in (0, 1)]

    def text(self, sheet: Any, row: int, column: int, text: str, bold: bool = True) -> None:
        # XlsxWriter would pass "<r>...</r>" through as markup.
        sheet.write_string(
            row, column, text + " " * text.endswith("</r>"), self._bold if bold else None
        )

    def table(self, sheet: Any, names: tuple[str, ...]) -> None:
        spec = self._contents.spec
        columns = [spec.columns[at] for at in spec.table(names)]
        across = [c for c in columns if c.size <= _MOST_ACROSS and len(columns) > 1][-1:]
        down = [column for column in columns if column not in across]
        stubs = [*tidy.cell_labels(down, as_text), *[("Total",)] * bool(down)]
        heads = [*(as_text(level) for column in across for level in column.levels), "Total"]
        self.text(sheet, 0, 0, table_title(names))
        start = 0
        for title, values in self._blocks(
            *(tuple(c.name for c in own) for own in (down, across))
        ).items():
            left = start + max(len(down), 1)
            self.text(sheet, 2, start, title)
            for column in across:
                self.text(sheet, 2, left, column.name)
            for place, head in enumerate([column.name for column in down] or [""]):
                self.text(sheet, 3, start + place, head)
            for place, head in enumerate(heads):
                self.text(sheet, 3, left + place, head)
            for row, (labels, line) in enumerate(zip(stubs, values.tolist(), strict=True), 4):
                is_last = row == len(stubs) + 3
                for place, label in enumerate(labels):
                    self.text(sheet, row, start + place, label, is_last)
                sheet.write_row(row, left, line[:-1], self._numbers[is_last])
                sheet.write_number(
                    row, left + len(line) - 1, line[-1], self._numbers[is_last or bool(across)]
                )
            sheet.set_column(start, left - 1, 22)
            sheet.set_column(left, left + len(heads) - 1, min(24, max(10, *map(len, heads)) + 1))
            start = left + len(heads) + 1
        sheet.freeze_panes(4, 0)

    def _blocks(self, down: tuple[str, ...], across: tuple[str, ...]) -> dict[str, np.ndarray]:
        """The counts, then what is known of their error. Each ends with its totals."""
        contents = self._contents
        rows, columns = ([own, ()] if own else [()] for own in (down, across))
        parts = [[contents.figures(contents.one_table(r + c)) for c in columns] for r in rows]
        heights = [contents.one_table(r).cells for r in rows]
        count, low, high = (
            np.block(
                [
                    [part[key].reshape(height, -1) for part in line]
                    for line, height in zip(parts, heights, strict=True)
                ]
            ).round(6)
            for key in ("count", "low", "high")
        )
        if np.isnan(low).any():
            return {"Count (from a model)": count}
        if contents.outcome.unbiased is None:
            return {"Count": count, "95% margin (±)": (high - low) / 2}
        return {"Count": count, "95% interval: low": low, "95% interval: high": high}
