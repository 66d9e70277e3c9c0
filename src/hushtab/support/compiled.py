"""The one decorator for loops that Numba compiles."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a loop that releases the GIL, with these further options for Numba's `njit`.

    The machine code is cached on disk if Numba finds a folder that it can write to. Otherwise each
    process compiles afresh. A shared temporary folder would not do: others could put code there.
    """

    def decorate(loop: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(loop)
        except RuntimeError:  # how Numba says that it has nowhere to write
            return njit(nogil=True, **options)(loop)

    return decorate
