"""A spec once it is checked, in the form that the rest of the package uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import combinations
from pathlib import Path

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.columns.column import Column, column_from, columns_from
from hushtab.spec.privacy import Privacy, privacy_from
from hushtab.spec.schema import (
    ColumnKeys,
    FlagKeys,
    InputKeys,
    PrivacyKeys,
    QueryKeys,
    ReleaseKeys,
    SpecKeys,
)
from hushtab.spec.sql.reader import SqlReader
from hushtab.spec.sql.selects import Select
from hushtab.spec.sql.statements import Statement
from hushtab.spec.statistics.breakdowns import (
    Breakdown,
    Tabulation,
    breakdowns_from,
    is_plain,
    require_few,
    tabulations_of,
)
from hushtab.spec.statistics.measures import FREQUENCY, WEIGHT, Measure, measures_from
from hushtab.spec.statistics.statistic import COUNT, Filter
from hushtab.spec.structure.entities import Entities, entities_from
from hushtab.spec.structure.geography import (
    area_nestings,
    hierarchies_of,
    with_area_columns,
    without_parents,
)
from hushtab.spec.structure.invariants import Invariant, invariants_from, require_agreement
from hushtab.spec.structure.nesting import Nesting, derivations, fine_first
from hushtab.spec.structure.records import PossibleRecords
from hushtab.spec.structure.rules import Rule, nesting_from, require_settled_levels, rule_from
from hushtab.spec.tables import (
    TableSet,
    positions_of,
    require_small_table,
    require_sound_targets,
    table_set_from,
    with_margin,
)
from hushtab.spec.text import fold

# Stands in when a spec has only measures. It is read from no field, and every row has its level.
ALL_ROWS = replace(column_from("all rows", ColumnKeys(values=["all"])), field="")
# Stands in when a spec asks for no table of plain counts: every release has its total.
JUST_THE_TOTAL = TableSet((), 0, 1.0, named=False)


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
    selects: tuple[Select, ...] = field(compare=False)
    amounts: tuple[Measure, ...]  # all that is read as a real number
    breakdowns: tuple[Breakdown, ...]
    entities: Entities
    hierarchy: tuple[int, ...]  # the columns of the geography's first hierarchy, largest first
    invariants: tuple[Invariant, ...]
    entity: str = ""  # for a view, the one whose rows it counts
    linked: tuple["CheckedSpec", ...] = ()  # each entity's view, if the spec has [entities]
    is_asked: bool = True  # a view may have no tables and no queries

    @property
    def views(self) -> tuple["CheckedSpec", ...]:
        """List a flat spec for each entity. A spec with no [entities] is its own."""
        return self.linked or (self,)

    @property
    def discovers(self) -> bool:
        """Say whether any column has levels that are still to be found."""
        return any(column.discovers for column in self.columns)

    @property
    def is_settled(self) -> bool:
        """Say whether every level and every limit on rows is known."""
        return not self.discovers and not any(view.privacy.chooses_limit for view in self.views)

    def columns_of(self, entity: str) -> list[int]:
        """List the columns that are read from one entity's data."""
        return [at for at in self.read_columns if self.entities.of_column[at] == entity]

    def amounts_of(self, entity: str) -> list[int]:
        """List the amounts that are read from one entity's data."""
        return [at for at, owner in enumerate(self.entities.of_amount) if owner == entity]

    def cells_of_a_unit(self, by: Sequence[int]) -> int:
        """Give the most cells of a table that a unit is in. Its parents' levels are fixed."""
        own = [self.sizes[at] for at in by if self.entities.of_column[at] == self.entity]
        return min(self.privacy.max_rows, math.prod(own))

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        """List the figures of the queries that are read from tables of counts."""
        figures = (figure for select in self.selects for figure in select.figures)
        return tuple(figure.statement for figure in figures if figure.statement is not None)

    @cached_property
    def tabulations(self) -> tuple[Tabulation, ...]:
        """List what must be measured apart from the plain counts."""
        asked = list(self.breakdowns)
        for select in self.selects:
            for figure in select.figures:
                if figure.statement is None and figure.statistic is not None:
                    asked.append(Breakdown(select.groups, figure.where, (figure.statistic,)))
        if self.weight is not None:
            asked += self._weighted_counts()
        return tabulations_of(asked, weighted=self.weight is not None)

    def _weighted_counts(self) -> list[Breakdown]:
        require_few(self.with_query_tables.table_count)
        asked = []
        for tables in self.with_query_tables.requests:
            targets = {COUNT: tables.margin} if tables.margin < math.inf else {}
            weight = limits.WEIGHT[0] if tables is JUST_THE_TOTAL else tables.weight
            for by in combinations(tables.columns, tables.order):
                asked.append(Breakdown(by, Filter(), (COUNT,), weight, targets=targets))
        return asked

    @cached_property
    def read_columns(self) -> list[int]:
        """List the columns that are read from the data. The rest follow from those."""
        derived = {nesting.coarse for nesting in self.nestings if nesting.derived}
        return [at for at, column in enumerate(self.columns) if column.field and at not in derived]

    @property
    def measures(self) -> list[Measure]:
        """List the amounts that statistics may be of: not the weight, nor the frequency."""
        return [own for own in self.amounts if own.name not in (WEIGHT, FREQUENCY)]

    @property
    def weight(self) -> Measure | None:
        """Give the survey weight, if there is one."""
        return next((amount for amount in self.amounts if amount.name == WEIGHT), None)

    @property
    def has_frequency(self) -> bool:
        """Say whether the last amount is each line's number of people."""
        return bool(self.amounts) and self.amounts[-1].name == FREQUENCY

    def reader(self) -> SqlReader:
        """Make a reader of SQL and statistics about this spec."""
        return SqlReader(self.columns, self.measures, self.privacy.unit_fields, self.entities.names)

    def without_statistics(self) -> "CheckedSpec":
        """Give the spec of the plain counts alone."""
        return replace(self, queries=(), selects=(), breakdowns=())

    @cached_property
    def with_query_tables(self) -> "CheckedSpec":
        """Give the spec for mechanisms that answer a query from a table of the columns it uses."""
        tables = {frozenset(s.columns): s.columns for s in self.statements}.values()
        for table in tables:
            require_small_table([self.columns[at] for at in table], "The table behind a query")
        extra = tuple(TableSet(table, len(table), 1.0, named=False) for table in tables)
        return replace(self, requests=self.requests + extra) if extra else self

    @cached_property
    def sums(self) -> tuple[Statement, ...]:
        """Give the listed sums and means, once each."""
        return tuple({s.text: s for s in self.statements if s.is_sum}.values())

    @cached_property
    def positions(self) -> dict[str, int]:
        return {column.name: at for at, column in enumerate(self.columns)}

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(column.size for column in self.columns)

    @property
    def order(self) -> int:
        """Give the number of columns in the widest table."""
        return max(request.order for request in self.requests)

    @property
    def table_count(self) -> int:
        """Count the requested tables. One that is asked for twice counts twice."""
        return sum(request.count for request in self.requests)

    @property
    def has_targets(self) -> bool:
        """Say whether a table of plain counts has a target margin."""
        return self.weight is None and any(request.margin < math.inf for request in self.requests)

    def table(self, names: Sequence[str]) -> tuple[int, ...]:
        """Give the positions of a table's columns, in the order asked."""
        found = positions_of(names, self.positions, "The table")
        require_small_table([self.columns[at] for at in found], "The table")
        return found

    def names(self, table: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.columns[at].name for at in table)


