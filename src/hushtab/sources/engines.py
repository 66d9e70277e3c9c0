"""One way in for every kind of data."""

from contextlib import AbstractContextManager
from typing import Any

from hushtab.sources import local
from hushtab.sources.reading import Reading
from hushtab.spec.model import Terms


def opened(terms: Terms, data: Any) -> AbstractContextManager[tuple[Any, Reading]]:
    """Read and limit all the rows. Gives something that counts them, and how they were read."""
    return local.opened(terms, data)
