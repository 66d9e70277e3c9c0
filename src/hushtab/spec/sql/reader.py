"""Reading the SQL subset. sqlglot parses it; no engine ever sees the text."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import lazy_loader
import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.columns.column import Column
from hushtab.spec.sql.predicates import Predicates, numbers_of, unsupported
from hushtab.spec.sql.statements import Condition, Statement, Total

sqlglot = lazy_loader.load("sqlglot")  # slow to import, and most specs have no SQL

_CLAUSES = {"expressions", "from_", "where", "group", "order"}
_EXAMPLE = "Write SELECT COUNT(*) FROM data, with WHERE and GROUP BY if needed."


class SqlReader:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._predicates = columns, Predicates(columns)

    def read(self, sql: str) -> Statement:
        try:
            return self._statement(_parsed(sql))
        except RecursionError:
            raise SpecError(
                "The query is nested too deeply. Flatten it, or use IN (...)."
            ) from None

    def _statement(self, select: Any) -> Statement:
        for clause, value in select.args.items():
            if value and clause not in _CLAUSES:
                raise unsupported(value[0] if isinstance(value, list) else value, _EXAMPLE)
        source = select.args.get("from_")
        if source is None or source.this.sql().strip('"').lower() != "data":
            raise SpecError(f"The query must read FROM data, and nothing else. {_EXAMPLE}")
        selected = [item.unalias() for item in select.expressions]
        labels = [item for item in selected if isinstance(item, sqlglot.exp.Column)]
        figures = [item for item in selected if not isinstance(item, sqlglot.exp.Column)]
        groups = self._listed(select.args.get("group"), selected, labels)
        for label in labels:
            if self._predicates.position(label) not in groups:
                raise unsupported(label, "Rows cannot be listed. Add the column to GROUP BY.")
        order = self._listed(select.args.get("order"), selected, labels)
        if not set(order) <= set(groups):
            raise unsupported(select.args["order"], "Order only by columns of GROUP BY.")
        if len(figures) != 1:
            raise SpecError(
                f"The query selects {len(figures)} figures, and must have one. {_EXAMPLE}"
            )
        where = select.args.get("where")
        condition = self._predicates.condition(where.this) if where else Condition()
        totals, factor, span = self._figure(figures[0], condition)
        for identifier in select.find_all(sqlglot.exp.Identifier):
            identifier.set("this", identifier.name.casefold())
            identifier.set("quoted", True)
        text = select.sql("duckdb", comments=False)
        return Statement(text, tuple(dict.fromkeys([*order, *groups])), totals, factor, span)

    def _listed(self, clause: Any, selected: list[Any], labels: list[Any]) -> list[int]:
        if clause is None:
            return []
        if any(value for key, value in clause.args.items() if key not in ("expressions", "all")):
            raise unsupported(clause, "List plain columns.")
        positions = []
        for item in labels if clause.args.get("all") else clause.expressions:
            if isinstance(item, sqlglot.exp.Ordered) and not item.args.get("desc"):
                item = item.this
            if (
                isinstance(item, sqlglot.exp.Literal)
                and item.is_int
                and 0 < int(item.name) <= len(selected)
            ):
                item = selected[int(item.name) - 1]
            positions.append(self._predicates.position(item))
        return positions

    def _figure(
        self, node: Any, where: Condition
    ) -> tuple[tuple[Total, ...], float, tuple[float, float]]:
        node, anything = node.unnest(), (-np.inf, np.inf)
        if isinstance(node, sqlglot.exp.Mul):
            for constant, rest in ((node.this, node.expression), (node.expression, node.this)):
                if (
                    isinstance(constant, sqlglot.exp.Literal)
                    and constant.is_number
                    and 0 < float(constant.name) < 1e15
                ):
                    totals, factor, span = self._figure(rest, where)
                    return totals, factor * float(constant.name), span
        if isinstance(node, sqlglot.exp.Div):
            (above, factor, _), (below, divisor, _) = (
                self._figure(n, where) for n in (node.this, node.expression)
            )
            if len(above) == len(below) == 1:
                is_share = (
                    above[0].column is None
                    and below[0].column is None
                    and below[0].condition is where
                )
                return (*above, *below), factor / divisor, (0, 1) if is_share else anything
        if isinstance(node, sqlglot.exp.Filter):
            return self._figure(
                node.this,
                Condition(parts=(where, self._predicates.condition(node.expression.this))),
            )
        if (
            isinstance(node, sqlglot.exp.Count)
            and not node.expressions
            and isinstance(node.this, sqlglot.exp.Star | sqlglot.exp.Literal | None)
        ):
            return (Total(where),), 1.0, anything
        if (
            isinstance(node, sqlglot.exp.Count)
            and not node.expressions
            and isinstance(node.this, sqlglot.exp.Column)
        ):
            return (
                (Total(Condition(parts=(where, self._predicates.known(node.this)))),),
                1.0,
                anything,
            )
        if isinstance(node, sqlglot.exp.Sum | sqlglot.exp.Avg) and isinstance(
            node.this, sqlglot.exp.Column
        ):
            at = self._predicates.position(node.this)
            values = summable(self._columns[at])
            total = Total(
                where,
                at,
                np.append(values, [0] * (self._columns[at].other is not None)).astype(np.int64),
            )
            if isinstance(node, sqlglot.exp.Sum):
                return (total,), 1.0, anything
            count = Total(Condition(parts=(where, self._predicates.known(node.this))))
            return (total, count), 1.0, (values.min(), values.max())
        raise unsupported(
            node, "Use COUNT(*), SUM(column), AVG(column), or a ratio of counts and sums."
        )


def summable(column: Column) -> np.ndarray:
    """The whole number that each declared level stands for."""
    values = numbers_of(column)
    if values is None or not np.isfinite(values).all() or (values % 1).any():
        raise SpecError(
            f'"{column.name}" cannot be summed: its levels are not bounded whole numbers. Declare '
            "it with min and max, which bound what one person can add."
        )
    if np.abs(values).max() > limits.SUMMED_VALUE:
        raise SpecError(
            f'"{column.name}" cannot be summed: its values go past {limits.SUMMED_VALUE:,}. '
            "Use larger units."
        )
    return values.astype(np.int64)


def _parsed(sql: str) -> Any:
    if not isinstance(sql, str) or len(sql) > limits.QUERY_CHARACTERS:
        raise SpecError(f"A query must be text of at most {limits.QUERY_CHARACTERS:,} characters.")
    dialect = sqlglot.Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(sql)
        steps = [
            (t.token_type == sqlglot.TokenType.L_PAREN)
            - (t.token_type == sqlglot.TokenType.R_PAREN)
            for t in tokens
        ]
        nots = "".join("!" if t.token_type == sqlglot.TokenType.NOT else " " for t in tokens)
        if max([*accumulate(steps), *map(len, nots.split()), 0]) > limits.QUERY_DEPTH:
            raise SpecError(f"The query is nested past the limit of {limits.QUERY_DEPTH} levels.")
        is_select = bool(tokens) and tokens[0].token_type == sqlglot.TokenType.SELECT
        parsed = [node for node in dialect.parser().parse(tokens, sql) if node] if is_select else []
    except sqlglot.errors.SqlglotError as error:
        found = getattr(error, "errors", None)
        near = f' near "{found[0]["highlight"]}"' if found else ": a quote or comment is not closed"
        raise SpecError(f"The query is not valid SQL{near}. {_EXAMPLE}") from None
    if len(parsed) != 1 or not isinstance(parsed[0], sqlglot.exp.Select):
        raise SpecError(f"{sql[:60]!r} is not supported: it must be one plain SELECT. {_EXAMPLE}")
    return parsed[0]
