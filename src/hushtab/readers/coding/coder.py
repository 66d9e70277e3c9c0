"""From batches of raw cells to rows of level codes. Both engines use this."""

from collections import Counter

import numpy as np
import pyarrow as pa

from hushtab.readers.coding import declared
from hushtab.readers.coding.coded import Coded, code_type
from hushtab.readers.coding.units import note_float_ids, unit_ids
from hushtab.readers.formats.batch import SEVERAL, Batch, Cells
from hushtab.readers.levels import arrays
from hushtab.readers.levels.amounts import AmountReader
from hushtab.readers.levels.keys import KeyReader
from hushtab.readers.levels.matching import AMBIGUOUS, BLANK, GUESSED, Matcher, plain_value
from hushtab.readers.levels.report import ColumnReport, ReadReport
from hushtab.readers.levels.ticks import TickReader
from hushtab.readers.levels.value_labels import as_the_spec_has_them
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.kinds import NO_LEVEL, Bands, Dates, WholeNumbers
from hushtab.spec.text import as_text
from hushtab.support import arrow

_EXAMPLES_A_BATCH = 10_000


def blank_report(spec: CheckedSpec) -> ReadReport:
    """Make the report of having read no rows."""
    if spec.linked:
        return ReadReport({}, entities={view.entity: blank_report(view) for view in spec.linked})
    summed = {total.column for statement in spec.sums for total in statement.totals}
    measured = {own.measure.name for own in spec.tabulations if own.measure}
    columns = {
        column.name: ColumnReport(
            column.other,
            keeps_blanks=column.other is not None or column.blank is not None,
            is_date=isinstance(column.kind, Dates),
            is_tick=column.values == ("No", "Yes"),
            is_area=at in spec.hierarchy,
            is_summed=isinstance(column.kind, WholeNumbers)
            and (at in summed or column.name in measured or column.other is None),
        )
        for at, column in enumerate(spec.columns)
    }
    amounts = {amount.title: Counter[str]() for amount in spec.amounts if not amount.column}
    return ReadReport(
        columns,
        amounts=amounts,
        is_parent=spec.entity in spec.entities.parents,
        keeps_one_row=spec.privacy.max_rows == 1,
    )


