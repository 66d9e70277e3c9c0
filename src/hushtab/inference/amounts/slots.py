"""Telling rows from noise in the slots beyond the bulk.

A far slot stands for a large value, so its noise would swamp a sum. All cells together show how
far the rows really reach. For the estimate, each far slot is pulled towards its cell's share of
that. The interval must also hold for a cell unlike the rest, so it supposes that a few cells may
have all of a slot's rows, and is pulled far less.
"""

from dataclasses import dataclass

import numpy as np

from hushtab.inference.amounts.noise import SlotNoise

_SURE = 1e-5  # the chance, in one table, of believing in rows far beyond all others
_SUSPECTED = 0.01  # the chance of widening a cell's interval for such rows
_STANDS_OUT = 1e-3  # the chance of believing a cell's own count, where other cells have rows too
_GOES_ON = 0.07  # the chance of taking the empty slot next to the last rows for more of them
_MOST_KEPT = 0.5  # the most that an unseen slot holds, over the one before
_FULL = 3  # a slot with this many standard errors' worth of rows a cell is left unbiased
_FEW_CELLS = 6  # an interval allows for this few cells having all of a slot's rows
_ROUNDING = 2.0**-24  # of a cell's rows, in each slot


@dataclass(frozen=True)
class Caution:
    """How much an interval allows for rows that noise may hide. Set on benchmarks/amounts.py."""

    least_kept: float  # the least that an unseen slot holds, over the one before
    worth_allowing: float  # rows expected in a cell's slot; an interval need not hold rarer ones


FOR_SUMS = Caution(least_kept=0.05, worth_allowing=0.03)
FOR_SQUARES = Caution(least_kept=0.25, worth_allowing=0.01)  # far rows count for more in these


@dataclass(frozen=True, eq=False)
class Slots:
    """Rows by [cell, weight slot, value slot]: the `best` guess, and those behind the intervals.

    `errors` has the mean squared error of `rows`. `shared` is a further squared error of each
    slot's sum over all cells. They share it in proportion to their rows.
    """

    best: np.ndarray
    rows: np.ndarray
    errors: np.ndarray
    shared: np.ndarray


@dataclass(frozen=True, eq=False)
class _Tails:
    """For each slot of one scale, the rows in all cells: a best guess, and a high one."""

    likely: np.ndarray
    high: np.ndarray


def cleaned(
    noisy: np.ndarray, weight_core: slice, value_core: slice, noise: SlotNoise, caution: Caution
) -> Slots:
    """Estimate the rows in every slot. Those of the bulk, by weight and by value, stay unbiased."""
    is_core = np.zeros(noisy.shape[1:], bool)
    is_core[weight_core, value_core] = True
    in_core = noisy[:, weight_core, value_core].sum(axis=(1, 2))
    rounding = (_ROUNDING * in_core[:, None, None]) ** 2
    if is_core.all():
        errors = np.broadcast_to(noise.variance + rounding, noisy.shape)
        return Slots(noisy, noisy, errors, np.zeros(is_core.shape))
    far = np.count_nonzero(~is_core)
    is_sure = noisy > noise.reach(_SURE / (far * len(noisy)))
    likely, high = _expected(noisy, weight_core, value_core, is_sure.sum(axis=0), noise, caution)
    likely = _fitted_to_pool(likely, noisy, noise)
    high = np.maximum(high, likely)
    stands_out = is_sure | ((likely > 0) & (noisy - likely > noise.reach(_STANDS_OUT)))
    is_full = likely.mean(axis=0) > _FULL * np.sqrt(noise.variance)
    is_measured = stands_out | is_core | is_full

    def trust_for(spread: np.ndarray) -> np.ndarray:
        return np.where(is_measured, 1, spread / (spread + noise.variance))

    best = likely + trust_for(likely * (noise.max_rows + likely)) * (noisy - likely)
    gathered = high.sum(axis=0) / min(len(noisy), _FEW_CELLS)
    most = np.maximum(high, gathered)
    unknown = _allowed(high, most * (noise.max_rows + most), noise, caution)
    trust = trust_for(unknown)
    rows = likely + trust * (noisy - likely)
    errors = trust**2 * noise.variance + (1 - trust) ** 2 * unknown
    missed = noisy - rows
    allowance = (missed / noise.z + np.sqrt(noise.variance)) ** 2
    errors = np.where(missed > noise.reach(_SUSPECTED / far), np.maximum(errors, allowance), errors)
    borrowed = ((1 - trust) * (high - likely)).sum(axis=0)
    return Slots(best, rows, errors + rounding, _allowed(borrowed, borrowed**2, noise, caution))


