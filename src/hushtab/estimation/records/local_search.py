"""Finding records whose tables are as near as possible to given ones, by local search.

Its random numbers are fixed, and only break ties: it works on noisy values, and adds no privacy.
"""

import warnings

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.possible import with_coarse_columns
from hushtab.estimation.base import WeightedRecords
from hushtab.estimation.records.moves import LEVELS_TRIED, sweep, wiring_of
from hushtab.kernel.cells.layout import Layout, distinct_rows
from hushtab.spec.checked import CheckedSpec
from hushtab.support import progress

# Cells looked at. More gives a closer fit, and takes longer.
EFFORT = 1e10
_RECORDS_PER_EFFORT = 300_000  # a larger job gets more effort, in proportion
# In this many first sweeps, breaking a rule is only penalised. More leave fewer records to replace,
# and take longer.
_SOFT_SWEEPS = 4
_MOST_SWEEPS = 1000
# Shares of the loss removed by one sweep. Below the first, smaller parts of a record may move;
# below the second, the search ends. Lower ones fit closer, in more sweeps.
_SLOW = 0.05
_STALLED = 0.02
# Records visited in a sweep, even past the effort, so that a very wide job still improves.
_FEWEST_VISITS = 100_000
_EMPTY_CELL_COST = (
    0.01  # a row in a cell that should be empty costs as an error of this share of the rows
)
_FORBIDDEN = 1e18  # the cost of breaking a rule, once rules are enforced


def fitted_rows(
    spec: CheckedSpec,
    layout: Layout,
    targets: np.ndarray,
    table_weights: np.ndarray,
    start: WeightedRecords,
    effort: float = EFFORT,
    empty: np.ndarray | None = None,
) -> WeightedRecords:
    """Move records between levels until their tables are near `targets`, keeping their total.

    The result breaks no rule against impossible combinations, and avoids the cells marked `empty`.
    It warns if the effort runs out while the fit is both poor and still improving.
    """
    if not len(start.weights):
        return start
    search = _Search(spec, layout, targets, table_weights, start)
    search.penalise(empty)
    soft = _SOFT_SWEEPS if any(rows.any() for rows in spec.records.broken(start.codes)) else 0
    heaviest = int(start.weights.max())
    # A record stands for many rows. The fewest that may split off and move halves over time, so
    # that large errors are mended with few splits.
    least_part = heaviest if soft else int(np.clip(np.abs(search.errors).max(), 1, heaviest))
    with progress.step("Fitting rows"):
        for done in range(_MOST_SWEEPS):
            # Rules start soft, so that a record can cross a forbidden state to an allowed one.
            rule_cost = float(10 * done * least_part if done < soft else _FORBIDDEN)
            if done == soft:
                search.enforce_rules()
            gain, is_spent = search.sweep(effort, rule_cost, least_part, seed=done)
            if soft and done <= soft:  # enforcing the rules raises the loss
                continue
            if least_part > 1 and (gain < _SLOW or is_spent):
                least_part //= 2
            elif least_part == 1 and (gain < _STALLED or is_spent):
                break
    if gain > _SLOW:
        _warn_if_far(search.errors)
    return _rows(spec, *_merged(search.records, search.weights))


