"""Where work on noisy values runs: on this machine's threads, or on the data's cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar

from hushtab.support import threads

Task = TypeVar("Task")
Result = TypeVar("Result")
Cluster = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def on_cluster(cluster: Cluster) -> Iterator[None]:
    """Hand the work in this block to a cluster. Work and tasks must then be fit to pickle."""
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def has_cluster() -> bool:
    """Say whether work is being handed to a cluster."""
    return _cluster.get() is not None


def each(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Do the work for each task, and give the results in order. Few tasks are held at a time."""
    if (cluster := _cluster.get()) is not None:
        yield from cluster(work, tasks)
        return
    waiting = iter(tasks)
    while some := list(islice(waiting, 4 * threads.cores())):
        yield from threads.each(work, some)
