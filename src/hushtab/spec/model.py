"""The Spec: a checked, immutable reading of the user's TOML or dictionary."""

import codecs
import copy
import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.columns.column import Column, column_from, column_rows
from hushtab.spec.privacy import Privacy, privacy_from
from hushtab.spec.schema import (
    InputKeys,
    QueryKeys,
    ReleaseKeys,
    SpecKeys,
    TableKeys,
    plain,
    validated,
)
from hushtab.spec.sql.reader import SqlReader
from hushtab.spec.sql.statements import Statement
from hushtab.spec.structure.nesting import Nesting, derivations, fine_first
from hushtab.spec.structure.records import PossibleRecords
from hushtab.spec.structure.rules import Rule, nesting_from, rule_from
from hushtab.spec.tables import (
    TableSet,
    positions_of,
    require_small_table,
    require_sound_targets,
    table_set_from,
)
from hushtab.spec.text import Level, fold
from hushtab.support import pages


@dataclass(frozen=True)
class CheckedSpec:
    """What a spec says, in the form that the rest of the package uses."""

    privacy: Privacy
    columns: tuple[Column, ...]
    nestings: tuple[Nesting, ...]
    rules: tuple[Rule, ...]
    requests: tuple[TableSet, ...]
    input: InputKeys
    release: ReleaseKeys
    records: PossibleRecords = field(compare=False)
    queries: tuple[QueryKeys, ...]
    statements: tuple[Statement, ...] = field(compare=False)

    @cached_property
    def with_query_tables(self) -> "CheckedSpec":
        """The spec for mechanisms that answer a query from a table of the columns it uses."""
        tables = {frozenset(s.columns): s.columns for s in self.statements}.values()
        for table in tables:
            require_small_table([self.columns[at] for at in table], "The table behind a query")
        extra = tuple(TableSet(table, len(table), 1.0, named=False) for table in tables)
        return replace(self, requests=self.requests + extra) if extra else self

    @cached_property
    def sums(self) -> tuple[Statement, ...]:
        """The listed sums and means, once each."""
        return tuple({s.text: s for s in self.statements if s.is_sum}.values())

    @cached_property
    def positions(self) -> dict[str, int]:
        return {column.name: at for at, column in enumerate(self.columns)}

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(column.size for column in self.columns)

    @property
    def order(self) -> int:
        """The number of columns in the widest table."""
        return max(request.order for request in self.requests)

    @property
    def table_count(self) -> int:
        """A table that is asked for twice counts twice."""
        return sum(request.count for request in self.requests)

    @property
    def has_targets(self) -> bool:
        return any(request.margin < math.inf for request in self.requests)

    def table(self, names: Sequence[str]) -> tuple[int, ...]:
        """The positions of a table's columns, in the order asked."""
        found = positions_of(names, self.positions, "The table")
        require_small_table([self.columns[at] for at in found], "The table")
        return found

    def names(self, table: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.columns[at].name for at in table)


