"""The records (combinations of levels) that a spec's rules and nested columns allow.

A family is a column with all its coarser versions, such as age in years and in bands, so a record
is a level of each family's finest column. Levels that every rule treats alike form a class. Sums
over all records are done by variable elimination on those classes, as in a graphical model.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.structure.nesting import Nesting
from hushtab.spec.structure.rules import Rule

_Factor = tuple[tuple[int, ...], np.ndarray]


class PossibleRecords:
    """The combinations of levels that can occur, described without listing them.

    `finest[c]` is the finest column that c is derived from, or c itself. `from_finest[c]` maps that
    column's levels to c's.
    """

    def __init__(
        self, sizes: Sequence[int], nestings: Sequence[Nesting], rules: Sequence[Rule]
    ) -> None:
        self.finest = np.arange(len(sizes))
        self.from_finest = [np.arange(size) for size in sizes]
        for nesting in nestings:
            self.finest[nesting.coarse] = self.finest[nesting.fine]
            self.from_finest[nesting.coarse] = nesting.links[self.from_finest[nesting.fine]]
        self.sizes = sizes
        self._arguments = (sizes, nestings, rules)
        self.masks = [self._masks(rule) for rule in rules]
        self._class_of: dict[int, np.ndarray] = {}
        for column in sorted({column for masks in self.masks for column in masks}):
            patterns = np.array([masks[column] for masks in self.masks if column in masks])
            self._class_of[column] = np.unique(patterns, axis=1, return_inverse=True)[1].ravel()
        self._factors = self._allowed(self.masks)
        self._class_chances = cache(self._find_class_chances)
        if not self._marginal(self._factors, ()).any():
            last = bisect_left(
                range(len(rules)),
                True,
                key=lambda n: not self._marginal(self._allowed(self.masks[: n + 1]), ()),
            )
            together = ", with the rules before it," if last else ""
            raise SpecError(f"{rules[last].name}{together} leaves no possible record. Narrow it.")

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle without the cache, which cannot be pickled."""
        return type(self), self._arguments

    def _masks(self, rule: Rule) -> dict[int, np.ndarray]:
        """Restate a rule as a mask over the levels of each finest column that it involves."""
        masks: dict[int, np.ndarray] = {}
        for column, levels in rule.levels.items():
            finest = int(self.finest[column])
            masks[finest] = np.isin(self.from_finest[column], levels) & masks.get(finest, True)
        return masks

    def _allowed(self, rules: Sequence[dict[int, np.ndarray]]) -> list[_Factor]:
        """Build a 0/1 array of allowed combinations for each set of columns that has rules."""
        factors: dict[tuple[int, ...], np.ndarray] = {}
        for masks in rules:
            columns = tuple(sorted(masks))
            if columns not in factors:
                self._require_small(columns)
                factors[columns] = np.ones([self._classes(column) for column in columns])
            hit = [np.bincount(self._class_of[column], masks[column]) > 0 for column in columns]
            factors[columns][np.ix_(*hit)] = 0
        return list(factors.items())

    def _classes(self, column: int) -> int:
        return int(self._class_of[column].max()) + 1

    def _require_small(self, columns: Sequence[int]) -> None:
        if math.prod(map(self._classes, columns)) > limits.RULE_CASES or len(columns) > 32:
            raise SpecError(
                f"The [[impossible]] rules tie {len(columns)} columns so closely that they make "
                f"over {limits.RULE_CASES:,} cases. Drop some rules."
            )

    def _product(self, factors: Sequence[_Factor], columns: tuple[int, ...]) -> np.ndarray:
        self._require_small(columns)
        result = np.ones([self._classes(column) for column in columns])
        for scope, values in factors:
            result = result * values.reshape(
                [self._classes(c) if c in scope else 1 for c in columns]
            )
        return result

    def _marginal(self, factors: Sequence[_Factor], wanted: tuple[int, ...]) -> np.ndarray:
        """Sum the product of the factors over all but the `wanted` columns, up to a constant."""
        factors = list(factors)
        while True:
            joined: dict[int, set[int]] = {}
            for columns, _ in factors:
                for column in set(columns) - set(wanted):
                    joined.setdefault(column, set()).update(columns)
            if not joined:
                return self._product(factors, wanted)
            column = min(joined, key=lambda column: (len(joined[column]), column))
            columns = tuple(sorted(joined[column]))
            summed = self._product([f for f in factors if column in f[0]], columns).sum(
                columns.index(column)
            )
            rest = tuple(c for c in columns if c != column)
            factors = [
                *(f for f in factors if column not in f[0]),
                (rest, summed / (summed.max() or 1)),
            ]

    def _find_class_chances(self, columns: tuple[int, ...]) -> np.ndarray:
        counts = self._marginal(self._factors, columns)
        return counts / counts.sum()

    def coarser_levels(self, fine: int, coarse: int) -> np.ndarray | None:
        """Map each level of `fine` to its level of `coarse`, or return None if it has several."""
        if self.finest[fine] != self.finest[coarse]:
            return None
        if fine == coarse:
            return np.arange(self.sizes[fine])
        link = np.zeros(self.sizes[fine], np.int64)
        link[self.from_finest[fine]] = self.from_finest[coarse]
        return link if (link[self.from_finest[fine]] == self.from_finest[coarse]).all() else None

    def implied_by(self, table: Iterable[int]) -> frozenset[int]:
        """Collect a table's columns, and every coarser column that they determine."""
        return frozenset(
            other
            for column in table
            for other in np.flatnonzero(self.finest == self.finest[column]).tolist()
            if self.coarser_levels(column, other) is not None
        )

    def finest_of(self, columns: Iterable[int]) -> tuple[int, ...]:
        """Leave out each column that follows from another, and give the rest in order."""
        kept: list[int] = []
        for column in sorted(columns, key=lambda column: (-self.sizes[column], column)):
            if column not in self.implied_by(kept):
                kept.append(column)
        return tuple(sorted(kept))

    def cells_within(self, table: Sequence[int], smaller: Sequence[int]) -> np.ndarray:
        """Map each cell of `table` to its cell in `smaller`, whose columns it determines."""
        cells = np.zeros([self.sizes[column] for column in table], np.int64)
        for column in smaller:
            links = ((at, self.coarser_levels(fine, column)) for at, fine in enumerate(table))
            place, link = next((at, link) for at, link in links if link is not None)
            cells = cells * self.sizes[column] + link.reshape(-1, *[1] * (len(table) - place - 1))
        return cells.ravel()

    def is_constrained(self) -> np.ndarray:
        """Say, for each column, whether a rule or a nesting bears on it."""
        in_family = np.bincount(self.finest)[self.finest] > 1
        return in_family | np.isin(self.finest, list(self._class_of))

    def chances(self, table: Sequence[int]) -> np.ndarray:
        """Compute a table's cell probabilities under a distribution on all possible records.

        A cell is zero exactly when the rules allow nobody in it.
        """
        families = sorted({int(self.finest[column]) for column in table})
        ruled = tuple(family for family in families if family in self._class_of)
        result = self._class_chances(ruled)
        order = []
        for family in [*ruled, *(family for family in families if family not in ruled)]:
            members = [column for column in table if self.finest[column] == family]
            shape = [self.sizes[column] for column in members]
            cell = np.ravel_multi_index([self.from_finest[column] for column in members], shape)
            classes = self._class_of.get(family, np.zeros(self.sizes[family], int))
            spread = np.zeros((classes.max() + 1, math.prod(shape)))
            np.add.at(spread, (classes, cell), 1 / np.bincount(classes)[classes])
            source = result if family in ruled else result[None]
            result = np.tensordot(source, spread.reshape(-1, *shape), (0, 0))
            order += members
        return result.transpose([order.index(column) for column in table])

    def example(self, levels: Mapping[int, int] | None = None) -> np.ndarray:
        """Find a possible record that has the given `levels`. Only finest columns are filled in."""
        record = np.zeros(len(self.sizes), np.int64)
        factors = list(self._factors)
        fitting = {
            int(self.finest[at]): self.from_finest[at] == level
            for at, level in (levels or {}).items()
        }
        for column, fits in fitting.items():
            record[column] = fits.argmax()
            if column in self._class_of:
                factors.append(((column,), np.sign(np.bincount(self._class_of[column], fits))))
        for column, class_of in self._class_of.items():
            best = self._marginal(factors, (column,)).argmax()
            factors.append(((column,), (np.arange(self._classes(column)) == best).astype(float)))
            record[column] = ((class_of == best) & fitting.get(column, True)).argmax()
        return record

    def broken(self, codes: np.ndarray) -> list[np.ndarray]:
        """Mark, for each rule, the rows of codes[column, row] that break it."""
        return [
            np.logical_and.reduce([mask[codes[column]] for column, mask in masks.items()])
            for masks in self.masks
        ]
