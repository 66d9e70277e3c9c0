"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec, a TOML file.")]
DataPaths = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="Files, patterns, ENTITY=FILE or a database.")
]
ReleasePath = Annotated[Path, typer.Argument(metavar="RELEASE", help="A release folder.")]
MechanismName = Annotated[
    str | None, typer.Option("--mechanism", metavar="NAME", help="Overrides the spec's mechanism.")
]
LedgerOption = Annotated[
    Path | None, typer.Option("--ledger", metavar="FILE", help="Charge the budget to this ledger.")
]
Resume = Annotated[
    bool | None,
    typer.Option(
        "--resume/--no-resume",
        help="Go on under the earlier charge even if the data has changed, or make a new charge.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
