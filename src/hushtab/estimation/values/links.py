"""How a numeric variable depends on the categorical columns, for drawing synthetic values.

Its "links" are noisy tables of its bands by each column, with a long column's levels grouped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.column import Column

_MOST_LEVELS = 60  # of an unordered column; its table would be all noise past that
_RUNS = 10  # the number of groups into which an ordered column's levels are merged
_MOST_COLUMNS = 30
_SWEEPS = 6
_MOST_FITTED = 50_000  # rows


def groups_of(column: Column) -> np.ndarray:
    """Return each level's group. Only a long ordered column has neighbouring levels merged."""
    declared = len(column.values)
    if not column.ordered or declared <= _RUNS:
        return np.arange(column.size)
    return np.append(
        np.arange(declared) * _RUNS // declared, np.arange(declared, column.size) - declared + _RUNS
    )


def linked_columns(spec: CheckedSpec) -> list[int]:
    """Choose the columns to tabulate numeric values by: of nested ones, the finest usable."""
    chosen: dict[int, int] = {}
    for at in sorted(range(len(spec.columns)), key=spec.sizes.__getitem__):
        column = spec.columns[at]
        if column.size > 1 and (column.ordered or column.size <= _MOST_LEVELS):
            chosen[spec.records.finest[at]] = at
    return sorted(chosen.values())[:_MOST_COLUMNS]


@dataclass(frozen=True, eq=False)
class Links:
    """`tables[column][group, slot]` counts blanks in slot 0, and then the bands between `edges`."""

    edges: np.ndarray
    tables: Mapping[str, np.ndarray]
    variance: float


class BandModel:
    """A multinomial logit for a record's band of values, with one term for each column."""

    def __init__(self, links: Links, spec: CheckedSpec, codes: np.ndarray) -> None:
        """Fit the terms by raking, until the records in `codes` would have the measured tables."""
        places = {name: spec.positions[name] for name in links.tables if name in spec.positions}
        self._groups = {at: groups_of(spec.columns[at]) for at in places.values()}
        overall = _overall(list(links.tables.values()), links.variance)
        self._base = np.log(overall / overall.sum())
        self._logs = {at: np.zeros(links.tables[name].shape) for name, at in places.items()}
        codes = codes[:, :_MOST_FITTED]
        logits = np.tile(self._base, (codes.shape[1], 1))
        for _ in range(_SWEEPS):
            for name, at in places.items():
                groups = self._groups[at][codes[at]]
                chances = scipy.special.softmax(logits, axis=1)
                size = len(self._logs[at])
                fitted = (
                    np.array([np.bincount(groups, of_band, size) for of_band in chances.T]).T + 1e-9
                )
                shares = fitted.sum(axis=1) / fitted.sum()
                target = _denoised(links.tables[name], np.outer(shares, overall), links.variance)
                step = np.log(target / target.sum(axis=1)[:, None] / fitted * shares[:, None])
                step += np.log(fitted.sum())
                self._logs[at] += step
                logits += step[groups]

    def chances(self, codes: np.ndarray) -> np.ndarray:
        """Return probabilities as [row, band], where band 0 is for blanks."""
        logits = np.tile(self._base, (codes.shape[1], 1))
        for at, logs in self._logs.items():
            logits += logs[self._groups[at]][codes[at]]
        return scipy.special.softmax(logits, axis=1)


def _overall(tables: Sequence[np.ndarray], variance: float) -> np.ndarray:
    """Estimate the rows in each band. Blanks that noise could explain are taken to be none."""
    weights = np.array([1 / len(table) for table in tables])
    rows = np.average([table.sum(axis=0) for table in tables], axis=0, weights=weights)
    rows[0] *= rows[0] > 3 * np.sqrt(variance / weights.sum()) + 0.5
    return np.maximum(rows, 1e-9)


def _denoised(noisy: np.ndarray, unlinked: np.ndarray, variance: float) -> np.ndarray:
    """Shrink a table towards independence, as far as noise explains the difference."""
    gaps = noisy - unlinked
    spread = max((gaps**2 - variance).sum() / (unlinked**2).sum(), 0) * unlinked**2
    rows = unlinked + gaps * spread / (spread + variance)
    is_emptied = (noisy < 1.5 * np.sqrt(variance)) & (unlinked > 4 * np.sqrt(variance))
    return np.maximum(np.where(is_emptied, 0, rows), 1e-4 * unlinked)
