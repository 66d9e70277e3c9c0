"""`hushtab ledger`: make a ledger, and show what has been spent."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hushtab.cli import output
from hushtab.cli.options import AsJson

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Keep a data set's budget.\n\nExample: hushtab ledger show books",
)
LedgerPath = Annotated[
    Path, typer.Argument(metavar="FILE", help="The ledger, one for each data set.")
]


@app.command()
def create(
    path: LedgerPath,
    rho: Annotated[float | None, typer.Option(metavar="R", help="The total budget.")] = None,
    epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="Or this, with --delta.")
    ] = None,
    delta: Annotated[float | None, typer.Option(metavar="D", help="0 for pure DP.")] = None,
) -> None:
    """Make a new ledger.

    Example: hushtab ledger create census.ledger --epsilon 3 --delta 1e-9
    """
    from hushtab.api.ledgers import create_ledger, read_ledger

    create_ledger(path, rho=rho, epsilon=epsilon, delta=delta)
    output.say(f"Made {path}, with a budget of rho {read_ledger(path)['total_rho']:.6g}")


@app.command()
def show(path: LedgerPath, as_json: AsJson = False) -> None:
    """Show what has been spent, and on what.

    Example: hushtab ledger show census.ledger
    """
    from hushtab.api.ledgers import read_ledger, spending

    balance = read_ledger(path)
    if as_json:
        typer.echo(json.dumps(balance))
        return
    unit = "rho"
    total = balance["total_rho"]
    spent = balance["spent_rho"]
    if balance["delta"] == 0:
        unit = "epsilon"
        total = balance["epsilon"]
        spent = sum(c["epsilon"] for c in balance["charges"])
    filled = round(30 * spent / total)
    output.say(f"[{'#' * filled}{'.' * (30 - filled)}] {unit} {spent:.6g} spent of {total:.6g}")
    if balance["spent_delta"]:
        output.say(f"Finding levels took delta {balance['spent_delta']:g} of {balance['delta']:g}")
    books = spending(path)
    if unit == "rho":
        output.say(
            f"Together that is epsilon {books['spent']:.4g} of {books['allowed']:.4g}, at delta "
            f"{books['delta']:g}. The rhos add up; the epsilons do not."
        )
    output.say()
    rows = (
        [
            charge["time"],
            charge["title"] or "",
            charge["what"],
            charge["status"],
            f"{entry['epsilon']:.6g}",
            f"{charge['rho']:.6g}",
        ]
        for charge, entry in zip(balance["charges"], books["entries"], strict=False)
    )
    output.grid(["Time", "Title", "What", "Status", "epsilon", "rho"], rows, text_columns=4)


@app.command("hand-over")
def hand_over(
    path: LedgerPath,
    charge: Annotated[int, typer.Argument(metavar="N", help="The charge's number, from 1.")],
    copy: Annotated[Path, typer.Argument(metavar="COPY", help="A new file.")],
) -> None:
    """Move an interrupted release to a ledger that the version which began it can open.

    Example: hushtab ledger hand-over census.ledger 3 to-finish.ledger
    """
    from hushtab.api import ledgers

    ledgers.hand_over(path, charge, copy)
    output.say(
        f"Made {copy}. Finish release {charge} with it as the ledger, and copy it no further."
    )