class Coder:
    """Codes one entity's own cells, and adds what was odd in them to a report.

    In a wide table, a row is not one of a detailed entity's if all its cells for that are blank.
    """

    def __init__(self, spec: CheckedSpec, report: ReadReport, is_wide: bool = False) -> None:
        self._spec = spec
        self._report = report
        self._type = code_type(spec)
        self._matchers: dict[tuple[int, str], Matcher] = {}
        self._columns = spec.columns_of(spec.entity)
        self._questions: dict[str, list[int]] = {}  # the columns of each list of ticks
        for at in (at for at in self._columns if spec.columns[at].tick):
            self._questions.setdefault(spec.columns[at].field, []).append(at)
        self._amounts = [at for at in spec.amounts_of(spec.entity) if not spec.amounts[at].column]
        self._skips_blanks = (
            is_wide and not report.is_parent and bool(self._columns + self._amounts)
        )
        # A unit's one row is made from all its rows, so its blanks are counted after that.
        self._counts_blanks = spec.privacy.unit is None or spec.privacy.max_rows > 1
        report.is_wide = is_wide

    def encode(self, batch: Batch) -> Coded:
        """Code a batch, leaving out the rows that have no unit or no frequency."""
        spec = self._spec
        rows = len(next(iter(batch.cells.values())))
        self._report.add_batch(batch, rows)
        codes = np.zeros((len(spec.columns), rows), self._type)
        amounts = self._read_amounts(batch, rows)
        is_filled = ~np.isnan(amounts[self._amounts]).all(axis=0) if self._skips_blanks else None
        keys = {}
        for options in self._questions.values():
            self._encode_ticks(options, batch, codes, is_filled)
        for at in self._columns:
            column = spec.columns[at]
            if column.tick:
                continue
            if not column.discovers:
                cells = self._encode_column(at, batch, codes[at], is_filled)
                if (amount := spec.values_of(column.name)) is not None:
                    amounts[amount] = self._values(at, cells, batch.decimal, codes[at])
                continue
            cells, labels = declared.cells_of(column, batch, spec.input.labelled)
            keys[column.name], is_blank = KeyReader(column, spec.input).read(cells, labels)
            if column.blank is not None:
                codes[at] = is_blank  # a null key is a blank or an `other`, and this says which
            if is_filled is not None:
                is_filled |= keys[column.name].is_valid().to_numpy(zero_copy_only=False)
        keep = np.ones(rows, bool) if is_filled is None else self._own_rows(is_filled)
        if spec.has_frequency:
            keep = ~np.isnan(amounts[-1])
            self._report.without_frequency += int(np.count_nonzero(~keep))
        return Coded(codes, amounts, self._ids(batch, keep), keys=keys).where(keep)

    def _own_rows(self, is_filled: np.ndarray) -> np.ndarray:
        """Take the rows of other entities out of the report."""
        others = int(np.count_nonzero(~is_filled))
        self._report.rows_read -= others
        self._report.not_its_own += others
        for column in (self._spec.columns[at] for at in self._columns):
            if not column.discovers and not column.tick:
                self._report.columns[column.name].blank -= others
        return is_filled

    def _read_amounts(self, batch: Batch, rows: int) -> np.ndarray:
        amounts = np.zeros((len(self._spec.amounts), rows))
        for at in self._amounts:
            measure = self._spec.amounts[at]
            reader = AmountReader(measure, self._spec.input, batch.decimal)
            field = measure.origin or ""
            oddities = self._report.amounts[measure.title]
            amounts[at] = reader.read(batch.cells[field], oddities, batch.value_labels.get(field))
        return amounts

    def _ids(self, batch: Batch, keep: np.ndarray) -> pa.Array | None:
        """Read each row's unit, and unmark the rows that have none."""
        columns = [batch.cells[field] for field in self._spec.privacy.unit_fields]
        if not columns:
            return None
        for cells in columns:
            note_float_ids(cells, batch.floats_by_format, self._report)
        ids = unit_ids(columns, self._spec.input.missing)
        known = ids.is_valid().to_numpy(zero_copy_only=False)
        self._report.without_unit += int(np.count_nonzero(keep & ~known))
        keep &= known
        return ids

    def _values(self, at: int, cells: Cells, decimal: str, codes: np.ndarray) -> np.ndarray:
        """Give the number of each cell that is in a band, and NaN for the rest."""
        column = self._spec.columns[at]
        assert isinstance(column.kind, Bands)
        numbers = arrays.numbers(self._matchers[at, decimal], cells)
        least, most = (np.append(ends, [np.nan] * 3)[codes] for ends in column.kind.spans)
        if column.kind.is_whole:
            is_cut = (numbers > np.floor(numbers)) & ~np.isnan(least)
            self._report.columns[column.name].fractions += int(np.count_nonzero(is_cut))
        return np.minimum(np.fmax(numbers, least), most)

    def _encode_ticks(
        self, options: list[int], batch: Batch, codes: np.ndarray, is_filled: np.ndarray | None
    ) -> None:
        """Code the options of one question. With no level for it, no answer ticks nothing."""
        columns = [self._spec.columns[at] for at in options]
        answers = TickReader(columns, self._spec.input).read(batch.cells[columns[0].field])
        is_blank = (answers.levels(0, keeps_blanks=True) == BLANK)[answers.of_cell]
        for number, (at, column) in enumerate(zip(options, columns, strict=True)):
            found = answers.levels(number, keeps_blanks=column.size > len(column.values))
            codes[at] = np.where(found == BLANK, column.size - 1, found)[answers.of_cell]
        if is_filled is not None:
            is_filled |= ~is_blank
        odd = ColumnReport()
        for parts, rows in zip(
            answers.unlisted, np.bincount(answers.of_cell).tolist(), strict=True
        ):
            odd.unlisted += rows * bool(parts)
            odd.examples.update({part[:60]: rows for part in parts})
        self._report.columns[columns[0].name].add(odd)

    def _encode_column(
        self, at: int, batch: Batch, codes: np.ndarray, is_filled: np.ndarray | None
    ) -> Cells:
        """Fill in one column's codes, and give the cells that they were read from."""
        column = self._spec.columns[at]
        report = self._report.columns[column.name]
        if (at, batch.decimal) not in self._matchers:
            self._matchers[at, batch.decimal] = Matcher(column, self._spec.input, batch.decimal)
        matcher = self._matchers[at, batch.decimal]
        cells, labels = declared.cells_of(column, batch, self._spec.input.labelled)
        if labels:
            cells, doubts = as_the_spec_has_them(cells, labels, matcher, self._spec.input.labelled)
            report.code_or_label += doubts
        found, index = arrays.levels(matcher, cells)
        stored = np.where(found < 0, column.other_level, found % GUESSED)
        stored = np.where(found == BLANK, column.blank_level, stored).astype(self._type)
        if index is None:
            codes[:] = stored
        else:
            stored.take(index, out=codes, mode="clip")
        if is_filled is not None or found.min(initial=0) < 0 or found.max(initial=0) >= GUESSED:
            found = found if index is None else found.take(index)
            odd = _oddities(cells, found)
            if not self._counts_blanks:
                odd.blank = 0
            report.add(odd)
            if is_filled is not None:
                is_filled |= found != BLANK
        return cells


def _oddities(cells: Cells, found: np.ndarray) -> ColumnReport:
    def texts(rows: np.ndarray) -> list[str]:
        if isinstance(cells, list):
            values = [cells[row] for row in rows]
        else:
            chosen = arrow.simplified(cells)
            if pa.types.is_dictionary(chosen.type):
                chosen, rows = arrow.simplified(chosen.dictionary), chosen.indices.take(rows)
            values = arrow.python_values(chosen.take(rows))
        return [as_text(plain_value(value))[:60].replace(SEVERAL, " + ") for value in values]

    unmatched = np.flatnonzero(found == NO_LEVEL)
    ambiguous = np.flatnonzero((found == AMBIGUOUS) | (found >= GUESSED))
    return ColumnReport(
        blank=int(np.count_nonzero(found == BLANK)),
        unmatched=unmatched.size,
        ambiguous=ambiguous.size,
        examples=Counter(texts(unmatched[:_EXAMPLES_A_BATCH])),
        ambiguous_example="".join(texts(ambiguous[:1])),
    )
