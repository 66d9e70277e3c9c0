"""Assigning each area's records to the smaller areas within it, so as to meet their tables.

The tables of larger areas do not change. A level's first table is met exactly, by sorting the rows.
For the others, rows in the same parent area and the same cell of the first table swap areas, as
long as that does no harm. The random numbers are fixed: all of this works on noisy values.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.possible import with_coarse_columns
from hushtab.estimation.areas.descent import Descent, Guide
from hushtab.estimation.areas.order import AreaOrder, Level
from hushtab.estimation.base import Estimate, WeightedRecords
from hushtab.support import progress, workers
from hushtab.support.compiled import compiled

_SWEEPS = 200  # more leave fewer cells off by one, and take longer
_MOST_VISITS = 2e9  # in all, so that a whole country gets fewer sweeps


def dealt(order: AreaOrder, rows: WeightedRecords, counts: Estimate) -> WeightedRecords:
    """Assign records to areas at each of the last `order.dealt` levels, to match `counts`."""
    domain, levels = order.domain, order.levels[-order.dealt :]
    spec = domain.spec
    guide = Guide(counts, keeps_invariants=False)
    finest = domain.finest[levels[0].area[0]]
    rng = np.random.default_rng(0)
    with progress.step("Dealing rows to areas", len(levels)) as advance:
        for level in levels:
            # The rows may be a little off the larger areas' tables, so fit these to the rows.
            tables = Descent(replace(order, levels=(level,)), guide, rows, 0, whole=True)
            records, areas, weights = _dealt(domain, rows, level, tables)
            # Until a smaller level says otherwise, any of an area's smallest areas will do.
            inside = np.argsort(domain.from_finest[level.area[0]], kind="stable")
            sizes = np.bincount(domain.from_finest[level.area[0]])
            codes = rows.codes.take(records, axis=1)
            codes[finest] = inside[(np.cumsum(sizes) - sizes)[areas] + rng.integers(sizes[areas])]
            rows = WeightedRecords(with_coarse_columns(spec, codes), weights)
            advance(1)
    return rows


def _dealt(
    domain: Domain, rows: WeightedRecords, level: Level, made: Descent
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split records among one level's areas. Return each part's source record, area and weight."""
    tables = [step.attributes for step in level.steps if step.final]
    wanted = [made.table(level.area, attributes) for attributes in tables]
    cells = np.array([rows.cells_in(attributes, domain.spec.sizes) for attributes in tables])
    parents = rows.cells_in(level.above or (), domain.spec.sizes)
    sizes = np.bincount(parents, rows.weights, level.parents.max() + 1)
    piece_of = ((np.cumsum(sizes) - sizes) // limits.DEALT_ROWS_AT_ONCE).astype(np.int64)
    pieces = list(
        zip(
            *(
                _grouped(piece_of[parent_areas], piece_of)
                for parent_areas in (parents, level.parents)
            ),
            strict=True,
        )
    )
    tasks = (
        (
            cells[:, members],
            parents[members],
            rows.weights[members],
            level.parents[areas],
            [t[areas] for t in wanted],
        )
        for members, areas in pieces
    )
    sweeps = int(np.clip(_MOST_VISITS / max(sizes.sum(), 1), 10, _SWEEPS))
    results = workers.each(partial(_deal, sweeps), tasks)
    parts = [
        (members[records], areas[children], weights)
        for (members, areas), (records, children, weights) in zip(pieces, results, strict=True)
    ]
    records, areas, weights = map(np.concatenate, zip(*parts, strict=True))
    return records, areas, weights


def _grouped(pieces: np.ndarray, every: np.ndarray) -> list[np.ndarray]:
    """Group items by batch: `pieces` has each item's batch, and `every` has all the batches."""
    order = np.argsort(pieces, kind="stable")
    return np.split(order, np.searchsorted(pieces[order], np.unique(every)[1:]))


def _deal(sweeps: int, task: tuple) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cells, parents, weights, parent_of_child, wanted = task
    children, width = wanted[0].shape
    rng = np.random.default_rng(0)
    records = rng.permutation(np.repeat(np.arange(len(weights)), weights))
    groups = (parents * width + cells[0])[records]
    order = np.argsort(groups, kind="stable")
    records, groups = records[order], groups[order]
    slots = np.argsort((parent_of_child[:, None] * width + np.arange(width)).ravel(), kind="stable")
    areas = np.repeat(slots // width, wanted[0].ravel()[slots])
    if len(wanted) > 1:
        starts = np.cumsum([0, *(table.shape[1] for table in wanted[1:-1])])
        places = np.ascontiguousarray((cells[1:] + starts[:, None]).T[records])
        excess = -np.hstack(wanted[1:]).astype(np.int64)
        np.add.at(excess, (areas[:, None], places), 1)
        firsts = np.flatnonzero(np.diff(groups, prepend=-1, append=-2))
        _swap(areas, places, excess, firsts, sweeps)
    pairs, copies = np.unique(records * children + areas, return_counts=True)
    return pairs // children, pairs % children, copies


@compiled()
def _swap(
    areas: np.ndarray, places: np.ndarray, excess: np.ndarray, firsts: np.ndarray, sweeps: int
) -> None:
    """Offer each row of a cell that has too many a swap of areas with another row of its group.

    Swaps that change nothing are taken too, so that an excess wanders until it meets a lack.
    """
    np.random.seed(0)
    for _ in range(sweeps):
        offers = 0
        for group in range(len(firsts) - 1):
            for row in range(firsts[group], firsts[group + 1]):
                ours = areas[row]
                is_extra = False
                for place in places[row]:
                    is_extra |= excess[ours, place] > 0
                if not is_extra:
                    continue
                offers += 1
                other = np.random.randint(firsts[group], firsts[group + 1])
                theirs = areas[other]
                change = 0  # half that in the sum of squared excesses
                for table in range(places.shape[1]):
                    out, back = places[row, table], places[other, table]
                    if out != back:
                        change += 2 + excess[ours, back] - excess[ours, out]
                        change += excess[theirs, out] - excess[theirs, back]
                if change <= 0 and ours != theirs:
                    areas[row], areas[other] = theirs, ours
                    for table in range(places.shape[1]):
                        out, back = places[row, table], places[other, table]
                        excess[ours, out] -= 1
                        excess[ours, back] += 1
                        excess[theirs, out] += 1
                        excess[theirs, back] -= 1
        if not offers:
            break
