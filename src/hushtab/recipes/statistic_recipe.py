"""The recipe of a single statistic: the first steps, and then one figure of one entity."""

from collections.abc import Callable
from typing import Generic, TypeVar

from hushtab.kernel.budget import Budget
from hushtab.kernel.curator import Curator
from hushtab.mechanisms.common.problem import Problem
from hushtab.recipes.first.findings import with_supposed_bands
from hushtab.recipes.first.steps import (
    FirstStepNeeds,
    first_steps_of,
    proposed_first_steps,
    run_first_steps,
)
from hushtab.recipes.recipe import MEASURE_FIGURES, Recipe, Step, portion
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of, with_joins
from hushtab.spec.structure.entities import Uses

Result = TypeVar("Result")


class PreparedStatistic(Generic[Result]):
    """A statistic's `recipe`. It refuses whatever can be refused before the charge.

    It is about the most detailed of the linked tables (entities) whose columns and measures it
    `uses`. `measuring` takes a spec and that entity's problem under it. It raises SpecError, or
    else returns a function that spends the problem's budget.
    """

    def __init__(
        self,
        spec: Spec,
        uses: Uses,
        measuring: Callable[[Spec, Problem], Callable[[Curator], Result]],
    ) -> None:
        checked = checked_spec_of(spec)
        self._entity = entity = checked.entities.counted(uses, None, "The statistic")
        self._joined = {entity: uses}
        self.spec = spec = with_joins(spec, self._joined)
        self._measuring = measuring
        budget = checked.terms.budget()
        steps, rest = proposed_first_steps(checked, FirstStepNeeds([self._view(spec)]))
        self.recipe = Recipe((*steps, Step(MEASURE_FIGURES, rest, entity=entity)))
        for step in first_steps_of(checked, self.recipe, budget):
            step.check()
        supposed = with_supposed_bands(spec)
        self.problem = self._problem(supposed, self.recipe, budget)
        self._planned = measuring(supposed, self.problem)

    def _view(self, spec: Spec) -> CheckedSpec:
        views = checked_spec_of(with_joins(spec, self._joined)).views
        return next(view for view in views if view.entity == self._entity)

    def _problem(self, spec: Spec, recipe: Recipe, total: Budget) -> Problem:
        return Problem(self._view(spec), portion(total, recipe.share_of(self._entity)))

    def run(self, curator: Curator, recipe: Recipe) -> Result:
        """Follow a recipe: this one, or the one that was stored when the statistic was begun."""
        total = curator.remaining

        def prepare(spec: Spec) -> dict[str, Problem]:
            self._measuring(spec, problem := self._problem(spec, recipe, total))
            return {self._entity: problem}

        spec = run_first_steps(self.spec, recipe, total, curator, prepare).spec()
        problem = self._problem(spec, recipe, total)
        is_as_planned = spec is self.spec and problem.budget == self.problem.budget
        measure = self._planned if is_as_planned else self._measuring(spec, problem)
        return measure(curator.part(problem.spec, problem.budget))