class _Search:
    """The state of the search: the records, and each cell's count less its target."""

    def __init__(
        self,
        spec: CheckedSpec,
        layout: Layout,
        targets: np.ndarray,
        table_weights: np.ndarray,
        start: WeightedRecords,
    ) -> None:
        self._spec = spec
        self._layout = layout
        self._targets = targets
        self._table_weights = table_weights
        self._wiring = wiring = wiring_of(spec, layout)
        self.records = start.codes.T.astype(np.int32, order="C")
        self.weights = start.weights.astype(np.int64)
        self.errors = start.read(layout) - targets
        self._loss = loss_of(layout, self.errors, table_weights)
        self._may_split = self.weights.max() > 1
        self._visit_cost = 1 + np.diff(wiring.starts) @ (np.minimum(wiring.sizes, LEVELS_TRIED) + 4)
        self._spent = 0
        self._penalised = np.zeros(0, np.int64)

    def penalise(self, empty: np.ndarray | None) -> None:
        """Set the targets of these cells to zero, and add a penalty for each row in them."""
        if empty is not None:
            self._penalised = np.flatnonzero(empty)
            self.errors += np.where(empty, self._targets, 0)
            self._targets = np.where(empty, 0, self._targets)
            self._loss = loss_of(self._layout, self.errors, self._table_weights)

    def enforce_rules(self) -> None:
        """Replace the records that still break a rule."""
        if mend(self._spec, self.records):
            rows = _rows(self._spec, self.records, self.weights)
            self.errors = rows.read(self._layout) - self._targets

    def sweep(
        self, effort: float, rule_cost: float, least_part: int, seed: int
    ) -> tuple[float, bool]:
        """Visit the records once. Return the share of loss removed, and if effort is spent."""
        count = len(self.weights)
        allowed = effort * max(1, min(count, self._layout.cells) / _RECORDS_PER_EFFORT)
        visits = min(count, max(_FEWEST_VISITS, int(allowed / self._visit_cost)))
        self.records, self.weights = _with_room(self.records, self.weights)
        state = (self.records, self.weights, count, visits, self.errors, self._table_weights)
        cost = _EMPTY_CELL_COST * max(self.weights.sum(), _FEWEST_VISITS)
        self.errors[self._penalised] += cost
        count = sweep(self._wiring, *state, rule_cost, least_part, seed)
        self.errors[self._penalised] -= cost
        if self._may_split:
            self.records, self.weights = _merged(self.records[:count], self.weights[:count])
        self._spent += visits * self._visit_cost
        before = self._loss
        self._loss = loss_of(self._layout, self.errors, self._table_weights)
        gain = 1 - self._loss / before if before > 0 else 0
        return gain, self._spent > allowed


def loss_of(layout: Layout, errors: np.ndarray, table_weights: np.ndarray) -> float:
    """Return what the fit lowers: the weighted sum of the tables' squared errors."""
    return float(table_weights @ np.add.reduceat(errors**2, layout.offsets[:-1]))


def _warn_if_far(errors: np.ndarray) -> None:
    distance = np.sqrt(errors @ errors / len(errors))
    if distance > 1:  # more than rounding explains
        warnings.warn(
            f"Fitting whole rows reached its limit of work with cells still about {distance:,.1f} "
            "(RMSE) from the noisy counts. For the most accurate tables, use counts that are not "
            "whole: `.unbiased` gives them, after any mechanism but a model.",
            RuntimeWarning,
            stacklevel=1,
        )


def _with_room(records: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add empty places for the records that a sweep splits off."""
    spare = min(int(weights.sum()), max(2 * len(weights), limits.ROOM_FOR_RECORDS)) - len(weights)
    return np.pad(records, ((0, spare), (0, 0))), np.pad(weights, (0, spare))


def _rows(spec: CheckedSpec, records: np.ndarray, weights: np.ndarray) -> WeightedRecords:
    return WeightedRecords(with_coarse_columns(spec, records.T), weights)


def mend(spec: CheckedSpec, records: np.ndarray) -> bool:
    """Replace any record that breaks a rule by a copy of one that does not, in place."""
    broken = np.logical_or.reduce([np.zeros(len(records), bool), *spec.records.broken(records.T)])
    if broken.any():
        sound = spec.records.example()[None] if broken.all() else records[~broken]
        records[broken] = np.random.default_rng(0).choice(sound, np.count_nonzero(broken))
    return bool(broken.any())


def without_repeats(spec: CheckedSpec, rows: WeightedRecords) -> WeightedRecords:
    """Join equal records."""
    return _rows(spec, *_merged(rows.codes.T, rows.weights))


def _merged(records: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    example, rank = distinct_rows(records)
    totals = np.zeros(len(example), np.int64)
    np.add.at(totals, rank, weights)
    return records[example], totals