@dataclass(frozen=True)
class UnitSizes:
    """Asks an engine for one row a unit, whose one amount is the unit's rows in this view."""

    view: CheckedSpec


def checked_from(
    keys: SpecKeys, siblings: Sequence[str] = (), folder: Path = Path()
) -> CheckedSpec:
    """Check everything that can be checked without data. A view is told every entity's name."""
    keys = with_area_columns(keys)
    has_targets = bool(siblings) or any(table.margin is not None for table in keys.tables)
    privacy = privacy_from(_privacy_keys(keys), has_targets)
    if not siblings:
        _require_sections(keys, privacy)
    columns = columns_from(keys.columns) or (ALL_ROWS,)
    if any(column.discovers for column in columns):
        _require_discoverable(keys, privacy)
    _require_distinct_names(columns)
    _require_readable(keys.input)
    _require_sound_flags(keys.release.flags)
    positions = {column.name: at for at, column in enumerate(columns)}
    declared = [nesting_from(k, n, columns, positions) for n, k in enumerate(keys.nested, 1)]
    derived = area_nestings(keys.geography) + derivations(columns, list(keys.columns.values()))
    nestings = fine_first(columns, derived + declared)
    rules = tuple(rule_from(k, n, columns, positions) for n, k in enumerate(keys.impossible, 1))
    require_settled_levels(rules, columns, nestings)
    amounts = measures_from(keys, columns)
    entities = entities_from(keys, columns, nestings, amounts)
    for number, table in enumerate(keys.tables, 1):
        entities.known(table.entity or entities.names[0], f"table {number}")
    measures = amounts[: len(keys.measures)]
    reader = SqlReader(columns, measures, privacy.unit_fields, siblings or entities.names)
    requests, breakdowns = _tables(keys, columns, reader, privacy)
    records = PossibleRecords([column.size for column in columns], nestings, rules)
    hierarchy = () if keys.geography is None else hierarchies_of(keys.geography)[0]
    invariants = invariants_from(keys.invariants, columns, records, folder)
    if not keys.entities:  # each entity's are about its own rows, so its view compares them
        require_agreement(invariants, columns, records)
    spec = CheckedSpec(
        privacy=privacy,
        columns=columns,
        nestings=nestings,
        rules=rules,
        requests=requests + _tables_for(invariants, requests, records),
        input=keys.input,
        release=_release_keys(keys),
        records=records,
        queries=tuple(keys.queries),
        selects=_selects(keys.queries, reader),
        amounts=amounts,
        breakdowns=breakdowns,
        entities=entities,
        hierarchy=tuple(positions[name] for name in hierarchy),
        invariants=invariants,
        is_asked=bool(keys.tables or keys.queries),
    )
    require_small_statistics(spec, spec.tabulations)
    return spec


