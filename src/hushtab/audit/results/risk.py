"""The Risk: what every audit gives back."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hushtab.audit.inputs import StatedBudget, guarantee_from, numbers
from hushtab.audit.results import bounds, page
from hushtab.audit.results.roc import Roc
from hushtab.errors import HushtabError
from hushtab.support import pages
from hushtab.support.atomic import new_folder

if TYPE_CHECKING:
    import pandas as pd

LOW_RATES = (0.001, 0.01, 0.1)
_FALSE_ALARM = 0.001
_EXPLAINED = {
    "budget refuted": "The test does better than the stated budget allows, so that claim is false.",
    "leak found": "The test tells people in the data from people who were not.",
    "nothing found": "That is evidence of safety, never proof: a better test might find more.",
}


class Risk:
    """A Risk holds a test's scores for people in the data, and for a control group who were not.

    Higher scores mean "in the data". All of it is confidential.

    An audit may have evidence besides the scores. `_chance` is how often luck alone would give
    evidence as strong, and `_doubt` says why the verdict must not be "nothing found".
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
    ) -> None:
        self.members = numbers(members, "The members' scores", [1])
        self.control = numbers(control, "The control's scores", [1])
        self.test = test
        self.facts = dict(facts or {})
        self.notes = list(notes)
        self._guarantee = guarantee_from(budget)
        self._roc = Roc(np.sort(self.members), np.sort(self.control))
        self._exposed = _exposed
        self._groups = _groups
        self._chance = _chance
        self._doubt = _doubt

    @property
    def auc(self) -> float:
        """Give the chance that a member outscores a control. One half is guessing."""
        return self._roc.auc

    @property
    def auc_interval(self) -> tuple[float, float]:
        """Give the 95% interval of `auc`."""
        return self._roc.auc_interval(0.025)

    def tpr(self, fpr: float) -> float:
        """Give the share of members found, with at most `fpr` of the control wrongly flagged."""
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
        """Give the 95% interval of `tpr` at this false-positive rate."""
        return self._roc.tpr_interval(_rate(fpr))

    def ceiling(self, fpr: float) -> float | None:
        """Give the highest `tpr` that the stated budget allows any test, if one was stated."""
        return None if self._guarantee is None else self._guarantee.detectable(_rate(fpr))

    @cached_property
    def epsilon(self) -> float:
        """Give a 95% lower bound on epsilon, at the budget's delta.

        It is exact for the epsilon audits. Elsewhere it takes people's scores as independent.
        """
        if "epsilon" in self.facts:
            return self.facts["epsilon"]
        delta = 0 if self._guarantee is None else self._guarantee.delta
        return float(bounds.epsilon_from_rates(*self._roc.proven(0.05), delta).max())

    @cached_property
    def verdict(self) -> str:
        """Give one of "budget refuted", "leak found", "inconclusive" and "nothing found"."""
        tprs, fprs = self._roc.proven(_FALSE_ALARM)
        if (guarantee := self._guarantee) is not None:
            if "epsilon" in self.facts and guarantee.epsilon is not None:
                is_refuted = self.epsilon > guarantee.epsilon
            else:
                is_refuted = any(tprs > [guarantee.detectable(fpr) for fpr in fprs.tolist()])
            if is_refuted:
                return "budget refuted"
        scores_differ = self._roc.auc_interval(_FALSE_ALARM)[0] > 0.5 or (tprs > fprs).any()
        if scores_differ or self._chance <= _FALSE_ALARM:
            return "leak found"
        return "inconclusive" if self._doubt else "nothing found"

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
        """Give the figures, for JSON. Rates that the control is too small for are left out."""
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
            "notes": self.notes,
        }

    @property
    def _explanation(self) -> str:
        if self.verdict == "inconclusive":
            return self._doubt
        if self.verdict == "leak found" and self._guarantee is not None:
            return f"{_EXPLAINED[self.verdict]} It does no better than the budget allows."
        return _EXPLAINED[self.verdict]

    def _page_content(self) -> page.Content:
        controls = len(self.control)
        fprs = np.geomspace(min(0.1, 1 / controls), 1, 120)
        found, wrong = self._roc.flagged(np.arange(controls + 1))
        lists = {"Most exposed": self.exposed()}
        if self._groups is not None:
            lists["Groups"] = self._groups
        return page.Content(
            self.to_dict(),
            self.members,
            self.control,
            fprs,
            tprs=np.interp(fprs, wrong / controls, found / len(self.members)),
            ceilings={fpr: most for fpr in fprs[::7] if (most := self.ceiling(fpr)) is not None},
            lists=lists,
            lists_only_rows=self._exposed is None,
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new folder with audit.html, audit.json and exposed.csv. Keep it confidential."""
        with new_folder(folder, private=True) as staging:
            (staging / "audit.json").write_text(json.dumps(self.to_dict(), indent=1) + "\n")
            html = pages.rendered("audit.html", section=page.section(self), test=self.test)
            (staging / "audit.html").write_text(html, encoding="utf-8")
            page.write_csv(self.exposed(), staging / "exposed.csv")

    def _repr_html_(self) -> str:
        return pages.rendered("notebook.html", section=page.section(self), confidential=True)

    def __str__(self) -> str:
        lines = [f"{name:<22}{value}" for name, value in page.figures(self.to_dict())]
        head = [f"CONFIDENTIAL: {self.test}", f"{self.verdict.capitalize()}. {self._explanation}"]
        return "\n".join([*head, *lines, *self.notes])

    def __repr__(self) -> str:
        return f"<Risk: {self.test}, {self.verdict}, AUC {self.auc:.3f}>"


def rate_fact(hits: int, trials: int) -> dict[str, Any]:
    """Give a share with its 95% interval, in the form that `Risk.facts` holds."""
    return {"share": hits / trials, "interval": list(bounds.interval(hits, trials))}


def _rate(fpr: float) -> float:
    if not 0 <= fpr <= 1:
        raise HushtabError(f"fpr is {fpr}, but it must be from 0 to 1, such as 0.01.")
    return fpr
