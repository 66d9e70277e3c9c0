"""A whole release under one budget: find levels, bands and limits, and then run each entity's view.

Each step's terms come from the spec and from earlier noisy answers, and the Curator charges each.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from hushtab import limits, mechanisms
from hushtab.errors import SpecError
from hushtab.estimation.values.profiles import Profiles
from hushtab.kernel.accounting import rho_for
from hushtab.kernel.budget import Budget
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.keys import KeyRequest
from hushtab.mechanisms.amounts.combined import least_budget, require_targets_met
from hushtab.mechanisms.amounts.shares import appetite
from hushtab.mechanisms.common.base import Mechanism
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.common.start import Start
from hushtab.mechanisms.later_steps import require_regressions, require_small_regressions
from hushtab.mechanisms.linked.profiling import Profiling
from hushtab.mechanisms.linked.row_limits import Sizes, size_request
from hushtab.mechanisms.pure import better_pure, pure_mechanism
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.kinds import Bands
from hushtab.spec.model import Spec, checked_spec_of, views_of
from hushtab.spec.settling import settled


@dataclass(frozen=True)
class ScheduleSettings:
    """Set on benchmarks/linked.py."""

    # The budget that measures the rows of units, and more if a limit is chosen from that.
    for_dropped: Fraction = Fraction(3, 100)
    for_limits: Fraction = Fraction(6, 100)
    # The most values of one unit that count in finding levels. More raises the threshold a little.
    most_keys: int = 100
    # The least budget that an entity gets, beside the hungriest.
    least_appetite: float = 0.05


SETTINGS = ScheduleSettings()


@dataclass(frozen=True, eq=False)
class Settled:
    """The spec with its levels and limits, each view's mechanism, and how those were found."""

    spec: Spec
    mechanisms: Mapping[str, Mechanism]
    facts: Mapping[str, Any]
    profiles: Profiles = field(default_factory=Profiles)


