"""Printing. Users' text is never read as markup or as terminal control codes."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

import typer

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LONGEST_NUMBER = 20


def printable(text: str) -> str:
    """Escape control codes and lone surrogates, but leave tabs and line feeds."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    """Print text on standard output."""
    typer.echo(printable(text))


def warn(text: str) -> None:
    """Print a warning on standard error."""
    typer.secho(printable(text), err=True, fg="yellow")


def name_limit(limit: str | None, show: Callable[[str], None]) -> None:
    """Note that figures cover only the rows kept under the limit for each unit, if any."""
    if limit:
        show(f"Figures of {limit}.")


def fail(text: str, status: int) -> None:
    """Print an error on standard error, and exit with this status."""
    typer.secho(printable(f"Error: {text}"), err=True, fg="red")
    sys.exit(status)


def notes(error: BaseException | None) -> str:
    """Gather the advice that was added to an error, or to those that led to it."""
    found: list[str] = []
    while error is not None:
        found += getattr(error, "__notes__", [])
        error = error.__context__
    return " ".join(found)


def bar(share: float, width: int = 20) -> str:
    """Draw a share as a row of blocks, which is `width` long at 100%."""
    return "\u2588" * round(width * share)


def bars(shares: Mapping[str, float], width: int) -> None:
    """Print each labelled share as a percentage, and as a bar that is `width` long at 100%."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table.grid(Column(), Column(justify="right", width=5), Column(), padding=(0, 1))
    for label, share in shares.items():
        table.add_row(Text(printable(label)), f"{share:.0%}", bar(share, width))
    for line in Console(width=120).render_lines(table):
        say("".join(segment.text for segment in line).rstrip())


def grid(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Print a table whose first columns are text, and the rest numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, name in enumerate(header):
        justify = "left" if at < text_columns else "right"
        widest = 0 if at < text_columns else max((len(row[at]) for row in rows), default=0)
        least = widest if widest <= _LONGEST_NUMBER else None  # a number is never split
        table.add_column(Text(printable(name)), justify=justify, overflow="fold", min_width=least)  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 120).print(table, crop=False)
