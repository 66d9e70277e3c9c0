"""The compiled loop of row fitting: move each record, column by column, to its best level."""

from typing import NamedTuple

import numpy as np

from hushtab.kernel.cells.layout import PAD, Layout
from hushtab.spec.checked import CheckedSpec
from hushtab.support.compiled import compiled

LEVELS_TRIED = 128  # in one visit, so that a visit to a long column costs no more


class Wiring(NamedTuple):
    """Lookup arrays from a record's levels to its cells and rules, for the compiled loop.

    A link joins a column to one table that uses it. Column c has links starts[c] to starts[c + 1].
    """

    sizes: np.ndarray
    starts: np.ndarray
    link_table: np.ndarray
    link_stride: np.ndarray
    link_map: np.ndarray  # where, in `maps`, the column's levels get their positions on the axis
    maps: np.ndarray
    offsets: np.ndarray
    rule_columns: np.ndarray
    rule_hits: np.ndarray  # [rule, level_starts[column] + level]
    level_starts: np.ndarray
    ruled: np.ndarray
    rule_starts: np.ndarray  # where each column's rules start in `rules`
    rules: np.ndarray


def wiring_of(spec: CheckedSpec, layout: Layout) -> Wiring:
    """Work out how a record's levels reach the layout's cells and the spec's rules.

    The layout's axes must be the spec's columns, with at most one of a family in a table.
    """
    records = spec.records
    sizes = np.array(spec.sizes)
    table, place = np.nonzero(layout.tables != PAD)
    column = layout.tables[table, place]
    stride = layout.table_cells[table] // np.cumprod(layout.sizes[layout.tables], 1)[table, place]
    order = np.argsort(records.finest[column], kind="stable")
    starts = np.searchsorted(records.finest[column][order], np.arange(len(sizes) + 1))
    map_starts = np.cumsum([0, *map(len, records.from_finest)])
    level_starts = np.cumsum([0, *sizes])
    rule_columns = np.full((len(records.masks), max(map(len, records.masks), default=0)), PAD)
    rule_hits = np.zeros((len(records.masks), level_starts[-1]), bool)
    for rule, masks in enumerate(records.masks):
        rule_columns[rule, : len(masks)] = list(masks)
        for at, mask in masks.items():
            rule_hits[rule, level_starts[at] : level_starts[at + 1]] = mask
    links = (table[order], stride[order], map_starts[column[order]])
    maps = np.concatenate(records.from_finest)
    rules = [np.flatnonzero((rule_columns == at).any(axis=1)) for at in range(len(sizes))]
    return Wiring(
        sizes,
        starts,
        *links,
        maps,
        layout.offsets,
        rule_columns,
        rule_hits,
        level_starts,
        np.unique(rule_columns[rule_columns != PAD]),
        np.cumsum([0, *map(len, rules)]),
        np.concatenate(rules),
    )


