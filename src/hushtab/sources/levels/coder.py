"""From batches of raw cells to rows of level codes. Both engines use this."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hushtab.sources.formats.batch import Batch, Cells
from hushtab.sources.levels import arrays
from hushtab.sources.levels.amounts import AmountReader
from hushtab.sources.levels.matching import AMBIGUOUS, BLANK, GUESSED, Matcher, plain_value
from hushtab.sources.levels.report import ColumnReport, ReadReport
from hushtab.sources.levels.units import note_float_ids, unit_ids
from hushtab.sources.levels.value_labels import as_the_spec_has_them
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.kinds import NO_LEVEL, Dates, WholeNumbers
from hushtab.spec.text import as_text
from hushtab.support import arrow

_EXAMPLES_A_BATCH = 10_000


@dataclass(frozen=True)
class Coded:
    """Rows as codes[column, row] and amounts[number, row], and each one's unit if it has one."""

    codes: np.ndarray
    amounts: np.ndarray
    units: pa.Array | None = None

    def __len__(self) -> int:
        return self.codes.shape[1]


def code_type(spec: CheckedSpec) -> np.dtype:
    """Give the smallest type that holds every level, and one more for a row that has none."""
    return np.min_scalar_type(max(spec.sizes))


def blank_report(spec: CheckedSpec) -> ReadReport:
    """Make the report of having read no rows."""
    columns = {
        column.name: ColumnReport(
            column.other,
            is_date=isinstance(column.kind, Dates),
            is_whole=isinstance(column.kind, WholeNumbers),
        )
        for column in spec.columns
    }
    return ReadReport(columns, amounts={amount.name: Counter() for amount in spec.amounts})


class Coder:
    """Codes batches of raw cells, and keeps a report of what was odd in them."""

    def __init__(self, spec: CheckedSpec) -> None:
        self._spec = spec
        self._type = code_type(spec)
        self._matchers: dict[tuple[int, str], Matcher] = {}
        self.report = blank_report(spec)

    def encode(self, batch: Batch) -> Coded:
        """Code a batch, leaving out the rows that cannot be counted."""
        spec = self._spec
        rows = len(next(iter(batch.cells.values())))
        self.report.add_batch(batch, rows)
        codes = np.zeros((len(spec.columns), rows), self._type)
        keep = np.ones(rows, bool)
        for at in spec.read_columns:
            self._encode_column(at, batch, codes[at], keep)
        self.report.without_level += rows - int(np.count_nonzero(keep))
        self._apply_structure(codes, keep)
        amounts = self._amounts(batch, keep)
        units = None if spec.privacy.unit is None else self._units(batch, spec.privacy.unit, keep)
        if keep.all():
            return Coded(codes, amounts, units)
        return Coded(np.compress(keep, codes, axis=1), np.compress(keep, amounts, axis=1), units)

    def _apply_structure(self, codes: np.ndarray, keep: np.ndarray) -> None:
        """Fill in the derived columns, and leave out the rows that break a rule."""
        spec = self._spec
        for nesting in spec.nestings:
            parents = np.array(nesting.parents)[codes[nesting.fine]]
            if nesting.rule is not None:
                self._leave_out(nesting.rule, codes[nesting.coarse] != parents, keep)
            codes[nesting.coarse] = parents
        for rule, broken in zip(spec.rules, spec.records.broken(codes), strict=True):
            self._leave_out(rule.name, broken, keep)

    def _amounts(self, batch: Batch, keep: np.ndarray) -> np.ndarray:
        amounts = np.empty((len(self._spec.amounts), len(keep)))
        for own, measure in zip(amounts, self._spec.amounts, strict=True):
            reader = AmountReader(measure, self._spec.input, batch.decimal)
            field = measure.origin or ""
            oddities = self.report.amounts[measure.name]
            cells = batch.cells[field]
            if batch.value_labels.get(field) and self._spec.input.labelled != "codes":
                cells = reader.unlabelled(cells, batch.value_labels[field], oddities)
            own[:] = reader.read(cells, oddities)
        if self._spec.has_frequency:
            known = ~np.isnan(amounts[-1])
            self.report.without_frequency += int(np.count_nonzero(keep & ~known))
            keep &= known
        return amounts

    def _units(self, batch: Batch, unit: str, keep: np.ndarray) -> pa.Array:
        units = unit_ids(batch.cells[unit], self._spec.input.missing)
        note_float_ids(batch.cells[unit], self.report)
        known = units.is_valid().to_numpy(zero_copy_only=False)
        self.report.without_unit += int(np.count_nonzero(keep & ~known))
        keep &= known
        return units.filter(keep)

    def _leave_out(self, rule: str, broken: np.ndarray, keep: np.ndarray) -> None:
        self.report.breaking_rule += Counter({rule: int(np.count_nonzero(keep & broken))})
        keep &= ~broken

    def _encode_column(self, at: int, batch: Batch, codes: np.ndarray, keep: np.ndarray) -> None:
        column = self._spec.columns[at]
        if (at, batch.decimal) not in self._matchers:
            self._matchers[at, batch.decimal] = Matcher(column, self._spec.input, batch.decimal)
        matcher = self._matchers[at, batch.decimal]
        cells = batch.cells[column.field]
        if labels := batch.value_labels.get(column.field):
            cells, doubts = as_the_spec_has_them(cells, labels, matcher, self._spec.input.labelled)
            self.report.columns[column.name].code_or_label += doubts
        found, index = arrays.levels(matcher, cells)
        fallback = 0 if column.other is None else column.size - 1
        stored = np.where(found < 0, fallback, found % GUESSED).astype(self._type)
        if index is None:
            codes[:] = stored
        else:
            stored.take(index, out=codes, mode="clip")
        if found.min(initial=0) < 0 or found.max(initial=0) >= GUESSED:
            found = found if index is None else found.take(index)
            self.report.columns[column.name].add(_oddities(cells, found))
            if column.other is None:
                keep &= found >= 0


def _oddities(cells: Cells, found: np.ndarray) -> ColumnReport:
    def texts(rows: np.ndarray) -> list[str]:
        if isinstance(cells, list):
            values = [cells[row] for row in rows]
        else:
            chosen = arrow.simplified(cells)
            if pa.types.is_dictionary(chosen.type):
                chosen, rows = arrow.simplified(chosen.dictionary), chosen.indices.take(rows)
            values = arrow.python_values(chosen.take(rows))
        return [as_text(plain_value(value))[:60] for value in values]

    unmatched = np.flatnonzero(found == NO_LEVEL)
    ambiguous = np.flatnonzero((found == AMBIGUOUS) | (found >= GUESSED))
    return ColumnReport(
        blank=int(np.count_nonzero(found == BLANK)),
        unmatched=unmatched.size,
        ambiguous=ambiguous.size,
        examples=Counter(texts(unmatched[:_EXAMPLES_A_BATCH])),
        ambiguous_example="".join(texts(ambiguous[:1])),
    )
