"""Progress reports. Work announces its steps here, and whoever listens draws them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_shown: list[object] = []  # an entry for each block that is drawing steps, on any thread


def notice(text: str) -> None:
    """Explain a wait, if steps are being drawn. It shows from any thread, and inside a step."""
    if _shown:
        print(text, file=sys.stderr, flush=True)


def step(name: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Open a step of work; call the value with each amount done."""
    listener = _listener.get()
    return listener(name, total) if listener else nullcontext(lambda amount: None)


@contextmanager
def shown(lines_when_piped: bool = False) -> Iterator[None]:
    """Draw steps on standard error: bars on a terminal, otherwise plain lines if asked."""
    if _listener.get() is None and sys.stderr is not None and sys.stderr.isatty():
        token = _listener.set(_bar)
    else:
        token = _listener.set(_listener.get() or (_line if lines_when_piped else None))
    is_drawn = _listener.get() is not None
    _shown.extend([token] * is_drawn)
    try:
        yield
    finally:
        _listener.reset(token)
        if is_drawn:
            _shown.remove(token)


@contextmanager
def muted() -> Iterator[None]:
    """Hide the steps in the block, since steps inside a step would only flicker."""
    token = _listener.set(lambda name, total: nullcontext(lambda amount: None))
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def _bar(name: str, total: float | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TimeElapsedColumn

    columns = [*Progress.get_default_columns()[:3], TimeElapsedColumn()]
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars, muted():
        task = bars.add_task(escape(name), total=total)
        yield lambda amount: bars.advance(task, amount)


@contextmanager
def _line(name: str, total: float | None) -> Iterator[Advance]:
    print(f"{name}...", file=sys.stderr, flush=True)
    with muted():
        yield lambda amount: None
