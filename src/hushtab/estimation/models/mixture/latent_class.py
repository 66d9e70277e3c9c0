"""The model of `adaptive` and `completion`: a mixture of distributions with independent columns.

It is a real distribution over possible records, so every table it gives is non-negative, and all
agree. It works on groups of each finest column's levels; within a group, shares are fixed.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.domain import Domain, merged
from hushtab.estimation.algebra.possible import with_coarse_columns
from hushtab.estimation.algebra.query_weights import QueryWeights
from hushtab.estimation.base import Arrays, JointEstimate, WeightedRecords, require_shape
from hushtab.kernel.cells.layout import Layout, apportioned, ramps
from hushtab.spec.checked import CheckedSpec

# Products held at once. More takes fewer passes, and more memory.
_AT_ONCE = 1 << 22
# The codes in all the records drawn. More start nearer to the model, and take more memory.
_MOST_DRAWN_CELLS = 100_000_000


@dataclass(frozen=True, eq=False)
class LevelGroups:
    """A grouping of each column's levels, so that a model need not learn rare levels one by one.

    `of_level[column]` has each level's group, and `shares[column]` its fixed share of that group.
    """

    of_level: dict[int, np.ndarray]
    shares: dict[int, np.ndarray]

    @cached_property
    def rows(self) -> dict[int, slice]:
        """The slice that each column's groups take in an array of all columns' groups."""
        ends = np.cumsum([0, *(groups.max() + 1 for groups in self.of_level.values())]).tolist()
        return {column: slice(*ends[at : at + 2]) for at, column in enumerate(self.of_level)}

    def __len__(self) -> int:
        return max(rows.stop for rows in self.rows.values())

    def reduced(self, column: int, by_level: np.ndarray) -> np.ndarray:
        """Turn an array over levels, which is constant within each group, into one over groups."""
        result = np.empty(self.rows[column].stop - self.rows[column].start, by_level.dtype)
        result[self.of_level[column]] = by_level
        return result


@dataclass(frozen=True, eq=False)
class Mixture(JointEstimate):
    """Rows shared among components, in each of which the columns are independent."""

    kind: ClassVar[str] = "mixture"
    domain: Domain
    groups: LevelGroups
    chances: np.ndarray  # [group, component]
    masses: np.ndarray  # the rows in each component

    @classmethod
    def of_bits(cls, domain: Domain, means: np.ndarray, masses: np.ndarray) -> Self:
        """Make a mixture from means[column, component], with yes/no levels coded +1 and -1."""
        columns = range(len(means))
        groups = LevelGroups(
            dict.fromkeys(columns, np.arange(2)), dict.fromkeys(columns, np.ones(2))
        )
        chances = np.stack([1 + means, 1 - means], axis=1).reshape(len(groups), -1) / 2
        return cls(domain, groups, chances, masses)

    def read(self, tables: Layout) -> np.ndarray:
        """Compute the counts that the model expects in the tables."""
        result = np.empty(tables.cells)
        for at in range(len(tables)):
            table = tables.axes_of(at)
            factors = [self.domain.factors[number] for number in self.domain.factors_of(table)]
            columns = [self.domain.axes[factor.axis].column for factor in factors]
            values = _sum_of_products([self._chances_of(column) for column in columns], self.masses)
            for place, column in enumerate(columns):
                if column in self.groups.of_level:
                    shares = self.groups.shares[column].reshape(
                        -1, *[1] * (len(columns) - place - 1)
                    )
                    values = values.take(self.groups.of_level[column], place) * shares
            tables.cut(result, at)[...] = self.domain.added_up(values, table)
        return result

    def viewed(self, query: QueryWeights) -> np.ndarray:
        """Compute the model's counts in the cells that a query uses, as a flat array."""
        factors = []
        for axis in query.axes:
            finest = int(self.domain.finest[axis.column])
            levels = self.domain.from_finest[axis.column]
            chances = self.chances[self.groups.rows[finest]]
            positions = levels if axis.view is None else axis.view[levels]
            cells = positions * len(chances) + self.groups.of_level[finest]
            shares = np.bincount(cells, self.groups.shares[finest], axis.size * len(chances))
            factors.append(shares.reshape(axis.size, -1) @ chances)
        return _sum_of_products(factors, self.masses).ravel()

    def _chances_of(self, column: int) -> np.ndarray:
        finest = int(self.domain.finest[column])
        chances = self.chances[self.groups.rows[finest]]
        if column == finest:
            return chances
        levels = self.groups.reduced(finest, self.domain.from_finest[column])
        return merged(chances, 0, levels, self.domain.spec.sizes[column])

    def evened(self, components: int) -> Self:
        """Approximate this mixture by one with this many components of equal mass."""
        chances = self.chances.repeat(apportioned(self.masses, components), axis=1)
        masses = np.full(components, self.masses.sum() / components)
        return replace(self, chances=chances, masses=masses)

    def mixed_with(self, finer: Self, share: float) -> Self:
        """Blend in another mixture with weight `share`. Its groups of levels must nest in ours."""
        parts = []
        for column, rows in self.groups.rows.items():
            within = finer.groups.reduced(column, self.groups.of_level[column])
            shares = np.bincount(finer.groups.of_level[column], self.groups.shares[column])
            parts.append(self.chances[rows][within] * shares[:, None])
        chances = np.hstack([np.vstack(parts), finer.chances])
        masses = np.append((1 - share) * self.masses, share * finer.masses)
        return replace(finer, chances=chances[:, masses > 0], masses=masses[masses > 0])

    def starting_records(self, total: int) -> WeightedRecords:
        """Draw records that follow each component's distribution of each column, to within one.

        If rows outnumber the records drawn, each stands for several, and is split later as needed.
        """
        spec = self.domain.spec
        rng = np.random.default_rng(0)
        count = min(total, limits.DRAWN_RECORDS, _MOST_DRAWN_CELLS // len(spec.sizes))
        shuffle = rng.permutation(len(self.masses))
        members = apportioned(self.masses[shuffle], count)[np.argsort(shuffle)]
        component = np.repeat(np.arange(len(members)), members)
        codes = np.zeros((len(spec.sizes), count), np.min_scalar_type(max(spec.sizes)))
        for column, rows in self.groups.rows.items():
            order = np.argsort(component + rng.random(count))
            points = (ramps(members) + rng.random(len(members))[component]) / members[component]
            ends = self.chances[rows].cumsum(axis=0)
            ends = ends / ends[-1] + np.arange(len(members))
            groups = np.searchsorted(ends.T.ravel(), component + points * (1 - 1e-9), "right")
            codes[column, order] = self._levels(column, groups % len(ends), rng)
        return WeightedRecords(with_coarse_columns(spec, codes), apportioned(np.ones(count), total))

    def _levels(self, column: int, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        levels = np.empty(len(groups), np.int64)
        of_level = self.groups.of_level[column]
        order = np.argsort(groups + rng.random(len(groups)))
        sizes = np.bincount(groups)
        for group, places in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
            members = np.flatnonzero(of_level == group)
            levels[places] = np.repeat(
                members, apportioned(self.groups.shares[column][members], len(places))
            )
        return levels

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {
            "groups": np.concatenate(list(self.groups.of_level.values())),
            "shares": np.concatenate(list(self.groups.shares.values())),
            "chances": self.chances,
            "masses": self.masses,
        }

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the estimate again from its arrays."""
        finest = np.unique(spec.records.finest).tolist()
        ends = np.cumsum([spec.sizes[column] for column in finest])
        of_level, shares = (
            dict(
                zip(finest, np.split(require_shape(arrays[name], ends[-1]), ends[:-1]), strict=True)
            )
            for name in ("groups", "shares")
        )
        groups = LevelGroups(of_level, shares)
        chances = require_shape(arrays["chances"], len(groups), len(arrays["masses"]))
        return cls(Domain(spec), groups, chances, arrays["masses"])


def _sum_of_products(factors: list[np.ndarray], masses: np.ndarray) -> np.ndarray:
    """Sum over components the mass times the outer product of every factor[level, component]."""
    if len(factors) < 2:
        return factors[0] @ masses if factors else np.array(masses.sum())
    shape = [len(factor) for factor in factors]
    components = factors[0].shape[1]
    lines = math.prod(shape[:-1])
    step = max(1, _AT_ONCE // components)
    result = np.empty((lines, shape[-1]))
    for start in range(0, lines, step):
        levels = np.unravel_index(np.arange(start, min(start + step, lines)), shape[:-1])
        lead = factors[0][levels[0]]
        for factor, at in zip(factors[1:-1], levels[1:], strict=True):
            lead *= factor[at]
        result[start : start + step] = lead @ (factors[-1] * masses).T
    return result.reshape(shape)
