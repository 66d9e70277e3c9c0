"""Plain threads over code that releases the GIL.

A pool lives for one call, so a process may fork between calls, which Numba's own pools forbid.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np

Task = TypeVar("Task")
Result = TypeVar("Result")

_WORTH_A_THREAD = 200_000


def cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def each(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Do the work for each task, on threads if that helps, and give the results in order."""
    if len(tasks) < 2 or cores() == 1:
        return [work(task) for task in tasks]
    with ThreadPoolExecutor(min(cores(), len(tasks))) as pool:
        return list(pool.map(work, tasks))


def pieces_for(cost: int) -> int:
    """Say how many threads work of this cost is worth."""
    return 1 if cost < _WORTH_A_THREAD else cores()


def over_ranges(work: Callable[[int, int], object], running_cost: np.ndarray) -> None:
    """Call work(start, stop) on ranges of about equal cost. Item i starts at running_cost[i]."""
    total = int(running_cost[-1])
    pieces = 1 if total < _WORTH_A_THREAD else 2 * cores()
    inner = np.searchsorted(running_cost, np.arange(1, pieces) * (total / pieces))
    cuts = sorted({0, *inner.tolist(), len(running_cost) - 1})
    each(lambda i: work(cuts[i], cuts[i + 1]), range(len(cuts) - 1))


def read_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """Make each item on another thread, while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield from ready
