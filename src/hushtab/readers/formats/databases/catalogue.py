"""What a database says of its tables and columns, and which table a name means."""

from collections.abc import Sequence
from typing import NamedTuple

from hushtab.errors import DataError, suggestion


class TableName(NamedTuple):
    """A table or view. `is_default` says that the database finds it without its schema's name."""

    parts: tuple[str, ...]
    is_default: bool = True

    def __str__(self) -> str:
        """Write the shortest name that finds the table."""
        return ".".join(self.parts[-1 if self.is_default else -2 :])

    def spellings(self) -> list[str]:
        """List the bare name, then schema.table, and so on."""
        return [".".join(self.parts[-size:]) for size in range(1, len(self.parts) + 1)]


class DeclaredColumn(NamedTuple):
    """A column, and its type's name in lower case. `labels` are the values of an enum."""

    name: str
    type_name: str
    labels: Sequence[str] = ()


def table_named(wanted: str | None, tables: Sequence[TableName], database: str) -> TableName:
    """Find a table. Exact letter case and the default schema settle a tie, unless they disagree."""
    names = [str(table) for table in sorted(tables, key=lambda table: not table.is_default)]
    listing = f" Its tables include: {', '.join(names[:10]) or 'none'}."
    if wanted is None:
        raise DataError(
            f'{database} is a database. Give table = "..." or sql = "..." under [input].{listing}'
        )
    found = [t for t in tables if wanted.casefold() in map(str.casefold, t.spellings())]
    if not found:
        raise DataError(
            f'{database} has no table "{wanted}".{suggestion(wanted, names) or listing}'
        )
    exact = [table for table in found if wanted in table.spellings()] or found
    default = [table for table in found if table.is_default] or found
    best = [table for table in exact if table in default]
    if len(best) != 1:
        choices = sorted(".".join(table.parts[-2:]) for table in found)
        raise DataError(
            f'{database} has more than one table that "{wanted}" could mean: '
            f'{", ".join(choices[:10])}. Say which, as in table = "{choices[0]}". '
            "Nothing was spent."
        )
    return best[0]
