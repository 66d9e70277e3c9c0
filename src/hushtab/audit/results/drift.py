"""Checking that the control group resembles the members, the people who were in the data.

If it does not ("drift"), an attack can tell the two apart even when nothing leaks. One check
compares each column. The other is a placebo: the attack is run on members who were left out of the
figures, and who should therefore score like the control.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from hushtab.audit.readers.people import People
from hushtab.audit.results.roc import Roc
from hushtab.spec.checked import CheckedSpec

Scores = tuple[np.ndarray, ...]  # for each person of some group, and then of the control
Placebo = Callable[[People, People], Scores]

_SURE = 0.001
_LIKELY = 0.01
_MOST_IN_PLACEBO = 200_000
_FEWEST_EXPECTED = 5
FEWEST_PEOPLE = 8
# A placebo has half the people, so it sees a difference less sharply, by up to the root of two.
_ALLOWANCE = 1.5


@dataclass(frozen=True, eq=False)
class Drift:
    """How the control group differs from the members.

    `columns` are distributed differently. `placebo` is the attack's ROC curve for members who were
    left out of the figures, against the control.
    """

    columns: list[str]
    placebo: Roc | None

    @classmethod
    def found(cls, columns: list[str], placebo: Scores | None) -> "Drift | None":
        """Return a Drift if some columns differ or the placebo tells the groups apart, or None."""
        roc = None if placebo is None else Roc(*map(np.sort, placebo))
        is_told_apart = roc is not None and roc.tells_apart(_LIKELY)
        return cls(columns, roc) if columns or is_told_apart else None

    @property
    def auc(self) -> float:
        """The highest AUC that the difference between the groups could explain, with no leak."""
        if self.placebo is None:
            return 1.0
        return 0.5 + _ALLOWANCE * max(self.placebo.auc_interval(0.025)[1] - 0.5, 0)

    def flagged(self, fprs: np.ndarray) -> np.ndarray:
        """Correct false-positive rates on the control to upper bounds for a fair control group."""
        if self.placebo is None:
            return np.ones(len(fprs))
        most = np.array([self.placebo.tpr_interval(fpr)[1] for fpr in fprs.tolist()])
        return np.minimum(fprs + _ALLOWANCE * np.maximum(most - fprs, 0), 1)

    def __str__(self) -> str:
        signs = []
        if self.columns:
            signs.append(f"It differs from the members in {', '.join(self.columns[:5])}.")
        if self.placebo is not None:
            signs.append(
                "In a placebo, a test on members who were left out of the figures gets an "
                f"AUC of {self.placebo.auc:.3f}, where a fair control gives 0.5."
            )
        return (
            f"The control cannot be trusted. {' '.join(signs)} The verdict allows for that. A fair "
            "control is people who were held out at random from the same data."
        )


def drift_between(
    spec: CheckedSpec,
    members: People,
    control: People,
    attack: Placebo | None,
) -> Drift | None:
    """Compare the groups' columns, and run a placebo.

    `attack` is given half of the members, to make exact figures from, and scores the other half and
    the control.
    """
    placebo = None
    if attack is not None and len(members) >= FEWEST_PEOPLE:
        placebo = attack(*members.halves("placebo", _MOST_IN_PLACEBO))
    pairs = zip(spec.columns, members.one_row_each(), control.one_row_each(), strict=True)
    p_values = {column.name: _chance(column.size, *codes) for column, *codes in pairs}
    differing = [name for name, p_value in p_values.items() if p_value * len(p_values) < _SURE]
    return Drift.found(sorted(differing, key=p_values.__getitem__), placebo)


def _chance(levels: int, *groups: np.ndarray) -> float:
    """Test by chi-square whether groups share a distribution, pooling rare levels. Return p."""
    counts = np.array([np.bincount(codes, minlength=levels) for codes in groups])
    share = counts.sum(axis=1).min() / counts.sum()
    is_common = counts.sum(axis=0) * share >= _FEWEST_EXPECTED
    pooled = np.column_stack([counts[:, is_common], counts[:, ~is_common].sum(axis=1)])
    pooled = pooled[:, pooled.sum(axis=0) * share >= _FEWEST_EXPECTED]
    return float(stats.chi2_contingency(pooled).pvalue) if pooled.shape[1] > 1 else 1.0
