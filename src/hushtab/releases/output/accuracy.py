"""How accurate each table, statistic and query is, and whether that meets the spec's [policy]."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hushtab.releases.data import ReleaseData
from hushtab.releases.estimates import Published
from hushtab.releases.publication import Publication
from hushtab.spec.checked import JUST_THE_TOTAL
from hushtab.spec.text import table_title
from hushtab.support.words import counted, rounded

if TYPE_CHECKING:
    import pandas as pd

_AT_ONCE = 2**20
_MOST_SUMMED_UP = 200, 2**20  # tables and cells; a policy has every one looked at


@dataclass(frozen=True)
class Accuracy:
    """Some figures: the size and 95% margin of a typical one, and how many are past the policy."""

    title: str
    figures: int
    size: float
    margin: float
    too_wide: int

    @property
    def relative(self) -> float:
        """Give the typical margin over the typical size. It is infinite if either is unknown."""
        if self.margin == 0:
            return 0.0
        share = self.margin / self.size if self.size > 0 else math.inf
        return math.inf if math.isnan(share) else share

    def row(self) -> list[str]:
        """Give the cells under HEADER."""
        share = f"{self.relative:.1%}" if self.relative <= 1 else "over 100%"
        margin = f"±{rounded(self.margin)}" if math.isfinite(self.margin) else "not bounded"
        size = "" if math.isnan(self.size) else rounded(self.size)
        return [self.title, f"{self.figures:,}", size, margin, share]


HEADER = ("What", "Figures", "Typical size", "95% margin", "Margin / size")


@dataclass(frozen=True)
class Check:
    """One line of [policy]."""

    rule: str
    passes: bool
    finding: str


def accuracies(
    publication: Publication, entries: Sequence[Sequence[Published]], answers: "pd.DataFrame | None"
) -> list[Accuracy]:
    """List every statistic and query, and the tables. `entries` are by entity."""
    limit = publication.spec.policy.max_relative_margin or math.inf
    found = []
    for part, own in zip(publication.parts.values(), entries, strict=True):
        found += [
            _typical(entry.naming(text), x["estimate"], x["low"], x["high"], limit)
            for entry in own
            for text, x in entry.figures.items()
        ]
        if part.spec.requests != (JUST_THE_TOTAL,) or not (own or answers is not None):
            found += _of_tables(part, limit)
    return found + of_queries(answers, limit)


def of_queries(answers: "pd.DataFrame | None", limit: float = math.inf) -> list[Accuracy]:
    """Give the accuracy of each listed query."""
    if answers is None:
        return []
    value, low, high = answers[["count", "low", "high"]].to_numpy(float).T
    places = answers.groupby("query", sort=False).indices
    return [_typical(str(name), value[at], low[at], high[at], limit) for name, at in places.items()]


def _too_wide(value: np.ndarray, margin: np.ndarray, limit: float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return ~(margin <= limit * np.abs(value)) & ~np.isnan(value) & (limit < math.inf)


def _typical(
    title: str, value: np.ndarray, low: np.ndarray, high: np.ndarray, limit: float
) -> Accuracy:
    margin, known = (high - low) / 2, ~np.isnan(value)
    size, middle = (
        float(np.sort(own[known])[known.sum() // 2]) if known.any() else math.nan
        for own in (np.abs(value), margin)
    )
    return Accuracy(title, len(value), size, middle, int(_too_wide(value, margin, limit).sum()))


def _of_tables(part: ReleaseData, limit: float) -> Iterator[Accuracy]:
    layout = part.workload.layout
    if limit == math.inf:
        smallest = np.argsort(layout.table_cells, kind="stable")[: _MOST_SUMMED_UP[0]]
        kept = smallest[np.cumsum(layout.table_cells[smallest]) <= _MOST_SUMMED_UP[1]]
        layout = layout.with_tables(layout.tables[np.sort(kept)])
    for _, tables in layout.in_parts(_AT_ONCE) if len(layout) else ():
        sums = np.zeros((3, len(tables)))
        for cells, own in part.figures_in_pieces(tables, _AT_ONCE):
            table = np.searchsorted(tables.offsets, np.arange(cells.start, cells.stop), "right") - 1
            margin = (own["high"] - own["low"]) / 2
            terms = own["count"], margin, _too_wide(own["count"], margin, limit)
            sums += [np.bincount(table, term, len(tables)) for term in terms]
        for at, (total, margins, too_wide) in enumerate(sums.T.tolist()):
            count = int(tables.table_cells[at])
            by = table_title(part.spec.names(tables.axes_of(at)))
            title = f"{part.spec.entity or 'count'} by {by}"
            yield Accuracy(title, count, max(total, 0) / count, margins / count, int(too_wide))


def checks(publication: Publication, found: Sequence[Accuracy]) -> list[Check]:
    """Judge the release by each line of its spec's [policy]."""
    policy = publication.spec.policy
    judged = []
    if (most := policy.max_epsilon) is not None:
        epsilon, _ = publication.epsilon_and_delta
        rule = f"Epsilon is at most {most:g}"
        judged.append(Check(rule, epsilon <= most, f"This release has epsilon {epsilon:.4g}."))
    if (limit := policy.max_relative_margin) is not None:
        figures, wide = (sum(getattr(own, key) for own in found) for key in ("figures", "too_wide"))
        finding = f"That holds for each of {counted(figures, 'figure')}."
        if wide:
            worst = max(found, key=lambda own: own.too_wide)
            finding = (
                f"It is wider for {wide:,} of {counted(figures, 'figure')}. "
                f"“{worst.title}” has the most: {worst.too_wide:,} of its {worst.figures:,}."
            )
        rule = f"Every margin is at most {100 * limit:g}% of its figure"
        judged.append(Check(rule, not wide, finding))
    return judged
