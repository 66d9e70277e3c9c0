"""Bringing each unit's rows together, from every entity, in bundles that fit in memory.

A unit is the person or household that is protected, and an entity is a kind of row, such as a
household's trips. A bundle holds all the rows of some units.

A hash of the id picks a row's bucket. Within a bucket, ids are compared exactly. So two units are
never merged, and one unit is never split.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hushtab import limits
from hushtab.kernel.cells.units import in_random_order
from hushtab.readers.coding.coded import Coded, joined, joined_cases, joined_ids
from hushtab.readers.coding.unit_ids import count_case_pairs
from hushtab.support.compiled import compiled

Bundle = dict[str, Coded]  # all the rows of some units, by entity
Piece = tuple[str, Coded]  # some rows of one entity

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def gathered(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Join small pieces of each entity into large ones."""
    waiting: dict[str, list[Coded]] = {}
    rows: dict[str, int] = {}
    for entity, coded in pieces:
        waiting.setdefault(entity, []).append(coded)
        rows[entity] = rows.get(entity, 0) + len(coded)
        if rows[entity] >= limits.GROUPED_ROWS_AT_ONCE:
            del rows[entity]
            yield entity, joined(waiting.pop(entity))
    yield from ((entity, joined(parts)) for entity, parts in waiting.items())


def bucketed(coded: Coded, buckets: int) -> Iterator[tuple[int, Coded]]:
    """Split rows among this many buckets, by their ids."""
    assert coded.ids is not None
    mixed = (_as_numbers(coded.ids) * _MULTIPLIER) >> np.uint64(48)
    bucket_of = ((mixed * np.uint64(buckets)) >> np.uint64(16)).astype(np.uint16)
    order = np.argsort(bucket_of, kind="stable")
    ends = np.cumsum(np.bincount(bucket_of, minlength=buckets))
    for bucket, rows in enumerate(np.split(order, ends[:-1])):
        if len(rows):
            yield bucket, coded.take(rows)


def bundled(pieces: Sequence[Piece]) -> Bundle:
    """Number the units of one bucket, and put each one's rows together in a random order."""
    entities = dict.fromkeys(entity for entity, _ in pieces)
    rows = {name: joined([part for entity, part in pieces if entity == name]) for name in entities}
    ids = joined_ids([coded.ids for coded in rows.values()]).dictionary_encode()
    cases = joined_cases(list(rows.values()))
    case_pairs = 0 if cases is None else count_case_pairs(ids, cases)
    ends = np.cumsum([len(coded) for coded in rows.values()])
    bundle = {}
    for name, units in zip(rows, np.split(ids.indices.to_numpy(), ends[:-1]), strict=True):
        numbered = replace(rows[name], ids=None, id_cases=None, units=units)
        bundle[name] = replace(numbered.take(in_random_order(units)), case_pairs=case_pairs)
    return bundle


def _as_numbers(ids: pa.Array) -> np.ndarray:
    """Give each id a number, modulo 2^64. A whole number gets the same one as its text does."""
    if pa.types.is_integer(ids.type):
        return ids.to_numpy().view(np.uint64)
    texts = ids.cast(pa.large_binary())
    numbers = np.zeros(len(ids), np.uint64)
    if len(ids):
        _, offsets, text = texts.buffers()
        starts = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * texts.offset)
        _read_digits(starts, np.frombuffer(text, np.uint8), numbers)
    return numbers


@compiled()
def _read_digits(starts: np.ndarray, text: np.ndarray, numbers: np.ndarray) -> None:
    for row in range(len(numbers)):
        is_negative = text[starts[row]] == ord("-")
        number = np.uint64(0)
        for at in range(starts[row] + is_negative, starts[row + 1]):
            number = number * np.uint64(10) + np.uint64(text[at]) - np.uint64(ord("0"))
        numbers[row] = np.uint64(0) - number if is_negative else number
