"""A Risk for people to read: its figures in words, its two charts, and its page."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hushtab.releases.tidy import spreadsheet_text
from hushtab.support import pages

if TYPE_CHECKING:
    import pandas as pd

    from hushtab.audit.results.risk import Risk

_MEMBERS, _CONTROL = "#b3401d", "#23609e"
_MOST_LISTED = 10


def figures(risk: "Risk") -> list[tuple[str, str]]:
    document = risk.to_dict()
    found = [
        ("People", f"{document['members']:,} in the data, {document['control']:,} in the control")
    ]
    found += [
        (key.replace("_", " ").capitalize(), _spelt(x))
        for key, x in risk.facts.items()
        if key != "epsilon"
    ]
    found.append(
        (
            "AUC",
            "{:.3f} ({:.3f} to {:.3f}); guessing gives 0.5".format(risk.auc, *risk.auc_interval),
        )
    )
    for rate in document["rates"]:
        allowed = "" if rate["ceiling"] is None else f"; the budget allows {rate['ceiling']:.1%}"
        spelt = _spelt({"share": rate["tpr"], "interval": rate["interval"]})
        found.append((f"Found at {100 * rate['fpr']:g}% false", spelt + allowed))
    claimed = (document["budget"] or {}).get("epsilon")
    claim = "" if claimed is None else f"; the claim is {claimed:.3g}"
    return [*found, ("Epsilon", f"at least {risk.epsilon:.2f}{claim}")]


def _spelt(value: Any) -> str:
    if isinstance(value, dict):
        return "{:.1%} ({:.1%} to {:.1%})".format(value["share"], *value["interval"])
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def write_csv(frame: "pd.DataFrame", path: Path) -> None:
    """Write a file that is safe to open in a spreadsheet, and is marked as confidential.

    CSV has no comments, so the mark is a last column of ones. It moves no other column, and a file
    of numbers stays one.
    """
    text = frame.map(lambda x: spreadsheet_text(x) if isinstance(x, str) else x)
    text = text.rename(columns=spreadsheet_text)
    mark = "confidential"
    while mark in text.columns:  # the user's data may have a column of that name
        mark += "_"
    text[mark] = 1
    text.to_csv(path, index=False)


def draw_scores(axes: Any, risk: "Risk") -> None:
    low, high = np.quantile(np.concatenate([risk.members, risk.control]), [0.002, 0.998])
    edges = np.linspace(low, high if high > low else low + 1, 41)
    for own, label, colour in [
        (risk.members, "In the data", _MEMBERS),
        (risk.control, "Control", _CONTROL),
    ]:
        weights = np.full(len(own), 1 / len(own))
        axes.hist(
            own.clip(edges[0], edges[-1]),
            edges,
            weights=weights,
            alpha=0.6,
            color=colour,
            label=label,
        )
    axes.set(xlabel="Score", ylabel="Share of people")
    axes.legend(frameon=False)


def _draw_roc(axes: Any, risk: "Risk") -> None:
    least = min(0.1, 1 / len(risk.control))
    rates = np.geomspace(least, 1, 120)
    members, control = risk._roc.flagged(np.arange(len(risk.control) + 1))
    found = np.interp(rates, control / len(risk.control), members / len(risk.members))
    axes.loglog(rates, np.maximum(found, least / 9), color=_MEMBERS, label="This test")
    axes.loglog(rates, rates, ":", color="grey", label="Guessing")
    if risk.ceiling(0.5) is not None:
        axes.loglog(
            rates[::7], [risk.ceiling(r) for r in rates[::7]], "k--", label="Most the budget allows"
        )
    axes.set(
        xlabel="Control wrongly flagged", ylabel="Members found", xlim=(least, 1), ylim=(least, 1.2)
    )
    axes.legend(frameon=False, loc="lower right")


def _chart(draw: Any, risk: "Risk") -> str:
    from matplotlib.figure import Figure

    figure, image = Figure((4.2, 3.2), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes, risk)
    figure.savefig(
        image, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def section(risk: "Risk", of: str = "") -> str:
    lists = {"Most exposed": risk.exposed()} | (
        {} if risk._groups is None else {"Groups": risk.groups()}
    )
    if of and risk._exposed is None:  # in a review pack, row numbers would be those of a sample
        lists = {}
    return pages.rendered(
        "risk.html",
        risk=risk,
        of=of,
        explanation=risk._explanation,
        figures=figures(risk),
        scores=_chart(draw_scores, risk),
        roc=_chart(_draw_roc, risk),
        lists={
            title: (
                list(frame),
                [list(map(_spelt, row)) for row in frame[:_MOST_LISTED].itertuples(index=False)],
            )
            for title, frame in lists.items()
        },
    )


def whole(risk: "Risk") -> str:
    return pages.rendered("audit.html", section=section(risk), test=risk.test)
