"""From batches of raw cells to rows of level codes. Both engines use this."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hushtab.sources.formats.batch import Batch, Cells
from hushtab.sources.levels import arrays
from hushtab.sources.levels.matching import AMBIGUOUS, BLANK, GUESSED, Matcher, plain_value
from hushtab.sources.levels.report import ColumnReading, Reading
from hushtab.sources.levels.units import note_float_ids, unit_ids
from hushtab.sources.levels.value_labels import as_the_spec_has_them
from hushtab.spec.columns.kinds import NO_LEVEL, Dates
from hushtab.spec.model import Terms
from hushtab.spec.text import as_text

_EXAMPLES_A_BATCH = 10_000


@dataclass(frozen=True)
class Coded:
    """codes[column, row], and each row's unit if the spec has one."""

    codes: np.ndarray
    units: pa.Array | None


def code_type(terms: Terms) -> np.dtype:
    """The smallest type that holds every level, and one more for a row that has none."""
    return np.min_scalar_type(max(terms.sizes))


def blank_reading(terms: Terms) -> Reading:
    return Reading(
        {c.name: ColumnReading(c.other, is_date=isinstance(c.kind, Dates)) for c in terms.columns}
    )


class Encoder:
    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._type = code_type(terms)
        self._derived = {nesting.coarse for nesting in terms.nestings if nesting.derived}
        self._matchers: dict[tuple[int, str], Matcher] = {}
        self.reading = blank_reading(terms)

    def encode(self, batch: Batch) -> Coded:
        terms, rows = self._terms, len(next(iter(batch.cells.values())))
        codes = np.zeros((len(terms.columns), rows), self._type)
        keep = np.ones(rows, bool)
        for at in range(len(terms.columns)):
            if at not in self._derived:
                self._encode_column(at, batch, codes[at], keep)
        self.reading.rows_read += rows
        self.reading.short_rows += batch.short_rows
        for finding in batch.findings:
            self.reading.add_fault(*finding)
        self.reading.undecodable += batch.undecodable
        self.reading.without_level += rows - int(np.count_nonzero(keep))
        for nesting in terms.nestings:
            parents = np.array(nesting.parents)[codes[nesting.fine]]
            if nesting.rule is not None:
                self._leave_out(nesting.rule, codes[nesting.coarse] != parents, keep)
            codes[nesting.coarse] = parents
        for rule, broken in zip(terms.rules, terms.records.broken(codes), strict=True):
            self._leave_out(rule.name, broken, keep)
        units = None
        if terms.privacy.unit is not None:
            units = unit_ids(batch.cells[terms.privacy.unit], terms.input.missing)
            note_float_ids(batch.cells[terms.privacy.unit], self.reading)
            known = units.is_valid().to_numpy(zero_copy_only=False)
            self.reading.without_unit += int(np.count_nonzero(keep & ~known))
            keep &= known
            units = units.filter(keep)
        return Coded(codes if keep.all() else np.compress(keep, codes, axis=1), units)

    def _leave_out(self, rule: str, broken: np.ndarray, keep: np.ndarray) -> None:
        self.reading.breaking_rule += Counter({rule: int(np.count_nonzero(keep & broken))})
        keep &= ~broken

    def _encode_column(self, at: int, batch: Batch, codes: np.ndarray, keep: np.ndarray) -> None:
        column = self._terms.columns[at]
        if (at, batch.decimal) not in self._matchers:
            self._matchers[at, batch.decimal] = Matcher(column, self._terms.input, batch.decimal)
        matcher, cells = self._matchers[at, batch.decimal], batch.cells[column.field]
        if labels := batch.value_labels.get(column.field):
            cells, doubts = as_the_spec_has_them(cells, labels, matcher, self._terms.input.labelled)
            self.reading.columns[column.name].code_or_label += doubts
        found, index = arrays.levels(matcher, cells)
        fallback = 0 if column.other is None else column.size - 1
        stored = np.where(found < 0, fallback, found % GUESSED).astype(self._type)
        if index is None:
            codes[:] = stored
        else:
            stored.take(index, out=codes, mode="clip")
        if found.min(initial=0) < 0 or found.max(initial=0) >= GUESSED:
            found = found if index is None else found.take(index)
            self.reading.columns[column.name].add(_oddities(cells, found))
            if column.other is None:
                keep &= found >= 0


def _oddities(cells: Cells, found: np.ndarray) -> ColumnReading:
    def texts(rows: np.ndarray) -> list[str]:
        if isinstance(cells, list):
            values = [cells[row] for row in rows]
        else:
            chosen = arrays.simplified(cells)
            if pa.types.is_dictionary(chosen.type):
                chosen, rows = arrays.simplified(chosen.dictionary), chosen.indices.take(rows)
            values = arrays.python_values(chosen.take(rows))
        return [as_text(plain_value(value))[:60] for value in values]

    unmatched = np.flatnonzero(found == NO_LEVEL)
    ambiguous = np.flatnonzero((found == AMBIGUOUS) | (found >= GUESSED))
    return ColumnReading(
        blank=int(np.count_nonzero(found == BLANK)),
        unmatched=unmatched.size,
        ambiguous=ambiguous.size,
        examples=Counter(texts(unmatched[:_EXAMPLES_A_BATCH])),
        ambiguous_example="".join(texts(ambiguous[:1])),
    )