def _fitted_to_pool(likely: np.ndarray, noisy: np.ndarray, noise: SlotNoise) -> np.ndarray:
    """Move each slot's total towards its measured one, since weights and values may be related."""
    total = likely.sum(axis=0)
    gain = total / (total**2 + len(noisy) * noise.variance)
    return likely * np.maximum(1 + gain * (noisy.sum(axis=0) - total), 0)


def _allowed(
    rows: np.ndarray, squared_error: np.ndarray, noise: SlotNoise, caution: Caution
) -> np.ndarray:
    """A row is there or not. So allow for a whole one, unless it is too rare to matter."""
    return np.where(rows > caution.worth_allowing, np.maximum(squared_error, 1 / noise.z**2), 0)


def _expected(
    noisy: np.ndarray,
    weight_core: slice,
    value_core: slice,
    seen: np.ndarray,
    noise: SlotNoise,
    caution: Caution,
) -> tuple[np.ndarray, np.ndarray]:
    """Guess each slot's rows, and guess high, as if far weights and far values were unrelated."""
    by_weight = noisy[:, :, value_core]
    by_value = noisy[:, weight_core]
    weights = _tails(
        by_weight.transpose(1, 0, 2), weight_core, seen.sum(axis=1) > 0, noise, caution
    )
    values = _tails(by_value.transpose(2, 0, 1), value_core, seen.sum(axis=0) > 0, noise, caution)
    core = np.maximum(by_value[:, :, value_core].sum(axis=1), 0)
    total = max(weights.likely[weight_core].sum(), np.sqrt(noise.variance * core.size))
    own_share = core.sum(axis=1, keepdims=True) / max(core.sum(), total)

    def spread_over_cells(weight_rows: np.ndarray, value_rows: np.ndarray) -> np.ndarray:
        rows = own_share * value_rows
        rows[:, value_core] = core
        return rows[:, None, :] * (weight_rows / total)[:, None]

    return (
        spread_over_cells(weights.likely, values.likely),
        spread_over_cells(weights.high, values.high),
    )


def _tails(
    by_slot: np.ndarray, core: slice, seen: np.ndarray, noise: SlotNoise, caution: Caution
) -> _Tails:
    """Follow the pooled rows outwards from the bulk, on each side, until noise hides them."""
    pooled = by_slot.sum(axis=(1, 2))
    terms = by_slot[0].size
    stderr = np.sqrt(terms * noise.variance)
    is_sure = seen | (pooled > noise.reach(_SURE / len(pooled), terms))
    is_suspected = pooled > noise.reach(_SUSPECTED / len(pooled), terms)
    goes_on = pooled > noise.reach(_GOES_ON, terms)
    likely = np.maximum(pooled, 0)
    high = likely.copy()
    bulk = max(likely[core].sum(), stderr)
    for side in (np.arange(core.stop, len(pooled)), np.arange(core.start)[::-1]):
        reach = int(np.flatnonzero(is_sure[side]).max(initial=-1)) + 1
        while reach < len(side) and goes_on[side[reach]]:
            reach += 1
        high[side[:reach]] += stderr
        before, last = np.append([10 * bulk, bulk], np.maximum(likely[side[:reach]], stderr))[-2:]
        for slot in side[reach:]:
            thinned = last * np.clip(last / before, caution.least_kept, _MOST_KEPT)
            before, last = last, min(thinned, likely[slot] + stderr)
            high[slot] = likely[slot] + stderr if is_suspected[slot] else last
            likely[slot] = 0
    return _Tails(likely, high)
