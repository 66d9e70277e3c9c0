"""The result of `hushtab.utility`: its figures, its pictures and its page."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hushtab.audit.results.page import chart
from hushtab.support import pages
from hushtab.support.atomic import new_folder
from hushtab.support.words import rounded

_REAL, _MADE = "#23609e", "#d9822b"
_MOST_BARS = 24
_MOST_DRAWN = 30
_MOST_LISTED = 10
_LABEL = 18  # characters


@dataclass(frozen=True, eq=False)
class ColumnDistributions:
    """One column's real and synthetic distributions, and the distance between them.

    For a categorical column they are the shares of each level in `places`. For a numeric one, which
    has `means`, they are cumulative shares at the values in `places`.
    """

    name: str
    places: Sequence[Any]
    real: np.ndarray
    made: np.ndarray
    distance: float
    ordered: bool
    means: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class TableScores:
    """How well one table of synthetic rows matches the real one.

    Distances are total variation: the share of rows that would have to move. `subsample` is the
    size of a random sample of the real rows that would be as accurate.
    """

    entity: str
    real_rows: int
    compared_rows: int
    spreads: Sequence[ColumnDistributions]
    paired: Sequence[str]
    pair_errors: np.ndarray
    tables: Mapping[str, float]
    propensity: Mapping[str, float]
    subsample: int

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, ready for JSON."""
        pairs = self.pair_errors[np.triu_indices(len(self.paired), 1)]
        worst = sorted(self.tables, key=self.tables.__getitem__, reverse=True)[:_MOST_LISTED]
        return {
            "rows": self.real_rows,
            "compared_rows": self.compared_rows,
            "columns": {
                spread.name: spread.distance for spread in self.spreads if spread.means is None
            },
            "values": {
                spread.name: {
                    "real_mean": spread.means[0],
                    "mean": spread.means[1],
                    "ks": spread.distance,
                }
                for spread in self.spreads
                if spread.means is not None
            },
            "pairs": float(pairs.mean()) if len(pairs) else None,
            "worst_tables": {title: self.tables[title] for title in worst},
            "propensity": dict(self.propensity),
            "subsample": self.subsample,
        }

    def figures(self) -> list[tuple[str, str]]:
        """Put the main figures into words."""
        scores = self.to_dict()
        found = [
            ("Single columns", f"{np.mean([*scores['columns'].values()]):.1%} of rows misplaced")
        ]
        if scores["pairs"] is not None:
            found.append(("Pairs of columns", f"{scores['pairs']:.1%} of rows misplaced"))
        sample = f"{self.subsample:,} of the {self.real_rows:,} real rows, drawn at random"
        auc, pmse = self.propensity["auc"], self.propensity["pmse"]
        told = f"AUC {auc:.3f}, where 0.5 means that they cannot be told apart (pMSE {pmse:.4f})"
        found += [("As accurate as", sample), ("Propensity score", told)]
        for name, x in scores["values"].items():
            means = f"mean {rounded(x['mean'])}, really {rounded(x['real_mean'])}"
            found.append((name, f"{means}; Kolmogorov-Smirnov distance {x['ks']:.3f}"))
        return found


class Utility:
    """How near synthetic rows are to the real ones. It is confidential."""

    def __init__(self, comparisons: Sequence[TableScores]) -> None:
        self._comparisons = comparisons

    def to_dict(self) -> dict[str, Any]:
        """Return the figures for JSON. With linked tables, each one's are under `entities`."""
        found = {comparison.entity: comparison.to_dict() for comparison in self._comparisons}
        return {"confidential": True, **found.get("", {"entities": found})}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new folder with utility.html and utility.json. Keep it confidential."""
        with new_folder(folder, private=True) as staging:
            (staging / "utility.json").write_text(json.dumps(self.to_dict(), indent=1) + "\n")
            (staging / "utility.html").write_text(self._page(), encoding="utf-8")

    def _page(self) -> str:
        return pages.rendered("utility.html", section=self._section())

    def _section(self) -> str:
        entities = [
            {
                "name": comparison.entity,
                "figures": comparison.figures(),
                "is_sampled": comparison.compared_rows < comparison.real_rows,
                "pairs": chart(partial(_draw_pairs, comparison), (6.5, 5.5))
                if len(comparison.paired) > 1
                else "",
                "tables": [
                    [t, f"{x:.1%}"] for t, x in comparison.to_dict()["worst_tables"].items()
                ],
                "spreads": [
                    (spread, chart(partial(_draw_spread, spread), (4.2, 2.6)))
                    for spread in sorted(comparison.spreads, key=lambda x: -x.distance)[
                        :_MOST_DRAWN
                    ]
                ],
            }
            for comparison in self._comparisons
        ]
        return pages.rendered("usefulness.html", entities=entities)

    def _repr_html_(self) -> str:
        return pages.rendered("notebook.html", section=self._section(), confidential=True)

    def __str__(self) -> str:
        lines = ["CONFIDENTIAL: synthetic rows beside the real ones"]
        for comparison in self._comparisons:
            lines += [f"\n{comparison.entity}"] * bool(comparison.entity)
            lines += [f"{name:<19} {value}" for name, value in comparison.figures()]
        return "\n".join(lines)

    __repr__ = __str__


def _label(text: str) -> str:
    """Shorten a label, and keep Matplotlib from reading it as mathematics."""
    return (text if len(text) <= _LABEL else text[: _LABEL - 1] + "…").replace("$", r"\$")


def _draw_spread(spread: ColumnDistributions, axes: Any) -> None:
    if spread.means is not None:
        for shares, label, colour in (
            (spread.real, "Real", _REAL),
            (spread.made, "Synthetic", _MADE),
        ):
            axes.step(spread.places, shares, where="post", color=colour, label=label)
        axes.set(ylabel="Share at or below", ylim=(0, 1))
        axes.locator_params(axis="x", nbins=5)
    else:
        labels, real, made = _bars(spread)
        places = np.arange(len(labels))
        axes.bar(places - 0.2, real, 0.4, color=_REAL, label="Real")
        axes.bar(places + 0.2, made, 0.4, color=_MADE, label="Synthetic")
        is_long = sum(map(len, labels)) > 30
        axes.set_xticks(places, [*map(_label, labels)], rotation=90 * is_long, fontsize=7)
        axes.set(ylabel="Share of rows")
    axes.legend(frameon=False, fontsize=8)


def _bars(spread: ColumnDistributions) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Choose a chart's bars. Many levels are merged if ordered, or else cut to the commonest."""
    if spread.ordered:
        starts = np.arange(0, len(spread.real), -(-len(spread.real) // _MOST_BARS))
        real, made = (np.add.reduceat(shares, starts) for shares in (spread.real, spread.made))
        more = "" if len(starts) == len(spread.real) else "…"
        return [spread.places[at] + more for at in starts.tolist()], real, made
    shown = np.sort(np.argsort(-spread.real, kind="stable")[:_MOST_BARS])
    return [spread.places[at] for at in shown], spread.real[shown], spread.made[shown]


def _draw_pairs(comparison: TableScores, axes: Any) -> None:
    from matplotlib.ticker import PercentFormatter

    mesh = axes.pcolormesh(comparison.pair_errors, cmap="Oranges", vmin=0)
    labels = [*map(_label, comparison.paired)]
    axes.set_xticks(np.arange(len(labels)) + 0.5, labels, rotation=90, fontsize=7)
    axes.set_yticks(np.arange(len(labels)) + 0.5, labels, fontsize=7)
    axes.invert_yaxis()
    axes.figure.colorbar(mesh, format=PercentFormatter(1), label="Rows misplaced")
