"""The steps that come before any figure: they find what a spec leaves open.

Releases, sessions and single statistics all run these. To add one, subclass `FirstStep`, list it in
`FIRST_STEPS`, and have it write what it finds into `Findings`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

from hushtab.kernel.budget import Budget
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.keys import KeyRequest
from hushtab.recipes.first import profiling
from hushtab.recipes.first.findings import Findings, Preparing
from hushtab.recipes.first.row_limits import Sizes, size_request
from hushtab.recipes.recipe import Recipe, Step, portion
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of

# Set on benchmarks/linked.py. The share that measures how many rows the units have, and a larger
# one if a limit is chosen from that.
_FOR_DROPPED = Fraction(3, 100)
_FOR_LIMITS = Fraction(6, 100)
# The most values of one unit that count in finding levels. More raises the threshold a little.
_MOST_KEYS = 100

Proposal = tuple[Fraction, dict[str, Any]]  # a share, and settings


@dataclass(frozen=True)
class Wanted:
    """The views that a job will read, and what it wants to learn beyond what it must."""

    views: Sequence[CheckedSpec]
    dropped_rows: bool = False  # the share of rows that each limit drops
    shapes: bool = False  # how values are spread, for typed synthetic rows


class FirstStep(ABC):
    """One step of a recipe, with its cost."""

    name: ClassVar[str]

    def __init__(self, spec: CheckedSpec, step: Step, total: Budget) -> None:
        self.spec = spec
        self.settings = step.settings
        self.share = step.share
        self.total = total
        self.cost = portion(total, step.share)

    @staticmethod
    @abstractmethod
    def proposed(spec: CheckedSpec, wanted: Wanted) -> Proposal | None:
        """Give the step's share, of what finding levels leaves, and its settings, if it is used."""

    @abstractmethod
    def check(self) -> None:
        """Raise SpecError if the step could not run. No data has been read."""

    @abstractmethod
    def run(self, curator: Curator, findings: Findings) -> None:
        """Spend the step's cost, and add what is found to `findings`."""


class FindLevels(FirstStep):
    """Finds the common values of each column that has discover = true."""

    name = "find levels"

    @staticmethod
    def proposed(spec: CheckedSpec, wanted: Wanted) -> Proposal | None:
        names = [column.name for column in spec.columns if column.discovers]
        share = Fraction(str(spec.release.discovery))
        return (share, {"of": names, "most_keys": _MOST_KEYS}) if names else None

    def requests(self) -> list[KeyRequest]:
        """Make the request for each column. They share all the delta that is set aside."""
        spec, names = self.spec, self.settings["of"]
        cost = replace(self.cost, delta=self.total.delta).split(len(names))
        requests = []
        for name in names:
            has_one = spec.entities.of_column[spec.positions[name]] in spec.entities.parents
            most = 1 if has_one or spec.privacy.unit is None else self.settings["most_keys"]
            requests.append(KeyRequest(name, most, cost))
        return requests

    def check(self) -> None:
        for request in self.requests():
            request.people_needed(0.5)

    def run(self, curator: Curator, findings: Findings) -> None:
        for request in self.requests():
            findings.levels[request.column] = found = curator.discover(request)
            findings.facts.setdefault("levels", {})[request.column] = {
                "found": len(found),
                "passed": len(found),
                "people_needed": request.people_needed(0.95),
            }


class FindLimits(FirstStep):
    """Counts units by their rows, to choose any max_rows = "auto" and say what a limit drops."""

    name = "find limits"

    @staticmethod
    def proposed(spec: CheckedSpec, wanted: Wanted) -> Proposal | None:
        views = [
            view
            for view in wanted.views
            if view.privacy.unit is not None and view.entity not in view.entities.parents
            if wanted.dropped_rows or view.privacy.chooses_limit
        ]
        share = _FOR_LIMITS if any(view.privacy.chooses_limit for view in views) else _FOR_DROPPED
        return (share, {"of": [view.entity for view in views]}) if views else None

    @property
    def _views(self) -> list[CheckedSpec]:
        return [view for view in self.spec.views if view.entity in self.settings["of"]]

    def check(self) -> None:
        for view in self._views:
            size_request(view, self.cost.split(len(self._views))).noise(1)

    def run(self, curator: Curator, findings: Findings) -> None:
        problems = findings.prepare(findings.spec())
        least = 2 if self.spec.linked else 1  # a limit of one would make the entity a parent
        for view in self._views:
            sizes = Sizes.measured(curator, view, self.cost.split(len(self._views)))
            limit, is_chosen = view.privacy.max_rows, view.privacy.chooses_limit
            if is_chosen:
                limit = sizes.best_limit(problems[view.entity], least)
                findings.limits[view.entity] = limit
            facts = {"max_rows": limit, "chosen": is_chosen, **sizes.dropped(limit)}
            findings.facts.setdefault("limits", {})[view.entity] = facts
            findings.units[view.entity] = sizes.for_rows()


