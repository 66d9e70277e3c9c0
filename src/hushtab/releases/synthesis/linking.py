"""Linking synthetic tables: each unit, such as a household, gets rows that agree with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from hushtab import limits
from hushtab.estimation.records.whole import total_of
from hushtab.estimation.values.profiles import UnitCounts
from hushtab.kernel.cells.layout import apportioned, distinct_rows
from hushtab.releases.data import ReleaseData
from hushtab.releases.publication import Publication
from hushtab.releases.synthesis.fitted_records import records_of, shuffled
from hushtab.spec.checked import CheckedSpec

_MOST_SIZES = 48
_SWEEPS = 8
_GOLDEN = (np.sqrt(5) - 1) / 2  # its multiples fill the unit interval evenly


@dataclass(frozen=True, eq=False)
class LinkedRows:
    """One table's synthetic `codes[column, row]`, and each row's unit number, ascending."""

    part: ReleaseData
    codes: np.ndarray
    units: np.ndarray


def linked_rows(publication: Publication, wanted: int | None) -> dict[str, LinkedRows]:
    """Make each table's rows, parents first, for `wanted` units or else the released number."""
    rng = np.random.default_rng(0)
    parents = publication.spec.entities.parents
    parts = dict(sorted(publication.parts.items(), key=lambda item: item[0] not in parents))
    released_units = _unit_count(publication, parts)
    count = released_units if wanted is None else wanted
    known: dict[str, np.ndarray] = {}  # each unit's level, by the name of a parent's column
    found: dict[str, LinkedRows] = {}
    for entity, part in parts.items():
        spec = part.spec
        is_parent = entity in parents
        total = total_of(part.domain, part.outcome.counts)
        codes = _codes(part, count if is_parent else round(total * count / max(released_units, 1)))
        owners = spec.entities.of_column
        for absent in sorted(set(owners) - {*parts, *found}):  # a parent with no tables of its own
            found[absent] = LinkedRows(part, _codes(part, count), np.arange(count))
            known |= _levels_of(found[absent], absent)
        shared = [at for at, column in enumerate(spec.columns) if column.name in known]
        levels = np.array([known[spec.columns[at].name] for at in shared], codes.dtype)
        levels = levels.reshape(len(shared), count)
        if is_parent:
            slots = np.arange(count)
        else:
            chances = _size_chances(
                publication.profiles.sizes.get(entity), spec, released_units, total
            )
            slots = np.arange(count).repeat(_sizes(*chances, levels, codes[shared], rng))
        rows = _matched(spec, shared, levels[:, slots], codes, is_parent)
        slots, codes = slots[rows >= 0], codes[:, rows[rows >= 0]]
        codes[shared] = levels[:, slots]
        found[entity] = LinkedRows(part, codes, slots)
        known |= _levels_of(found[entity], entity) if is_parent else {}
    return found


def _levels_of(rows: LinkedRows, entity: str) -> dict[str, np.ndarray]:
    spec = rows.part.spec
    owned = zip(spec.columns, spec.entities.of_column, rows.codes, strict=True)
    return {
        column.name: codes for column, owner, codes in owned if owner == entity and column.field
    }


def _codes(part: ReleaseData, rows: int) -> np.ndarray:
    most = limits.SYNTHETIC_FRAME_CELLS // len(part.spec.columns)
    (codes,) = shuffled(records_of(part, rows, most), most)
    return codes


def _unit_count(publication: Publication, parts: Mapping[str, ReleaseData]) -> int:
    """Count the units: a parent's rows, or else the most units that any entity has."""
    counts = [0]
    for entity, part in parts.items():
        total = total_of(part.domain, part.outcome.counts)
        if entity in publication.spec.entities.parents:
            return total
        sizes, chances = _size_chances(publication.profiles.sizes.get(entity), part.spec, 0, total)
        counts.append(round(total / (sizes @ chances)))
    return max(counts)