class Schedule:
    """How a spec's budget is spent. `mechanisms` are those for the spec as it stands."""

    def __init__(
        self,
        spec: Spec,
        name: str | None,
        matrix: Any = None,
        has_ledger: bool = False,
        starts: Mapping[str, Start] | None = None,
    ) -> None:
        self.spec = spec
        self._checked = checked = checked_spec_of(spec)
        self._name = name
        self._matrix = matrix
        self._starts = starts or {}
        views = [checked_spec_of(view) for view in views_of(spec).values()]
        self._has_targets = any(map(_has_targets, views))
        self._require_combinable()
        self._sized = [view for view in views if self._measures_sizes(view)]
        chooses = any(view.privacy.chooses_limit for view in views)
        self._for_sizes = SETTINGS.for_limits if chooses else SETTINGS.for_dropped
        self._for_levels = Fraction(str(checked.release.discovery)) if checked.discovers else 0
        self.profiling = Profiling(checked, extras=not self._has_targets and matrix is None)
        self.is_automatic = mechanisms.named_kind(checked, name).delegates
        self._is_pure_choice = (
            self.is_automatic
            and matrix is None
            and not has_ledger
            and not starts
            and not checked.discovers
            and not self.profiling.amounts
            and all(map(better_pure, views))
        )
        self._shares = self._shared_out(views)
        self.mechanisms = self.mechanisms_for(spec)
        self.budget = self._total()

    @property
    def name(self) -> str:
        """Name the mechanism, or each of them if the entities' differ."""
        return ", ".join(dict.fromkeys(own.name for own in self.mechanisms.values()))

    def _require_combinable(self) -> None:
        checked = self._checked
        if checked.mismatches:  # refused here, so that a stored release of such a spec still opens
            raise SpecError(checked.mismatches[0])
        if self._has_targets and not checked.is_settled:
            raise SpecError(
                "A target margin cannot be promised before the levels and limits are known. Remove "
                'the margins, or else discover = true, bands and max_rows = "auto".'
            )
        if self._starts:
            _require_model(checked, self._name, self._has_targets)
        if self._matrix is not None and (checked.linked or checked.has_open_levels):
            raise SpecError("A query matrix needs one entity, and levels that are known. Use SQL.")

    def _measures_sizes(self, view: CheckedSpec) -> bool:
        """Say whether the dropped share is measured. A flat spec's named mechanism keeps it all."""
        if view.privacy.unit is None or view.entity in view.entities.parents or self._has_targets:
            return False
        is_plain = self._checked.is_settled and not self._checked.linked
        return not is_plain or mechanisms.named_kind(view, self._name).delegates

    def _shared_out(self, views: Sequence[CheckedSpec]) -> dict[str, Fraction]:
        """Serve the targets first, and share the rest by how much is asked of each entity."""
        first_steps = self.profiling.share + (self._for_sizes if self._sized else 0)
        rest = (1 - self._for_levels) * (1 - first_steps)
        if len(views) == 1 or not self._checked.privacy.has_budget:
            return {view.entity: rest for view in views}
        wants = [appetite(view) for view in views]
        wants = [max(want, SETTINGS.least_appetite * max(wants), 1e-9) for want in wants]
        needs = [self._need(view) if _has_targets(view) else 0 for view in views]
        spare = max(1 - sum(needs), 1e-6) / sum(wants)
        parts = [math.ceil(10**9 * (n + w * spare)) for n, w in zip(needs, wants, strict=True)]
        return {v.entity: rest * Fraction(p, sum(parts)) for v, p in zip(views, parts, strict=True)}

    def _need(self, view: CheckedSpec) -> float:
        """Give the share of the budget that a view's targets need."""
        mechanism = mechanisms.chosen(view, self._name)
        needed = least_budget(mechanisms.kind_named(mechanism.name), mechanism.problem)
        return float(needed.amount / mechanism.problem.budget.amount) if needed else 0.0

    def _for_discovery(self) -> Budget:
        """Halve the spec's delta: one half finds levels, and the other turns epsilon into rho."""
        privacy = self._checked.privacy
        assert privacy.epsilon is not None
        assert privacy.delta is not None
        return Budget(rho_for(privacy.epsilon, privacy.delta / 2), "rho", privacy.delta / 2)

    def _total(self) -> Budget:
        if self._checked.discovers:
            return self._for_discovery()
        first, *others = (own.problem.budget for own in self.mechanisms.values())
        if self._checked.privacy.has_budget:
            return Problem.of(self._checked, first.is_pure).budget
        return Budget(sum((own.amount for own in others), first.amount), first.unit)

    def funded(self, view: CheckedSpec) -> CheckedSpec:
        """Give a view with just its own share of the budget."""
        share = self._shares[view.entity]
        if self._checked.discovers:
            privacy = replace(view.privacy, epsilon=None, rho=self._for_discovery().amount * share)
            return replace(view, privacy=privacy)
        return view if share == 1 else replace(view, privacy=replace(view.privacy, share=share))

    def mechanisms_for(self, spec: Spec) -> dict[str, Mechanism]:
        """Make each entity's mechanism, for the spec as it is or as it might be settled."""
        views = {name: self.funded(checked_spec_of(own)) for name, own in views_of(spec).items()}
        if self._is_pure_choice:
            return {name: pure_mechanism(view) for name, view in views.items()}
        return {
            name: mechanisms.chosen(view, self._name, self._matrix, self._starts.get(name))
            for name, view in views.items()
        }

    def key_requests(self) -> list[KeyRequest]:
        """Make the request that finds each column's levels."""
        checked = self._checked
        columns = [at for at, column in enumerate(checked.columns) if column.discovers]
        requests = []
        for at in columns:
            has_one = checked.entities.of_column[at] in checked.entities.parents
            most = 1 if has_one or checked.privacy.unit is None else SETTINGS.most_keys
            cost = replace(self.budget, amount=self.budget.amount * self._for_levels)
            requests.append(KeyRequest(checked.columns[at].name, most, cost.split(len(columns))))
        return requests

    def _size_cost(self) -> Budget:
        return self._cost_of(self._for_sizes).split(len(self._sized))

    def _cost_of(self, share: Fraction) -> Budget:
        """Take a share of what finding levels leaves."""
        return Budget(self.budget.amount * (1 - self._for_levels) * share, self.budget.unit)

    def check(self) -> None:
        """Refuse whatever a release would refuse. With no level found, it must be able to run."""
        for mechanism in self.mechanisms.values():
            mechanisms.require_runnable(mechanism)
        self.check_other_steps()
        if any(column.bands_sought for column in self._checked.columns):
            for mechanism in self.mechanisms_for(self.with_supposed_bands()).values():
                mechanisms.require_runnable(mechanism)

    def with_supposed_bands(self) -> Spec:
        """Give the spec with evenly spaced edges for any bands that are sought."""
        edges = {}
        for column in self._checked.columns:
            if column.bands_sought and isinstance(column.kind, Bands):
                low, *_, high = column.kind.edges
                edges[column.name] = np.linspace(low, high, column.bands_sought + 1)[1:-1].tolist()
        return settled(self.spec, {}, {}, edges) if edges else self.spec

    def check_other_steps(self) -> None:
        """Refuse a budget too thin to find levels or limits, and regressions that cannot be fit."""
        for request in self.key_requests():
            request.people_needed(0.5)
        for view in self._sized:
            size_request(view, self._size_cost()).noise(1)
        self.profiling.check(self._cost_of(self.profiling.share))
        if self._checked.regressions:
            require_regressions(self.with_supposed_bands())

    def require_targets_met(self) -> None:
        """Refuse a budget that is too small for the targets."""
        for mechanism in self.mechanisms.values():
            require_targets_met(mechanisms.kind_named(mechanism.name), mechanism)

    def settle(self, curator: Curator) -> Settled:
        """Find the levels, measure and choose the limits, and under those find the bands."""
        if curator.replays_format_1:  # its mechanism had the whole budget
            whole = mechanisms.chosen(self._checked, self._name, self._matrix)
            return Settled(self.spec, {"": whole}, {})
        found = {request.column: curator.discover(request) for request in self.key_requests()}
        kept, made = self._runnable(self.with_supposed_bands(), found, {})
        sizes = {v.entity: Sizes.measured(curator, v, self._size_cost()) for v in self._sized}
        least = 2 if self._checked.linked else 1  # a limit of one would make it a parent
        chosen = {
            view.entity: sizes[view.entity].best_limit(made.mechanisms[view.entity].problem, least)
            for view in self._sized
            if view.privacy.chooses_limit
        }
        limited = settled(self.spec, {}, chosen) if chosen else self.spec
        for_profiles = self._cost_of(self.profiling.share)
        shapes = self.profiling.shapes(curator, for_profiles, checked_spec_of(limited))
        edges = self.profiling.edges(shapes)
        if chosen or edges:  # a lower limit only lessens the noise, so it can run too
            kept, made = self._runnable(limited, found, edges)
        facts: dict[str, Any] = {}
        for request in self.key_requests():
            facts.setdefault("levels", {})[request.column] = {
                "found": min(len(found[request.column]), kept),
                "passed": len(found[request.column]),
                "people_needed": request.people_needed(0.95),
            }
        for entity, own in sizes.items():
            limit = made.mechanisms[entity].problem.spec.privacy.max_rows
            about = {"max_rows": limit, "chosen": entity in chosen, **own.dropped(limit)}
            facts.setdefault("limits", {})[entity] = about
        if self.profiling.amounts:
            names = [amount.column or amount.name for _, amount in self.profiling.amounts]
            facts["shapes"] = {"of": names, "share": float(self.profiling.share)}
        links = self.profiling.links(curator, for_profiles, checked_spec_of(made.spec), shapes)
        units = {entity: own.for_rows() for entity, own in sizes.items()}
        return replace(made, facts=facts, profiles=Profiles(shapes, links, units))

    def _runnable(
        self,
        unsettled: Spec,
        found: Mapping[str, Sequence[str]],
        edges: Mapping[str, Sequence[float]],
    ) -> tuple[int, Settled]:
        """Keep as many of the commonest levels, and of the bands, as the tables' limits allow."""
        if unsettled is self.spec and not found and not edges:
            return 0, Settled(self.spec, self.mechanisms, {})
        most = min(max(map(len, [(), *found.values(), *edges.values()])), limits.LEVELS)
        while True:
            try:
                levels = {name: own[:most] for name, own in found.items()}
                spec = settled(unsettled, levels, {}, _thinned(edges, most))
                made = self.mechanisms_for(spec)
                for mechanism in made.values():
                    mechanisms.require_runnable(mechanism)
                    require_small_regressions(mechanism.problem.spec)
                return most, Settled(spec, made, {})
            except SpecError:
                if not most:
                    raise
                most = most * 2 // 3


def _thinned(edges: Mapping[str, Sequence[float]], most: int) -> dict[str, Sequence[float]]:
    """Keep at most this many of each column's edges, evenly."""
    return {
        name: own[:: math.ceil(len(own) / most)] if own and most else ()
        for name, own in edges.items()
    }


def _require_model(spec: CheckedSpec, name: str | None, has_targets: bool) -> None:
    """Refuse a start where `adaptive` could not run."""
    kind = mechanisms.named_kind(spec, name)
    obstacles = {
        f"`{kind.name}`": not kind.takes_start,
        "target margins": has_targets,
        "survey weights": spec.weight is not None,
        "delta = 0": spec.privacy.delta == 0,
    }
    for obstacle, is_present in obstacles.items():
        if is_present:
            raise SpecError(
                f"A start cannot go with {obstacle}: only the model of `adaptive` can use one. "
                "Remove one of the two."
            )


def _has_targets(view: CheckedSpec) -> bool:
    return view.has_targets or any(own.targets for own in view.tabulations)
