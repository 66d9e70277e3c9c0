"""`Risk`, the result of every audit."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hushtab.audit.arguments import StatedBudget, guarantee_from, numbers
from hushtab.audit.results import confidence_bounds, page
from hushtab.audit.results.roc import Roc
from hushtab.errors import HushtabError
from hushtab.support import pages
from hushtab.support.atomic import new_folder
from hushtab.support.words import counted

if TYPE_CHECKING:
    import pandas as pd

    from hushtab.audit.results.drift import Drift

LOW_RATES = (0.001, 0.01, 0.1)
_FALSE_ALARM = 0.001
_SLIGHT = 0.55
_FEW_FOUND = 0.05  # of the members, at 1% false positives
_REFUTED = "The test does better than the stated budget allows, so that claim is false."
_LEAK = "The test tells people in the data from people who were not."
_NOTHING = "That is evidence of safety, never proof: a better test might find more."
_DRIFTED = "The test tells the members from the control, but so could their other differences."


class Risk:
    """An attack's scores for the people in the data and for a control group, and its verdict.

    All of it is confidential.

    Args:
        members: A score for each person in the data. Higher means "seems to be in the data".
        control: The same for similar people who were not.
        test: The attack's name.
        budget: The claim to test, such as `{"epsilon": 1}`.
        facts: Other figures to report.
        notes: Sentences to report.

    Example:
        >>> risk = hushtab.audit.Risk(members=[2, 4, 5, 6], control=[0, 1, 3, 4])
        >>> risk.auc, risk.tpr(0.25)
        (0.84375, 0.75)
    """

    def __init__(
        self,
        members: Any,
        control: Any,
        *,
        test: str = "Membership test",
        budget: StatedBudget = None,
        facts: Mapping[str, Any] | None = None,
        notes: Sequence[str] = (),
        _exposed: "pd.DataFrame | None" = None,
        _groups: "pd.DataFrame | None" = None,
        _chance: float = 1.0,
        _doubt: str = "",
        _proof: str = "",
        _powerless: str = "",
        _drift: "Drift | None" = None,
        _suppressed: "pd.DataFrame | None" = None,
        _has_control: bool = True,
    ) -> None:
        self.members = numbers(members, "The members' scores", [1])
        self.control = numbers(control, "The control's scores", [1])
        self.test = test
        self.facts = dict(facts or {})
        self.notes = [*notes] if _drift is None else [str(_drift), *notes]
        self._guarantee = guarantee_from(budget)
        self._roc = Roc(np.sort(self.members), np.sort(self.control))
        self._exposed = _exposed
        self._groups = _groups
        # An audit may have evidence besides the scores. This is its p-value.
        self._chance = _chance
        # Why the verdict must not be "nothing found".
        self._doubt = _doubt
        # A leak that is certain, and so needs no control.
        self._proof = _proof
        # Why even a perfect attack could not have refuted the claim.
        self._powerless = _powerless
        # How the control differs from the members, if it does.
        self._drift = _drift
        self._suppressed = _suppressed
        self._has_control = _has_control

    @property
    def auc(self) -> float:
        """The probability that a member outscores a control. Guessing gives one half."""
        return self._roc.auc

    @property
    def auc_interval(self) -> tuple[float, float]:
        """The 95% interval of `auc`."""
        return self._roc.auc_interval(0.025)

    def tpr(self, fpr: float) -> float:
        """Return the share of members found when at most `fpr` of the control is flagged."""
        if 0 < _rate(fpr) * len(self.control) < 1 - 1e-9:
            warnings.warn(
                f"{len(self.control):,} non-members are too few to measure a false-positive rate "
                f"of {fpr:g}, which needs {np.ceil(1 / fpr):,.0f}. This is the rate with none "
                "flagged.",
                RuntimeWarning,
                stacklevel=2,
            )
        return self._roc.tpr(fpr)

    def tpr_interval(self, fpr: float) -> tuple[float, float]:
        """Return the 95% interval of `tpr` at this false-positive rate."""
        return self._roc.tpr_interval(_rate(fpr))

    def ceiling(self, fpr: float) -> float | None:
        """Return the highest `tpr` that the budget allows any test, or None with no budget."""
        return None if self._guarantee is None else self._guarantee.detectable(_rate(fpr))

    @cached_property
    def epsilon(self) -> float:
        """A 95% lower bound on epsilon, at the budget's delta.

        It is exact for the epsilon audits. Elsewhere it takes people's scores as independent.
        """
        if "epsilon" in self.facts:
            return self.facts["epsilon"]
        delta = 0 if self._guarantee is None else self._guarantee.delta
        return float(confidence_bounds.epsilon_from_rates(*self._proven(0.05), delta).max())

    def _proven(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Bound true-positive rates from below and false-positive rates from above, given drift."""
        tprs, fprs = self._roc.proven(alpha)
        return tprs, fprs if self._drift is None else self._drift.flagged(fprs)

    @cached_property
    def verdict(self) -> str:
        """One of "budget refuted", "leak found", "inconclusive" and "nothing found"."""
        return self._judged[0]

    @cached_property
    def _judged(self) -> tuple[str, str]:
        """The verdict, and the reason for it."""
        tprs, fprs = self._proven(_FALSE_ALARM)
        if (guarantee := self._guarantee) is not None:
            if "epsilon" in self.facts and guarantee.epsilon is not None:
                is_refuted = self.epsilon > guarantee.epsilon
            else:
                is_refuted = any(tprs > [guarantee.detectable(fpr) for fpr in fprs.tolist()])
            if is_refuted:
                return "budget refuted", _REFUTED
        if self._powerless:
            return "inconclusive", self._powerless
        if evidence := self._proof or self._evidence(tprs, fprs):
            allowed = "" if guarantee is None else " It does no better than the budget allows."
            return "leak found", evidence + allowed
        if self._drift is not None and self._roc.tells_apart(_FALSE_ALARM):
            return "inconclusive", _DRIFTED
        return ("inconclusive", self._doubt) if self._doubt else ("nothing found", _NOTHING)

    @property
    def _is_slight(self) -> bool:
        """Say whether a leak is one that any useful figures have, and that exposes nobody."""
        is_near_chance = self.auc < _SLIGHT and self._roc.tpr(0.01) < _FEW_FOUND
        return bool(self.verdict == "leak found" and is_near_chance and not self._proof)

    def _evidence(self, tprs: np.ndarray, fprs: np.ndarray) -> str:
        """Say what shows a leak, if anything does."""
        by_chance = 0.5 if self._drift is None else self._drift.auc
        if self._roc.auc_interval(_FALSE_ALARM)[0] > by_chance:
            slight = f" The gain over guessing is slight (AUC {self.auc:.3f}), but it is not luck."
            return _LEAK + slight * (self.auc < _SLIGHT)
        if (tprs > fprs).any():
            at = np.argmax(np.where(tprs > fprs, tprs / fprs, 0))
            return (
                f"The test singles out some people: it flags at least {100 * tprs[at]:.3g}% of the "
                f"members and at most {100 * fprs[at]:.3g}% of the control. The AUC is about "
                "everyone, so it can stay near 0.5."
            )
        return _LEAK if self._chance <= _FALSE_ALARM else ""

    def suppressed(self) -> "pd.DataFrame":
        """List each suppressed cell that the others give away: its `table`, `cell`, `count`."""
        if self._suppressed is None:
            raise HushtabError("Only reconstruct_records looks at suppressed cells.")
        return self._suppressed.copy()

    def exposed(self) -> "pd.DataFrame":
        """List the members or the reconstructed records, the most exposed first."""
        import pandas as pd

        if self._exposed is not None:
            return self._exposed.copy()
        order = np.argsort(-self.members, kind="stable")
        above = len(self.control) - np.searchsorted(self._roc.control, self.members[order])
        return pd.DataFrame(
            {"row": order, "score": self.members[order], "fpr": above / len(self.control)}
        )

    def groups(self) -> "pd.DataFrame":
        """List each group's `auc` after a model's audit, the most exposed first."""
        if self._groups is None:
            raise HushtabError("This audit has no groups. Give `groups` to audit.membership.")
        return self._groups.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the figures for JSON, without rates that the control is too small to measure."""
        return {
            "confidential": True,
            "test": self.test,
            "verdict": self.verdict,
            "explanation": self._explanation,
            "members": len(self.members),
            "control": len(self.control),
            "auc": self.auc,
            "auc_interval": list(self.auc_interval),
            "rates": [
                {
                    "fpr": fpr,
                    "tpr": self.tpr(fpr),
                    "interval": list(self.tpr_interval(fpr)),
                    "ceiling": self.ceiling(fpr),
                }
                for fpr in LOW_RATES
                if fpr * len(self.control) >= 1
            ],
            "epsilon": self.epsilon,
            "budget": None if self._guarantee is None else vars(self._guarantee).copy(),
            "facts": self.facts,
            "notes": self._all_notes,
            "slight": self._is_slight,
            "has_control": self._has_control,
            "control_trusted": self._drift is None,
            "suppressed": [] if self._suppressed is None else self._suppressed.to_dict("records"),
        }

    @property
    def _explanation(self) -> str:
        return self._judged[1]

    @cached_property
    def _curves(self) -> tuple[np.ndarray, np.ndarray, dict[float, float]]:
        """The ROC curve's false- and true-positive rates, and the budget's ceiling at some."""
        controls = len(self.control)
        fprs = np.geomspace(min(0.1, 1 / controls), 1, 120)
        found, wrong = self._roc.flagged(np.arange(controls + 1))
        tprs = np.interp(fprs, wrong / controls, found / len(self.members))
        return fprs, tprs, {x: most for x in fprs[::7] if (most := self.ceiling(x)) is not None}

    @property
    def _all_notes(self) -> list[str]:
        """The notes, and one more to explain why, if the curve rises above the budget's ceiling."""
        fprs, tprs, ceilings = self._curves
        if not ceilings or self.verdict == "budget refuted":
            return self.notes
        drawn = np.exp(np.interp(np.log(fprs), *np.log(list(ceilings.items())).T))
        if not (is_above := tprs > drawn * (1 + 1e-9)).any():
            return self.notes
        at = np.argmax(np.where(is_above, tprs / drawn, 0))
        low, high = self._roc.tpr_interval(fprs[at])
        cause = "which is within chance for a test of this many thresholds"
        if self._drift is not None:
            cause = "which chance and the unfair control can explain"
        return [
            *self.notes,
            f"The curve rises above the most that the budget allows, {cause}. It is furthest above "
            f"where {counted(max(round(fprs[at] * len(self.control)), 1), 'control')} would be "
            f"flagged: there the share found could be from {low:.2%} to {high:.2%}, and the "
            f"budget allows {drawn[at]:.2%}.",
        ]

    def _page_content(self) -> page.Content:
        exposed = self.exposed()
        if "correct" in exposed:  # a wrong guess exposes nobody
            exposed = exposed[exposed["correct"] > 0]
        lists = {"Suppressed cells that are given away": self._suppressed, "Most exposed": exposed}
        lists["Groups"] = self._groups
        return page.Content(
            self.to_dict(),
            self.members,
            self.control,
            *self._curves,
            lists={
                title: frame for title, frame in lists.items() if frame is not None and len(frame)
            },
            lists_only_rows=self._exposed is None,
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new folder with audit.html, audit.json and exposed.csv. Keep it confidential."""
        with new_folder(folder, private=True) as staging:
            (staging / "audit.json").write_text(json.dumps(self.to_dict(), indent=1) + "\n")
            html = pages.rendered("audit.html", section=page.section(self), test=self.test)
            (staging / "audit.html").write_text(html, encoding="utf-8")
            page.write_csv(self.exposed(), staging / "exposed.csv")
            if self._suppressed is not None and len(self._suppressed):
                page.write_csv(self._suppressed, staging / "suppressed.csv")

    def _repr_html_(self) -> str:
        return pages.rendered("notebook.html", section=page.section(self), confidential=True)

    def __str__(self) -> str:
        lines = [f"{name:<22}{value}" for name, value in page.figures(self.to_dict())]
        head = [f"CONFIDENTIAL: {self.test}", f"{self.verdict.capitalize()}. {self._explanation}"]
        cells = self.to_dict()["suppressed"]
        lines += [f"Given away: {x['cell']} is {x['count']:,}" for x in cells[: pages.MOST_ROWS]]
        if len(cells) > pages.MOST_ROWS:
            lines.append(f"{len(cells) - pages.MOST_ROWS:,} more are in the saved audit.")
        return "\n".join([*head, *lines, *self._all_notes])

    def __repr__(self) -> str:
        return f"<Risk: {self.test}, {self.verdict}, AUC {self.auc:.3f}>"


def rate_fact(hits: int, trials: int) -> dict[str, Any]:
    """Describe a share and its 95% interval, as an entry for `Risk.facts`."""
    return {"share": hits / trials, "interval": list(confidence_bounds.interval(hits, trials))}


def _rate(fpr: float) -> float:
    if not 0 <= fpr <= 1:
        raise HushtabError(f"fpr is {fpr}, but it must be from 0 to 1, such as 0.01.")
    return fpr