def _size_chances(
    measured: UnitCounts | None, spec: CheckedSpec, units: int, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """List the numbers of rows that a unit may have, and the probability of each.

    They follow the noisy `measured` distribution if there is one, and are otherwise geometric.
    """
    limit = spec.privacy.max_rows
    sizes = np.unique([0, *np.geomspace(1, limit, _MOST_SIZES).round()]).astype(np.int64)
    if measured is None or measured.units[1:].clip(0).sum() < 1:
        mean = rows / units if units else min(2, limit)
        counts = (mean / (1 + mean)) ** sizes * np.gradient(sizes)
        counts[0] *= 0 < mean < 1 and units > 0
        return sizes, counts / counts.sum() if counts.any() else sizes == 0
    found = np.maximum(measured.units, 0)
    # Units were counted at a few sizes, and one between two was shared between them. Interpolating
    # spreads them out again.
    within = measured.rows < limit
    density = (found / np.gradient(measured.rows))[1:]
    counts = np.interp(sizes, measured.rows[1:], density) * np.gradient(sizes)
    counts[0] = 0
    counts[:-1] *= found[1:][within[1:]].sum() / max(counts[:-1].sum(), 1e-9)
    counts[-1] = found[~within].sum()
    without = units - counts.sum()
    counts[0] = without if without > 2 * measured.stderr + 0.5 else 0
    return sizes, counts / counts.sum()


def runs(
    measured: UnitCounts | None, spec: CheckedSpec, rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign rows with no parent table to units, as consecutive runs of plausible lengths."""
    sizes, chances = _size_chances(measured, spec, 0, rows)
    ends = np.cumsum(rng.choice(sizes, rows, p=chances))
    return np.searchsorted(ends, np.arange(rows), side="right")


def _sizes(
    sizes: np.ndarray,
    chances: np.ndarray,
    of_units: np.ndarray,
    of_rows: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw each unit's number of rows, from `sizes` with these `chances`.

    `of_units` and `of_rows` are the codes of the shared columns in the parent and child tables. The
    chances are exponentially tilted, so that the units of each level get about as many rows as the
    child table has of it.
    """
    count, total = of_units.shape[1], of_rows.shape[1]
    if not count:
        return np.zeros(0, np.int64)
    of_units, of_rows = (np.pad(codes, ((1, 0), (0, 0))) for codes in (of_units, of_rows))
    example, kind_of = distinct_rows(of_units.T)
    members = np.bincount(kind_of)
    logs = np.log(chances + 1e-12)
    tilts = np.zeros(len(example))
    for _ in range(_SWEEPS):
        for levels, wanted in zip(of_units[:, example], of_rows, strict=True):
            tilted = scipy.special.softmax(logs + np.outer(tilts, sizes), axis=1)
            means = tilted @ sizes
            size = int(levels.max()) + 1
            lacking = np.bincount(wanted, minlength=size)[:size] - np.bincount(
                levels, members * means
            )
            slopes = np.bincount(levels, members * (tilted @ sizes**2.0 - means**2)) + 1e-9
            tilts += np.clip(lacking / slopes, -3 / sizes[-1], 3 / sizes[-1])[levels]
    ends = scipy.special.softmax(logs + np.outer(tilts, sizes), axis=1).cumsum(axis=1)
    points = np.empty(count)
    points[np.argsort(kind_of + rng.random(count))] = (0.5 + np.arange(count) * _GOLDEN) % 1
    flat = (ends + np.arange(len(ends))[:, None]).ravel()
    places = np.searchsorted(flat, kind_of + points) - kind_of * len(sizes)
    return _adding_up(sizes.take(places, mode="clip"), total, int(sizes[-1]), rng)


def _adding_up(sizes: np.ndarray, total: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Add or remove rows until there are this many. Units with none, or one, are changed last."""
    order = rng.permutation(len(sizes))
    for is_last in (False, True):
        lacking = total - int(sizes.sum())
        if lacking > 0:
            room = (limit - sizes) * (is_last | (sizes > 0))
        else:
            room = np.maximum(sizes - (not is_last), 0)
        if lacking and room.any():
            moved = apportioned(room[order].astype(float), min(abs(lacking), int(room.sum())))
            sizes[order] += np.sign(lacking) * moved
    return sizes


def _matched(
    spec: CheckedSpec, shared: Sequence[int], slots: np.ndarray, codes: np.ndarray, fills_all: bool
) -> np.ndarray:
    """Match each slot (a unit's place for a row) to a row, or to -1 if none fits.

    The row agrees with the unit on as many of the `shared` columns as it can, and on all that a
    rule mentions. With `fills_all`, a row may be used twice for that.
    """
    ruled = {column for masks in spec.records.masks for column in masks}
    finest = [place for place, at in enumerate(shared) if spec.records.finest[at] == at]
    order = sorted(
        finest, key=lambda place: (shared[place] not in ruled, spec.sizes[shared[place]])
    )
    needed = sum(shared[place] in ruled for place in order)
    rows = np.full(slots.shape[1], -1)
    unused = np.arange(codes.shape[1])
    for depth in range(len(order), needed - 1, -1):
        empty = np.flatnonzero(rows < 0)
        if not len(empty) or not len(unused):
            break
        keys = np.hstack([slots[order[:depth]][:, empty], codes[shared][order[:depth]][:, unused]])
        kinds = distinct_rows(np.pad(keys, ((1, 0), (0, 0))).T)[1]
        both = [_numbered(side, len(kinds)) for side in np.split(kinds, [len(empty)])]
        _, filled, taken = np.intersect1d(both[0], both[1], True, return_indices=True)
        rows[empty[filled]] = unused[taken]
        unused = np.delete(unused, taken)
    for slot in np.flatnonzero(rows < 0) if fills_all else ():
        agrees = (codes[shared][order[:needed]] == slots[order[:needed], slot, None]).all(axis=0)
        rows[slot] = agrees.argmax()
    return rows


def _numbered(kinds: np.ndarray, most: int) -> np.ndarray:
    """Number items so that the nth of a kind gets the same number in any list."""
    order = np.argsort(kinds, kind="stable")
    places = np.empty(len(kinds), np.int64)
    places[order] = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    return kinds * np.int64(most) + places