class FindShapes(FirstStep):
    """Learns how real values are spread: for the edges of bands, and for typed synthetic rows."""

    name = "find shapes"

    @staticmethod
    def proposed(spec: CheckedSpec, wanted: Wanted) -> Proposal | None:
        names, _, share, _ = profiling.proposed(spec, wanted.shapes)
        return (share, {"of": names}) if names else None

    def check(self) -> None:
        profiling.require_affordable(self.spec, self.cost.split(len(self.settings["of"])))

    def run(self, curator: Curator, findings: Findings) -> None:
        amounts = profiling.amounts_named(
            checked_spec_of(findings.with_limits()), self.settings["of"]
        )
        for view, amount in amounts:
            shape = profiling.shape_of(curator, view, amount, self.cost.split(len(amounts)))
            findings.shapes[amount.name] = shape
            if amount.column and (
                bands := view.columns[view.positions[amount.column]].bands_sought
            ):
                findings.edges[amount.column] = shape.cuts(bands)
        names = [amount.column or amount.name for _, amount in amounts]
        findings.facts["shapes"] = {"of": names, "share": float(self.share)}


class FindLinks(FirstStep):
    """Learns how each measure goes with the columns, for typed synthetic rows."""

    name = "find links"

    @staticmethod
    def proposed(spec: CheckedSpec, wanted: Wanted) -> Proposal | None:
        _, names, _, share = profiling.proposed(spec, wanted.shapes)
        return (share, {"of": names}) if names else None

    def check(self) -> None:
        profiling.require_affordable(self.spec, self.cost.split(len(self.settings["of"])))

    def run(self, curator: Curator, findings: Findings) -> None:
        measures = profiling.amounts_named(checked_spec_of(findings.spec()), self.settings["of"])
        for view, measure in measures:
            shape, cost = findings.shapes[measure.name], self.cost.split(len(measures))
            if (links := profiling.links_of(curator, view, measure, shape, cost)) is not None:
                findings.links[measure.name] = links
        shapes = findings.facts["shapes"]
        shapes["share"] = round(shapes["share"] + float(self.share), 12)


FIRST_STEPS: dict[str, type[FirstStep]] = {
    kind.name: kind for kind in (FindLevels, FindLimits, FindShapes, FindLinks)
}


def proposed_first_steps(spec: CheckedSpec, wanted: Wanted) -> tuple[list[Step], Fraction]:
    """List the first steps that a job needs, and give the share of the budget that they leave."""
    steps = []
    after_levels = Fraction(1)
    for name, kind in FIRST_STEPS.items():
        if (proposal := kind.proposed(spec, wanted)) is not None:
            share, settings = proposal
            steps.append(Step(name, share * after_levels, settings))
            after_levels -= share if kind is FindLevels else 0
    return steps, 1 - sum((step.share for step in steps), Fraction(0))


def first_steps_of(spec: CheckedSpec, recipe: Recipe, total: Budget) -> list[FirstStep]:
    """Make a recipe's first steps, each with its share of this budget."""
    return [FIRST_STEPS[step.name](spec, step, total) for step in recipe.first_steps]


def run_first_steps(
    spec: Spec, recipe: Recipe, total: Budget, curator: Curator, prepare: Preparing
) -> Findings:
    """Run a recipe's first steps. Found levels are trimmed until `prepare` accepts the spec."""
    findings = Findings(spec, prepare)
    for step in first_steps_of(checked_spec_of(spec), recipe, total):
        step.run(curator, findings)
    return findings