class Spec:
    """The public description of a release: privacy terms, columns and tables."""

    def __init__(self, document: Mapping[str, Any], *, _source: str = "spec") -> None:
        try:
            self._document: dict[str, Any] = plain(document)
            self._checked = _terms_from(validated(self._document))
        except SpecError as error:
            raise SpecError(f"{_source}: {error}") from None

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Spec":
        """Make a spec from a dictionary with the same keys as the TOML file."""
        return cls(document)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Spec":
        """Read a TOML spec."""
        try:
            raw = Path(path).read_bytes()
            utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            document = tomllib.loads(raw.decode("utf-16" if utf16 else "utf-8-sig"))
        except OSError as error:
            raise SpecError(f"{path}: cannot read the spec: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise SpecError(f"{path}: the spec is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise SpecError(f"{path}: the spec is not valid TOML: {error}.") from None
        return cls(document, _source=str(path))

    def to_dict(self) -> dict[str, Any]:
        """A copy of the spec's keys, to change and pass to `from_dict`."""
        return copy.deepcopy(self._document)

    @property
    def columns(self) -> dict[str, tuple[Level, ...]]:
        """Each column's levels, in declared order."""
        return {column.name: column.levels for column in self._checked.columns}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._checked == other._checked

    def __hash__(self) -> int:
        return hash((self._checked.privacy, self._checked.sizes, self._checked.requests))

    def _repr_html_(self) -> str:
        spec, privacy = self._checked, self._document["privacy"]
        details = [
            ("Privacy", ", ".join(f"{key} {value}" for key, value in privacy.items())),
            ("Tables", f"{spec.table_count:,}, of up to {spec.order} columns"),
            *[("Queries", f"{len(spec.queries):,}")] * bool(spec.queries),
            ("Mechanism", spec.release.mechanism),
        ]
        grids = [(["Column", "Levels", "Which"], column_rows(spec.columns))]
        return pages.in_notebook(
            "summary.html", title="Spec", details=details, notes=[], grids=grids, charts=[]
        )

    def __repr__(self) -> str:
        return (
            f"<Spec: {len(self._checked.columns):,} columns, {self._checked.table_count:,} tables>"
        )


def checked_spec_of(spec: Spec) -> CheckedSpec:
    if not isinstance(spec, Spec):
        raise SpecError(
            f"Expected a Spec, not {type(spec).__name__}. Use Spec.load(path) or "
            "Spec.from_dict({...})."
        )
    return spec._checked


def _terms_from(keys: SpecKeys) -> CheckedSpec:
    privacy = privacy_from(keys.privacy, any(table.margin is not None for table in keys.tables))
    if keys.queries and not privacy.has_budget:
        raise SpecError("queries have no target margins, so [privacy] needs a budget.")
    if not keys.columns:
        raise SpecError('[columns] is empty. Add a line such as sex = { values = ["F", "M"] }.')
    if len(keys.columns) > limits.COLUMNS:
        raise SpecError(
            f"it has {len(keys.columns):,} columns, and the limit is {limits.COLUMNS:,}. Declare "
            "only those that the tables use."
        )
    if not keys.tables and not keys.queries:
        raise SpecError("it has no tables. Add [[tables]] with by = [...] or all = 2.")
    columns = tuple(column_from(name, column) for name, column in keys.columns.items())
    _require_distinct_names(columns)
    _require_readable(keys.input)
    positions = {column.name: at for at, column in enumerate(columns)}
    declared = [nesting_from(k, n, columns, positions) for n, k in enumerate(keys.nested, 1)]
    nestings = fine_first(columns, derivations(columns, list(keys.columns.values())) + declared)
    rules = tuple(rule_from(k, n, columns, positions) for n, k in enumerate(keys.impossible, 1))
    records = PossibleRecords([column.size for column in columns], nestings, rules)
    requests = tuple(
        table_set_from(table, columns, positions, f"table {number}")
        for number, table in enumerate(keys.tables or [TableKeys(all=0)], 1)
    )
    require_sound_targets(requests, list(positions), privacy.has_budget)
    return CheckedSpec(
        privacy,
        columns,
        nestings,
        rules,
        requests,
        keys.input,
        keys.release,
        records,
        tuple(keys.queries),
        _statements(keys.queries, columns),
    )


def _statements(queries: Sequence[QueryKeys], columns: Sequence[Column]) -> tuple[Statement, ...]:
    if not queries:
        return ()

    read, statements = cache(SqlReader(columns).read), []
    for number, query in enumerate(queries, 1):
        try:
            statements.append(read(query.sql))
        except SpecError as error:
            raise SpecError(f"query {number}: {error}") from None
    return tuple(statements)


def _require_distinct_names(columns: Sequence[Column]) -> None:
    seen: dict[str, str] = {}
    for column in columns:
        first = seen.setdefault(fold(column.name), column.name)
        if first != column.name:
            raise SpecError(
                f'columns "{first}" and "{column.name}" match the same header. Rename one.'
            )


def _require_readable(options: InputKeys) -> None:
    if options.delimiter in ('"', "\n", "\r"):
        raise SpecError("[input] delimiter cannot be a quote or a line break.")
    try:
        b"\0\0\0\0".decode(options.encoding or "utf-8", "replace")
    except (LookupError, ValueError):
        raise SpecError(
            f'[input] encoding "{options.encoding}" is unknown. Use a name such as "cp1250".'
        ) from None