def _release_keys(keys: SpecKeys) -> ReleaseKeys:
    """Give [release]. Invariants are whole counts, and so are the tables that meet them."""
    if keys.invariants and keys.survey is not None:
        raise SpecError(
            "Survey weights cannot go with [[invariants]], which fix counts of records. Remove one."
        )
    return keys.release.model_copy(update={"whole": True}) if keys.invariants else keys.release


def _tables_for(
    invariants: Sequence[Invariant], requests: Sequence[TableSet], records: PossibleRecords
) -> tuple[TableSet, ...]:
    """Ask for the table of each invariant that no requested table holds."""
    return tuple(
        TableSet(own.by, len(own.by), 1.0, named=False)
        for own in invariants
        if not any(
            len(own.by) <= tables.order and records.implied_by(tables.columns) >= set(own.by)
            for tables in requests
        )
    )


def _privacy_keys(keys: SpecKeys) -> PrivacyKeys:
    """Give [privacy]. With [entities] the limits are in their views, so one stands in here."""
    if not keys.entities:
        return keys.privacy
    if keys.privacy.unit is None or keys.privacy.max_rows is not None:
        raise SpecError(
            'With [entities], [privacy] names the id that links them, such as unit = "patient", '
            "and each entity has its own max_rows."
        )
    names = {fold(name) for name in keys.entities} - {"", "data"}
    if not len(names) == len(keys.entities) <= limits.ENTITIES or "=" in "".join(names):
        raise SpecError(
            f'[entities] takes up to {limits.ENTITIES} different names. None may be "data", or '
            'hold "=".'
        )
    return keys.privacy.model_copy(update={"max_rows": 1})


def _require_discoverable(keys: SpecKeys, privacy: Privacy) -> None:
    if privacy.epsilon is None or not privacy.delta:
        raise SpecError(
            "discover = true needs epsilon and a delta above 0 in [privacy]. A level that only one "
            "person has is shown with a tiny chance, which neither pure DP nor rho alone allows."
        )
    if not 0.01 <= keys.release.discovery <= 0.99:
        raise SpecError(f"discovery is {keys.release.discovery}, but it must be from 0.01 to 0.99.")


def _require_sections(keys: SpecKeys, privacy: Privacy) -> None:
    if keys.queries and not privacy.has_budget:
        raise SpecError("queries have no target margins, so [privacy] needs a budget.")
    if not keys.columns and not keys.measures and not keys.entities:
        raise SpecError(
            'it has no columns. Add [columns] with a line such as sex = { values = ["F", "M"] }.'
        )
    if len(keys.columns) + len(keys.measures) > limits.COLUMNS:
        raise SpecError(
            f"it has {len(keys.columns) + len(keys.measures):,} columns, and the limit is "
            f"{limits.COLUMNS:,}. Declare only those that the tables use."
        )
    if not keys.tables and not keys.queries:
        raise SpecError("it has no tables. Add [[tables]] with by = [...] or all = 2.")


