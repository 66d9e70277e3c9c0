"""How the data was read. This is confidential: it goes to the curator, and nowhere else."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hushtab.sources.formats.batch import Batch, Fault

_EXAMPLES_KEPT = 200
_EXAMPLES_SHOWN = 5
_COLUMNS_SHOWN = 20
_AMOUNT_ODDITIES = {
    "unreadable": "not a number, read as blank. List such codes under `missing`.",
    "ambiguous": "ambiguous, read with a decimal comma if the file has semicolons, and otherwise "
    'a decimal point. Set decimal = "." or "," under [input].',
    "labelled": "with a value label in words, read by its code. If it means no answer, list it "
    "under `missing`.",
    "no weight": "with a blank or negative weight, counted as zero.",
    "below": "below the lower bound, clamped to it.",
    "above": "above the upper bound, clamped to it.",
}
_LOSSY_ODDITIES = ("unreadable", "ambiguous", "no weight")  # clamping is by design


@dataclass
class ColumnReport:
    """Counts what was odd in one column. It is confidential."""

    other: str | None = None
    blank: int = 0
    unmatched: int = 0
    ambiguous: int = 0
    examples: Counter[str] = field(default_factory=Counter)
    ambiguous_example: str = ""
    is_date: bool = False
    code_or_label: int = 0
    is_whole: bool = False

    def add(self, more: "ColumnReport") -> None:
        self.blank += more.blank
        self.unmatched += more.unmatched
        self.ambiguous += more.ambiguous
        self.code_or_label += more.code_or_label
        self.ambiguous_example = self.ambiguous_example or more.ambiguous_example
        self.examples = Counter(dict((self.examples + more.examples).most_common(_EXAMPLES_KEPT)))

    def problems(self) -> list[str]:
        """Say what was odd in this column. Blanks that `other` takes are expected."""
        fate = "left out" if self.other is None else f'counted as "{self.other}"'
        found = []
        if self.unmatched:
            shown = self.examples.most_common(_EXAMPLES_SHOWN)
            examples = ", ".join(f"{value!r} ({count:,})" for value, count in shown)
            more = ", ..." if sum(count for _, count in shown) < self.unmatched else ""
            listed = f": {examples}{more}" if shown else ""
            found.append(f"{_rows(self.unmatched)} matched no level, {fate}{listed}.")
        if self.ambiguous:
            example = f", such as {self.ambiguous_example!r}" if self.ambiguous_example else ""
            outcome = (
                f'{fate}. Set dates = "day-first" or "month-first"'
                if self.is_date
                else "read with a decimal comma if the file has semicolons, and otherwise a "
                'decimal point. Set decimal = "." or ","'
            )
            found.append(f"{_rows(self.ambiguous)} ambiguous{example}, {outcome} under [input].")
        if self.code_or_label:
            found.append(
                f"{_rows(self.code_or_label)} could be meant by code or by value label, and took "
                'the label if it is listed. Set labelled = "codes" or "labels" under [input].'
            )
        if self.blank and self.other is None:
            found.append(f"{_rows(self.blank)} blank, left out.")
        if self.other is None and (self.blank or self.unmatched):
            found.append('To keep them, declare the values or add other = "Not stated".')
        if self.is_whole and self.unmatched:
            found.append(
                "For sums and means, declare it under [measures], which keeps fractions and "
                "clamps values to their bounds."
            )
        return found


@dataclass
class ReadReport:
    """How the rows were read. `amounts` counts, for each amount, the keys of _AMOUNT_ODDITIES."""

    columns: dict[str, ColumnReport]
    sources: list[str] = field(default_factory=list)
    rows_read: int = 0
    short_rows: int = 0
    without_level: int = 0
    breaking_rule: Counter[str] = field(default_factory=Counter)
    without_unit: int = 0
    without_frequency: int = 0
    amounts: dict[str, Counter[str]] = field(default_factory=dict)
    over_limit: int = 0
    undecodable: int = 0
    float_units: int = 0
    inexact_units: int = 0
    faults: Counter[Fault] = field(default_factory=Counter)
    fault_places: dict[Fault, list[str]] = field(default_factory=dict)

    @property
    def malformed(self) -> int:
        """Rows left out because they could not be split into cells."""
        return sum(count for fault, count in self.faults.items() if fault.leaves_out)

    @property
    def left_out(self) -> int:
        return self.unusable + self.over_limit

    @property
    def unusable(self) -> int:
        """Rows left out by a fault in the data. The row limit removes others by design."""
        lacking = self.without_level + self.without_unit + self.without_frequency
        return self.malformed + lacking + self.breaking_rule.total()

    @property
    def kept(self) -> int:
        return self.rows_read - self.left_out

    @property
    def is_lossy(self) -> bool:
        doubtful = any(column.ambiguous or column.code_or_label for column in self.columns.values())
        doubtful |= any(own[key] for own in self.amounts.values() for key in _LOSSY_ODDITIES)
        return self.left_out > 0 or self.undecodable > 0 or doubtful or bool(self.faults)

    def add_batch(self, batch: Batch, rows: int) -> None:
        """Count a batch's rows, and what its reader found."""
        self.rows_read += rows
        self.short_rows += batch.short_rows
        self.undecodable += batch.undecodable
        for finding in batch.findings:
            self.add_fault(*finding)

    def add_fault(self, fault: Fault, place: str, rows: int = 1) -> None:
        """Count malformed rows, and remember where the first few are."""
        self.faults[fault] += rows
        if fault.leaves_out:
            self.rows_read += rows
        places = self.fault_places.setdefault(fault, [])
        if len(places) < _EXAMPLES_SHOWN:
            places.append(place)

    def add(self, more: "ReadReport") -> None:
        """Add the report of some other rows."""
        for name, number in more._numbers().items():
            setattr(self, name, getattr(self, name) + number)
        self.breaking_rule += more.breaking_rule
        for name, column in more.columns.items():
            self.columns[name].add(column)
        for name, oddities in more.amounts.items():
            self.amounts[name] += oddities

    def _numbers(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if isinstance(value, int)}

    def tallies(self) -> dict[str, Any]:
        """Give the numbers alone, without any value from the data."""
        return {
            "numbers": self._numbers(),
            "columns": {n: [c.blank, c.unmatched, c.ambiguous] for n, c in self.columns.items()},
            "rules": self.breaking_rule,
            "amounts": self.amounts,
        }

    @classmethod
    def from_tallies(cls, tallies: dict[str, Any]) -> "ReadReport":
        """Make a report again from its `tallies`."""
        return cls(
            {name: ColumnReport(None, *odd) for name, odd in tallies["columns"].items()},
            breaking_rule=Counter(tallies["rules"]),
            amounts={name: Counter(odd) for name, odd in tallies["amounts"].items()},
            **tallies["numbers"],
        )

    def warnings(self) -> list[str]:
        found = [
            f'Column "{name}": {" ".join(problems)}'
            for name, column in self.columns.items()
            if (problems := column.problems())
        ]
        if len(found) > _COLUMNS_SHOWN:
            found[_COLUMNS_SHOWN:] = [
                f"{len(found) - _COLUMNS_SHOWN:,} more columns had odd values."
            ]
        for name, oddities in self.amounts.items():
            if odd := [f"{_rows(n)} {_AMOUNT_ODDITIES[key]}" for key, n in oddities.items() if n]:
                found.append(f'Measure "{name}": {" ".join(odd)}')
        if self.without_frequency:
            found.append(f"{_rows(self.without_frequency)} had no whole frequency, left out.")
        for fault, count in self.faults.items():
            places = self.fault_places[fault]
            more = "; ..." if len(places) == _EXAMPLES_SHOWN < count else ""
            found.append(f"{_rows(count)} {fault.text}. See {'; '.join(places)}{more}.")
        if self.short_rows:
            found.append(
                f"{_rows(self.short_rows)} had too few fields; the rest were read as blank."
            )
        found += [f"{_rows(n)} broke {rule}, left out." for rule, n in self.breaking_rule.items()]
        if self.without_unit:
            found.append(f"{_rows(self.without_unit)} had a blank or inexact unit id, left out.")
        if self.float_units:
            found.append("The unit id is a float, which rounds long ids. Store it as text.")
        if self.undecodable:
            found.append(
                f"Cells read as blank because their bytes are not text: {self.undecodable:,}. For "
                'an SPSS, Stata or SAS file, name its encoding with encoding = "..." under [input].'
            )
        if self.over_limit:
            found.append(f"{_rows(self.over_limit)} removed at random by the max_rows limit.")
        if self.left_out:
            found.append(f"In all, {self.left_out:,} of {_rows(self.rows_read)} left out.")
        if not self.rows_read:
            found.append("The data has no rows, so every count is noise alone.")
        return found


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