@compiled(fastmath=True)
def sweep(
    wiring: Wiring,
    records: np.ndarray,
    weights: np.ndarray,
    used: int,
    visits: int,
    errors: np.ndarray,
    table_weights: np.ndarray,
    rule_cost: float,
    least_part: int,
    seed: int,
) -> int:
    """Move records to lower sum(table weight * error^2), updating `errors` (counts less targets).

    A record stands for `weights` rows, and may split if at least `least_part` of them move. Returns
    the number of records in use.
    """
    np.random.seed(seed)
    sizes, starts, link_table, link_stride, link_map, maps, offsets = wiring[:7]
    cells = np.empty(len(offsets) - 1, np.int64)
    targets = np.empty(len(offsets) - 1, np.int64)
    slopes = np.empty(LEVELS_TRIED)
    curves = np.empty(LEVELS_TRIED)
    staying = np.empty(1)
    ruled = wiring.ruled
    for row in np.random.permutation(used)[:visits]:
        record = records[row]
        _locate(wiring, record, cells)
        for column in range(len(sizes)):
            now = record[column]
            tried = min(sizes[column], LEVELS_TRIED)
            lowest = 0
            if tried < sizes[column]:  # try the neighbouring levels, or else a run anywhere
                middle = now if np.random.random() < 0.5 else np.random.randint(sizes[column])
                lowest = min(max(middle - tried // 2, 0), sizes[column] - tried)
            # Moving m rows to a level changes the objective by 2 m (slope + m curve).
            for at in range(tried):
                slopes[at] = curves[at] = 0.0
            for link in range(starts[column], starts[column + 1]):
                table = link_table[link]
                stride = link_stride[link]
                first = link_map[link]
                here = maps[first + now]
                scale = table_weights[table]
                base = cells[table] - stride * here
                leaving = errors[cells[table]]
                for at in range(tried):
                    there = maps[first + lowest + at]
                    slopes[at] += scale * (errors[base + stride * there] - leaving)
                    curves[at] += scale * (there != here)
            staying[0] = 0.0
            if wiring.rule_starts[column] < wiring.rule_starts[column + 1]:
                _add_rule_costs(wiring, record, column, rule_cost, now, staying)
                _add_rule_costs(wiring, record, column, rule_cost, lowest, slopes[:tried])
            smallest = least_part if used < len(weights) else weights[row]
            best = now
            moving = 0
            least = -1e-9
            for at in range(tried):
                slope = slopes[at] - staying[0]
                if slope < 0:
                    part = _best_part(slope, curves[at], weights[row], smallest)
                    change = part * (slope + part * curves[at])
                    if change < least:
                        best = lowest + at
                        moving = part
                        least = change
            if best != now:
                used = _leave_behind(records, weights, used, row, moving)
                record[column] = best
                for link in range(starts[column], starts[column + 1]):
                    table = link_table[link]
                    first = link_map[link]
                    errors[cells[table]] -= moving
                    cells[table] += link_stride[link] * (maps[first + best] - maps[first + now])
                    errors[cells[table]] += moving
        if len(ruled):  # rules can leave no path one column at a time, so try another's levels
            proposal = record.copy()
            donor = np.random.randint(used)
            for column in ruled:
                proposal[column] = records[donor, column]
            _locate(wiring, proposal, targets)
            slope = curve = 0.0
            for table in range(len(cells)):
                slope += table_weights[table] * (errors[targets[table]] - errors[cells[table]])
                curve += table_weights[table] * (targets[table] != cells[table])
            smallest = least_part if used < len(weights) else weights[row]
            moving = _best_part(slope, curve, weights[row], smallest)
            if slope + moving * curve < 0:
                used = _leave_behind(records, weights, used, row, moving)
                for column in range(len(sizes)):
                    record[column] = proposal[column]
                for table in range(len(cells)):
                    errors[cells[table]] -= moving
                    errors[targets[table]] += moving
    return used


@compiled()
def _locate(wiring: Wiring, record: np.ndarray, cells: np.ndarray) -> None:
    for table in range(len(cells)):
        cells[table] = wiring.offsets[table]
    for column in range(len(wiring.sizes)):
        for link in range(wiring.starts[column], wiring.starts[column + 1]):
            position = wiring.maps[wiring.link_map[link] + record[column]]
            cells[wiring.link_table[link]] += wiring.link_stride[link] * position


@compiled()
def _best_part(slope: float, curve: float, weight: int, smallest: int) -> int:
    wanted = max(0.5 - slope / (2 * curve + 1e-12), smallest)
    return weight if wanted > weight - smallest + 0.99 else int(wanted)


@compiled()
def _leave_behind(
    records: np.ndarray, weights: np.ndarray, used: int, row: int, moving: int
) -> int:
    """Make a new record of the rows that are not moving. Return the number of records in use."""
    if moving == weights[row]:
        return used
    for column in range(records.shape[1]):
        records[used, column] = records[row, column]
    weights[used] = weights[row] - moving
    weights[row] = moving
    return used + 1


@compiled()
def _add_rule_costs(
    wiring: Wiring, record: np.ndarray, column: int, cost: float, lowest: int, costs: np.ndarray
) -> None:
    """Add the cost of each rule that would be broken, for a run of levels from `lowest`."""
    first = wiring.level_starts[column] + lowest
    for place in range(wiring.rule_starts[column], wiring.rule_starts[column + 1]):
        rule = wiring.rules[place]
        others_hit = True
        for at in range(wiring.rule_columns.shape[1]):
            other = wiring.rule_columns[rule, at]
            if other != column and other != PAD:
                others_hit &= wiring.rule_hits[rule, wiring.level_starts[other] + record[other]]
        if others_hit:
            for at in range(len(costs)):
                if wiring.rule_hits[rule, first + at]:
                    costs[at] += cost