def _tables(
    keys: SpecKeys, columns: Sequence[Column], reader: SqlReader, privacy: Privacy
) -> tuple[tuple[TableSet, ...], tuple[Breakdown, ...]]:
    """Read [[tables]] into the counts of all rows, and the entries that ask for more than that."""
    positions = {column.name: at for at, column in enumerate(columns)}
    counted: dict[int, TableSet] = {}
    breakdowns: list[Breakdown] = []
    for number, table in enumerate(keys.tables, 1):
        who = f"table {number}"
        if table.by is not None:
            table = table.model_copy(update={"by": without_parents(table.by, keys.geography)})
        tables = table_set_from(table, columns, positions, who)
        margin = None if isinstance(table.margin, dict) else table.margin
        if not is_plain(table):
            breakdowns += breakdowns_from(table, tables, reader, who)
            own = breakdowns[-1]
            if not privacy.has_budget and len(own.targets) < len(own.statistics):
                raise SpecError(
                    f"With no budget in [privacy], each statistic of {who} needs a margin."
                )
            if COUNT not in own.statistics or own.where.text:
                continue
            margin = own.targets.get(COUNT)
        who += "" if table.by is None else f" (by {table.by})"
        counted[number] = with_margin(tables, margin, who)
    _require_told_apart(breakdowns, columns)
    require_sound_targets(counted, list(positions), privacy.has_budget)
    return tuple(counted.values()) or (JUST_THE_TOTAL,), tuple(breakdowns)


def _require_told_apart(breakdowns: Sequence[Breakdown], columns: Sequence[Column]) -> None:
    filters: dict[object, Filter] = {}
    for own in breakdowns:
        for statistic in own.statistics:
            key = own.name, frozenset(own.by), statistic
            if filters.setdefault(key, own.where) != own.where:
                raise SpecError(
                    f'two tables give "{statistic.text}" by {[columns[at].name for at in own.by]} '
                    'for different rows. Tell them apart, with name = "adults" or the like.'
                )


def _selects(queries: Sequence[QueryKeys], reader: SqlReader) -> tuple[Select, ...]:
    read = cache(reader.read)
    selects = []
    for number, query in enumerate(queries, 1):
        try:
            selects.append(read(query.sql))
        except SpecError as error:
            raise SpecError(f"query {number}: {error}") from None
    return tuple(selects)


def require_small_statistics(spec: CheckedSpec, tabulations: Sequence[Tabulation]) -> None:
    """Refuse a statistic with too many groups."""
    for tabulation in tabulations:
        cells = math.prod(spec.sizes[at] for at in tabulation.by)
        bins = tabulation.bins * (
            1 if spec.weight is None else 3
        )  # a weight has three slots or more
        if cells > (most := min(limits.STATISTIC_CELLS, limits.TALLY_SLOTS // bins)):
            raise SpecError(
                f'"{tabulation.statistics[0].text}" by {list(spec.names(tabulation.by))} has '
                f"{cells:,} cells, and the limit for it is {most:,}. Use fewer columns, coarser "
                "levels or fewer quantiles."
            )


def _require_sound_flags(flags: FlagKeys | None) -> None:
    given = [] if flags is None else [x for x in (flags.caution, flags.suppress) if x is not None]
    if not all(x > 0 for x in given) or given != sorted(given):
        raise SpecError(
            "flags must be positive, with caution below suppress, such as "
            "flags = { caution = 0.15, suppress = 0.3 }."
        )


def _require_distinct_names(columns: Sequence[Column]) -> None:
    seen: dict[str, str] = {}
    for column in columns:
        first = seen.setdefault(fold(column.name), column.name)
        if first != column.name:
            raise SpecError(
                f'columns "{first}" and "{column.name}" match the same header. Rename one.'
            )


def _require_readable(options: InputKeys) -> None:
    if options.table is not None and options.sql is not None:
        raise SpecError("[input] gives both table and sql. Give one.")
    if options.delimiter in ('"', "\n", "\r"):
        raise SpecError("[input] delimiter cannot be a quote or a line break.")
    try:
        b"\0\0\0\0".decode(options.encoding or "utf-8", "replace")
    except (LookupError, ValueError):
        raise SpecError(
            f'[input] encoding "{options.encoding}" is unknown. Use a name such as "cp1250".'
        ) from None
