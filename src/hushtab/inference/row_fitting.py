"""Finding records whose tables are as near as possible to given ones, by local search.

Its random numbers are fixed, and only break ties: it works on noisy values, and adds no privacy.
"""

import numpy as np

from hushtab import progress
from hushtab.inference.row_moves import sweep, wiring_of
from hushtab.inference.rows import Rows, apportioned, with_coarse_columns
from hushtab.spec.layout import PAD, Layout, distinct_rows, padded
from hushtab.spec.model import Terms

_EFFORT = 1e10  # cells looked at
_SOFT_SWEEPS, _MOST_SWEEPS = 4, 1000
_SLOW, _STALLED = 0.05, 0.02  # shares of the loss removed by one sweep
_ONE_ROW_EACH = 100_000
_HEAVY_RECORDS, _MOST_RECORDS = 20_000, 300_000  # beyond that many rows: at the start, and at most
_FORBIDDEN = 1e18


def fitted_rows(
    terms: Terms,
    layout: Layout,
    targets: np.ndarray,
    table_weights: np.ndarray,
    start: Rows,
    effort: float = _EFFORT,
) -> Rows:
    """Improve `start`, keeping its total. The result breaks no rule."""
    count = len(start.weights)
    if not count:
        return start
    wiring = wiring_of(terms, layout)
    splits = start.weights.max() > 1
    room = max(count, _MOST_RECORDS if splits else 0)
    records, weights = np.zeros((room, len(terms.sizes)), np.int32), np.zeros(room, np.int64)
    records[:count], weights[:count] = start.codes.T, start.weights
    looks, spent = 1 + np.diff(wiring.starts) @ (wiring.sizes + 4), 0
    errors, last = start.read(layout) - targets, np.inf
    soft = _SOFT_SWEEPS * any(broken.any() for broken in terms.records.broken(start.codes))
    least_part = int(start.weights.max())  # it halves, so that coarse errors go with few splits
    with progress.step("Fitting rows"):
        for done in range(_MOST_SWEEPS):
            # Rules start soft, so that a record can cross a forbidden state to an allowed one.
            rule_cost = float(10 * done * least_part if done < soft else _FORBIDDEN)
            if done == soft and mend(terms, records[:count]):
                errors = _rows(terms, records[:count], weights[:count]).read(layout) - targets
            visits = min(count, max(_ONE_ROW_EACH, int(effort / looks)))
            state = (records, weights, count, visits, errors, table_weights)
            count = sweep(wiring, *state, rule_cost, least_part, done)
            count = _merged(records, weights, count) if splits else count
            loss = table_weights @ np.add.reduceat(errors**2, layout.offsets[:-1])
            spent += visits * looks
            progress_made, last = 1 - loss / max(last, 1e-300), loss
            if done < soft:
                continue
            if least_part > 1 and (progress_made < _SLOW or spent > effort):
                least_part //= 2
            elif least_part == 1 and (progress_made < _STALLED or spent > effort):
                break
    count = _merged(records, weights, count)
    return _rows(terms, records[:count], weights[:count].copy())


def independent_rows(terms: Terms, layout: Layout, targets: np.ndarray, total: int) -> Rows:
    """A start that has each column's counts, and nothing more."""
    rng, count = np.random.default_rng(0), total if total <= _ONE_ROW_EACH else _HEAVY_RECORDS
    singles = layout.find_all(padded([[column] for column in range(len(terms.sizes))]))
    codes = np.zeros((len(terms.sizes), count), np.int32)
    for finest in np.unique(terms.records.finest):
        shares = np.ones(terms.sizes[finest])
        known = np.flatnonzero((terms.records.finest == finest) & (singles != PAD))
        if known.size:
            column = max(known, key=terms.sizes.__getitem__)
            up = terms.records.from_finest[column]
            shares = np.maximum(layout.cut(targets, singles[column]), 0)[up] / np.bincount(up)[up]
        codes[finest] = rng.permutation(
            np.repeat(np.arange(len(shares)), apportioned(shares, count))
        )
    return Rows(with_coarse_columns(terms, codes), apportioned(np.ones(count), total))


def _rows(terms: Terms, records: np.ndarray, weights: np.ndarray) -> Rows:
    return Rows(with_coarse_columns(terms, records.T), weights)


def mend(terms: Terms, records: np.ndarray) -> bool:
    """Replace any record that breaks a rule by a copy of one that does not, in place."""
    broken = np.logical_or.reduce([np.zeros(len(records), bool), *terms.records.broken(records.T)])
    if broken.any():
        sound = terms.records.example()[None] if broken.all() else records[~broken]
        records[broken] = np.random.default_rng(0).choice(sound, np.count_nonzero(broken))
    return bool(broken.any())


def _merged(records: np.ndarray, weights: np.ndarray, count: int) -> int:
    """Join equal records, in place, and return how many are left."""
    example, rank = distinct_rows(records[:count])
    totals = np.zeros(len(example), np.int64)
    np.add.at(totals, rank, weights[:count])
    records[: len(example)], weights[: len(example)] = records[example], totals
    return len(example)
