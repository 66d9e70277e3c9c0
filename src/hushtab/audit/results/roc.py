"""How well scores tell members from a control group. Higher scores mean "member"."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from hushtab.audit.results.confidence_bounds import at_least, at_most


@dataclass(frozen=True, eq=False)
class Roc:
    """The ROC curve of two groups' scores, each of which must be sorted in ascending order."""

    members: np.ndarray
    control: np.ndarray

    @cached_property
    def _placements(self) -> tuple[np.ndarray, np.ndarray]:
        members = _share_below(self.control, self.members)
        return members, 1 - _share_below(self.members, self.control)

    @property
    def auc(self) -> float:
        """The probability that a member outscores a control. Ties count as a half."""
        return float(self._placements[0].mean())

    def auc_interval(self, alpha: float) -> tuple[float, float]:
        """Bound the AUC by DeLong's variance on the logit scale, with `alpha` in each tail."""
        fewer = min(len(self.members), len(self.control))
        edge = alpha ** (1 / fewer)  # a perfect split of so few people proves only this much
        if self.auc in (0, 1) or fewer < 2:
            return (edge if self.auc == 1 else 0.0), (1 - edge if self.auc == 0 else 1.0)
        variance = sum(placements.var(ddof=1) / len(placements) for placements in self._placements)
        reach = (
            -special.stdtrit(fewer - 1, alpha) * math.sqrt(variance) / (self.auc * (1 - self.auc))
        )
        low, high = special.expit(special.logit(self.auc) + np.array([-reach, reach]))
        return float(low), float(high)

    def tells_apart(self, alpha: float) -> bool:
        """Test at level `alpha` whether members outscore the control, overall or at a threshold."""
        return bool(self.auc_interval(alpha)[0] > 0.5 or np.greater(*self.proven(alpha)).any())

    def flagged(self, allowed: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Count members and controls above the lowest threshold with at most `allowed` controls."""
        thresholds = np.append(self.control[::-1], -np.inf)[allowed]
        members, control = (
            len(scores) - np.searchsorted(scores, thresholds, "right")
            for scores in (self.members, self.control)
        )
        return members, control

    def tpr(self, fpr: float) -> float:
        """Return the share of members found when at most `fpr` of the control is flagged."""
        return float(self.flagged(int(fpr * len(self.control) + 1e-9))[0] / len(self.members))

    def tpr_interval(self, fpr: float) -> tuple[float, float]:
        """Return the 95% interval of `tpr`, allowing for the threshold's sampling error too."""
        people = len(self.members)
        controls = len(self.control)
        alpha = 0.0125
        counts = range(controls + 1)
        safe = bisect_right(counts, fpr, key=lambda count: at_most(count, controls, alpha)) - 1
        loose = bisect_left(counts, fpr, key=lambda count: at_least(count + 1, controls + 1, alpha))
        low = at_least(self.flagged(int(safe))[0], people, alpha) if safe >= 0 else 0
        return float(low), float(at_most(self.flagged(min(int(loose), controls))[0], people, alpha))

    def proven(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Bound the true-positive rate from below and the false-positive rate from above.

        The bounds are for several thresholds, and all hold together with probability 1 - `alpha`.
        """
        controls = len(self.control)
        doubling = np.append(0, 2 ** np.arange(max(controls // 2, 1).bit_length()))
        allowed = np.unique(
            np.concatenate([doubling, controls - 1 - doubling[3:]]).clip(0, controls)
        )
        members, control = self.flagged(allowed)
        each = alpha / (2 * len(allowed))
        return at_least(members, len(self.members), each), at_most(control, controls, each)


def _share_below(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Find the share of `ordered` that is below each value. Ties count as a half."""
    ends = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return ends / (2 * len(ordered))
